"""`EpisodeSampler`: episodes, unrolls, demonstrations and generated data from a fleet."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np

from ...common.pickling import pickled
from ...common.settings import Number, OneOf, whole_number
from ...workers.envs import batches
from ...workers.envs.recipes import Source, Wrap, recipe
from ...workers.sampling import hooks
from ...workers.sampling.env_batch import PolicySpec
from ...workers.sampling.episodes import Chunk, PlayEpisodes
from ...workers.sampling.policies import Policy, takes, to_numpy
from ...workers.sampling.unrolls import PlayUnroll, UnrollPart
from ...workers.wrappers.opponent import Opponent, Opponents
from ...workers.wrappers.side import Side, SideObservation
from ..envs import EnvError, EnvFleet, name_envs
from . import generation
from .assembly import Unroll, episodes_of, finished, unroll_of
from .episodes import Episode, Episodes, concatenated
from .jobs import CALLERS_POLICY, Attempt, PickledPolicy, SamplingJobs
from .progress import Progress, counting

if TYPE_CHECKING:
    from distributed import Client

_GAMMA = Number(least=0, most=1, allowed="a number from 0 to 1")
_RUN_ON = OneOf("hosts", "caller", allowed='"hosts" or "caller"')


class TooFewDemonstrationsError(EnvError):
    """The attempts ran out. ``episodes`` holds those that passed."""

    episodes: Episodes

    def _own_state(self) -> dict[str, Any]:
        episodes = {"episodes": self.episodes} if hasattr(self, "episodes") else {}
        return super()._own_state() | episodes


class EpisodeSampler:
    """Plays a policy in ``n_envs`` environments, on the hosts where they live.

    A policy is ``policy(observations, params)``, from a batch of observations to actions, or to
    actions and a dict of extras. It travels when it has changed, and ``params`` with every call.
    With a parameter ``rngs`` it gets a seeded generator for each row. With a parameter ``state``
    it gets its recurrent state, and returns the next one as the extra "state".

    Parameters
    ----------
    env_fn : id, dict or function, or a list of them
    task_encoder : function
        Makes a vector of a task, which is appended to the policy's input.
    side_observation : function, name or list of keys
        See `SideObservation`.
    opponent : policy, or a list or a dict of them
        See `Opponent`.
    max_steps : int
        An episode that lasts this long is cut off, with a warning.
    **options
        Those of `EnvFleet`, such as ``planner``. A lost host is restarted by default.

    Examples
    --------
    >>> def lean(observations, params):
    ...     return (observations @ params > 0).astype(int)
    >>> with EpisodeSampler("CartPole-v1", n_envs=2, backend="inline") as sampler:
    ...     sampler.sample(lean, 3, params=np.array([0, 0, 1.0, 1.0])).lengths
    array([334, 500, 500])
    """

    def __init__(
        self,
        env_fn: Source | Sequence[Source],
        n_envs: int | None = None,
        client: Client | None = None,
        *,
        task_encoder: Callable[[Any], Any] | None = None,
        side_observation: Side | None = None,
        opponent: Opponents | None = None,
        max_steps: int = 30_000,
        **options: Any,
    ) -> None:
        self.max_steps = whole_number("max_steps", max_steps, 1)
        wrappers: list[Wrap] = []
        if opponent is not None:
            wrappers.append(partial(Opponent, opponents=opponent))
        if side_observation is not None:
            wrappers.append(partial(SideObservation, source=side_observation))
        given: Any = env_fn
        if isinstance(given, list | tuple):
            envs: Any = [recipe(one).extended(wrappers) for one in given]
        else:
            envs, n_envs = recipe(given).extended(wrappers), 8 if n_envs is None else n_envs
        options.setdefault("on_failure", "restart")
        self.fleet = EnvFleet(envs, n_envs, client=client, **options)
        self.n_envs = len(self.fleet)
        self.observation_space = self.fleet.observation_spaces[0]
        self.action_space = self.fleet.action_spaces[0]
        self._check_alike()
        self._jobs = SamplingJobs(self.fleet)
        self._encoder = task_encoder
        #: How many resets, steps and restores the fleet had been sent when the last unroll ended.
        self._moves = 0
        self._vectors: dict[int, np.ndarray] | None = None

    def sample(
        self,
        policy: Policy,
        n_episodes: int,
        params: Any = None,
        gamma: float = 0.99,
        seed: int | None = 0,
        *,
        max_steps: int | None = None,
        initial_state: Any = None,
        run_on: str = "hosts",
        progress: Progress = False,
    ) -> Episodes:
        """Whole episodes. Environment ``j % n_envs`` plays the j-th, reset with ``seed + j``.

        ``initial_state`` is one environment's recurrent state. ``run_on="caller"`` keeps the
        policy in this process, at the cost of a message for each step.
        """
        numbers = range(whole_number("n_episodes", n_episodes, 1))
        spec, run = self._policy_spec(policy, params, initial_state, run_on)
        with counting(progress, "episodes", len(numbers)) as count:
            return self._play(spec, run, numbers, _seed(seed), gamma, max_steps, count)

    def unroll(
        self,
        policy: Policy,
        n_steps: int,
        params: Any = None,
        *,
        seed: int | None = None,
        initial_state: Any = None,
        run_on: str = "hosts",
    ) -> Unroll:
        """``n_steps`` of every environment, going on where the last unroll stopped.

        It starts afresh with a ``seed``, which resets environment i with ``seed + i``, after any
        other call that uses the environments, and on a host that was lost.
        """
        n_steps = whole_number("n_steps", n_steps, 1)
        spec, run = self._policy_spec(policy, params, initial_state, run_on)
        first = None if seed is None else _seed(seed)
        unmoved = seed is None and self._moves == self.fleet._dispatcher.moves
        earlier, self._jobs.unroll_builds = self._jobs.unroll_builds if unmoved else {}, {}
        parts: dict[range, UnrollPart] = {}
        reached = {}

        def plan(members: range) -> PlayUnroll | None:
            if members in parts:
                return None
            builds = reached[run_on, members] = self._jobs.builds(members)
            goes_on = earlier.pop((run_on, members), None) == builds
            seeds = [None if first is None else first + index for index in members]
            return PlayUnroll(members, n_steps, spec, None if goes_on else seeds)

        def on_attempt(attempt: Attempt) -> None:
            if attempt.completed:
                parts[attempt.members] = attempt.parts[-1]

        run(plan, on_attempt=on_attempt, on_part=lambda part: None)
        self._jobs.unroll_builds, self._moves = reached, self.fleet._dispatcher.moves
        return unroll_of([parts[m] for m in sorted(parts, key=lambda m: m.start)], n_steps)

    # Tasks

    @property
    def tasks(self) -> list[Any]:
        """Each environment's task, or None before one is set."""
        return [deepcopy(self._jobs.tasks.get(index)) for index in range(self.n_envs)]

    def sample_tasks(self, n: int, seed: int | None = None, **options: Any) -> list[Any]:
        """What the environment's ``sample_tasks(n, **options)`` draws. See also `Tasks`."""
        self._jobs.rebuild_lost()
        arguments = whole_number("n", n, 1), None if seed is None else _seed(seed), options
        return list(self.fleet.apply(hooks.sample_tasks, *arguments, indices=0))

    def reset_task(self, task: Any) -> None:
        """Set one task on all environments, through their ``reset_task``."""
        self.reset_tasks([task] * self.n_envs)

    def reset_tasks(self, tasks: Iterable[Any]) -> None:
        """Set a task on each environment."""
        each = dict(enumerate(map(deepcopy, tasks)))  # a rebuilt environment gets them again
        batches.one_each(each, self.n_envs, "a task")
        vectors = None
        if self._encoder:
            vectors = {
                i: np.ravel(to_numpy(self._encoder(t))).astype("f4") for i, t in each.items()
            }
            if len(sizes := {len(vector) for vector in vectors.values()}) > 1:
                raise ValueError(
                    f"task_encoder must give vectors of one length, got {sorted(sizes)}"
                )
        self._jobs.unroll_builds = {}
        self._jobs.set_tasks(each)
        self._vectors = vectors

    # Experts and generated data

    def demonstrations(
        self,
        n_episodes: int,
        keep: Callable[[Episode], object] | None = None,
        *,
        max_attempts: int | None = None,
        reverse: bool = False,
        gamma: float = 0.99,
        seed: int | None = 0,
        max_steps: int | None = None,
        progress: Progress = True,
    ) -> Episodes:
        """The first ``n_episodes`` of the planners' episodes that ``keep`` accepts.

        Attempt j is reset with ``seed + j``, and there are by default at most 10 for each episode.
        ``keep`` sees an episode before it is reversed. Without it, those that were cut off fail.
        """
        wanted = whole_number("n_episodes", n_episodes, 1)
        cap = whole_number("max_attempts", 10 * wanted if max_attempts is None else max_attempts, 1)
        spec = PolicySpec(None, task_vectors=self._vectors)
        run = partial(self._jobs.on_hosts, policy=None)
        first, tried, found, parts = _seed(seed), 0, 0, []
        with counting(progress, "demonstrations", wanted) as count:
            while found < wanted and tried < cap:
                estimate = math.ceil((wanted - found) * (tried + 1) / (found + 1))
                numbers = range(tried, min(cap, tried + min(estimate, 8 * self.n_envs)))
                played = self._play(spec, run, numbers, first, gamma, max_steps, lambda n: None)
                passed = np.array([bool(keep(one)) for one in played]) if keep else ~played.cut_off
                parts.append(played[np.flatnonzero(passed)[: wanted - found]])
                tried, found = numbers.stop, found + len(parts[-1])
                count(found)
        episodes = concatenated(parts).reversed() if reverse else concatenated(parts)
        if found < wanted:
            error = TooFewDemonstrationsError(
                f"only {found} of {wanted} demonstrations passed in {tried} attempts: raise "
                "max_attempts, or take them from this error's `episodes`"
            )
            error.episodes = episodes
            raise error
        return episodes

    def generate(
        self,
        job: Callable[[gym.Env, int], Any] | str,
        numbers: int | Iterable[int],
        seed: int | None = 0,
    ) -> Iterator[tuple[int, Any]]:
        """Pairs of a number and its result, as they finish, with each number exactly once.

        Job j resets a free environment with ``seed + j``, and then calls ``job(env, j)``, or the
        environment's method of that name with j. ``numbers`` lists them, or says how many.
        The sampler may be used between two results.
        """
        given = (
            numbers if isinstance(numbers, Iterable) else range(whole_number("numbers", numbers, 0))
        )
        listed = [whole_number("a job's number", number, 0) for number in given]
        if len(set(listed)) < len(listed):
            raise ValueError("numbers lists a job twice")
        if not (callable(job) or isinstance(job, str)):
            raise TypeError(f"job must be a function or a method's name, got {job!r}")
        pickled(job, "the job")
        return generation.results(self._jobs, job, listed, _seed(seed))

    # Lifetime

    def close(self) -> None:
        self.fleet.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Internals

    def _policy_spec(
        self, policy: Policy, params: Any, initial_state: Any, run_on: str
    ) -> tuple[PolicySpec, Callable[..., None]]:
        """The policy as jobs are told of it, and the function that runs those jobs."""
        if not callable(policy):
            raise TypeError(f"policy must be a function of (observations, params), got {policy!r}")
        if takes(policy, "state") and initial_state is None:
            initial_state = getattr(policy, "initial_state", None)
            if initial_state is None:
                raise ValueError("the policy takes state=, so pass one environment's initial_state")
        if self._encoder and not self._vectors:
            raise ValueError("task_encoder needs tasks: call reset_task or reset_tasks first")
        state = to_numpy(initial_state)
        if _RUN_ON.check("run_on", run_on) == "caller":
            spec = PolicySpec(CALLERS_POLICY, params, state, self._vectors)
            return spec, partial(self._jobs.in_caller, policy=policy)
        pickled_policy = PickledPolicy.of(policy)
        spec = PolicySpec(pickled_policy.digest, to_numpy(params), state, self._vectors)
        return spec, partial(self._jobs.on_hosts, policy=pickled_policy)

    def _play(
        self,
        spec: PolicySpec,
        run: Callable[..., None],
        numbers: range,
        seed: int,
        gamma: float,
        max_steps: int | None,
        count: Callable[[int], object],
    ) -> Episodes:
        gamma = _GAMMA.check("gamma", gamma)
        limit = self.max_steps if max_steps is None else whole_number("max_steps", max_steps, 1)
        self._jobs.unroll_builds = {}
        chunks: list[Chunk] = []
        ended: set[int] = set()
        n = self.n_envs

        def plan(members: range) -> PlayEpisodes | None:
            own = {i: numbers[(i - numbers.start) % n :: n] for i in members}
            left = {i: [j for j in own[i] if j not in ended] for i in members}
            left = {index: todo for index, todo in left.items() if todo}
            return PlayEpisodes(left, seed, limit, spec) if left else None

        def on_part(chunk: Chunk) -> None:
            ended.update(ending.number for ending in chunk.endings)
            count(len(ended))

        def on_attempt(attempt: Attempt) -> None:
            chunks.extend(finished(attempt.parts))

        run(plan, on_attempt=on_attempt, on_part=on_part)
        episodes = episodes_of(chunks, numbers, seed, gamma, self.tasks, self._vectors)
        if episodes.cut_off.any():
            warnings.warn(
                f"{episodes.cut_off.sum()} of {len(episodes)} episodes didn't end in max_steps="
                f"{limit} steps and were cut off, in "
                f"{name_envs(set(episodes.env_indices[episodes.cut_off].tolist()))}",
                RuntimeWarning,
                stacklevel=3,
            )
        return episodes

    def _check_alike(self) -> None:
        pairs = zip(self.fleet.observation_spaces, self.fleet.action_spaces, strict=True)
        layouts = [tuple(map(batches.layout, pair)) for pair in pairs]
        if odd := [index for index, layout in enumerate(layouts) if layout != layouts[0]]:
            self.close()
            raise ValueError(
                f"the spaces of {name_envs(odd)} differ from those of environment 0 in shape or "
                "type, so one policy can't play them in a batch"
            )


def _seed(seed: int | None) -> int:
    if seed is None:
        return int(np.random.default_rng().integers(2**62))
    return whole_number("seed", seed, 0)
