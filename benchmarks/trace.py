"""Runs on Dask, followed as they happen: one overheard on its topics, one that loses a worker."""

from __future__ import annotations

import os
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from distributed import Client

from benchmarks.chaos import AuditedSoftmax, Batch
from benchmarks.common import logistic
from benchmarks.workloads import CHANGES, drifting_sites
from driftsync.coordinator import start_run
from driftsync.protocol import messages as m
from driftsync.protocol import vectors, wire
from driftsync.pubsub import Sub

_OVERHEARD = (m.Initialize, m.Theta, m.Increment, m.Fs, m.Xs)
#: Minibatches of the overheard run are small, so that it takes many to cross the safe zone.
_FEW, _BATCH = 8, 32


class Trace(NamedTuple):
    """A run's messages. Each table has ``seconds``, as the listener heard them, and ``round``."""

    #: Each subround's start: ``subround``, ``theta``, and ``psi``, which is −2kθ.
    subrounds: pd.DataFrame
    #: ``subround``, ``site`` and ``amount``.
    increments: pd.DataFrame
    #: The end of a subround: ``subround``, and ``psi``, the sum of the φ that the sites sent.
    polls: pd.DataFrame
    #: ``site``, the ``length`` of its drift and of the ``mean`` drift, and the ``radius``.
    drifts: pd.DataFrame
    #: ``kind`` and ``bytes`` of every message.
    messages: pd.DataFrame
    #: When the stream's rule was drawn anew.
    changes: list[float]


def overhear(client: Client, sites: int, steps: int, interval: float, threshold: float) -> Trace:
    """Feed each site a minibatch of the drifting stream every ``interval`` seconds, and listen."""
    streams = drifting_sites(0, steps * _FEW)[:sites]
    heard: list[tuple[float, Any, int]] = []
    fed = [0.0]
    drifts: Counter[int] = Counter()

    def feed(step: int) -> None:
        for site, stream in enumerate(streams):
            run.feed(*(column[step * _FEW :][:_FEW] for column in stream), site=site)

    def feed_the_rest() -> int:
        for step in range(1, steps):
            time.sleep(interval)
            fed.append(time.perf_counter() - began)
            feed(step)
        run.sync()
        return run.report.rounds

    def hear(timeout: float) -> None:
        message = wire.decode(data := sub.get(timeout=timeout))
        heard.append((time.perf_counter() - began, message, len(data)))
        drifts[message.round] += isinstance(message, m.Xs)

    settings = {"n_sites": len(streams), "threshold": threshold, "max_round_seconds": None}
    settings["max_lag"] = 0  # FGM as published, with all its subrounds
    with (
        ThreadPoolExecutor(1) as pool,
        start_run(logistic(), classes=[0, 1], client=client, **settings) as run,
        Sub([f"{run.id}/{kind.topic}" for kind in _OVERHEARD], client=client) as sub,
    ):
        feed(0)
        run.sync()  # the sites have started, and the warm-up is over
        first, began = run.report.rounds + 1, time.perf_counter()
        feeding = pool.submit(feed_the_rest)
        while not feeding.done():
            with suppress(TimeoutError):
                hear(0.05)
        last = feeding.result()
        # Each party's messages arrive in order, so these show that none is still on its way.
        while drifts[last] < len(streams) or not any(_ends(one, last) for _, one, _ in heard):
            hear(60)
    table = pd.DataFrame(
        {"seconds": seconds, "kind": type(message).__name__, "bytes": size} | vars(message)
        for seconds, message, size in heard
        if first <= message.round <= last
    )
    return _tabulate(table, len(streams), [fed[int(share * steps)] for share in CHANGES])


def _ends(message: Any, last: int) -> bool:
    return isinstance(message, m.Initialize) and message.round > last


def _tabulate(table: pd.DataFrame, k: int, changes: list[float]) -> Trace:
    def of(kinds: list[str], *columns: str) -> pd.DataFrame:
        rows = table.loc[table["kind"].isin(kinds), ["seconds", "round", *columns]]
        return rows.astype({name: int for name in columns if name in ("site", "amount")})

    subrounds = of(["Initialize", "Theta"], "subround", "theta")
    subrounds["psi"] = -2 * k * subrounds["theta"]
    phis = of(["Fs"], "subround", "phi").groupby(["round", "subround"], as_index=False)
    polls = phis.agg(seconds=("seconds", "max"), psi=("phi", "sum"), answers=("phi", "size"))
    drifts = of(["Xs"], "site", "drift")
    drift = drifts.pop("drift").map(vectors.unpack)
    means = {n: np.linalg.norm(np.mean(list(own), 0)) for n, own in drift.groupby(drifts["round"])}
    drifts["length"], drifts["mean"] = drift.map(np.linalg.norm), drifts["round"].map(means)
    # For the ball, a round starts with ψ = −kT, and so with θ = T/2.
    drifts["radius"] = drifts["round"].map(2 * subrounds.groupby("round")["theta"].first())
    return Trace(
        subrounds,
        of(["Increment"], "subround", "site", "amount"),
        polls[polls.pop("answers") == k],
        drifts,
        table[["seconds", "round", "kind", "bytes"]],
        changes,
    )


class Outcome(NamedTuple):
    #: ``seconds``, ``rows``, ``sites`` and the test ``accuracy`` of E, as each round closed.
    rounds: pd.DataFrame
    figures: dict[str, Any]
    killed_at: float | None


def _patterns(seed: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten faint patterns of 784 pixels, in noise."""
    patterns = np.random.default_rng(12345).normal(scale=0.1, size=(10, 784))
    rng = np.random.default_rng(seed)
    y = rng.integers(10, size=rows)
    return 0.5 * (patterns[y] + rng.standard_normal((rows, 784))), y


def _arrivals(
    site: int, sites: int, rows: int, seconds: float, note: Path | None, start: int = 0
) -> Iterator[Batch]:
    """A site's rows, over about ``seconds``. With a ``note``, it kills its process once, midway."""
    for first in range((start * sites + site) * _BATCH, rows, sites * _BATCH):
        time.sleep(seconds * sites * _BATCH / rows)
        if note and first >= rows / 2 and not note.exists():
            note.write_text(repr(time.time()))
            os.kill(os.getpid(), signal.SIGKILL)
        ids = np.arange(first, min(first + _BATCH, rows))
        yield *_patterns(first, len(ids)), ids


def audited(client: Client, sites: int, rows: int, seconds: float, kill: bool) -> Outcome:
    """One pass by a learner that marks the rows it sees. The workers must be on this machine.

    With ``kill``, the worker of site 0 gets SIGKILL when that site has read half of its rows.
    """
    X, y = _patterns(rows, 2000)
    scorer = AuditedSoftmax(rows)

    def accuracy(state: np.ndarray) -> float:
        scorer.set_state(state)
        return float((scorer.scores(X).argmax(axis=1) == y).mean())

    with tempfile.TemporaryDirectory() as folder:
        note = Path(folder, "killed")
        sources = [
            partial(_arrivals, site, sites, rows, seconds, note if kill and not site else None)
            for site in range(sites)
        ]
        settings = {"max_round_seconds": seconds / 50, "publish_estimate": True}
        began = time.time()
        with start_run(
            AuditedSoftmax(rows), sources, client=client, correction=False, **settings
        ) as run:
            closed = [(time.time() - began, summary) for summary in run.rounds()]
            model, report = run.result(), run.report
        killed_at = float(note.read_text()) - began if kill else None
    seen, again = model.marks > 1e-9
    rounds = pd.DataFrame(
        {"seconds": at, "rows": one.rows, "sites": one.sites, "accuracy": accuracy(one.estimate)}
        for at, one in closed
        if one.estimate is not None
    )
    figures = {
        "rows in the model": int(seen.sum()),
        "rows lost": int((~seen).sum()),
        "rows repeated": int(again.sum()),
        "sites lost": len(report.lost_sites),
        "coordinator restarts": report.coordinator_restarts,
        "rounds": report.rounds,
        "accuracy": round(accuracy(model.state), 3),
        "seconds from the first round": round(closed[-1][0] - closed[0][0], 1),
    }
    return Outcome(rounds, figures, killed_at)
