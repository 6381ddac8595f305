"""The ``driftsync`` command. Its modules import the library only once a command runs."""

from __future__ import annotations

import click

from .compare import compare
from .demo import demo
from .evaluate import evaluate
from .exits import Commands
from .predict import predict
from .report.command import report
from .rl import rl
from .rollout import rollout
from .train import train
from .watch import stop, watch


@click.group(
    "driftsync",
    cls=Commands,
    commands=[demo, compare, train, predict, report, watch, stop, rollout, rl, evaluate],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="driftsync", prog_name="driftsync")
def main() -> None:
    """Train one model across Dask workers that talk only when their models have drifted apart."""
