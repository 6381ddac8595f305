"""One table, held in memory, trained on in the simulator under one schedule after another."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.models.rows import ArrayPart, Part, Rows, Share
from ..runs import SIMULATED_SITES, Run, RunSettings, Timing, start_on_shares
from .plan import TablePlan
from .scoring import Outputs
from .training import Training, TrainingRequest

_HOLDOUT = 0.2
_MOST_ROUNDS = 1000


class Schedule(NamedTuple):
    """When sites average their models. The fields are settings, and None where they don't apply."""

    sync: str
    threshold: float | str | None = None
    period: int | None = None


class Trial(NamedTuple):
    score: float
    bytes: int
    rounds: int
    #: In simulated time, which means something only over a `SiteLink`.
    seconds: float = 0.0


class SiteLink(NamedTuple):
    """What joins each site to the coordinator, and how fast the sites are."""

    #: Mbit/s in each direction, and milliseconds for a round trip.
    rate: float
    delay: float
    #: Milliseconds for a minibatch, or None to measure them here.
    step: float | None = None


class Trials:
    """Runs trials of schedules on one table, which it reads once, when it is made."""

    def __init__(
        self, request: TrainingRequest, max_rows: int, link: SiteLink | None = None
    ) -> None:
        spec = request.tables
        #: Whether each row is scored by the model in service when it arrives.
        self.served = spec.time_by is not None and not (spec.test or spec.holdout)
        # The simulator's clock says nothing of the user's, so no round ends by it.
        settings: dict[str, Any] = dict(
            request.settings, backend="simulator", max_round_seconds=None
        )
        if self.served:
            if settings.setdefault("passes", 1) > 1 or settings.get("shuffle"):
                raise InputError(
                    f"{parameter('time_by')} scores each row before it is trained on, which "
                    f"takes one pass in order: drop {parameter('passes')} and "
                    f"{parameter('shuffle')}, or give {parameter('holdout')}"
                )
        elif not spec.test:
            if spec.holdout == 0:
                raise InputError(
                    f"{parameter('holdout', 0)} leaves no rows to compare the schedules on"
                )
            spec = dataclasses.replace(spec, holdout=spec.holdout or _HOLDOUT)
        if spec.sites is None and spec.site_by is None:
            spec = dataclasses.replace(spec, sites=SIMULATED_SITES)
        request = dataclasses.replace(request, tables=spec, settings=settings, may_stop=False)
        request.check()
        self.training = training = Training(
            request, None, adapt=partial(_in_memory, max_rows=max_rows, seed=spec.seed)
        )
        plan = training.plan
        self._sites = [share.parts[0].load() for share in plan.shares]
        if len(self._sites) < 2:
            raise InputError(
                f"one site has nobody to talk to: give {parameter('sites', 2)} or more"
            )
        # Left to itself, "auto" would correct under FGM alone.
        rules = training.settings.rules(training.trainer(), [len(rows) for rows in self._sites])
        self.settings = dataclasses.replace(training.settings, correction=rules.correction)
        self.scored_rows = training.rows if self.served else plan.test_parts[0].n_rows
        self.link, self._timing = link, None
        if link:
            step = link.step or 1000 * self._step_seconds()
            self.link = link._replace(step=step)
            usual = Timing()  # a link adds to what messages take within one machine
            delay = usual.delay + link.delay / 2000
            self._timing = Timing(step=step / 1000, delay=delay, rate=link.rate * 1e6 / 8)

    def periods(self) -> list[int]:
        """Powers of 2, from about a thousand rounds down to two or three."""
        settings = self.settings
        steps = settings.steps_per_pass([len(rows) for rows in self._sites]) * settings.passes
        powers = [2**power for power in range(max(1, steps.bit_length() - 1))]
        return [period for period in powers if steps <= _MOST_ROUNDS * period]

    def facts(self) -> dict[str, Any]:
        """The settings and sizes that all trials share."""
        training, link = self.training, self.link
        return {
            "target": training.plan.encoding.target,
            "model": training.model.name,
            "metric": training.metric.name,
            "positive": training.scorecard.positive,
            "scored_on": "served" if self.served else training.scored_on,
            "scored_rows": self.scored_rows,
            "rows": training.rows,
            "passes": self.settings.passes,
            "sites": len(self._sites),
            "correction": self.settings.correction,
            "compression": self.settings.compression,
            "link": link
            and {
                "mbit_per_second": link.rate if link.rate < math.inf else None,
                "round_trip_ms": link.delay,
                "step_ms": link.step,
            },
        }

    def run(self, schedule: Schedule, seed: int) -> Trial:
        training, plan = self.training, self.training.plan
        changes = {name: value for name, value in schedule._asdict().items() if value is not None}
        with self._start(dataclasses.replace(self.settings, **changes, random_state=seed)) as run:
            if self.served:
                outputs = self._serve(run)
            else:
                outputs = training.metric.outputs([plan.test_parts[0].load()], run.result())
            report = run.report
        if (score := training.metric.score(outputs)) is None:
            raise InputError(
                f"these rows have no {training.metric.name}: choose another {parameter('metric')}"
            )
        return Trial(score, report.bytes, report.rounds, report.history[-1].seconds)

    def _start(self, settings: RunSettings) -> Run:
        return start_on_shares(
            self.training.trainer(settings.draw_seed()),
            self.training.plan.shares,
            settings,
            client=None,
            sample=self._sites[0][:0],
            began=time.monotonic(),
            timing=self._timing,
        )

    def _step_seconds(self) -> float:
        """A minibatch's time on this machine: the better of two passes with no rounds."""
        settings = dataclasses.replace(self.settings, sync="once", passes=1)
        steps = len(self._sites) * settings.steps_per_pass([len(rows) for rows in self._sites])
        seconds = []
        for _ in range(2):  # the first may have to load the kernel
            with self._start(settings) as run:
                run.result()
                seconds.append(run.report.seconds)
        return min(seconds) / steps

    def _serve(self, run: Run) -> list[Outputs]:
        """Score each round's rows with the E that the round began with."""
        outputs: list[Outputs] = []
        model, done = run.model(), [0] * len(self._sites)
        for _ in run.rounds():  # a simulated run stands still between two of these
            fresh = []
            for site, stop in run.report.site_rows.items():
                if stop > done[site]:
                    fresh.append(self._sites[site][done[site] : stop])
                    done[site] = stop
            if fresh:
                outputs += self.training.metric.outputs([Rows.join(fresh)], model)
            model = run.model()
        return outputs


def _in_memory(plan: TablePlan, max_rows: int, seed: int) -> TablePlan:
    """The plan with one loaded part a site, and one to test on. Too many rows are sampled."""
    random, notices = np.random.default_rng(seed), list(plan.notices)

    def load(parts: Sequence[Part], total: int) -> list[Part]:
        starts = np.cumsum([0, *(part.n_rows for part in parts)])
        if total <= max_rows:
            return [ArrayPart(Rows.join([part.load() for part in parts]))]
        wanted = max(1, starts[-1] * max_rows // total)
        kept = np.sort(random.choice(starts[-1], wanted, replace=False))
        chosen = np.split(kept, np.searchsorted(kept, starts[1:-1]))
        spans = zip(parts, chosen, starts, strict=False)
        return [ArrayPart(Rows.join([p.load()[rows - at] for p, rows, at in spans if len(rows)]))]

    n_train = sum(share.n_rows for share in plan.shares)
    n_test = sum(part.n_rows for part in plan.test_parts)
    shares = [Share(load(share.parts, n_train), share.name) for share in plan.shares]
    if n_train > max_rows:
        notices.append(
            f"Training on a random {sum(share.n_rows for share in shares):,} of {n_train:,} rows, "
            "in their order. On all of them the bytes and the best period differ: see "
            f"{parameter('max_rows')}."
        )
    if n_test > max_rows:
        notices.append(f"Scoring on a random {max_rows:,} of {n_test:,} rows.")
    test_parts = load(plan.test_parts, n_test) if n_test else []
    return dataclasses.replace(plan, shares=shares, test_parts=test_parts, notices=notices)
