"""Running a script at every site, and saving what comes of it."""

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata
from typing import Any

from ...cluster.task import PrintedLine
from ...common.atomic import replacing
from ...common.run_directory import LOOP_RUN, RESULT, RUN, STATE_DICT
from ...workers.loops.script import Script
from ...workers.models.torch_state import torch
from ..runs import (
    LINEAGE,
    ROW_SETTINGS,
    Origin,
    RunSettings,
    RunWriter,
    Watcher,
    figures,
    mean_logs,
    record_to_end,
    totals,
)
from .start import start_on_sites


def run_script(
    script: Script,
    n_sites: int,
    settings: RunSettings,
    origin: Origin,
    client: Any,
    watcher: Watcher,
    writer: RunWriter,
    on_output: Callable[[PrintedLine], None],
) -> dict[str, Any]:
    """Train and save, and return the summary. `record_to_end` says what an interrupt does."""
    after = origin.saved.snapshot.commit.round if origin.saved else 0
    run = start_on_sites(script, n_sites, settings, origin, client=client, on_output=on_output)
    interrupted = record_to_end(run, watcher, writer, after, total_rows=None)
    report = run.report
    if interrupted and not report.rows:
        raise KeyboardInterrupt
    summary = figures(report) | {"logs": mean_logs(report.site_logs), "interrupted": interrupted}
    summary["steps"] = summary.pop("rows")
    with replacing(writer.path(STATE_DICT)) as file:
        torch.save(run.result(), file)
    description = {
        **LOOP_RUN.header,
        "driftsync": metadata.version("driftsync"),
        "command": "launch",
        "id": run.id,
        LINEAGE: writer.lineage,
        "script": script.path,
        "arguments": script.arguments,
        "settings": {k: v for k, v in vars(settings).items() if k not in ROW_SETTINGS},
    }
    writer.write_json(RUN, description)
    writer.write_json(RESULT, {"summary": summary, "report": totals(report)})
    writer.commit()
    return summary
