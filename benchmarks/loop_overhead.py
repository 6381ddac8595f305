"""What being a site costs a plain PyTorch loop, in time and in memory."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from typing import Any
from unittest import mock

import torch

from benchmarks import lenet_labels, small_gpt
from benchmarks.common import bytes_of, nanny_variables, separate_processes, show
from benchmarks.page import table
from driftsync.coordinator import start_loop, start_run
from driftsync.workers import TorchLearner

PACKAGES = ("Dask", "torch")

#: Each model's steps in a turn, and its turns.
MODELS = {"LeNet": (500, 9), "the small GPT": (250, 9), "DistilBERT": (12, 3)}
_MEMORY_STEPS = 12
#: No drift here leaves its zone, so a step measures φ and sends nothing.
_WIDE_THRESHOLD = 10.0


class _LeNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = lenet_labels.lenet()

    def forward(self, X: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.layers(X), y)


def _model(name: str) -> torch.nn.Module:
    if name != "DistilBERT":
        return _LeNet() if name == "LeNet" else small_gpt.GPT()
    import transformers

    return transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())


def _batches(name: str, steps: int) -> Iterator[dict[str, torch.Tensor]]:
    for _ in range(steps):
        if name == "LeNet":
            (X, y), rows = lenet_labels.images()[0], torch.randint(60_000, (32,))
            yield {"X": X[rows], "y": y[rows]}
        elif name == "DistilBERT":
            yield {"input_ids": torch.randint(30_000, (8, 64)), "labels": torch.randint(2, (8,))}
        else:
            yield {"rows": small_gpt.text()[torch.randint(10_000, (small_gpt.BATCH,))]}


def loop(site: Any, name: str, steps: int) -> dict[str, float]:
    """With no site it is the plain loop."""
    model, seconds = _model(name), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4 if name == "DistilBERT" else 1e-3)
    if site:
        site.share(model, optimizer)
    for batch in _batches(name, steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        output = model(**batch)
        getattr(output, "loss", output).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    times = {"step": median(seconds), "whole": sum(seconds)}
    if site:
        site.log(**times)
    return times


@contextmanager
def _cluster(workers: int, as_dask_does: bool) -> Iterator[Any]:
    variables = nanny_variables()
    if not as_dask_does:
        del variables["MALLOC_TRIM_THRESHOLD_"]
    with mock.patch.dict(os.environ, variables), separate_processes(workers) as (client, _):
        yield client


def _plain(client: Any, name: str, steps: int) -> dict[str, float]:
    return client.submit(loop, None, name, steps, pure=False).result()


def _as_site(client: Any, name: str, steps: int, **settings: Any) -> dict[str, float]:
    run = start_loop(partial(loop, name=name, steps=steps), 1, client=client, **settings)
    run.result()
    return run.report.site_logs[0] | {"rounds": run.report.rounds}


def _as_learner(client: Any, name: str, steps: int) -> None:
    learner = TorchLearner(_model(name), None, partial(torch.optim.AdamW, lr=1e-4))
    start_run(learner, [partial(_batches, name, steps)], client=client).result()


def times() -> dict[str, Any]:
    figures = {}
    with ExitStack() as stack:
        sides = {
            "plain": partial(_plain, stack.enter_context(_cluster(1, False))),
            "trimmed": partial(_plain, stack.enter_context(_cluster(1, True))),
            "site": (as_site := partial(_as_site, stack.enter_context(_cluster(2, True)))),
            "quiet": partial(as_site, threshold=_WIDE_THRESHOLD),
        }
        for name, (steps, turns) in MODELS.items():
            results = [
                {key: side(name, steps) for key, side in sides.items()} for _ in range(turns)
            ]
            figures[name] = {
                key: {field: median(turn[key][field] for turn in results) for field in first}
                for key, first in results[0].items()
            }
    return figures


def _peak(side: Callable[..., Any], is_plain: bool = False) -> int:
    """The most memory that any worker took, beyond what it held with its imports done."""

    def get_ready() -> int:
        from transformers import DistilBertForSequenceClassification  # noqa: F401

        loop(None, "the small GPT", 1)
        return os.getpid()

    with _cluster(1 if is_plain else 2, not is_plain) as client:
        before = {pid: bytes_of(pid, "VmRSS") for pid in client.run(get_ready).values()}
        side(client, "DistilBERT", _MEMORY_STEPS)
        return max(bytes_of(pid, "VmHWM") - held for pid, held in before.items())


def measure() -> dict[str, Any]:
    peaks = {
        "the plain loop": _peak(_plain, is_plain=True),
        "a site": _peak(_as_site),
        "a site with `max_lag=0`": _peak(partial(_as_site, max_lag=0)),
        "a site under top-k": _peak(partial(_as_site, compression="topk")),
        "`TorchLearner`": _peak(_as_learner),
    }
    size = sum(weight.nbytes for weight in _model("DistilBERT").parameters())
    return {"peaks": peaks, "model bytes": size, "times": times()}


def markdown(figures: dict[str, Any]) -> str:
    def row(name: str, sides: dict[str, Any]) -> list[str]:
        plain, site = sides["plain"], sides["site"]
        return [
            f"{name}, {MODELS[name][0]:,} steps",
            f"{1000 * plain['step']:,.1f} ms",
            f"{sides['quiet']['step'] / plain['step']:.2f}×",
            f"{site['whole'] / plain['whole']:.2f}×, {site['rounds']:.0f} rounds",
            f"{sides['trimmed']['step'] / plain['step']:.2f}×",
        ]

    header = ["model", "a plain step", "a site's step between rounds", "its whole loop"]
    header.append("a plain step under Dask's `MALLOC_TRIM_THRESHOLD_`")
    plain, size = figures["peaks"]["the plain loop"], figures["model bytes"]
    memory = (
        [name, f"{peak / 1e9:.2f} GB", f"{(peak - plain) / size:.1f}" if peak != plain else ""]
        for name, peak in figures["peaks"].items()
    )
    speeds = table(header, (row(*item) for item in figures["times"].items()))
    return f"{speeds}\n\n{table(['DistilBERT as', 'peak memory', 'more copies'], memory)}"


if __name__ == "__main__":
    show(measure())
