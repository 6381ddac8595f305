"""A fleet's settings, checked before anything starts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ...common.settings import (
    COUNT,
    NONE,
    RESOURCES,
    WORKERS,
    Integer,
    OneOf,
    Satisfies,
    Settings,
    setting,
)

Variables = Mapping[str, Any]

_SECONDS = Satisfies("a positive number of seconds", lambda v: isinstance(v, Real) and float(v) > 0)
_VARIABLES = Satisfies(
    "a dict, a list of them or a function", lambda v: callable(v) or isinstance(v, Iterable)
)


@dataclass(frozen=True)
class FleetSettings(Settings):
    n_hosts: int | None = setting(
        None, COUNT | NONE, "How many tasks share the environments; by default one a worker."
    )
    workers: Any = setting(
        None, WORKERS | NONE, "Use only the workers with these names, addresses or hosts."
    )
    resources: Mapping[str, float] | None = setting(
        None, RESOURCES | NONE, "Dask resources that each host holds while it runs."
    )
    avoid: str | Iterable[str] = setting(
        (), WORKERS, "Addresses of workers that get a host only if no other can."
    )
    env_vars: Variables | Sequence[Variables] | Callable[[int], Variables] | None = setting(
        None,
        _VARIABLES | NONE,
        "Environment variables: a dict, one for each host, or a function of the host's number.",
    )
    timeout: float | None = setting(
        None, _SECONDS | NONE, "Give up on a reset, a step or another call after this long."
    )
    startup_timeout: float = setting(
        120.0, _SECONDS, "Seconds for starting hosts, and for building environments."
    )
    on_failure: str = setting(
        "raise", OneOf("raise", "restart"), "What a crash or a hang leads to."
    )
    max_restarts: int = setting(
        5, Integer(0), "Fail when one environment needs more restarts than this."
    )
    isolation: str = setting(
        "host", OneOf("host", "process"), "With process, each environment has a process of its own."
    )
    backend: str = setting(
        "dask", OneOf("dask", "inline"), "With inline, the hosts run in this process."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend == "inline" and self.isolation == "host":
            if self.timeout is not None:
                raise ValueError(
                    'backend="inline" can enforce a timeout only if isolation="process"'
                )
            if self.env_vars:
                raise ValueError('backend="inline" can set env_vars only if isolation="process"')

    def variables(self, n_hosts: int) -> list[dict[str, str]]:
        """Each host's environment variables."""
        given = self.env_vars or {}
        if callable(given):
            each = [given(host) for host in range(n_hosts)]
        else:
            each = [given] * n_hosts if isinstance(given, Mapping) else list(given)
        if len(each) != n_hosts or not all(isinstance(one, Mapping) for one in each):
            raise ValueError(
                f"env_vars must be a dict, or give one for each of {n_hosts} hosts, got {each!r}"
            )
        return [{str(name): str(value) for name, value in one.items()} for one in each]
