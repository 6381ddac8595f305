"""``driftsync rl``."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..common.errors import InputError
from ..common.parameters import parameter
from ..common.settings import Declaration
from . import rl_checks as checks
from .env_options import EnvFlags, env_errors, env_options, prints_to_stderr
from .exits import exit_interrupted
from .flags import SettingOption, SettingsCommand, take_settings
from .options import (
    ClusterFlags,
    cluster_options,
    comma_separated,
    json_option,
    key_values,
    placement_options,
    resource_amounts,
)
from .recovery import outlasting_the_scheduler, wait_for_scheduler_option

_PLACES = ("workers", "resources", "learner_workers", "learner_resources")
#: Other commands have these shorter spellings.
_FLAGS = {"n_envs": ["--n-envs", "--envs"]}


def algorithm_options() -> Iterator[click.Option]:
    """A flag for each setting of the algorithms, made from their declarations."""
    from ..workers.rl.settings import ALGORITHMS, DEFAULT_ALGO

    algos = list(ALGORITHMS)
    yield click.Option(["--algo"], type=click.Choice(algos), help=f"[default: {DEFAULT_ALGO}]")
    declared: dict[str, dict[str, Declaration]] = defaultdict(dict)
    for algo, row in ALGORITHMS.items():
        for name, declaration in row.settings.declarations().items():
            declared[name][algo] = declaration
    for name, by_algo in declared.items():
        yield SettingOption(name, by_algo, variants=algos, flags=_FLAGS.get(name, ()))


class _SettingsFirst(SettingsCommand):
    """A command whose help begins with --algo and the algorithms' settings."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return sorted(super().get_params(ctx), key=lambda one: one not in self._setting_options)


@click.command(cls=_SettingsFirst, settings=algorithm_options)
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Read settings from a TOML or JSON file. Flags go over it.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN_DIR",
    help="Save the best and the latest policy here, as the run goes.",
)
@click.option("--resume", is_flag=True, help="Go on with the run in --out, and its settings.")
@click.option(
    "--init",
    type=click.Path(path_type=Path),
    metavar="RUN_DIR",
    help="Start from this run's best policy, with its algorithm and its network.",
)
@click.option("--tensorboard", is_flag=True, help="Log the metrics in RUN_DIR/tensorboard.")
@json_option
@env_options
@click.option(
    "--eval-env",
    "eval_id",
    metavar="ID",
    help="Evaluate here, with the wrappers of ENV_ID and without its --env-arg.",
)
@click.option(
    "--eval-env-arg",
    "eval_args",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="An argument that only the evaluation's environment gets. Repeatable.",
)
@click.option("--network", "network_name", metavar="MODULE:CLASS", help="Your own torch module.")
@click.option(
    "--network-arg",
    "network_kwargs",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="An argument of the network. Repeatable.",
)
@cluster_options
@wait_for_scheduler_option
@placement_options(
    "Put sites or actors on the workers with these names, addresses or hosts.",
    "Each site or actor takes this Dask resource. Repeatable.",
)
@click.option(
    "--learner-workers",
    metavar="A,B",
    callback=comma_separated,
    help="Put the learner of impala, apex, sac or --central on one of these workers.",
)
@click.option(
    "--learner-resources",
    multiple=True,
    metavar="NAME=AMOUNT",
    callback=resource_amounts,
    help="The learner takes this Dask resource. Repeatable.",
)
@click.option("--device", metavar="NAME", help="torch's device for learning.  [default: cpu]")
@click.option(
    "--max-restarts",
    type=click.IntRange(min=0),
    metavar="N",
    help="Fail when a site or an actor needs more restarts than this.  [default: 5]",
)
@click.option(
    "--site-timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="S",
    help="Replace a site or an actor after this many seconds of silence.  [default: 60]",
)
@click.option(
    "--backend",
    type=click.Choice(["dask", "simulator"]),
    help="The simulator runs PPO's sites in this process, reproducibly.  [default: dask]",
)
def rl(
    algo: str | None,
    config: Path | None,
    out: Path | None,
    resume: bool,
    init: Path | None,
    tensorboard: bool,
    eval_id: str | None,
    eval_args: dict[str, Any],
    as_json: bool,
    patience: float,
    network_name: str | None,
    network_kwargs: dict[str, Any],
    **flags: Any,
) -> None:
    """Train a policy on ENV_ID with PPO, IMPALA, Ape-X or SAC, and score the best one.

    ENV_ID is a Gymnasium id such as CartPole-v1, or MODULE:ID for one that a module registers.
    Ctrl-C stops the run and saves it. The same command with --resume goes on.
    """
    env, cluster, given = EnvFlags.take(flags), ClusterFlags.take(flags), take_settings(flags)
    options = {name: value for name, value in flags.items() if value not in (None, {})}
    if cluster.simulated and (places := [parameter(name) for name in _PLACES if name in options]):
        raise InputError(f"--backend simulator uses no cluster, so it can't take {places[0]}")
    for flag, asked in ("--resume", resume), ("--tensorboard", tensorboard):
        if asked and out is None:
            raise click.UsageError(f"{flag} needs --out, the run's directory")
    checks.prepare_imports()

    from ..coordinator import PolicyReport, TrainingInterrupted, train_policy
    from ..coordinator.rl.warm_start import warm_start
    from .rl_display import MetricsDisplay, describe

    if local := cluster.simulated or cluster.is_local:
        cluster = replace(cluster, uploads=())  # its workers inherit sys.path
    with prints_to_stderr(), MetricsDisplay() as display, env_errors(), _missing_modules():
        display.phase("Checking the environment and the network")
        env.check(runs_here=local)
        earlier = checks.earlier_run(out, resume)
        network = checks.load_network(network_name)
        warm = warm_start(init, network, network_kwargs) if init and not earlier else None
        values, settings = checks.choose_settings(algo, given, config, earlier, warm)
        checks.check_network_flags(network, network_kwargs, given, earlier)
        spec = checks.resumed_env(env.spec, earlier) if earlier else env.spec
        eval_env = _eval_spec(spec, earlier and earlier.run.get("eval_env"), eval_id, eval_args)
        if eval_id:
            replace(env, env_id=eval_id).check(runs_here=local)
        if not (earlier or warm):
            checks.check_fit(spec, settings, network, network_kwargs)

        def attempt(cluster: ClusterFlags, again: bool) -> PolicyReport | None:
            display.phase(cluster.phase)
            with cluster.connect() as client:
                display.say(f"Training {settings.algo} on {env.env_id} to {settings.steps:,} steps")
                if out is None:
                    display.notice("the policy won't be saved: --out RUN_DIR would keep it")
                display.total_steps = settings.steps
                display.phase("Building the environments")
                try:
                    policy = train_policy(
                        spec,
                        client=client,
                        settings=values,
                        network=network,
                        network_kwargs=network_kwargs,
                        out=out,
                        resume=resume or again,
                        init=init,
                        eval_env=eval_env,
                        tensorboard=tensorboard,
                        on_metrics=display.show,
                        **options,
                    )
                except TrainingInterrupted as interruption:
                    policy = interruption.policy
                display.phase("Closing")
                return policy.report

        report = outlasting_the_scheduler(attempt, cluster, out, patience, display)
    assert report
    saved = out if report.steps else None
    if as_json:
        score = report.score if report.score is not None and math.isfinite(report.score) else None
        rest = {key: value for key, value in report.as_dict().items() if key != "score"}
        click.echo(json.dumps({"score": score, "metric": "mean_return", "env": env.env_id} | rest))
    else:
        click.echo(describe(report, saved))
    if report.interrupted:
        advice = " The policy so far is saved, and --resume goes on." if saved else ""
        exit_interrupted(f"Interrupted.{advice}")


def _eval_spec(
    spec: dict[str, Any], stored: Any, env_id: str | None, arguments: dict[str, Any]
) -> dict[str, Any] | None:
    """What the flags make of the training's environment, or of a resumed run's ``eval_env``."""
    if env_id:
        return spec | {"id": env_id, "kwargs": arguments}
    if isinstance(stored, str | dict):
        spec = {"id": stored} if isinstance(stored, str) else stored
    return spec | {"kwargs": spec.get("kwargs", {}) | arguments} if arguments else None


@contextmanager
def _missing_modules() -> Iterator[None]:
    """Say how to send a module that this process has and the workers lack."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.UsageError(
            f"{error}: install it on the workers, or name its file with --upload"
        ) from error
