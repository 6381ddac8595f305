"""The report of a run of ``driftsync launch``."""

from __future__ import annotations

from pathlib import PurePath

import numpy as np

from ...common.run_directory import RESULT, ROUNDS, RUN, RunReader
from ..text import count, size
from .contents import Axis, Chart, Contents, Figure, Series, formatted, rate, settings_as_text
from .rounds import fault_lines, read_rounds, round_charts, run_warnings, site_times

#: The most logged values that get a figure, and that get a chart.
_FIGURES, _CHARTS = 2, 12


def read_loop(reader: RunReader, has_draft: bool) -> Contents:
    with reader.reading(RUN):
        run = reader.run
        sync, version = run["settings"]["sync"], str(run["driftsync"])
        title, subtitle = PurePath(run["script"]).name, f"Run {run['id']} · sync {sync}"
        settings = {
            "Script": settings_as_text({"script": run["script"], "arguments": run["arguments"]}),
            "Training": settings_as_text(run["settings"]),
        }
    rounds = read_rounds(reader, sync)
    with reader.reading(ROUNDS):
        logs = [line.get("logs", {}) for line in reader.read_lines(ROUNDS)]
        names = [name for name in {k: 0 for line in logs for k in line} if name != "loss"]
        logged = {k: np.array([line.get(k) for line in logs], float) for k in names[:_CHARTS]}
    caption = "The mean of what the sites logged in each round."
    charts, x = round_charts(rounds, "time", caption), Axis("time", "seconds", rounds["seconds"])
    for name, values in logged.items():
        series = [Series(name, values, "dots" if np.isnan(values).mean() > 0.5 else "line")]
        charts.append(Chart(name, caption, x, series, name, rounds=rounds["round"]))
    with reader.reading(RESULT):
        result = reader.read_json(RESULT)
        summary, totals = result["summary"], result["report"]
        steps, seconds = summary["steps"], summary["seconds"]
        last = list(summary["logs"].items())[:_FIGURES]
        return Contents(
            title=title,
            subtitle=subtitle,
            warnings=run_warnings(summary, rounds["round"], has_draft),
            figures=[
                *(Figure(name, formatted(value), "as last logged") for name, value in last),
                Figure("Steps", f"{steps:,}", f"at {count(summary['sites'], 'site')}"),
                Figure("Time", formatted(seconds, "seconds"), rate(steps, "steps", seconds)),
                Figure("Rounds", f"{summary['rounds']:,}", count(summary["subrounds"], "subround")),
                Figure("Sent", size(summary["bytes"])),
            ],
            charts=charts,
            work_name="Steps",
            sites=[(site, int(n)) for site, n in totals["site_rows"].items()],
            faults=fault_lines(totals, {}),
            notices=[],
            settings=settings,
            version=version,
            site_times=site_times(totals),
            site_times_note="A site's time from its first step to its last. Waiting is for the "
            "coordinator, and computing includes loading data.",
        )
