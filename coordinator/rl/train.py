"""`train_policy`."""

from __future__ import annotations

import dataclasses
import math
import os
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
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
from ...workers.rl.agent import Agent, Design
from ...workers.rl.masking import WithActionMask
from ...workers.rl.messages import Counts, SavedState
from ...workers.rl.settings import PolicySettings
from ...workers.sites.threads import single_threaded
from ..runs import SIMULATED_SITES
from ..sampling import EpisodeSampler
from .configuration import SettingsSource, given_values, settings_from
from .designs import initial_agent, initial_state, network_named
from .directory import BEST, TENSORBOARD, Best, PolicyReader, PolicyWriter
from .environments import Environments, has_action_masks, open_sampler
from .evaluation import Evaluator, check_spaces
from .monitor import EarlierProgress, Listener, Monitor
from .policy import Policy
from .sites import SiteTraining
from .tensorboard import LogsAsked, log_folder, tensorboard_logger
from .training import PolicyPlacement, PolicyTraining
from .warm_start import WarmStart, warm_start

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
    tensorboard: LogsAsked = None,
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
        By default only a resumed run logs, if it did before.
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
        network = network_named(network)
        # A resumed run has its own weights by now, so the command that began it can be repeated.
        is_cold = init is None or (earlier and earlier.has(BEST))
        warm = None if is_cold else warm_start(init, network, network_kwargs)
        values = warm.with_fixed(values) if warm else values
        checked = settings_from(values, resuming=earlier.settings() if earlier else None)
        _check_placement(checked, placement, backend)
        logs = log_folder(tensorboard, writer)
        environments = Environments(env, eval_env, checked.algo, earlier)
        client = stack.enter_context(open_client(client)) if backend == "dask" else None
        if client and started_here(client):
            client.run(leave_process_group)  # so that SIGTERM finds them there to save from
        stack.enter_context(single_threaded())
        checked = _with_sites(checked, client, placement)
        with ExitStack() as examining:
            # The evaluation's environments say what the spaces are, unless they are other ones.
            sampler = open_sampler(environments.trained_on, checked, client, placement)
            (examining if environments.evaluated_on else stack).enter_context(sampler)
            if earlier:
                if not checked.has_learner:
                    earlier.check_checkpoint()
                design = earlier.design_to_resume(network, network_kwargs)
            else:
                design = _new_design(checked, sampler, network, network_kwargs, warm)
            check_spaces(sampler, design)
        if environments.evaluated_on:
            sampler = open_sampler(environments.evaluated_on, checked, client, placement)
            check_spaces(stack.enter_context(sampler), design, parameter("eval_env"))
        state, extras = (warm.state, warm.extras) if warm else (None, None)
        first = SavedState(Counts(), initial_state(design, checked, state), extras=extras)
        start = (earlier and earlier.last()) or first
        progress = _earlier_progress(earlier, start, began)
        if warm or (earlier and environments.scores_differently(checked)):
            progress = _with_unscored_best(progress, start)
        if earlier and not start.counts.steps and progress.best:  # it ended before its first save
            start = start._replace(state=progress.best.state)
        agent = Agent(design, start.state)
        checked.warn_if_too_short(checked.steps - start.counts.steps)
        _warn_if_evaluations_merge(checked)
        if writer:
            elsewhere = logs and logs != writer.directory / TENSORBOARD and str(logs)
            entries = environments.entries() | {"tensorboard": elsewhere or None}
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
        evaluator = Evaluator(sampler, design)
        state, report = Monitor(training, evaluator, checked, progress, writer, listeners).run()
    policy = Policy(design, state, env, report)
    if report.interrupted:
        interruption = TrainingInterrupted()
        interruption.policy = policy
        raise interruption
    return policy


def _new_design(
    settings: PolicySettings,
    sampler: EpisodeSampler,
    network: Callable[..., Any] | None,
    network_kwargs: Mapping[str, Any] | None,
    warm: WarmStart | None,
) -> Design:
    seen, actions = sampler.observation_space, sampler.action_space
    design = (warm or initial_agent(settings, seen, actions, network, network_kwargs)).design
    masked = settings.action_masks and has_action_masks(sampler)
    return dataclasses.replace(design, masked=masked, seed=settings.seed)


def _warn_if_evaluations_merge(settings: PolicySettings) -> None:
    every, grain = settings.eval_every, settings.evaluation_grain
    if every and math.ceil(settings.steps / every) > math.ceil(settings.steps / grain):
        warnings.warn(
            f"{parameter('eval_every', every)} is less than the {grain:,} steps of a rollout, "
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


def _earlier_progress(
    earlier: PolicyReader | None, start: SavedState, began: float
) -> EarlierProgress:
    if earlier is None:
        return EarlierProgress(began)
    history = [metrics for metrics in earlier.history() if metrics.steps <= start.counts.steps]
    totals = (report.lost_sites, report.evaluation_bytes) if (report := earlier.report()) else ()
    return EarlierProgress(began, history, earlier.best(), *totals)


def _with_unscored_best(progress: EarlierProgress, start: SavedState) -> EarlierProgress:
    best = progress.best or Best(start.state, start.counts.steps, math.nan)
    return progress._replace(best=best._replace(evaluation=math.nan))
