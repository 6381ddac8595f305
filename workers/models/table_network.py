"""The table model on encoded rows: its parameters, its shape, and the fitted network."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...common.settings import NONE, POSITIVE, Integer, OneOf, Satisfies, Settings, setting
from .batches import BatchChecker, check_finite
from .rows import IN_ORDER
from .table_layout import (
    Csr,
    NetworkInputs,
    RowBuffers,
    StateLayout,
    Structure,
)


def _are_class_weights(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(weight, int | float | np.number) and 0 <= weight < math.inf
        for weight in value.values()
    )


@dataclass(frozen=True)
class TableParameters(Settings):
    hidden_units: int = setting(
        16, Integer(0), "Hidden units in each of the four members. With 0, columns only add up."
    )
    bins: int = setting(20, Integer(1), "The bins of a number, not counting one at each end.")
    learning_rate: float = setting(0.1, POSITIVE, "Scales all of AdaGrad's steps.")
    class_weight: str | Mapping[Any, float] | None = setting(
        None,
        OneOf("balanced") | Satisfies("a dict of weights from 0 up", _are_class_weights) | NONE,
        "What each class's rows weigh, by its label.",
    )


@dataclass(frozen=True, eq=False)
class Architecture:
    """The shape of a table model."""

    inputs: NetworkInputs
    #: The sorted labels, or None for a regression.
    classes: np.ndarray | None
    hidden_units: int

    @cached_property
    def layout(self) -> StateLayout:
        n_classes = 0 if self.classes is None else len(self.classes)
        return StateLayout.of(self.inputs, n_classes, self.hidden_units)

    @property
    def nbytes(self) -> int:
        return 4 * self.layout.size

    @cached_property
    def _structure(self) -> Structure:
        return Structure.of(self.inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def kernel_arguments(self, X: Any) -> tuple[tuple[Any, ...], ...]:
        """The first arguments of either kernel, for a checked CSR matrix."""
        matrix = Csr.of(X)
        buffers = RowBuffers.of(self._structure, self.layout, matrix)
        return tuple(map(tuple, (self.layout, self._structure, matrix, buffers)))


class TableNetwork:
    """A fitted table model that predicts a number. It takes encoded rows."""

    def __init__(self, architecture: Architecture, state: np.ndarray) -> None:
        if state.shape != (size := architecture.layout.size,):  # the kernel has no checks
            raise ValueError(f"the model has {size:,} values, not {state.size:,}")
        self._architecture = architecture
        self._state = state.astype(np.float32)
        self.n_features_in_ = len(architecture.inputs)

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)[:, 0]

    def __sklearn_tags__(self) -> Any:
        """scikit-learn's scorers take it for an estimator, though it needn't import them."""
        from sklearn.utils import Tags, TargetTags

        kind = "regressor" if self._architecture.classes is None else "classifier"
        return Tags(kind, TargetTags(required=True))

    def _outputs(self, X: Any) -> np.ndarray:
        from .table_kernel import prediction_kernel

        rows = BatchChecker(None, self.n_features_in_, supervised=False).check(X)
        model = self._architecture
        out = np.empty((len(rows), model.layout.outputs), np.float32)
        arguments = model.kernel_arguments(as_csr(rows.X))
        prediction_kernel(model.layout)(*arguments, self._state, IN_ORDER, 0, out)
        return out.astype(np.float64)


class TableClassNetwork(TableNetwork):
    """A fitted table model that predicts a class."""

    @property
    def classes_(self) -> np.ndarray:
        assert self._architecture.classes is not None
        return self._architecture.classes

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's logit. For two classes, the later one's alone."""
        outputs = self._outputs(X)
        return outputs[:, 0] if len(self.classes_) == 2 else outputs

    def predict_proba(self, X: Any) -> np.ndarray:
        logits = self._logits(X)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self._logits(X).argmax(axis=1)]

    def _logits(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return np.hstack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs


def as_csr(X: Any) -> Any:
    X = (X if sparse.issparse(X) else sparse.csr_matrix(X)).astype(np.float32, copy=False)
    check_finite(X, "X")
    return X
