"""``driftsync rollout``."""

from __future__ import annotations

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..coordinator.envs.settings import FleetSettings
from .env_options import EnvFlags, env_errors, env_options, prints_to_stderr
from .exits import exit_interrupted
from .flags import setting_options
from .options import (
    COUNT,
    SEED,
    ClusterFlags,
    cluster_options,
    given_settings,
    json_option,
    placement_options,
)
from .rl_checks import check_writable
from .text import count, one_line

#: Every command's JSON has these keys, but nothing is trained here.
NOT_TRAINED = dict.fromkeys(("sites", "rounds", "subrounds", "bytes"))
#: The fleet's settings whose flags don't simply follow from their declarations.
_SETTING_FLAGS: dict[str, dict[str, Any] | None] = {
    "n_hosts": {"flags": ["--hosts"]},
    "timeout": {"type": float, "metavar": "S", "default_help": "never"},
    # The first two have flags of their own below, and the others are for Python alone.
    **dict.fromkeys(("workers", "resources", "avoid", "env_vars", "startup_timeout")),
}


@click.command()
@click.option(
    "--envs",
    "n_envs",
    type=COUNT,
    default=8,
    metavar="N",
    help="How many environments.  [default: 8]",
)
@click.option(
    "--steps",
    type=COUNT,
    default=10_000,
    metavar="N",
    help="Steps of all the environments together.  [default: 10000]",
)
@click.option(
    "--episodes",
    "n_episodes",
    type=COUNT,
    metavar="N",
    help="Play this many whole episodes, in place of --steps.",
)
@click.option(
    "--policy",
    "policy_name",
    metavar="MODULE:FUNCTION",
    help="A function from (observations, params) to actions.  [default: random actions]",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    help="Write the episodes to this .npz file. Needs --episodes.",
)
@click.option(
    "--video",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Record each episode in this folder, on the machine of its worker.",
)
@env_options
@click.option(
    "--seed",
    type=SEED,
    default=0,
    metavar="N",
    help="Seeds the environments and the actions.  [default: 0]",
)
@json_option
@cluster_options
@placement_options()
def rollout(
    n_envs: int,
    steps: int,
    n_episodes: int | None,
    policy_name: str | None,
    save: Path | None,
    video: Path | None,
    seed: int,
    as_json: bool,
    **flags: Any,
) -> None:
    """Play a policy or random actions in copies of ENV_ID, and print the speed and the episodes.

    ENV_ID is a Gymnasium id such as CartPole-v1, or MODULE:ID for one that a module registers.
    With --steps, Ctrl-C prints the figures so far.
    """
    from ..coordinator import DaskVectorEnv, EpisodeSampler
    from .rollout_policy import load_policy, play_episodes, play_steps, save_episodes
    from .rollout_steps import RolloutDisplay, RolloutTotals, step_randomly

    env, cluster = EnvFlags.take(flags), ClusterFlags.take(flags)
    settings = given_settings(flags)
    _check(settings, cluster)
    steps_source = click.get_current_context().get_parameter_source("steps")
    if n_episodes and steps_source is not ParameterSource.DEFAULT:
        raise click.UsageError("--episodes and --steps each say how long to play: give only one")
    if save:
        if not n_episodes:
            raise click.UsageError("--save writes whole episodes, so it needs --episodes")
        check_writable("--save", save, save.parent)
    inline = settings.get("backend") == "inline"
    if local := inline or cluster.is_local:
        # Its workers inherit sys.path. An upload would run the module twice, and Gymnasium warns.
        cluster = replace(cluster, uploads=())
        if video:
            check_writable("--video", video)
    totals, interrupted = RolloutTotals(n_envs, steps), False
    with prints_to_stderr(), RolloutDisplay() as display, env_errors(), ExitStack() as stack:
        display.phase("Finding the environment")
        env.check(runs_here=local)
        policy = None if policy_name is None else load_policy(policy_name)
        specs = [with_recording(env.spec, video, i) if video else env.spec for i in range(n_envs)]
        client = None
        if not inline:
            display.phase(cluster.phase)
            client = stack.enter_context(cluster.connect())
        display.phase(f"Building {count(n_envs, 'environment')}")
        envs: Any
        if n_episodes or policy is not None:
            envs = EpisodeSampler(specs, client=client, **{"on_failure": "raise", **settings})
        else:
            envs = DaskVectorEnv(specs, client, copy=False, autoreset_mode="SameStep", **settings)
        stack.enter_context(envs)
        n_hosts = min(settings.get("n_hosts") or len(set(envs.fleet.workers)), n_envs)
        try:
            display.say(
                f"Stepping {count(n_envs, 'copy', 'copies')} of {env.env_id} "
                f"on {count(n_hosts, 'host')}"
            )
            display.phase("Closing the environments")  # it shows once the totals are taken away
            display.totals = totals
            if n_episodes:
                episodes = play_episodes(envs, policy, n_episodes, totals, seed)
                if save:
                    save_episodes(episodes, save, display)
                    display.say(f"Saved {count(n_episodes, 'episode')} in {save}")
            elif policy is not None:
                play_steps(envs, policy, totals, seed, display)
            else:
                step_randomly(envs, totals, seed, display)
            if video:
                where = "" if local else ", on the workers' machines"
                display.say(f"The videos are in {video.absolute()}{where}")
        except KeyboardInterrupt:
            if n_episodes:  # those that have ended would be the short ones
                raise
            interrupted = True
        finally:
            display.totals = None
    summary = totals.summary() | NOT_TRAINED
    summary |= {"env": env.env_id, "envs": n_envs, "hosts": n_hosts, "interrupted": interrupted}
    click.echo(json.dumps(summary) if as_json else describe_rollout(summary))
    if interrupted:
        exit_interrupted()


rollout.params += setting_options(FleetSettings, _SETTING_FLAGS)


def _check(settings: dict[str, Any], cluster: ClusterFlags) -> None:
    """Refuse bad settings now, before a cluster is started for them."""
    for name, declared in FleetSettings.declarations().items():
        declared.rule.check(name, settings.get(name, declared.default))
    if settings.get("backend") != "inline":
        return
    of_a_cluster = {
        "--workers": cluster.n_workers,
        "--scheduler": cluster.address,
        "--scheduler-file": cluster.scheduler_file,
        "--wait-for-workers": cluster.wait_for_workers,
        "--on-workers": settings.get("workers"),
        "--resources": settings.get("resources"),
    }
    if given := [flag for flag, value in of_a_cluster.items() if value]:
        raise click.UsageError(f"--backend inline uses no cluster, so it can't take {given[0]}")
    if "timeout" in settings and settings.get("isolation") != "process":
        raise click.UsageError("--timeout with --backend inline needs --isolation process")


def with_recording(spec: dict[str, Any], folder: Path, index: int) -> dict[str, Any]:
    from ..workers import RecordEpisodes

    kwargs = {"render_mode": "rgb_array", **spec.get("kwargs", {})}
    if (mode := kwargs["render_mode"]) != "rgb_array":
        raise click.UsageError(f"--video needs the render_mode rgb_array, not {mode}")
    record = partial(RecordEpisodes, folder=str(folder.absolute()), index=index)
    return spec | {"kwargs": kwargs, "wrappers": [*spec.get("wrappers", ()), record]}


def describe_rollout(summary: dict[str, Any]) -> str:
    lines = [
        f"Took {count(summary['steps'], 'step')} of {summary['env']} "
        f"in {summary['seconds']:.1f} s: {summary['steps_per_second']:,.0f} steps/s"
    ]
    if summary["episodes"]:
        lines.append(f"{count(summary['episodes'], 'episode')} ended")
        for name in "return", "length":
            mean, std, least, most = (
                "not finite" if value is None else f"{value:,.6g}"
                for value in summary[f"{name}s"].values()
            )
            lines.append(f"{name}: mean {mean}, std {std}, from {least} to {most}")
    else:
        lines.append("No episode ended: raise --steps, or set --max-episode-steps")
    if restarts := summary["restarts"]:
        lines.append(f"{count(restarts, 'restart')}; the episodes that were cut off are left out")
    return "\n".join(map(one_line, lines))
