"""A predictor that follows a run's shared model."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from .journal import RunSnapshot


class _Version:
    """The model of one round. It is built when it is first used, and then never changes."""

    def __init__(self, snapshot: RunSnapshot, build: Callable[[RunSnapshot], Any]) -> None:
        self.snapshot, self._build = snapshot, build
        self._model: Any = None
        self._lock = threading.Lock()

    @property
    def model(self) -> Any:
        with self._lock:
            if self._model is None:
                self._model = self._build(self.snapshot)
            return self._model


class LiveModel:
    """The latest shared model that has reached this process. `Run.live_model` makes one.

    It has the methods and attributes of the run's own model. Each call uses the whole model of one
    round, never waits for the run, and may come from any thread.
    """

    def __init__(self, snapshot: RunSnapshot, build: Callable[[RunSnapshot], Any]) -> None:
        self._version, self._build = _Version(snapshot, build), build
        self._lock = threading.Lock()

    @property
    def round(self) -> int:
        """The round whose model is in use."""
        return self._version.snapshot.commit.round

    def current(self) -> tuple[int, Any]:
        """That round with its model, for several calls that must agree. Don't change the model."""
        version = self._version
        return version.snapshot.commit.round, version.model

    def predict(self, X: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._version.model.predict(X, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__sklearn"):
            raise AttributeError(name)
        if name in ("fit", "partial_fit", "learn", "set_state", "set_params"):
            raise AttributeError(
                f"a live model has no {name}: run.model() gives a copy of your own"
            )
        model = self._version.model
        if getattr(value := getattr(model, name), "__self__", None) is not model:
            return value
        # A method that is kept must follow the run too.
        return lambda *args, **kwargs: getattr(self._version.model, name)(*args, **kwargs)

    def __reduce__(self) -> Any:
        raise TypeError("a live model stays with its run: pickle run.model() instead")

    def __repr__(self) -> str:
        return f"<LiveModel of round {self.round}>"

    def _follow(self, snapshot: RunSnapshot, is_final: bool = False) -> None:
        """Go on to a later round. The last may change E once more, and so may a first offer."""
        with self._lock:
            was = self._version.snapshot.commit
            if is_final or was.estimate is None or snapshot.commit.round > was.round:
                self._version = _Version(snapshot, self._build)
