"""The settings of each algorithm. docs/policies.md explains them, and flags are made from them."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar


def _setting(default: Any, kind: Any, about: str, **limits: Any) -> Any:
    """``kind`` is a type, ``[type]`` for a list, or a tuple of choices.

    ``limits`` are ``least``, ``above`` and ``most``, and ``optional`` if None is allowed too.
    """
    metadata = {"kind": kind, "about": about, "optional": default is None} | limits
    return dataclasses.field(default=default, metadata=metadata)


def _like(base: type, name: str, default: Any) -> Any:
    """An inherited setting with another default."""
    (field,) = [field for field in dataclasses.fields(base) if field.name == name]
    return dataclasses.field(default=default, metadata=field.metadata)


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    """What all algorithms have."""

    algo: ClassVar[str]

    steps: int = _setting(100_000, int, "Environment steps, over all sites.", least=1)
    sites: int | None = _setting(None, int, "Sites or actors; by default one a worker.", least=1)
    n_envs: int = _setting(8, int, "Environments of each site or actor.", least=1)
    unroll: int = _setting(32, int, "Steps of each environment in one rollout.", least=1)
    seed: int = _setting(0, int, "Seeds the network and the environments.", least=0)
    sync: str = _setting("fgm", ("fgm", "periodic"), "When weights travel.")
    threshold: float = _setting(0.1, float, "The safe zone's radius, relative to ‖E‖.", above=0)
    period: int | None = _setting(None, int, "Gradient steps between periodic sends.", least=1)
    gamma: float = _setting(0.99, float, "The discount.", least=0, most=1)
    learning_rate: float = _setting(1e-3, float, "Adam's learning rate.", above=0)
    anneal: bool = _setting(True, bool, "Let the learning rate fall linearly to zero.")
    max_grad_norm: float = _setting(0.5, float, "Longer gradients are scaled to this.", above=0)
    hidden: tuple[int, ...] = _setting((64, 64), [int], "The default network's layers.", least=1)
    activation: str = _setting("tanh", ("tanh", "relu"), "The default network's activation.")
    normalize_observations: bool = _setting(True, bool, "Standardise by running statistics.")
    normalize_rewards: bool = _setting(True, bool, "Divide by the spread of discounted returns.")
    eval_every: int | None = _setting(
        None, int, "Steps between evaluations; by default a twentieth of the run.", least=1
    )
    eval_episodes: int = _setting(10, int, "Episodes in one evaluation.", least=1)
    target_return: float | None = _setting(None, float, "Stop once evaluations reach this return.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _checked(field.name, getattr(self, field.name), field.metadata)
            object.__setattr__(self, field.name, value)
        if self.period is not None and self.sync != "periodic":
            raise ValueError('period applies only with sync="periodic"')

    @property
    def rollout(self) -> int:
        """The steps in one rollout of one site or actor."""
        return self.n_envs * self.unroll

    def rate(self, progress: float) -> float:
        return self.learning_rate * (max(0.0, 1 - progress) if self.anneal else 1)


@dataclass(frozen=True, kw_only=True)
class PPOSettings(PolicySettings):
    algo: ClassVar[str] = "ppo"

    unroll: int = _like(PolicySettings, "unroll", 64)
    learning_rate: float = _like(PolicySettings, "learning_rate", 3e-3)
    central: bool = _setting(False, bool, "One learner, and actors that wait for it.")
    epochs: int = _setting(10, int, "Passes over each rollout.", least=1)
    minibatches: int = _setting(2, int, "Gradient steps in each pass.", least=1)
    gae_lambda: float = _setting(0.9, float, "λ of the advantage estimate.", least=0, most=1)
    clip: float = _setting(0.2, float, "How far a probability ratio may leave 1.", above=0)
    value_weight: float = _setting(0.5, float, "The weight of the value loss.", least=0)
    entropy_weight: float = _setting(0.0, float, "The weight of the entropy bonus.", least=0)
    compression: str | None = _setting(None, ("int8", "int4"), "Quantise drifts and changes in E.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rollout < 2 * self.minibatches:
            raise ValueError(
                f"minibatches={self.minibatches} is too many for a rollout of n_envs × unroll = "
                f"{self.rollout} steps"
            )
        if self.central and (self.sync != "fgm" or self.compression):
            raise ValueError(
                "central sends whole weights after each batch: leave out sync and compression"
            )

    @property
    def gradient_steps(self) -> int:
        """How many one rollout gets."""
        return self.epochs * self.minibatches


@dataclass(frozen=True, kw_only=True)
class ImpalaSettings(PolicySettings):
    algo: ClassVar[str] = "impala"

    n_envs: int = _like(PolicySettings, "n_envs", 16)
    unroll: int = _like(PolicySettings, "unroll", 20)
    threshold: float = _like(PolicySettings, "threshold", 0.01)
    learning_rate: float = _like(PolicySettings, "learning_rate", 2e-3)
    lstm: int = _setting(0, int, "The default network's LSTM units, or 0 for none.", least=0)
    batch_unrolls: int = _setting(1, int, "Actors' rollouts in one gradient step.", least=1)
    queue_size: int = _setting(4, int, "Rollouts that may be waiting or on their way.", least=1)
    rho_bar: float = _setting(1.0, float, "V-trace's cap on importance weights.", above=0)
    c_bar: float = _setting(1.0, float, "V-trace's cap on trace coefficients.", above=0)
    value_weight: float = _setting(0.5, float, "The weight of the value loss.", least=0)
    entropy_weight: float = _setting(0.003, float, "The weight of the entropy bonus.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_unrolls > self.queue_size:
            raise ValueError(f"queue_size must be at least batch_unrolls, {self.batch_unrolls}")


@dataclass(frozen=True, kw_only=True)
class ApexSettings(PolicySettings):
    algo: ClassVar[str] = "apex"

    n_envs: int = _like(PolicySettings, "n_envs", 16)
    unroll: int = _like(PolicySettings, "unroll", 16)
    threshold: float = _like(PolicySettings, "threshold", 0.02)
    max_grad_norm: float = _like(PolicySettings, "max_grad_norm", 10.0)
    activation: str = _like(PolicySettings, "activation", "relu")
    batch_size: int = _setting(256, int, "Transitions in one gradient step.", least=1)
    capacity: int = _setting(100_000, int, "Transitions in the replay, over all shards.", least=1)
    learning_starts: int = _setting(
        2_000, int, "Transitions, over all shards, to wait for.", least=1
    )
    n_step: int = _setting(3, int, "Rewards in one return.", least=1)
    alpha: float = _setting(0.6, float, "The exponent of priorities.", least=0)
    beta: float = _setting(0.4, float, "The exponent of importance weights.", least=0, most=1)
    target_every: int = _setting(100, int, "Gradient steps between target updates.", least=1)
    queue_size: int = _setting(8, int, "Batches that may be waiting or on their way.", least=1)
    steps_per_update: float | None = _setting(
        32.0,
        float,
        "Environment steps for each gradient step; none lets both run free.",
        above=0,
        optional=True,
    )
    epsilon: float = _setting(0.4, float, "The highest exploration rate.", least=0, most=1)
    epsilons: tuple[float, ...] | None = _setting(
        None, [float], "Each actor's exploration rate, in place of a ladder.", least=0, most=1
    )
    epsilon_decay_steps: int = _setting(
        0, int, "Steps in which exploration falls from 1 to those rates.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_starts > self.capacity:
            raise ValueError(f"learning_starts can't exceed capacity, {self.capacity}")


ALGORITHMS: dict[str, type[PolicySettings]] = {
    kind.algo: kind for kind in (PPOSettings, ImpalaSettings, ApexSettings)
}


def _checked(name: str, value: Any, rules: Any) -> Any:
    kind = rules["kind"]
    if value is None and rules["optional"]:
        return None
    if isinstance(kind, list):
        if isinstance(value, list | tuple) and all(_fits(item, kind[0], rules) for item in value):
            return tuple(map(kind[0], value))
        allowed = f"a list, each {_allowed(kind[0], rules)}"
    elif _fits(value, kind, rules):
        return value if isinstance(kind, tuple) else kind(value)
    else:
        allowed = _allowed(kind, rules)
    raise ValueError(f"{name} must be {allowed}; got {value!r}")


def _fits(value: Any, kind: Any, rules: Any) -> bool:
    if isinstance(kind, tuple):
        return isinstance(value, str) and value in kind
    if kind is bool or isinstance(value, bool):
        return kind is bool and isinstance(value, bool)
    if not isinstance(value, Real) or not math.isfinite(number := float(value)):
        return False
    return (
        (kind is float or isinstance(value, Integral) or number.is_integer())
        and rules.get("least", -math.inf) <= number <= rules.get("most", math.inf)
        and number > rules.get("above", -math.inf)
    )


def _allowed(kind: Any, rules: Any) -> str:
    if isinstance(kind, tuple):
        return "one of " + ", ".join(map(repr, kind))
    words = {"least": "at least", "above": "above", "most": "at most"}
    limits = " and ".join(f"{word} {rules[key]}" for key, word in words.items() if key in rules)
    noun = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
    return f"{noun}, {limits}" if limits else noun
