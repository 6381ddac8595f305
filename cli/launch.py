"""``driftsync launch``."""

from __future__ import annotations

import itertools
import json
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..coordinator.runs.base.settings import ROW_SETTINGS, RunSettings
from .exits import exit_interrupted
from .flags import setting_options
from .options import COUNT, ClusterFlags, cluster_options, json_option, placement_options
from .recovery import outlasting_the_scheduler, wait_for_scheduler_option
from .run_options import (
    ROUND_SECONDS_FLAG,
    SETTING_FLAGS,
    check_resume,
    resume_option,
    run_settings,
)
from .text import count, describe_loop, printable

if TYPE_CHECKING:
    from ..cluster.task import PrintedLine
    from .display import Display


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--sites",
    "--n-sites",
    "sites",
    type=COUNT,
    metavar="K",
    help="How many copies of the script to run.  [default: one per worker]",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN_DIR",
    help="Save the model here, and a checkpoint as the run goes.  [default: a new folder in runs]",
)
@resume_option
@json_option
@cluster_options
@wait_for_scheduler_option
@placement_options()
def launch(
    script: Path,
    args: Sequence[str],
    sites: int | None,
    out: Path | None,
    as_json: bool,
    patience: float,
    **flags: Any,
) -> None:
    """Run the PyTorch script SCRIPT at every site, and train one model between them.

    The script calls driftsync.workers.current_site().share(model, optimizer) before its first step.
    Everything after SCRIPT is passed to it, so this command's own flags go before it.
    Ctrl-C stops the run and saves the model so far. The same command with --resume goes on.
    """
    from ..coordinator.loops.start import loop_settings
    from .display import Display

    check_resume(flags["resume"], out)
    out = out or _new_folder(script)
    flags["checkpoint"] = str(out.absolute())
    cluster, settings = ClusterFlags.take(flags), loop_settings(run_settings(flags))
    with Display(unit="step") as display:
        _note_misplaced_flags(args, display)
        attempt = partial(_run, script, args, sites, out, settings, display, as_json)
        summary = outlasting_the_scheduler(attempt, cluster, out, patience, display)
    click.echo(json.dumps(summary) if as_json else describe_loop(summary, out))
    if summary["interrupted"]:
        exit_interrupted("Interrupted. The model so far is saved, and --resume goes on.")


launch.params += setting_options(
    RunSettings,
    SETTING_FLAGS
    | dict.fromkeys((*ROW_SETTINGS, "backend", "random_state", "publish_estimate"))
    | {"budget": {"metavar": "BYTES", "help": "Steer the threshold to send so much for a step."}}
    | {"max_round_seconds": ROUND_SECONDS_FLAG | {"default_help": "300"}},
)


def _run(
    path: Path,
    args: Sequence[str],
    sites: int | None,
    out: Path,
    settings: RunSettings,
    display: Display,
    as_json: bool,
    cluster: ClusterFlags,
    resume: bool,
) -> dict[str, Any]:
    from dask.system import CPU_COUNT

    from ..cluster.checks import check_cluster
    from ..common.run_directory import LOOP_RUN
    from ..coordinator.runs import RunError, RunWriter, open_origin

    display.phase("Loading PyTorch")
    try:
        from ..coordinator.loops.scripts import run_script
        from ..workers.loops.script import Script

        script = Script.read(path, args)
    except (SyntaxError, ModuleNotFoundError) as error:
        raise click.UsageError(f"can't run {path}: {error}") from error
    settings = replace(settings, resume=settings.resume or resume)
    with RunWriter(out, LOOP_RUN) as writer:
        origin = open_origin(settings, writer, display.notice, unit="step")
        if (sites := origin.sites(sites)) and cluster.is_local and not cluster.n_workers:
            cluster = replace(cluster, n_workers=min(sites, CPU_COUNT))
        display.phase(cluster.phase)
        with cluster.connect() as client:
            sites = sites or len(check_cluster(client, settings.workers, settings.resources))
            display.say(f"Running {path} at {count(sites, 'site')}, to be saved in {out}")
            show = partial(_show_output, display, to_stdout=not (as_json or sys.stdout.isatty()))
            try:
                return run_script(script, sites, settings, origin, client, display, writer, show)
            except RunError as error:
                _show_traceback(error.__cause__, path.name, display)
                raise


def _new_folder(script: Path) -> Path:
    folders = (Path("runs", f"{script.stem}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _note_misplaced_flags(args: Sequence[str], display: Display) -> None:
    own = {flag for option in launch.params for flag in option.opts if flag.startswith("--")}
    for flag in dict.fromkeys(argument.partition("=")[0] for argument in args):
        if flag in own:
            display.notice(f"{flag} is passed to the script. To give it to launch, put it first")


def _show_output(display: Display, line: PrintedLine, to_stdout: bool) -> None:
    text = f"[{line.who}] {line.text}"
    if to_stdout and not line.is_error:
        click.echo(printable(text))
    else:
        display.quote(text)


def _show_traceback(error: BaseException | None, script: str, display: Display) -> None:
    """Show where the script raised, as ``python`` would: without the frames that called it."""
    frames = error and error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).name != script:
        frames = frames.tb_next
    if error and frames:
        display.quote("".join(traceback.format_exception(type(error), error, frames)).rstrip())
