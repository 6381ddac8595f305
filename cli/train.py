"""``driftsync train``."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..coordinator.runs.base.settings import RunSettings
from .exits import exit_interrupted
from .flags import flag_speller, setting_options
from .options import (
    COUNT,
    SEED,
    ClusterFlags,
    cluster_options,
    comma_separated,
    json_option,
    key_values,
    placement_options,
    take_fields,
)
from .read_options import read_options, take_read_flags
from .recovery import outlasting_the_scheduler, wait_for_scheduler_option
from .run_options import SETTING_FLAGS, check_resume, resume_option, run_settings
from .score_options import score_options
from .text import NOT_SAVED, column_lines, count, describe

if TYPE_CHECKING:
    from ..coordinator.tables.training import Training, TrainingRequest
    from .display import Display

_SETTING_FLAGS: dict[str, dict[str, Any] | None] = SETTING_FLAGS | {
    "passes": {"default_help": "until it stops improving; for SGD, 1 or more"},
    "backend": {"default_help": "dask; simulator for a small job"},
    "shuffle": {"default_help": "yes, unless --time-by"},
    "random_state": {
        "flags": ["--seed", "--random-state"],
        "type": SEED,
        "help": "Seeds the holdout and the order of rows.",
    },
}
#: The settings that mean something only on a cluster, or that say where to run.
_CLUSTER_SETTINGS = {
    *("backend", "workers", "resources", "site_timeout", "max_restarts"),
    *("max_round_seconds", "publish_estimate"),
}


def _columns_option(flag: str, about: str) -> Callable[[Any], Any]:
    def names(ctx: click.Context, option: click.Parameter, lists: Sequence[str]) -> list[str]:
        return [name for text in lists for name in comma_separated(ctx, option, text)]

    return click.option(flag, metavar="A,B", multiple=True, callback=names, help=about)


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--target", metavar="COLUMN", help="The column to predict, by name or position; -1 is the last."
)
@click.option(
    "--features",
    metavar="A,B",
    callback=comma_separated,
    help="The columns to predict it from.  [default: the others]",
)
@_columns_option("--text", "Read these columns as free text.")
@_columns_option("--categorical", "Read these columns as categories.")
@_columns_option("--numeric", "Read these columns as numbers.")
@_columns_option("--date", "Read these columns as dates.")
@_columns_option("--ignore", "Leave these columns out.")
@read_options("guessed")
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
    help="How many sites.  [default: one per worker or value of --site-by; 1 for a small job]",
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
    type=click.Choice(["table", "logistic", "svm", "perceptron", "linear", "mlp"]),
    help="[default: table; with a --param of SGD's, logistic or linear]",
)
@click.option(
    "--param",
    "parameters",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="A parameter of the model, such as hidden_units=32 or alpha=0.001. Repeatable.",
)
@click.option(
    "--classes",
    metavar="A,B",
    callback=comma_separated,
    help="Every label.  [default: those in the data]",
)
@score_options("accuracy or r2", "the later of two in sorted order")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN_DIR",
    help="Save the model here, and a checkpoint as the run goes.",
)
@resume_option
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
@wait_for_scheduler_option
@placement_options()
def train(out: Path | None, as_json: bool, patience: float, **flags: Any) -> None:
    """Train a model on DATA: files, folders, globs or URLs.

    With neither --test nor --holdout, every row is trained on and the score is on those rows.
    A small job runs in this process, unless a flag such as --workers asks for a cluster.
    Ctrl-C stops the run and saves the model so far. The same command with --resume goes on.
    """
    from .display import Display

    check_resume(flags["resume"], out)
    flags["checkpoint"] = str(out.absolute()) if out else None
    cluster, request = ClusterFlags.take(flags), read_request(flags)
    request = replace(request, has_live_scores=bool(request.metrics))
    with Display() as display:
        display.phase("Checking the files")
        request.check()
        if _needs_no_cluster(request, cluster):
            cluster = replace(cluster, simulated=True)
            request = replace(request, settings={**request.settings, "backend": "simulator"})
        attempt = partial(_train, request, out, display)
        summary = outlasting_the_scheduler(attempt, cluster, out, patience, display)
    if request.settings.get("detach"):
        click.echo(json.dumps(summary) if as_json else summary["id"])
        return
    click.echo(json.dumps(summary) if as_json else describe(summary, out))
    if summary["interrupted"]:
        saved = " The model so far is saved, and --resume goes on." if out else ""
        exit_interrupted(f"Interrupted.{saved}")


train.params += setting_options(RunSettings, _SETTING_FLAGS)


def _train(
    request: TrainingRequest,
    out: Path | None,
    display: Display,
    cluster: ClusterFlags,
    resume: bool,
) -> dict[str, Any]:
    """The run's summary, or only its id if it is detached."""
    from ..coordinator.runs import RunWriter, open_origin
    from ..coordinator.tables.training import Training

    if resume:
        request = replace(request, settings={**request.settings, "resume": True})
    with RunWriter(out) if out else nullcontext() as writer:
        settings = RunSettings(**request.settings)
        origin = open_origin(settings, writer, display.notice) if writer else None
        display.phase(cluster.phase)
        with cluster.connect() as client:
            if client is not None and cluster.is_local:
                client.forward_logging("driftsync.compile")
            display.phase("Scanning the files")
            training = Training(request, client, origin, show=display.advance)
            announce(training, display)
            for notice in training.live_scoring()[1] if request.follow else ():
                display.notice(notice)
            if not settings.detach:
                if out is None:
                    display.notice(NOT_SAVED)
                return training.run(display, writer)
            run_id = training.detach(out)
            if writer:
                writer.keep_directory()
            display.say(f"driftsync watch {run_id} follows it; driftsync stop ends it")
            return {"id": run_id}


def read_request(flags: dict[str, Any]) -> TrainingRequest:
    """What to train, from the keywords that are left once a command has taken its own."""
    from ..coordinator.tables.spec import TableSpec
    from ..coordinator.tables.training import TrainingRequest

    tables, choices = take_fields(TableSpec, flags), take_fields(TrainingRequest, flags)
    read, settings = take_read_flags(flags), run_settings(flags)
    seed: Any = settings.get("random_state", RunSettings.random_state)
    spec = TableSpec(**tables, seed=seed, read=read)
    return TrainingRequest(spec, **choices, settings=settings, speller=flag_speller())


def _needs_no_cluster(request: TrainingRequest, cluster: ClusterFlags) -> bool:
    """Whether nothing asks for workers, and the job is done here before they would have started."""
    from ..coordinator.tables.plan import is_small

    if request.follow or cluster != ClusterFlags() or _CLUSTER_SETTINGS & request.settings.keys():
        return False
    return cluster.is_local and is_small(request.spec)


def announce(training: Training, display: Display) -> None:
    """Say what was found in the data, and what was chosen for it."""
    from ..coordinator.tables.columns import readings

    plan = training.plan
    for notice in *plan.notices, *training.scorecard.notices:
        display.notice(notice)
    kind = "a number" if plan.classes is None else count(len(plan.classes), "class", "classes")
    features = count(plan.encoding.n_features, "feature")
    display.say(
        f"Predicting {plan.encoding.target} ({kind}) from {features}: "
        f"{count(training.rows, 'row')} on {count(len(plan.shares), 'site')}"
    )
    for line in column_lines(readings(plan.encoding)):
        display.say(line)
    passes = count(training.settings.passes, "pass", "passes")
    if training.stops:
        passes = f"until it stops improving, at most {passes}"
    display.say(f"Model: {training.model.name}, {training.model.headline}, {passes}")
