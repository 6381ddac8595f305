"""`train_policy`."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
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
from ...workers.rl.masking import WithActionMask
from ...workers.rl.settings import PolicySettings
from ...workers.sites.threads import single_threaded
from ..runs import SIMULATED_SITES
from .configuration import SettingsSource, given_values
from .directory import TENSORBOARD, PolicyWriter
from .environments import Environments, open_sampler
from .evaluation import Evaluator
from .monitor import Listener, Monitor
from .origin import PolicyOrigin
from .policy import Policy
from .sites import SiteTraining
from .tensorboard import LogsAsked, log_folder, tensorboard_logger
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
    init: Policy | str | os.PathLike[str] | None = None,
    eval_env: Source | None = None,
    tensorboard: LogsAsked = False,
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
    algo : "ppo", "impala", "apex" or "sac"
        By default that of ``settings``, or else "ppo".
    steps, sync, **overrides
        Fields of the algorithm's settings. They go over those in ``settings``.
    settings : a dataclass such as `PPOSettings`, a dict, or a TOML or JSON file
    network : class of torch module, or its ``module:name``
        Built as ``network(observation_space, n_outputs, **network_kwargs)``.
    out, resume
        A new folder for the run, or with ``resume`` an earlier run's, whose settings then apply.
    init : `Policy`, or its run directory
        Start from its weights, with its algorithm and its network.
    eval_env : id, dict or function
        Where policies are evaluated, by default in ``env``.
    tensorboard : bool or folder
        A resumed run that logged goes on doing so.
    on_metrics : function
        Called with `Metrics` about once a second.
    workers, resources
        Where sites or actors run, as in Dask.
    learner_workers, learner_resources
        Where the learner of IMPALA, Ape-X, SAC or central PPO runs.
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
        origin = PolicyOrigin(earlier, init, network, network_kwargs)
        checked = origin.settings(values)
        _check_placement(checked, placement, backend)
        logs = log_folder(tensorboard, writer)
        environments = Environments(env, eval_env, checked.algo, earlier)
        client = stack.enter_context(open_client(client)) if backend == "dask" else None
        if client and started_here(client):
            client.run(leave_process_group)  # so that SIGTERM finds them there to save from
        stack.enter_context(single_threaded())
        checked = _with_sites(checked, client, placement)
        opener = partial(open_sampler, settings=checked, client=client, placement=placement)
        design, sampler = environments.examine(opener, partial(origin.design, checked), stack)
        start, progress = origin.start(design, checked, environments, began)
        agent = Agent(design, start.state)
        checked.warn_if_too_short(checked.steps - start.counts.steps)
        _warn_if_evaluations_merge(checked)
        if writer:
            elsewhere = logs and logs != writer.directory / TENSORBOARD and str(logs)
            entries = environments.entries() | {"tensorboard": elsewhere or None}
            if earlier and progress.best:  # if it is to be scored anew, a kill mustn't hide that
                writer.save_best(progress.best)
            writer.begin(checked, design, entries, progress.history)
        recipe = environments.trained_on.extended([WithActionMask] if design.masked else [])
        training: PolicyTraining
        if not checked.has_learner:
            made, folder = pickled(recipe, "the environment"), writer.directory if writer else None
            training = SiteTraining(
                agent, made, checked, start.counts, client, placement, folder, stack
            )
        else:
            from .actor_learner import ActorLearnerTraining

            training = ActorLearnerTraining(
                design, recipe, checked, start, client, placement, stack
            )
        listeners = [on_metrics] if on_metrics else []
        if logs:
            listeners.insert(0, stack.enter_context(tensorboard_logger(logs, progress.history)))
        evaluator = Evaluator(sampler, design, agent)
        state, report = Monitor(training, evaluator, checked, progress, writer, listeners).run()
    policy = Policy(design, state, env, report)
    if report.interrupted:
        interruption = TrainingInterrupted()
        interruption.policy = policy
        raise interruption
    return policy


def _warn_if_evaluations_merge(settings: PolicySettings) -> None:
    every, grain = settings.eval_every, settings.evaluation_grain
    if every and math.ceil(settings.steps / every) > math.ceil(settings.steps / grain):
        warnings.warn(
            f"eval_every={every} is less than the {grain:,} steps of a rollout, "
            "so there is one evaluation after each rollout",
            RuntimeWarning,
            stacklevel=3,
        )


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
