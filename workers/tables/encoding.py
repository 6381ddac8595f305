"""The fitted preprocessing that turns a table's columns into what a model trains on."""

from __future__ import annotations

from typing import Any

import numpy as np


class Encoding:
    """How columns become features, and how the target becomes ``y``."""

    #: The target column's name as the file spells it; "y" for arrays and svmlight.
    target: str
    #: The sorted labels, as ints, floats, booleans or text. None for regression.
    classes: np.ndarray | None
    #: One name for each column of X.
    feature_names: list[str]
    n_features: int
    #: Whether X is a CSR matrix.
    is_sparse: bool

    def transform(self, table: Any) -> Any:
        """X, in float32, for a data frame, an Arrow table or an array."""
        raise NotImplementedError

    def decode_target(self, values: np.ndarray) -> np.ndarray:
        """A model's predictions, or a part's ``y``, in the target's own units."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Encoding:
        raise NotImplementedError


def read_features(paths: Any, encoding: Encoding) -> Any:
    """Yield X in blocks, with one row for each row of the files, in order."""
    raise NotImplementedError
