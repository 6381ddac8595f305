"""The model that a command saved, ready to predict."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter, spell
from ...workers.tables.encoding import Encoding
from ...workers.tables.files import listed
from ...workers.tables.new_rows import read_features
from ..runs import Report


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A trained model with its preprocessing. `load_run` makes one."""

    #: The fitted model, which takes what `transform` returns. For all but the table model, it is a
    #: plain scikit-learn estimator.
    estimator_: Any
    report_: Report
    #: The run's settings, by their names in the library.
    settings: dict[str, Any] = field(repr=False)
    #: The run's score and figures, as ``driftsync train`` prints them in JSON.
    summary: dict[str, Any] = field(repr=False)
    _encoding: Encoding = field(repr=False)

    @property
    def classes_(self) -> np.ndarray | None:
        """The labels, in the order of `predict_proba`'s columns. None for a regression."""
        return self._encoding.classes

    @property
    def feature_names(self) -> list[str]:
        """One name for each of the estimator's features."""
        return list(self._encoding.feature_names)

    def transform(self, table: Any) -> Any:
        """The encoded and scaled features of a data frame, an Arrow table or an array.

        An array stands for a table only if every column that the model uses holds numbers.
        """
        fields = self._encoding.fields
        if isinstance(table, np.ndarray | list) and all(f.kind == "number" for f in fields):
            table, names = np.asarray(table), [f.name for f in fields]
            if table.shape[1:] != (len(names),):
                raise InputError(
                    f"expected rows of {len(names):,} values ({listed(names)}), "
                    f"got the shape {table.shape}"
                )
            import pandas as pd

            table = pd.DataFrame(table, columns=names)
        return self._encoding.transform(table)

    def predict(self, data: Any, *, on_bad_rows: str = "error") -> np.ndarray:
        """One prediction for each row of a data frame, an array, a path or a list of paths.

        With ``on_bad_rows="skip"``, a file's bad rows get none, and a warning names them.
        """
        nothing = np.empty(0) if self.classes_ is None else self.classes_[:0]
        blocks = [self._predict(X) for X in self._blocks(data, on_bad_rows)]
        return np.concatenate(blocks or [nothing])

    def predict_proba(self, data: Any, *, on_bad_rows: str = "error") -> np.ndarray:
        """Each row's probability of each class in `classes_`."""
        nothing = np.empty((0, len(self._probable_classes())))
        blocks = [self.estimator_.predict_proba(X) for X in self._blocks(data, on_bad_rows)]
        return np.concatenate(blocks or [nothing])

    def _predict(self, X: Any) -> np.ndarray:
        return self._encoding.decode_target(self.estimator_.predict(X))

    def _probable_classes(self) -> np.ndarray:
        if self.classes_ is None or not hasattr(self.estimator_, "predict_proba"):
            raise InputError(
                f"this {self.summary['model']} model gives no probabilities; a logistic one does"
            )
        return self.classes_

    def _blocks(self, data: Any, on_bad_rows: str) -> Iterator[Any]:
        encoding = encoding_of(self, {"on_bad_rows": on_bad_rows})
        paths = data if isinstance(data, list | tuple) else [data]
        notices: list[str] = []
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            blocks = read_features(tuple(map(os.fspath, paths)), encoding, notices)
            yield from (X for X, _ in blocks if X.shape[0])
        elif encoding.reading.skips:
            raise InputError(f"{parameter('on_bad_rows', 'skip')} is for files")
        elif (X := self.transform(data)).shape[0]:
            yield X
        for notice in dict.fromkeys(notices):
            warnings.warn(spell(notice), stacklevel=2)


def encoding_of(model: SavedModel, read: Mapping[str, Any] | None = None) -> Encoding:
    """The model's preprocessing, which is private. ``read`` overrules how it reads files."""
    return replace(model._encoding, reading=model._encoding.reading.overruled_by(read or {}))


def notices_of(model: SavedModel) -> list[str]:
    """What a command should say of the model that it uses."""
    text = f"the run hasn't ended, so this is its model after {model.report_.rows:,} rows."
    return [text] if model.summary.get("unfinished") else []


def prediction_blocks(
    model: SavedModel,
    paths: Sequence[str],
    proba: bool,
    read: Mapping[str, Any],
    notices: list[str],
) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
    """The columns of ``driftsync predict`` in at least one block, as `read_features` gives X."""
    names = [f"proba_{label}" for label in model._probable_classes().tolist()] if proba else []
    empty, X = dict.fromkeys(["prediction", *names], np.empty(0)), None
    for X, skipped in read_features(paths, encoding_of(model, read), notices):
        if not X.shape[0]:
            yield empty, skipped
            continue
        columns = model.estimator_.predict_proba(X).T if proba else ()
        yield {"prediction": model._predict(X), **dict(zip(names, columns, strict=True))}, skipped
    if X is None:
        yield empty, ()
