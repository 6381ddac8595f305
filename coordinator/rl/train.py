"""`train_policy`."""

from __future__ import annotations

import dataclasses
import os
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ...cluster.checks import check_cluster
from ...cluster.connection import open_client
from ...cluster.local import started_here
from ...common.errors import InputError
from ...common.pickling import pickled
from ...common.settings import whole_number
from ...common.signals import leave_process_group
from ...workers.envs.recipes import Source
from ...workers.rl.agent import Agent
from ...workers.rl.settings import ApexSettings, PolicySettings, PPOSettings
from ...workers.rl.team import Counts, Saved
from ...workers.sites.threads import single_threaded
from ..runs import SIMULATED_SITES
from . import tensorboard as boards
from .configuration import Given, chosen, resumed, settings_from
from .descriptions import as_spec, describe_env
from .designs import first_agent, network_named, recipe_for
from .directory import TENSORBOARD, PolicyReader, PolicyWriter
from .evaluation import Evaluator
from .monitor import Listener, Monitor, Past
from .policy import Policy
from .sites import SiteTraining
from .training import PolicyTraining, Roles

if TYPE_CHECKING:
    from distributed import Client


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C ended a run, which has been saved. ``policy`` is the best so far."""

    policy: Policy


def train_policy(
    env: Source,
    algo: str | None = None,
    steps: int | None = None,
    sync: str | None = None,
    client: Client | None = None,
    *,
    settings: Given = None,
    network: Callable[..., Any] | str | None = None,
    network_kwargs: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    tensorboard: bool | str | os.PathLike[str] = False,
    on_metrics: Listener | None = None,
    workers: Any = None,
    resources: Mapping[str, float] | None = None,
    learner_workers: Any = None,
    learner_resources: Mapping[str, float] | None = None,
    device: str = "cpu",
    max_restarts: int = 5,
    backend: str = "dask",
    **overrides: Any,
) -> Policy:
    """Train a policy, and return the one that did best in evaluation, with its ``report``.

    Parameters
    ----------
    env : id, dict or function
    algo : "ppo", "impala" or "apex"
        By default that of ``settings``, or else "ppo".
    steps, sync, **overrides
        Fields of the algorithm's settings. They go over those in ``settings``.
    settings : `PPOSettings`, `ImpalaSettings`, `ApexSettings`, a dict, or a TOML or JSON file
    network : class of torch module, or its ``module:name``
        Built as ``network(observation_space, n_outputs, **network_kwargs)``.
    out, resume
        A new folder for the run, or with ``resume`` an earlier run's, whose settings then apply.
    tensorboard : bool or folder
    on_metrics : function
        Called with `Metrics` about once a second.
    workers, resources
        Where sites or actors run, as in Dask.
    learner_workers, learner_resources
        Where the learner of IMPALA, Ape-X or central PPO runs.
    device
        torch's device for learning. Acting stays on the CPU.
    backend : "dask" or "simulator"
        The simulator runs PPO's sites in this process, reproducibly.
    """
    began = time.monotonic()
    named = {"algo": algo, "steps": steps, "sync": sync}
    values = chosen(settings, {k: v for k, v in named.items() if v is not None} | overrides)
    restarts = whole_number("max_restarts", max_restarts, 0)
    roles = Roles(workers, resources, learner_workers, learner_resources, str(device), restarts)
    if resume and out is None:
        raise InputError("resuming needs the run's directory, as out")
    with ExitStack() as stack:
        writer = None if out is None else stack.enter_context(PolicyWriter(out, resume))
        earlier = writer.earlier if writer else None
        checked = resumed(earlier.settings(), values) if earlier else settings_from(values)
        _check_roles(checked, roles, backend)
        logs = _log_folder(tensorboard, writer)
        recipe, network = recipe_for(env, checked.algo), network_named(network)
        client = stack.enter_context(open_client(client)) if backend == "dask" else None
        if client and started_here(client):
            client.run(leave_process_group)  # so that SIGTERM finds them there to save from
        stack.enter_context(single_threaded())
        checked = _with_sites(checked, client, roles)
        evaluator = stack.enter_context(_evaluator(env, checked, client, roles))
        if earlier:
            if not _has_learner(checked):
                earlier.check_checkpoint()
            agent = Agent(earlier.design_to_resume(network, network_kwargs))
            evaluator.check(agent.design)
        else:
            seen, actions = evaluator.sampler.observation_space, evaluator.sampler.action_space
            agent = first_agent(checked, seen, actions, network, network_kwargs)
        start = (earlier and earlier.last()) or Saved(Counts(), agent.get_state())
        agent.set_state(start.state)
        if isinstance(checked, ApexSettings):
            _warn_if_too_short(checked, start.counts.steps)
        past = _past(earlier, start, began)
        if writer:
            writer.begin(checked, agent.design, _env_to_store(env, earlier), past.history)
        trainee: PolicyTraining
        if isinstance(checked, PPOSettings) and not checked.central:
            made, folder = pickled(recipe, "the environment"), writer.directory if writer else None
            trainee = SiteTraining(agent, made, checked, client, roles, folder, stack)
        else:
            from .team import ActorLearnerTraining

            trainee = ActorLearnerTraining(
                agent.design, recipe, checked, start, client, roles, stack
            )
        listeners = [stack.enter_context(boards.logging_to(logs))] if logs else []
        listeners += [on_metrics] if on_metrics else []
        state, report = Monitor(trainee, agent, evaluator, checked, past, writer, listeners).run()
    policy = Policy(agent.design, state, env, report)
    if report.interrupted:
        interruption = TrainingInterrupted()
        interruption.policy = policy
        raise interruption
    return policy


def _has_learner(settings: PolicySettings) -> bool:
    return not isinstance(settings, PPOSettings) or settings.central


def _env_to_store(env: Source, earlier: PolicyReader | None) -> Any:
    """A resumed run keeps its environment, since its best score would mean nothing on another."""
    given, stored = describe_env(env), earlier.run.get("env") if earlier else None
    if given and stored and as_spec(given) != as_spec(stored):
        raise InputError(f"can't resume: the run's environment is {stored}, not {given}")
    return stored or given


def _warn_if_too_short(settings: ApexSettings, done: int) -> None:
    if 0 < (left := settings.steps - done) <= settings.learning_starts:
        warnings.warn(
            f"apex will learn nothing in {left:,} steps, since it first fills its replay with "
            f"learning_starts={settings.learning_starts:,}",
            RuntimeWarning,
            stacklevel=3,
        )


def _check_roles(settings: PolicySettings, roles: Roles, backend: str) -> None:
    if backend not in ("dask", "simulator"):
        raise InputError(f'backend must be "dask" or "simulator", got {backend!r}')
    if _has_learner(settings) and backend == "simulator":
        raise InputError("the simulator runs only PPO's sites: a learner and actors need Dask")
    if not _has_learner(settings) and (
        roles.learner_workers is not None or roles.learner_resources
    ):
        raise InputError(
            "each site of PPO is its own learner: place them with workers and resources"
        )
    try:
        torch.device(roles.device)
    except RuntimeError as error:
        raise InputError(
            f"torch has no device {roles.device!r}: try cpu, cuda or cuda:1"
        ) from error


def _log_folder(asked: bool | str | os.PathLike[str], writer: PolicyWriter | None) -> Path | None:
    if not asked:
        return None
    boards.check_installed()
    if not isinstance(asked, bool):
        return Path(asked)
    if writer is None:
        raise InputError("TensorBoard logs need a folder: name one, or a run directory as out")
    return writer.directory / TENSORBOARD


def _with_sites(settings: PolicySettings, client: Client | None, roles: Roles) -> PolicySettings:
    """By default a site on each worker, or an actor on each but the learner's."""
    epsilons = settings.epsilons if isinstance(settings, ApexSettings) else None
    count = settings.sites or len(epsilons or ())
    if not count and client:
        workers = set(check_cluster(client, roles.workers, roles.resources))
        if _has_learner(settings):
            from .team import learner_worker

            workers -= {learner_worker(client, roles)}
        count = max(1, len(workers))
    count = count or SIMULATED_SITES
    if epsilons and len(epsilons) != count:
        raise InputError(f"epsilons must have a rate for each of {count} actors, got {epsilons}")
    if isinstance(settings, ApexSettings) and settings.capacity < count:
        raise InputError(f"capacity must be at least the number of actors, {count}")
    return dataclasses.replace(settings, sites=count)


def _evaluator(
    env: Source, settings: PolicySettings, client: Client | None, roles: Roles
) -> Evaluator:
    """Its one host runs where environments may, without taking resources from the sites."""
    n_envs = min(settings.eval_episodes, max(settings.n_envs, 10))
    if client is None:
        return Evaluator(env, settings.algo, n_envs=n_envs, backend="inline")
    options = {
        "client": client,
        "workers": roles.workers,
        # Dask takes 0 to mean any worker that has the resource, one that joins later included.
        "resources": dict.fromkeys(roles.resources or (), 0),
        "max_restarts": 10 * roles.max_restarts,
    }
    return Evaluator(env, settings.algo, n_envs=n_envs, n_hosts=1, **options)


def _past(earlier: PolicyReader | None, start: Saved, began: float) -> Past:
    if earlier is None:
        return Past(began)
    history = [metrics for metrics in earlier.history() if metrics.steps <= start.counts.steps]
    report = earlier.report()
    return Past(began, history, earlier.best(), report.lost_sites if report else ())
