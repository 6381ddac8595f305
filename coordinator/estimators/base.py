"""What all estimators whose ``fit`` is a run have in common."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator

from ...cluster.scheduler_ref import SchedulerRef
from ..runs import Report, RunSettings
from .inputs import compute


class RunEstimator(BaseEstimator):
    """An estimator with a ``client`` among its parameters, and a ``report_`` once it is fitted."""

    _metric: ClassVar[Callable[..., float]]
    #: Where the client was connected, in an estimator that was pickled before it was fitted.
    _scheduler: SchedulerRef | str | None = None

    client: Any
    report_: Report
    predict: Callable[..., Any]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, R² for a regressor. A Dask X stays on its workers."""
        predicted, y, sample_weight = compute([self.predict(X), y, sample_weight], self.client)
        return float(type(self)._metric(y, predicted, sample_weight=sample_weight))

    # A client is a connection: copies in this process share it, and a pickle leaves it out.

    def __sklearn_clone__(self) -> Self:
        copied = super(RunEstimator, copy.copy(self).set_params(client=None)).__sklearn_clone__()
        if self._scheduler:
            copied._scheduler = self._scheduler
        return copied.set_params(client=self.client)

    def __copy__(self) -> Self:
        copied = object.__new__(type(self))
        copied.__dict__.update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.client)] = self.client
        copied = memo[id(self)] = object.__new__(type(self))
        copied.__dict__.update(copy.deepcopy(vars(self), memo))
        return copied

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A setting that is newer than the pickle gets its default."""
        declared, names = RunSettings.declarations(), self._get_param_names()
        super().__setstate__({k: declared[k].default for k in names if k in declared} | state)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the client out. If unfitted, keep its scheduler for a grid search's processes."""
        state = {**super().__getstate__(), "client": None}
        if getattr(self.client, "scheduler", None) is not None and not hasattr(self, "report_"):
            state["_scheduler"] = SchedulerRef.of(self.client)
        return state
