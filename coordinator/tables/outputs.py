"""What a model offers to be scored on, and its outputs for a block of rows."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from ...workers.tables.encoding import Encoding

_METHODS = "predict", "decision_function", "predict_proba"

#: Gives the output of a method, such as "predict", for one block of rows.
OutputOf = Callable[[str], np.ndarray]


class ModelTraits(NamedTuple):
    """All that scoring must know of a model before it is trained."""

    #: For messages.
    name: str
    #: Which of ``predict``, ``decision_function`` and ``predict_proba`` it will have.
    methods: Collection[str]

    @classmethod
    def of(cls, name: str, estimator: Any) -> ModelTraits:
        """The traits of an estimator, fitted or not, or of its class."""
        return cls(name, tuple(method for method in _METHODS if hasattr(estimator, method)))

    def ranking_method(self, n_classes: int) -> str:
        """The method that best orders rows by how likely one class is.

        Probabilities round to 0 and 1, but of several classes only they allow for the others.
        """
        preferred = ["decision_function", "predict_proba"][:: 1 if n_classes == 2 else -1]
        return next((method for method in preferred if method in self.methods), "predict")


def outputs_of(estimator: Any, X: Any, encoding: Encoding) -> OutputOf:
    """A fitted estimator's outputs, each computed once. Its predictions are `comparable`."""
    known: dict[str, np.ndarray] = {}

    def output_of(method: str) -> np.ndarray:
        if method not in known:
            output = getattr(estimator, method)(X)
            known[method] = comparable(output, encoding) if method == "predict" else output
        return known[method]

    return output_of


def comparable(values: Any, encoding: Encoding) -> np.ndarray:
    """Labels as their classes' numbers, or a regression's values in the target's units."""
    classes = encoding.classes
    if classes is None:
        return encoding.decode_target(values)
    places = np.searchsorted(classes[:-1], values)
    # A label that training never saw gets a number of its own, and so counts as a miss.
    places[classes[places] != values] = len(classes)
    return places.astype(np.min_scalar_type(-len(classes) - 1))


def for_class(output_of: OutputOf, method: str, number: int) -> np.ndarray:
    """One value for each row, which is the higher the more the model favours this class."""
    output = output_of(method)
    if method == "predict":
        return (output == number).astype(np.int8)
    if output.ndim == 1:  # of two classes, it is the later one's
        return output if number else -output
    return output[:, number].copy()  # a view would keep the other columns alive
