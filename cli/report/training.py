"""The report of a run of ``driftsync train``."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ...common.run_directory import RESULT, RUN, RunReader
from ...coordinator.tables.baseline import unbeaten
from ...coordinator.tables.run_directory import ROUNDS
from ..text import count, known_scores, lost_site, repairs, scored_rows, size
from .contents import (
    Axis,
    Chart,
    Contents,
    Figure,
    Series,
    as_text,
    columns,
    formatted,
    rate,
    settings_as_text,
)
from .diagnostics import read_diagnostics, score_text

_COLUMNS = "round", "seconds", "rows", "bytes", "drift", "loss", "threshold", "subrounds"


def read_training(reader: RunReader, has_draft: bool) -> Contents:
    with reader.reading(ROUNDS):
        lines = ({"threshold": None} | line for line in reader.read_lines(ROUNDS))
        rounds = columns(lines, *_COLUMNS)
    with reader.reading(RUN):
        run = reader.run
        # A site has a name only if it holds the rows of some value of a column.
        names = {str(i): str(site["name"] or i) for i, site in enumerate(run["sites"])}
        target, model, sync = run["tables"]["target"], run["model"], run["settings"]["sync"]
        title = f"Predicting {target}" if target else f"Training {model['name']}"
        subtitle = f"Run {run['id']} · model {model['name']} · sync {sync}"
        notices, version = [as_text(notice) for notice in run["notices"]], str(run["driftsync"])
        clock = "simulated time" if run["settings"].get("backend") == "simulator" else "time"
        settings = {
            "Data": settings_as_text(run["tables"]),
            "Model": settings_as_text({"model": model["name"], **model["parameters"]}),
            "Training": settings_as_text(run["settings"]),
        }
    if sync == "fgm":  # a warm-up has no zone to measure its drift by
        rounds["drift"][rounds["subrounds"] == 0] = np.nan
    with reader.reading(RESULT):
        result = reader.read_json(RESULT)
        summary, totals = result["summary"], result["report"]
        return Contents(
            title=title,
            subtitle=subtitle,
            warnings=_warnings(summary, rounds["round"], has_draft),
            figures=_figures(summary, rounds["loss"]),
            charts=_charts(rounds, clock),
            work_name="Rows",
            sites=[(names.get(site, site), int(n)) for site, n in totals["site_rows"].items()],
            faults=_faults(totals, names),
            notices=notices + [f"{repair}." for repair in repairs(summary)],
            settings=settings,
            version=version,
            panels=read_diagnostics(summary, result.get("diagnostics")),
            site_times=_site_times(totals),
            site_times_note=f"A site's {clock} from its first minibatch to its last. Waiting is "
            "for the coordinator; time spent reading rows is in neither column.",
        )


def _site_times(totals: Mapping[str, Any]) -> list[tuple[float, float]]:
    computing, waiting = totals.get("site_computing"), totals.get("site_waiting")
    if not (computing and waiting):
        return []
    return [(float(computing.get(s, 0)), float(waiting.get(s, 0))) for s in totals["site_rows"]]


def _warnings(summary: Mapping[str, Any], rounds: np.ndarray, has_draft: bool) -> list[str]:
    warnings = []
    if has_draft:
        warnings.append(
            "A later run in this directory is still going or was killed. "
            "This is the last one that was saved."
        )
    if summary["interrupted"]:
        warnings.append("The run was interrupted. These are its figures up to then.")
    if metrics := unbeaten(known_scores(summary), summary.get("baselines", {})):
        warnings.append(
            f"On {', '.join(metrics)}, the model doesn't beat a baseline that ignores the features."
        )
    if 0 < len(rounds) < summary["rounds"]:
        warnings.append(
            f"The charts have the {len(rounds):,} of {summary['rounds']:,} rounds that were saved."
        )
    return warnings


def _figures(summary: Mapping[str, Any], losses: np.ndarray) -> list[Figure]:
    known = losses[np.isfinite(losses)]
    if summary["score"] is not None:
        metric, detail = str(summary["metric"]), f"on {scored_rows(summary)}"
        if summary.get("baseline") is not None:
            detail += f"; baseline {score_text(metric, summary['baseline'])}"
        score = Figure(metric, score_text(metric, summary["score"]), detail)
    elif len(known):
        score = Figure("Loss", formatted(known[-1]), "in the last round; not scored")
    else:
        score = Figure(str(summary["metric"]), "–", "not scored")
    rows, sent, seconds = summary["rows"], summary["bytes"], summary["seconds"]
    return [
        score,
        Figure("Rows trained on", f"{rows:,}", count(summary["passes"], "pass", "passes")),
        Figure("Time", formatted(seconds, "seconds"), rate(rows, "rows", seconds)),
        Figure("Sites", f"{summary['sites']:,}"),
        Figure("Rounds", f"{summary['rounds']:,}", count(summary["subrounds"], "subround")),
        Figure("Sent", size(sent), f"{formatted(sent / rows)} B a row" if rows else ""),
    ]


def _charts(rounds: Mapping[str, np.ndarray], clock: str) -> list[Chart]:
    chart = partial(Chart, x=Axis(clock, "seconds", rounds["seconds"]), rounds=rounds["round"])
    charts = [
        chart(
            "Loss",
            "The mean over each round's rows, each scored before it was trained on.",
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


def _faults(totals: Mapping[str, Any], names: Mapping[str, str]) -> list[str]:
    faults = []
    for lost in totals["lost_sites"]:
        site = names.get(str(lost["site"]), lost["site"])
        faults.append(lost_site(lost | {"site": site, "cause": as_text(lost["cause"])}))
    if restarts := totals.get("coordinator_restarts"):
        faults.append(f"The coordinator was restarted {count(restarts, 'time')}.")
    return faults
