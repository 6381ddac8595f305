"""``driftsync demo``."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import click

from .options import ClusterFlags, cluster_options, json_option
from .text import size
from .train import announce

_METHODS = {
    "fgm": "FGM",
    "periodic": "Average after every minibatch",
    "one_process": "One process (logistic)",
}


@click.command()
@json_option
@cluster_options
def demo(as_json: bool, **flags: Any) -> None:
    """Predict late flights at three airports, with FGM and with two baselines.

    Each airport is a site. Without the extra `demo`, it reads handwritten digits instead.
    """
    from .display import Display

    cluster = ClusterFlags.take(flags)
    # Workers read the table, so on another cluster it has to be where they may share it.
    folder = "." if cluster.address or cluster.scheduler_file else None
    with Display() as display, tempfile.TemporaryDirectory(None, "driftsync-", folder) as scratch:
        display.phase("Preparing the data")
        from ..coordinator.tables.training import Training
        from . import demo_baselines

        request = demo_baselines.demo_request(Path(scratch).resolve(), display)
        display.phase(cluster.phase)
        with cluster.connect() as client:
            if cluster.is_local:
                client.forward_logging("driftsync.compile")
            display.phase("Scanning the files")
            training = Training(request, client)
            announce(training, display)
            display.phase("Loading the kernels")  # or the first method's time would include it
            client.run(demo_baselines.load_kernels, training.trainer())
            results = demo_baselines.compare(training, display)
    if as_json:
        fgm = results.pop("fgm")
        click.echo(json.dumps(fgm | {"baselines": results}))
    else:
        click.echo(_table(results))


def _table(results: dict[str, dict[str, Any]]) -> str:
    fgm = results["fgm"]
    metrics = "".join(f"{name:>10}" for name in fgm["scores"])
    lines = ["", f"{'':30}{metrics}{'sent':>11}{'time':>9}"]
    for method, row in results.items():
        sent = size(row["bytes"]) if row["bytes"] else "-"
        scores = "".join(f"{score:10.4f}" for score in row["scores"].values())
        lines.append(f"{_METHODS[method]:30}{scores}{sent:>11}{row['seconds']:7.2f} s")
    saving = results["periodic"]["bytes"] / fgm["bytes"]
    lines += [
        "",
        f"Scored on {fgm['scored_rows']:,} held-out rows. "
        f"Averaging after every minibatch sent {saving:.1f} times FGM's bytes.",
    ]
    return "\n".join(lines)
