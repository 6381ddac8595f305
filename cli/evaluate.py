"""``driftsync evaluate``."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from . import rl_checks as checks
from .env_options import env_errors, import_error, prints_to_stderr
from .evaluate_table import print_scores
from .options import COUNT, SEED, json_option
from .read_options import READ_FLAGS, read_options, take_read_flags
from .rollout import NOT_TRAINED, describe_rollout, with_recording
from .score_options import score_options

if TYPE_CHECKING:
    from ..coordinator import Policy

#: The options for a model of a table, and for a policy.
_TABLE_OPTIONS = "metrics", "positive", *READ_FLAGS
_POLICY_OPTIONS = (
    "n_episodes",
    "video",
    "seed",
    "max_steps",
    "sample",
    "last",
    "env_id",
    "network_name",
)


@click.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.argument("data", nargs=-1)
@score_options("the run's", "the run's")
@read_options("the run's", "the run's")
@click.option(
    "--episodes",
    "n_episodes",
    type=COUNT,
    default=20,
    metavar="N",
    help="How many episodes.  [default: 20]",
)
@click.option(
    "--video",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Record each episode in this folder.",
)
@click.option(
    "--seed",
    type=SEED,
    default=0,
    metavar="N",
    help="Episode j is reset with N + j.  [default: 0]",
)
@click.option(
    "--max-steps",
    type=COUNT,
    metavar="N",
    help="Cut an episode off after this many steps.  [default: the run's]",
)
@click.option("--env", "env_id", metavar="ID", help="Play here, not in the run's environment.")
@checks.stored_policy_options
@json_option
def evaluate(
    run_dir: Path,
    data: tuple[str, ...],
    metrics: tuple[str, ...],
    positive: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score the model in RUN_DIR on DATA, or play the policy in RUN_DIR. It runs in this process.

    A model of `driftsync train` takes DATA (files, folders, globs or URLs), --metric, --positive
    and the flags for reading. A policy of `driftsync rl` takes the others.
    """
    from ..common.run_directory import POLICY_RUN, TABLE_RUN, RunReader

    read = take_read_flags(flags)
    if _holds_table_model(run_dir):
        if given := _given(_POLICY_OPTIONS):
            raise click.UsageError(
                f"{given[0]} is for a policy, and {run_dir} holds a model of a table"
            )
        if not data:
            raise click.UsageError(
                f"{run_dir} holds a model of a table: give DATA, the files to score it on. "
                "For files without the target, use `driftsync predict`"
            )
        print_scores(run_dir, data, metrics, positive, as_json, read)
    elif given := ([f"DATA ({data[0]})"] if data else _given(_TABLE_OPTIONS)):
        RunReader(run_dir, [TABLE_RUN, POLICY_RUN])  # it says what is wrong if it holds neither
        raise click.UsageError(
            f"{given[0]} is for a model of a table, and {run_dir} holds a policy"
        )
    else:
        _play(run_dir, as_json=as_json, **flags)


def _holds_table_model(run_dir: Path) -> bool:
    from ..common.errors import InputError
    from ..common.run_directory import RUN, RunReader
    from ..coordinator.runs import CHECKPOINT_FILE

    try:
        RunReader(run_dir)
    except InputError:  # its run may still be going
        return (run_dir / CHECKPOINT_FILE).exists() and not (run_dir / RUN).exists()
    return True


def _given(names: tuple[str, ...]) -> list[str]:
    """The flags of those of these options that were typed."""
    ctx = click.get_current_context()
    typed = [n for n in names if ctx.get_parameter_source(n) is ParameterSource.COMMANDLINE]
    return [option.opts[0] for option in ctx.command.params if option.name in typed]


def _play(
    run_dir: Path,
    n_episodes: int,
    video: Path | None,
    seed: int,
    max_steps: int | None,
    sample: bool | None,
    last: bool,
    env_id: str | None,
    network_name: str | None,
    as_json: bool,
) -> None:
    """Play whole episodes with the policy, and print their returns."""
    checks.prepare_imports()

    from .rollout_steps import RolloutDisplay, RolloutTotals

    if video:
        checks.check_writable("--video", video)
    which, tally = "last" if last else "best", RolloutTotals(1, 1)
    with prints_to_stderr(), RolloutDisplay() as display, env_errors():
        display.phase("Loading the policy")
        policy, settings, sample = checks.stored_policy(run_dir, last, network_name, sample)
        if settings.eval_max_steps != type(settings).eval_max_steps:
            max_steps = max_steps or settings.eval_max_steps
        spec = _environment(policy, env_id)
        options: dict[str, Any] = {"seed": seed, "deterministic": not sample}
        options |= {"max_steps": max_steps} if max_steps else {}
        display.phase(f"Playing {n_episodes:,} of the policy's episodes")
        if sample:
            display.say("Actions are sampled; --greedy takes the likeliest")
        began = time.perf_counter()
        if video:  # with one environment, the folders have the episodes' own numbers
            recorded = with_recording(spec, video, 0)
            episodes = policy.evaluate(n_episodes, recorded, n_envs=1, **options)
            display.say(f"The videos are in {video.absolute()}")
        else:
            episodes = policy.evaluate(n_episodes, spec, **options)
        tally.seconds = time.perf_counter() - began
        if max_steps and (cut_off := int(episodes.cut_off.sum())):
            display.notice(
                f"{cut_off} of {n_episodes} episodes were cut off at {max_steps:,} steps"
            )
    tally.add_episodes(episodes.total_rewards, episodes.lengths)
    summary = tally.summary() | NOT_TRAINED
    summary |= {"env": _name(spec), "algo": policy.algo, "policy": which}
    summary |= {"actions": "sampled" if sample else "greedy"}
    click.echo(json.dumps(summary) if as_json else describe_rollout(summary))


def _name(spec: dict[str, Any]) -> Any:
    return spec.get("id") or spec.get("entry_point")


def _environment(policy: Policy, env_id: str | None) -> dict[str, Any]:
    from ..coordinator.rl.descriptions import as_spec
    from ..workers.envs.recipes import UnknownEnvError, recipe

    if not (env_id or policy.env):
        raise click.UsageError(
            "the run's environment has no id or import path: give --env an id or MODULE:FUNCTION"
        )
    spec = as_spec(env_id or policy.env)
    try:
        recipe(spec).load()
    except UnknownEnvError as error:
        raise click.UsageError(str(error)) from error
    except Exception as error:  # whatever the user's module raises
        advice = ": install it, or name another environment with --env"
        raise import_error(_name(spec), error, advice) from error
    return spec
