"""The settings of each algorithm, and the table of algorithms.

This module imports no torch, since the command line makes its flags from it. docs/policies.md
explains the settings.
"""

from __future__ import annotations

import dataclasses
import math
import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

from ...common.errors import InputError
from ...common.parameters import parameter
from ...common.settings import BOOLEAN, NONE, ListOf, Number, OneOf, Satisfies, Settings, setting

_AT_LEAST_0, _AT_LEAST_1 = Number(whole=True, least=0), Number(whole=True, least=1)
_POSITIVE, _NOT_NEGATIVE, _FRACTION = Number(above=0), Number(least=0), Number(least=0, most=1)
_SCHEDULE = ListOf(_NOT_NEGATIVE) | Satisfies("a function of progress", callable)


@dataclass(frozen=True, kw_only=True)
class PolicySettings(Settings):
    """The settings that all algorithms have."""

    algo: ClassVar[str]

    steps: int = setting(100_000, _AT_LEAST_1, "Environment steps, over all sites.")
    sites: int | None = setting(
        None, _AT_LEAST_1 | NONE, "Sites or actors; by default one a worker."
    )
    n_envs: int = setting(8, _AT_LEAST_1, "Environments of each site or actor.")
    unroll: int = setting(32, _AT_LEAST_1, "Steps of each environment in one rollout.")
    seed: int = setting(0, _AT_LEAST_0, "Seeds the network and the environments.")
    sync: str = setting("fgm", OneOf("fgm", "periodic"), "When weights travel.")
    threshold: float = setting(0.1, _POSITIVE, "The safe zone's radius, relative to ‖E‖.")
    period: int | None = setting(None, _AT_LEAST_1 | NONE, "Gradient steps between periodic sends.")
    gamma: float = setting(0.99, _FRACTION, "The discount.")
    learning_rate: float | tuple[float, ...] | Callable[[float], float] = setting(
        1e-3,
        _POSITIVE | _SCHEDULE,
        "Adam's learning rate, or its values at even intervals from the run's start to its end.",
    )
    anneal: bool = setting(True, BOOLEAN, "Let the learning rate fall linearly to zero.")
    max_grad_norm: float = setting(0.5, _POSITIVE, "Longer gradients are scaled to this.")
    hidden: tuple[int, ...] = setting(
        (64, 64), ListOf(_AT_LEAST_1), "The default network's layers."
    )
    activation: str = setting("tanh", OneOf("tanh", "relu"), "The default network's activation.")
    normalize_observations: bool = setting(True, BOOLEAN, "Standardise by running statistics.")
    normalize_rewards: bool = setting(True, BOOLEAN, "Divide by the spread of discounted returns.")
    action_masks: bool = setting(True, BOOLEAN, "Obey the environment's action masks, if any.")
    eval_every: int | None = setting(
        None, _AT_LEAST_1 | NONE, "Steps between evaluations; by default there are up to 20."
    )
    eval_episodes: int = setting(10, _AT_LEAST_1, "Episodes in one evaluation.")
    eval_actions: str = setting(
        "greedy",
        OneOf("greedy", "sampled", "both"),
        "Evaluate with the likeliest actions, with drawn ones, or with both and count the better.",
    )
    eval_max_steps: int = setting(30_000, _AT_LEAST_1, "Cut an evaluation's episodes off here.")
    target_return: float | None = setting(
        None, Number() | NONE, "Stop once evaluations reach this return."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.period is not None and self.sync != "periodic":
            raise InputError(
                f'{parameter("period")} applies only with {parameter("sync")}="periodic"'
            )
        if not isinstance(rates := self.learning_rate, float):
            if isinstance(rates, tuple) and (len(rates) < 2 or not any(rates)):
                raise InputError(
                    f"a schedule for {parameter('learning_rate')} needs a first and a last rate, "
                    "and one above 0"
                )
            object.__setattr__(self, "anneal", False)

    @property
    def rollout(self) -> int:
        """The steps in one rollout of one site or actor."""
        return self.n_envs * self.unroll

    def rate(self, progress: float) -> float:
        """The learning rate once this share of the run is done."""
        rates, progress = self.learning_rate, min(1.0, progress)
        if callable(rates):
            return rates(progress)
        if not isinstance(rates, tuple):
            return rates * (1 - progress if self.anneal else 1)
        place = progress * (len(rates) - 1)
        before = min(int(place), len(rates) - 2)
        return rates[before] + (place - before) * (rates[before + 1] - rates[before])

    # The rest isn't public: it is what an algorithm's settings may override.

    @property
    def has_learner(self) -> bool:
        """Whether one learner trains on actors' experience. If not, every site learns."""
        return True

    @property
    def gradient_steps(self) -> int:
        """The gradient steps that are taken on one batch of experience."""
        return 1

    @property
    def lstm_units(self) -> int:
        return 0

    def network_options(self) -> dict[str, Any]:
        """The arguments of the default network that ``network_kwargs`` may replace."""
        return {"hidden": list(self.hidden), "activation": self.activation}

    @property
    def evaluation_grain(self) -> int:
        """The fewest steps that can lie between two evaluations."""
        return self.rollout * (1 if self.has_learner else self.sites or 1)

    def is_evaluation_due(self, before: int, steps: int) -> bool:
        """Whether a multiple of ``eval_every`` has been reached since ``before`` steps."""
        return next_multiple(self.eval_every, after=before) <= steps < self.steps

    @property
    def requested_sites(self) -> int | None:
        """The number of sites or actors, or None if the cluster's size decides it."""
        return self.sites

    def with_sites(self, count: int) -> Self:
        return dataclasses.replace(self, sites=count)

    def sync_options(self) -> dict[str, Any]:
        """The settings of the run that averages the sites' weights."""
        period = self.period or self.gradient_steps
        return {"sync": self.sync, "threshold": self.threshold, "period": period, "max_lag": 0}

    def warn_if_too_short(self, steps_left: int) -> None:
        """Warn the caller of `train_policy` if so few steps can't teach anything."""


@dataclass(frozen=True, kw_only=True)
class PPOSettings(PolicySettings):
    algo: ClassVar[str] = "ppo"

    unroll: int = PolicySettings.with_default("unroll", 64)
    threshold: float = PolicySettings.with_default("threshold", 0.2)
    learning_rate: Any = PolicySettings.with_default("learning_rate", 3e-3)
    central: bool = setting(False, BOOLEAN, "One learner, and actors that wait for it.")
    epochs: int = setting(10, _AT_LEAST_1, "Passes over each rollout.")
    minibatches: int = setting(2, _AT_LEAST_1, "Gradient steps in each pass.")
    gae_lambda: float = setting(0.9, _FRACTION, "λ of the advantage estimate.")
    clip: float = setting(0.2, _POSITIVE, "How far a probability ratio may leave 1.")
    target_kl: float | None = setting(
        None, _POSITIVE | NONE, "Stop learning from a rollout at 1.5 times this KL divergence."
    )
    initial_std: float | None = setting(
        None,
        _POSITIVE | NONE,
        "The first spread of a Box's actions, in half-ranges; by default 0.6.",
    )
    value_weight: float = setting(0.5, _NOT_NEGATIVE, "The weight of the value loss.")
    entropy_weight: float = setting(0.0, _NOT_NEGATIVE, "The weight of the entropy bonus.")
    compression: str | None = setting(
        "auto",
        OneOf("auto", "int8", "int4", "topk") | NONE,
        "Quantise weights on their way, or send only the largest changes; auto is int4 for fgm.",
    )
    density: float | None = setting(
        None, Number(above=0, most=1) | NONE, "The share of the weights that topk sends in a round."
    )
    max_lag: int | str = setting(
        "auto",
        _AT_LEAST_0 | OneOf("auto"),
        "Gradient steps that a site may take while it awaits E.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rollout < 2 * self.minibatches:
            raise InputError(
                f"{parameter('minibatches', self.minibatches)} is too many for a rollout of "
                f"{parameter('n_envs')} × {parameter('unroll')} = {self.rollout} steps"
            )
        is_exchange_set = not {self.compression, self.max_lag} <= {"auto", None, 0}
        if self.central and (self.sync != "fgm" or is_exchange_set):
            raise InputError(
                f"{parameter('central')} sends whole weights after each batch: leave out "
                f"{parameter('sync')} and {parameter('compression')}, and {parameter('max_lag')}"
            )
        if self.density is not None and self.compression != "topk":
            raise InputError(f"{parameter('density')} needs {parameter('compression', 'topk')}")

    @property
    def has_learner(self) -> bool:
        return self.central

    @property
    def gradient_steps(self) -> int:
        return self.epochs * self.minibatches

    def sync_options(self) -> dict[str, Any]:
        usual = "int4" if self.sync == "fgm" else None
        compression = usual if self.compression == "auto" else self.compression
        own = {"compression": compression, "density": self.density, "max_lag": self.max_lag}
        return super().sync_options() | own


@dataclass(frozen=True, kw_only=True)
class ImpalaSettings(PolicySettings):
    algo: ClassVar[str] = "impala"

    n_envs: int = PolicySettings.with_default("n_envs", 16)
    unroll: int = PolicySettings.with_default("unroll", 20)
    threshold: float = PolicySettings.with_default("threshold", 0.01)
    learning_rate: Any = PolicySettings.with_default("learning_rate", 2e-3)
    lstm: int = setting(0, _AT_LEAST_0, "The default network's LSTM units, or 0 for none.")
    batch_unrolls: int = setting(1, _AT_LEAST_1, "Actors' rollouts in one gradient step.")
    queue_size: int = setting(4, _AT_LEAST_1, "Rollouts that may be waiting or on their way.")
    rho_bar: float = setting(1.0, _POSITIVE, "V-trace's cap on importance weights.")
    c_bar: float = setting(1.0, _POSITIVE, "V-trace's cap on trace coefficients.")
    initial_std: float | None = PPOSettings.with_default("initial_std", None)
    value_weight: float = PPOSettings.with_default("value_weight", 0.5)
    entropy_weight: float = PPOSettings.with_default("entropy_weight", 0.003)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_unrolls > self.queue_size:
            raise InputError(
                f"{parameter('queue_size')} must be at least {parameter('batch_unrolls')}, "
                f"{self.batch_unrolls}"
            )

    @property
    def lstm_units(self) -> int:
        return self.lstm


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(PolicySettings):
    """The settings of algorithms that learn from a replay."""

    threshold: float = PolicySettings.with_default("threshold", 0.02)
    max_grad_norm: float = PolicySettings.with_default("max_grad_norm", 10.0)
    activation: str = PolicySettings.with_default("activation", "relu")
    batch_size: int = setting(256, _AT_LEAST_1, "Transitions in one gradient step.")
    capacity: int = setting(100_000, _AT_LEAST_1, "Transitions in the replay, over all shards.")
    learning_starts: int = setting(2_000, _AT_LEAST_1, "Transitions, over all shards, to wait for.")
    n_step: int = setting(3, _AT_LEAST_1, "Rewards in one return.")
    queue_size: int = setting(8, _AT_LEAST_1, "Batches that may be waiting or on their way.")
    steps_per_update: float | None = setting(
        32.0, _POSITIVE | NONE, "Environment steps for each gradient step; none lets both run free."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_starts > self.capacity:
            raise InputError(
                f"{parameter('learning_starts')} can't exceed {parameter('capacity')}, "
                f"{self.capacity}"
            )

    @property
    def priority_exponent(self) -> float:
        """At 0, every transition is as likely to be drawn."""
        return 0.0

    def with_sites(self, count: int) -> Self:
        if self.capacity < count:
            raise InputError(
                f"{parameter('capacity')} must be at least the number of actors, {count}"
            )
        return super().with_sites(count)

    def warn_if_too_short(self, steps_left: int) -> None:
        if 0 < steps_left <= self.learning_starts:
            warnings.warn(
                f"{self.algo} will learn nothing in {steps_left:,} steps, since it first fills its "
                f"replay with learning_starts={self.learning_starts:,}",
                RuntimeWarning,
                stacklevel=3,
            )


@dataclass(frozen=True, kw_only=True)
class ApexSettings(ReplaySettings):
    algo: ClassVar[str] = "apex"

    n_envs: int = PolicySettings.with_default("n_envs", 16)
    unroll: int = PolicySettings.with_default("unroll", 16)
    alpha: float = setting(0.6, _NOT_NEGATIVE, "The exponent of priorities.")
    beta: float = setting(0.4, _FRACTION, "The exponent of importance weights.")
    target_every: int = setting(100, _AT_LEAST_1, "Gradient steps between target updates.")
    epsilon: float = setting(0.4, _FRACTION, "The highest exploration rate.")
    epsilons: tuple[float, ...] | None = setting(
        None, ListOf(_FRACTION) | NONE, "Each actor's exploration rate, in place of a ladder."
    )
    epsilon_decay_steps: int = setting(
        0, _AT_LEAST_0, "Steps in which exploration falls from 1 to those rates."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eval_actions != "greedy":
            raise InputError(
                f"{self.algo} learns Q-values, and no distribution to draw from: "
                f"leave out {parameter('eval_actions')}"
            )

    @property
    def priority_exponent(self) -> float:
        return self.alpha

    @property
    def requested_sites(self) -> int | None:
        return self.sites or len(self.epsilons or ()) or None

    def with_sites(self, count: int) -> Self:
        if self.epsilons and len(self.epsilons) != count:
            raise InputError(
                f"{parameter('epsilons')} must have a rate for each of {count} actors, "
                f"got {self.epsilons}"
            )
        return super().with_sites(count)


@dataclass(frozen=True, kw_only=True)
class SACSettings(ReplaySettings):
    algo: ClassVar[str] = "sac"

    n_envs: int = PolicySettings.with_default("n_envs", 4)
    unroll: int = PolicySettings.with_default("unroll", 16)
    anneal: bool = PolicySettings.with_default("anneal", False)
    hidden: tuple[int, ...] = PolicySettings.with_default("hidden", (128, 128))
    capacity: int = ReplaySettings.with_default("capacity", 1_000_000)
    learning_starts: int = ReplaySettings.with_default("learning_starts", 1_000)
    steps_per_update: float | None = ReplaySettings.with_default("steps_per_update", 2.0)
    tau: float = setting(
        0.01, Number(above=0, most=1), "How far the target critics follow in a gradient step."
    )
    temperature: float = setting(0.05, _POSITIVE, "The entropy's weight at the start.")
    target_entropy: float | None = setting(
        None, Number() | NONE, "The entropy to steer to; by default −1 for each value of an action."
    )

    def network_options(self) -> dict[str, Any]:
        return super().network_options() | {"value": False}


class Algorithm(NamedTuple):
    """A row of `ALGORITHMS`. It names its classes for `load_class`, since they import torch."""

    settings: type[PolicySettings]
    #: Its `PolicyLearner` and its `Actor`, for settings that have a learner.
    learner: str = ""
    actor: str = ".actor:Actor"
    #: Its `PolicyTrainer`, for settings under which every site learns.
    trainer: str = ""
    #: Whether it can train a recurrent network.
    recurrent: bool = False
    #: Whether the network is also given the previous action and reward.
    sees_previous: bool = False
    #: Whether the network gives Q-values, so that actions must be Discrete and are never sampled.
    q_values: bool = False
    #: Whether actions are a Gaussian's draws through tanh, so that they must be a bounded Box.
    squashed: bool = False


ALGORITHMS = {
    "ppo": Algorithm(PPOSettings, ".ppo:PPOLearner", ".ppo:PPOActor", ".ppo:PPOTrainer"),
    "impala": Algorithm(
        ImpalaSettings, ".impala:ImpalaLearner", recurrent=True, sees_previous=True
    ),
    "apex": Algorithm(ApexSettings, ".apex:ApexLearner", ".apex:ApexActor", q_values=True),
    "sac": Algorithm(SACSettings, ".sac:SACLearner", ".off_policy:ReplayActor", squashed=True),
}
DEFAULT_ALGO = "ppo"


def next_multiple(every: int | None, *, after: int) -> float:
    """The steps at which something that is done ``every`` so many is next due."""
    return math.inf if every is None else (after // every + 1) * every


def load_class(path: str) -> Any:
    """The class at a row's ``module:name``. A relative module is in this package."""
    return pkgutil.resolve_name(resolve_name(path, __package__))
