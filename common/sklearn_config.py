"""Carries scikit-learn's ``set_config``, which holds for one thread, to other threads and hosts."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any


def _changed_settings() -> dict[str, Any]:
    if "sklearn" not in sys.modules:
        return {}
    from sklearn import _config

    defaults = _config._global_config
    return {name: value for name, value in _config.get_config().items() if value != defaults[name]}


@dataclass(frozen=True)
class SklearnConfig:
    """What the thread that makes it has changed. With no change, scikit-learn isn't imported."""

    changes: dict[str, Any] = field(default_factory=_changed_settings)

    def applied(self) -> AbstractContextManager[Any]:
        if not self.changes:
            return nullcontext()
        from sklearn import config_context

        context: AbstractContextManager[Any] = config_context(**self.changes)
        return context

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(self._call, function) if self.changes else function

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.applied():
            return function(*arguments)
