"""What the commands that train, play or export a policy check before any cluster starts."""

from __future__ import annotations

import os
import pkgutil
import sys
import tempfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..common.errors import InputError
from ..common.parameters import parameter
from .env_options import import_error
from .options import together

if TYPE_CHECKING:
    from ..coordinator import Policy
    from ..coordinator.rl.directory import PolicyReader
    from ..coordinator.rl.warm_start import WarmStart
    from ..workers.rl.settings import PolicySettings

_OF_THE_DEFAULT_NETWORK = ("hidden", "activation", "lstm")

stored_policy_options = together(
    click.option(
        "--sample/--greedy",
        default=None,
        help="Draw actions, or take the likeliest.  [default: as in the run's score]",
    ),
    click.option(
        "--last", is_flag=True, help="Take the latest weights, not the best in evaluation."
    ),
    click.option(
        "--network",
        "network_name",
        metavar="MODULE:CLASS",
        help="Where the run's network is now, if it has moved.",
    ),
)


def prepare_imports() -> None:
    """Check for torch, and let this process and the workers it starts import the user's modules."""
    if not find_spec("torch"):
        raise click.UsageError("policies need torch: pip install 'driftsync[torch]'")
    sys.path.append(os.getcwd())


def import_named(flag: str, name: str, form: str) -> Any:
    """What a flag names by its module. ``form`` shows how that is written."""
    module, _, attribute = name.partition(":")
    if not (module and attribute) or module.endswith(".py"):
        raise click.UsageError(f"{flag} takes {form}, got {name!r}")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # whatever the user's module raises
        raise import_error(f"{flag} {name}", error) from error


def check_writable(flag: str, path: Path, folder: Path | None = None) -> None:
    """Refuse ``path`` unless a file can be made in ``folder``, or else in what exists of it."""
    folder = folder or next(one for one in (path, *path.parents) if one.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise click.UsageError(f"can't write {flag} {path}: {error.strerror}") from error


def load_network(name: str | None) -> Any:
    if name is None:
        return None
    network = import_named("--network", name, "MODULE:CLASS, such as nets:Small")
    if not callable(network) or (hasattr(network, "state_dict") and not isinstance(network, type)):
        raise click.UsageError(f"--network {name} must be a class of torch module")
    return network


def stored_policy(
    run_dir: Path, last: bool, network_name: str | None, sample: bool | None
) -> tuple[Policy, PolicySettings, bool]:
    """The policy that `stored_policy_options` name, its run's settings, and whether to sample."""
    from ..coordinator import load_policy
    from ..coordinator.rl.directory import PolicyReader

    policy = load_policy(run_dir, "last" if last else "best", network=load_network(network_name))
    settings, report = PolicyReader(run_dir).settings(), policy.report
    if sample and policy._design.algorithm.q_values:
        raise click.UsageError(
            f"{policy.algo} learns Q-values, and no distribution to draw from: leave out --sample"
        )
    if sample is None:
        was_better = report is not None and report.score != report.greedy_score
        sample = {"greedy": False, "sampled": True, "both": was_better}[settings.eval_actions]
    return policy, settings, sample


def earlier_run(out: Path | None, resume: bool) -> PolicyReader | None:
    """Refuse an ``--out`` that can't be used, and return the run to resume."""
    from ..coordinator.rl.directory import PolicyWriter

    if out is None:
        return None
    with PolicyWriter(out, resume) as writer:
        return writer.earlier


def choose_settings(
    algo: str | None,
    given: dict[str, Any],
    config: Path | None,
    earlier: PolicyReader | None,
    warm: WarmStart | None,
) -> tuple[dict[str, Any], PolicySettings]:
    """What the user has set, with flags over the file; and the settings that come of that."""
    from ..coordinator.rl.configuration import algorithms_with, given_values, settings_from
    from ..workers.rl.settings import ALGORITHMS, DEFAULT_ALGO

    values = given_values(config, given | ({"algo": algo} if algo else {}))
    values = warm.with_fixed(values) if warm else values
    stored = earlier.settings() if earlier else None
    algo = values.get("algo", stored.algo if stored else DEFAULT_ALGO)
    for name in given:
        owners = algorithms_with(name)
        if algo in list(ALGORITHMS) and algo not in owners:  # the library refuses an unknown one
            raise InputError(f"{parameter(name)} is for --algo {' and '.join(owners)}, not {algo}")
    return values, settings_from(values, resuming=stored)


def resumed_env(spec: dict[str, Any], earlier: PolicyReader) -> dict[str, Any]:
    """The run's own environment. Flags may repeat what it has, or be left out."""
    from ..coordinator.rl.descriptions import as_spec, describe_env

    if (stored := earlier.run.get("env")) is None or "id" not in (stored := as_spec(stored)):
        return spec
    given = as_spec(describe_env(spec) or spec)
    for key, value in given.items():
        if value != stored.get(key):
            raise click.UsageError(
                f"can't resume with another environment: {key} was {stored.get(key)!r} "
                f"and is {value!r}"
            )
    return spec if given == stored else stored  # JSON has made lists of the stored one's tuples


def check_network_flags(
    network: Any, kwargs: dict[str, Any], given: dict[str, Any], earlier: PolicyReader | None
) -> None:
    if network and (unused := [name for name in _OF_THE_DEFAULT_NETWORK if name in given]):
        raise InputError(
            f"{parameter(unused[0])} shapes the default network: give --network a --network-arg"
        )
    if earlier:
        earlier.design_to_resume(network, kwargs)


def check_fit(
    spec: dict[str, Any], settings: PolicySettings, network: Any, kwargs: dict[str, Any]
) -> None:
    """Refuse spaces that the algorithm can't take, and a network that breaks the contract."""
    from ..coordinator.rl.designs import initial_agent, recipe_for

    try:
        with closing(recipe_for(spec, settings.algo).build(0)) as env:
            seen, actions = env.observation_space, env.action_space
    except Exception:  # it may need the workers' machines; if they fail too, they say why
        return
    try:
        initial_agent(settings, seen, actions, network, kwargs)
    except InputError:
        raise
    except Exception as error:  # whatever the user's network raises
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        raise click.UsageError(
            f"can't use the network ({type(error).__name__}: {error}){notes}"
        ) from error
