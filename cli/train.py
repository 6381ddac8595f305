"""``driftsync train``."""

from __future__ import annotations

import json
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .exits import INTERRUPTED
from .options import (
    COUNT,
    ClusterFlags,
    cluster_options,
    comma_separated,
    json_option,
    key_values,
    read_settings,
    settings_options,
)
from .text import count, describe

if TYPE_CHECKING:
    from ..coordinator.tables.training import Training
    from .display import Display


@click.command(short_help="Train a model on files.")
@click.argument("data", nargs=-1, required=True)
@click.option("--target", metavar="COLUMN", help="The column to predict.")
@click.option(
    "--features",
    metavar="A,B",
    callback=comma_separated,
    help="The columns to predict it from.  [default: the others]",
)
@click.option("--test", metavar="DATA", multiple=True, help="Score on these files. Repeatable.")
@click.option(
    "--holdout", type=float, metavar="SHARE", help="Keep this share of the rows to score on."
)
@click.option("--site-by", metavar="COLUMN", help="Keep each value's rows on one site.")
@click.option(
    "--sites",
    "--n-sites",
    "sites",
    type=COUNT,
    metavar="K",
    help="How many sites.  [default: one per worker, or per value of --site-by]",
)
@click.option("--time-by", metavar="COLUMN", help="Train in this order, and hold out the latest.")
@click.option(
    "--task",
    type=click.Choice(["auto", "classification", "regression"]),
    default="auto",
    help="[default: what the model or the target suggests]",
)
@click.option(
    "--model",
    type=click.Choice(["logistic", "svm", "perceptron", "linear", "mlp"]),
    help="[default: logistic or linear, to suit the target]",
)
@click.option(
    "--param",
    "parameters",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="A parameter of the scikit-learn estimator, such as alpha=0.001. Repeatable.",
)
@click.option(
    "--classes",
    metavar="A,B",
    callback=comma_separated,
    help="Every label.  [default: those in the data]",
)
@click.option(
    "--metric", metavar="NAME", help="A scikit-learn scorer's name.  [default: accuracy or r2]"
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN_DIR",
    help="Save the model here, and a checkpoint as the run goes.",
)
@click.option("--resume", is_flag=True, default=None, help="Go on from the checkpoint in --out.")
@click.option(
    "--follow", is_flag=True, help="Go on with appended rows and new files, until Ctrl-C."
)
@click.option(
    "--detach",
    is_flag=True,
    default=None,
    help="Print the run's id and leave it running on the cluster; see watch and stop.",
)
@json_option
@cluster_options
@settings_options
def train(
    model: str | None,
    parameters: dict[str, Any],
    metric: str | None,
    out: Path | None,
    follow: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train a model on DATA: files, folders, globs or URLs.

    With neither --test nor --holdout, every row is trained on and the score is on those rows.
    Ctrl-C stops the run and saves the model so far. The same command with --resume goes on.
    """
    from ..coordinator.runs.base.settings import RunSettings
    from ..coordinator.tables.plan import TableSpec
    from ..coordinator.tables.resuming import open_origin
    from ..coordinator.tables.run_directory import RunWriter
    from ..coordinator.tables.training import Training, TrainingRequest
    from .display import Display

    if flags["resume"] and out is None:
        raise click.UsageError("--resume needs --out, the run directory to go on from")
    flags["checkpoint"] = str(out.absolute()) if out else None
    cluster = ClusterFlags.take(flags)
    tables = {
        field.name: flags.pop(field.name) for field in fields(TableSpec) if field.name in flags
    }
    spec = TableSpec(**tables, seed=flags["random_state"])
    job = TrainingRequest(spec, model, parameters, metric, read_settings(flags), follow)
    with Display() as display:
        display.phase("Checking the files")
        job.check()
        with RunWriter(out) if out else nullcontext() as writer:
            origin, notices = (
                open_origin(RunSettings(**job.settings), writer) if writer else (None, [])
            )
            for notice in notices:
                display.notice(notice)
            display.phase(cluster.phase)
            with cluster.connect() as client:
                display.phase("Scanning the files")
                training = Training(job, client, origin)
                announce(training, display)
                if out is None and not training.settings.detach:
                    display.notice("the model won't be saved: --out RUN_DIR would keep it")
                if training.settings.detach:
                    run_id = training.detach(out)
                    if writer:
                        writer.keep_directory()
                    display.say(f"driftsync watch {run_id} follows it; driftsync stop ends it")
                else:
                    summary = training.run(display, writer).summary
    if training.settings.detach:
        click.echo(json.dumps({"id": run_id}) if as_json else run_id)
        return
    click.echo(json.dumps(summary) if as_json else describe(summary, out))
    if summary["interrupted"]:
        saved = " The model so far is saved, and --resume goes on." if out else ""
        click.echo(f"Interrupted.{saved}", err=True)
        raise click.exceptions.Exit(INTERRUPTED)


def announce(training: Training, display: Display) -> None:
    """Say what was found in the data, and what was chosen for it."""
    plan = training.plan
    for notice in plan.notices:
        display.notice(notice)
    kind = "a number" if plan.classes is None else count(len(plan.classes), "class", "classes")
    display.say(
        f"Predicting {plan.encoding.target} ({kind}) from {count(plan.n_features, 'feature')}: "
        f"{count(training.rows, 'row')} on {count(len(plan.shares), 'site')}"
    )
    display.say(
        f"Model: {training.model.name}, {training.model.rate}, "
        f"{count(training.settings.passes, 'pass', 'passes')}"
    )
