"""The report of a run of ``driftsync train``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...common.run_directory import RESULT, RUN, RunReader
from ...coordinator.tables.baseline import unbeaten
from ..text import count, known_scores, repairs, scored_rows, size
from .contents import (
    Contents,
    Figure,
    as_text,
    formatted,
    rate,
    settings_as_text,
)
from .diagnostics import read_diagnostics, score_text
from .live import headline, read_live
from .rounds import fault_lines, read_rounds, round_charts, run_warnings, site_times

_LOSS = "The mean over each round's rows, each scored before it was trained on."


def read_training(reader: RunReader, has_draft: bool) -> Contents:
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
    rounds = read_rounds(reader, sync)
    with reader.reading(RESULT):
        result = reader.read_json(RESULT)
        summary, totals = result["summary"], result["report"]
        live_charts, live_grids = read_live(reader, summary, names)
        return Contents(
            title=title,
            subtitle=subtitle,
            warnings=run_warnings(summary, rounds["round"], has_draft) + _score_warnings(summary),
            figures=_figures(summary, rounds["loss"]),
            charts=live_charts + round_charts(rounds, clock, _LOSS),
            work_name="Rows",
            sites=[(names.get(site, site), int(n)) for site, n in totals["site_rows"].items()],
            faults=fault_lines(totals, names),
            notices=notices + [f"{repair}." for repair in repairs(summary)],
            settings=settings,
            version=version,
            panels=[*read_diagnostics(summary, result.get("diagnostics")), *live_grids],
            site_times=site_times(totals),
            site_times_note=f"A site's {clock} from its first minibatch to its last. Waiting is "
            "for the coordinator; time spent reading rows is in neither column.",
        )


def _score_warnings(summary: Mapping[str, Any]) -> list[str]:
    warnings = []
    if metrics := unbeaten(known_scores(summary), summary.get("baselines", {})):
        warnings.append(
            f"On {', '.join(metrics)}, the model doesn't beat a baseline that ignores the features."
        )
    return warnings


def _figures(summary: Mapping[str, Any], losses: np.ndarray) -> list[Figure]:
    known = losses[np.isfinite(losses)]
    if summary["score"] is not None:
        metric, detail = str(summary["metric"]), f"on {scored_rows(summary)}"
        if summary.get("baseline") is not None:
            detail += f"; baseline {score_text(metric, summary['baseline'])}"
        score = Figure(metric, score_text(metric, summary["score"]), detail)
    elif "live_scores" in summary:
        score = headline(summary["live_scores"])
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
