"""`train_policy`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ...cluster.checks import check_cluster
from ...cluster.connection import open_client
from ...cluster.local import started_here
from ...common.errors import InputError
from ...common.parameters import parameter
from ...common.pickling import pickled
from ...common.settings import POSITIVE, OneOf, whole_number
from ...common.signals import leave_process_group
from ...workers.envs.recipes import Source
from ...workers.rl.agent import Agent
from ...workers.rl.messages import Counts, SavedState
from ...workers.rl.settings import PolicySettings
from ...workers.sites.threads import single_threaded
from ..runs import SIMULATED_SITES
from ..sampling import EpisodeSampler
from .configuration import SettingsSource, given_values, settings_from
from .descriptions import as_spec, describe_env
from .designs import initial_agent, network_named, recipe_for
from .directory import TENSORBOARD, PolicyReader, PolicyWriter
from .evaluation import check_spaces, play_greedily
from .monitor import EarlierProgress, Listener, Monitor
from .policy import Policy
from .sites import SiteTraining
from .tensorboard import tensorboard_logger
from .training import PolicyPlacement, PolicyTraining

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
    settings: SettingsSource = None,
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
    site_timeout: float = PolicyPlacement.site_timeout,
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
    site_timeout : float
        Seconds of silence after which an actor or a site is replaced, and a learner given up.
    backend : "dask" or "simulator"
        The simulator runs PPO's sites in this process, reproducibly.
    """
    began = time.monotonic()
    named = {"algo": algo, "steps": steps, "sync": sync}
    values = given_values(settings, {k: v for k, v in named.items() if v is not None} | overrides)
    restarts = whole_number("max_restarts", max_restarts, 0)
    timeout = POSITIVE.check("site_timeout", site_timeout)
    placement = PolicyPlacement(
        workers, resources, learner_workers, learner_resources, str(device), restarts, timeout
    )
    if resume and out is None:
        raise InputError(f"resuming needs the run's directory, as {parameter('out')}")
    with ExitStack() as stack:
        writer = None if out is None else stack.enter_context(PolicyWriter(out, resume))
        earlier = writer.earlier if writer else None
        checked = settings_from(values, resuming=earlier.settings() if earlier else None)
        _check_placement(checked, placement, backend)
        logs = _log_folder(tensorboard, writer)
        recipe, network = recipe_for(env, checked.algo), network_named(network)
        client = stack.enter_context(open_client(client)) if backend == "dask" else None
        if client and started_here(client):
            client.run(leave_process_group)  # so that SIGTERM finds them there to save from
        stack.enter_context(single_threaded())
        checked = _with_sites(checked, client, placement)
        sampler = stack.enter_context(_evaluation_sampler(recipe, checked, client, placement))
        if earlier:
            if not checked.has_learner:
                earlier.check_checkpoint()
            agent = Agent(earlier.design_to_resume(network, network_kwargs))
            check_spaces(sampler, agent.design)
        else:
            seen, actions = sampler.observation_space, sampler.action_space
            agent = initial_agent(checked, seen, actions, network, network_kwargs)
        start = (earlier and earlier.last()) or SavedState(Counts(), agent.get_state())
        agent.set_state(start.state)
        checked.warn_if_too_short(checked.steps - start.counts.steps)
        progress = _earlier_progress(earlier, start, began)
        if writer:
            writer.begin(checked, agent.design, _env_to_store(env, earlier), progress.history)
        training: PolicyTraining
        if not checked.has_learner:
            made, folder = pickled(recipe, "the environment"), writer.directory if writer else None
            training = SiteTraining(agent, made, checked, client, placement, folder, stack)
        else:
            from .actor_learner import ActorLearnerTraining

            training = ActorLearnerTraining(
                agent.design, recipe, checked, start, client, placement, stack
            )
        listeners = [stack.enter_context(tensorboard_logger(logs))] if logs else []
        listeners += [on_metrics] if on_metrics else []
        play = partial(play_greedily, sampler, agent)
        state, report = Monitor(training, play, checked, progress, writer, listeners).run()
    policy = Policy(agent.design, state, env, report)
    if report.interrupted:
        interruption = TrainingInterrupted()
        interruption.policy = policy
        raise interruption
    return policy


def _env_to_store(env: Source, earlier: PolicyReader | None) -> Any:
    """A resumed run keeps its environment, since its best score would mean nothing on another."""
    given, stored = describe_env(env), earlier.run.get("env") if earlier else None
    if given and stored and as_spec(given) != as_spec(stored):
        raise InputError(f"can't resume: the run's environment is {stored}, not {given}")
    return stored or given


def _check_placement(settings: PolicySettings, placement: PolicyPlacement, backend: str) -> None:
    OneOf("dask", "simulator", allowed='"dask" or "simulator"').check("backend", backend)
    if settings.has_learner and backend == "simulator":
        raise InputError("the simulator runs only PPO's sites: a learner and actors need Dask")
    places_learner = placement.learner_workers is not None or placement.learner_resources
    if places_learner and not settings.has_learner:
        raise InputError(
            "each site of PPO is its own learner: "
            f"place them with {parameter('workers')} and {parameter('resources')}"
        )
    try:
        torch.device(placement.device)
    except RuntimeError as error:
        raise InputError(
            f"torch has no device {placement.device!r}: try cpu, cuda or cuda:1"
        ) from error


def _log_folder(asked: bool | str | os.PathLike[str], writer: PolicyWriter | None) -> Path | None:
    if not asked:
        return None
    if not find_spec("tensorboard"):
        raise InputError("TensorBoard logs need the package tensorboard: install it")
    if not isinstance(asked, bool):
        return Path(asked)
    if writer is None:
        raise InputError(
            f"TensorBoard logs need a folder: name one, or a run directory as {parameter('out')}"
        )
    return writer.directory / TENSORBOARD


def _with_sites(
    settings: PolicySettings, client: Client | None, placement: PolicyPlacement
) -> PolicySettings:
    """By default a site on each worker, or an actor on each but the learner's."""
    count = settings.requested_sites
    if not count and client:
        workers = set(check_cluster(client, placement.workers, placement.resources))
        count = len(workers)
        if settings.has_learner:
            learners = check_cluster(client, placement.learner_workers, placement.learner_resources)
            count = max(1, count - workers.issuperset(learners))
    return settings.with_sites(count or SIMULATED_SITES)


def _evaluation_sampler(
    recipe: Any, settings: PolicySettings, client: Client | None, placement: PolicyPlacement
) -> EpisodeSampler:
    """A sampler whose one host runs where the sites may, but takes no resources from them."""
    n_envs = min(settings.eval_episodes, max(settings.n_envs, 10))
    if client is None:
        return EpisodeSampler(recipe, n_envs, backend="inline")
    options: dict[str, Any] = {
        "workers": placement.workers,
        # Dask takes 0 to mean any worker that has the resource, one that joins later included.
        "resources": dict.fromkeys(placement.resources or (), 0),
        "max_restarts": 10 * placement.max_restarts,
        "timeout": placement.site_timeout,
    }
    return EpisodeSampler(recipe, n_envs, client, n_hosts=1, **options)


def _earlier_progress(
    earlier: PolicyReader | None, start: SavedState, began: float
) -> EarlierProgress:
    if earlier is None:
        return EarlierProgress(began)
    history = [metrics for metrics in earlier.history() if metrics.steps <= start.counts.steps]
    report = earlier.report()
    return EarlierProgress(began, history, earlier.best(), report.lost_sites if report else ())
