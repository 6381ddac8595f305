"""What the server tells Prometheus: of its requests, and of the model that it has."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from ...coordinator.tables.served import FollowedRun

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class ServerMetrics(Collector):
    def __init__(self, run: FollowedRun) -> None:
        self._run = run
        self._registry = registry = CollectorRegistry()
        self.rows = Counter("driftsync_predictions", "Records answered.", registry=registry)
        self._requests = Counter(
            "driftsync_requests", "Requests to /predict.", ["status"], registry=registry
        )
        self._seconds = Histogram(
            "driftsync_request_seconds", "Time to answer one.", buckets=_SECONDS, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def exposition(self, accepted: str) -> tuple[bytes, str]:
        """The metrics, and their content type."""
        encode, content_type = choose_encoder(accepted)
        return encode(self._registry), content_type

    def collect(self) -> Iterator[Metric]:
        run, model = self._run, self._run.model
        yield CounterMetricFamily("driftsync_model_loads", "Models loaded.", run.loads)
        if model is None:
            return
        report = model.report
        for name, about, value in [
            ("round", "The round of the model in use.", report.rounds),
            ("rows", "The rows that it was trained on.", report.rows),
            ("loaded_timestamp_seconds", "When it was loaded.", model.loaded_at),
            ("stale", "1 if a later one can't be loaded.", int(run.problem is not None)),
        ]:
            yield GaugeMetricFamily(f"driftsync_model_{name}", about, value)
        yield CounterMetricFamily("driftsync_alarms", "Changes in the data.", report.n_alarms)
        if scores := report.scores:
            labels = "metric", "rows"
            gauge = GaugeMetricFamily("driftsync_score", "Test-then-train scores.", labels=labels)
            for rows, values in ("recent", scores.recent), ("overall", scores.overall):
                for metric, score in values.items():
                    if score is not None:
                        gauge.add_metric([metric, rows], score)
            yield gauge
