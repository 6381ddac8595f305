"""The parts of a report that every run of rounds has, whatever it trains."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ...common.run_directory import ROUNDS, RunReader
from ..text import count, lost_site
from .contents import Axis, Chart, Series, as_text, columns

_COLUMNS = "round", "seconds", "rows", "bytes", "drift", "loss", "threshold", "subrounds"


def read_rounds(reader: RunReader, sync: str) -> dict[str, np.ndarray]:
    with reader.reading(ROUNDS):
        lines = ({"threshold": None} | line for line in reader.read_lines(ROUNDS))
        rounds = columns(lines, *_COLUMNS)
    if sync == "fgm":  # a warm-up has no zone to measure its drift by
        rounds["drift"][rounds["subrounds"] == 0] = np.nan
    return rounds


def site_times(totals: Mapping[str, Any]) -> list[tuple[float, float]]:
    computing, waiting = totals.get("site_computing"), totals.get("site_waiting")
    if not (computing and waiting):
        return []
    return [(float(computing.get(s, 0)), float(waiting.get(s, 0))) for s in totals["site_rows"]]


def run_warnings(summary: Mapping[str, Any], rounds: np.ndarray, has_draft: bool) -> list[str]:
    warnings = []
    if has_draft:
        warnings.append(
            "A later run in this directory is still going or was killed. "
            "This is the last one that was saved."
        )
    if summary["interrupted"]:
        warnings.append("The run was interrupted. These are its figures up to then.")
    if 0 < len(rounds) < summary["rounds"]:
        warnings.append(
            f"The charts have the {len(rounds):,} of {summary['rounds']:,} rounds that were saved."
        )
    return warnings


def round_charts(rounds: Mapping[str, np.ndarray], clock: str, about_loss: str) -> list[Chart]:
    chart = partial(Chart, x=Axis(clock, "seconds", rounds["seconds"]), rounds=rounds["round"])
    charts = [
        chart(
            "Loss",
            about_loss,
            series=[Series("loss", rounds["loss"], "noisy")],
            y_name="mean of the round",
            may_be_log=True,
        ),
        chart(
            "Drift",
            "How far the shared model moved in each round, as a share of the safe zone's radius.",
            series=[Series("drift", rounds["drift"], "noisy")],
            y_name="safe-zone radii",
            may_be_log=True,
        ),
        chart(
            "Rounds",
            "Each round averages the sites' models. The line is steep where they talk often.",
            series=[Series("rounds", rounds["round"])],
            y_name="rounds so far",
            y_unit="count",
            rounds=None,
        ),
        chart(
            "Bytes sent",
            "Everything between the coordinator and the sites, headers included.",
            series=[Series("sent", rounds["bytes"])],
            y_name="sent so far",
            y_unit="bytes",
        ),
    ]
    thresholds = rounds["threshold"]
    if len(np.unique(thresholds[np.isfinite(thresholds)])) > 1:
        caption = "The safe zone's radius, relative to the model's norm, as the run adjusted it."
        series = [Series("threshold", thresholds)]
        charts.append(chart("Threshold", caption, series=series, y_name="relative radius"))
    return charts


def fault_lines(totals: Mapping[str, Any], names: Mapping[str, str]) -> list[str]:
    faults = []
    for lost in totals["lost_sites"]:
        site = names.get(str(lost["site"]), lost["site"])
        faults.append(lost_site(lost | {"site": site, "cause": as_text(lost["cause"])}))
    if restarts := totals.get("coordinator_restarts"):
        faults.append(f"The coordinator was restarted {count(restarts, 'time')}.")
    return faults
