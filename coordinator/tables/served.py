"""A run directory's latest model, ready to answer requests."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...workers.tables.json_records import encode_records
from .loading import NoModelYet, last_change, open_run
from .saved_model import SavedModel, encoding_of

logger = logging.getLogger("driftsync")

#: A load that failed is tried again after this long, even if no file has changed.
_RETRY_SECONDS = 5.0


class ServedModel:
    """One model. It never changes, so any thread may use it."""

    def __init__(self, saved: SavedModel) -> None:
        self.report, self.loaded_at = saved.report_, time.time()
        self._estimator, self._encoding = saved.estimator_, encoding_of(saved)
        encoding = self._encoding
        self._classes: Any = None if saved.classes_ is None else saved.classes_.tolist()
        self._has_probabilities = bool(self._classes) and hasattr(self._estimator, "predict_proba")
        #: How many records to encode at a time.
        self._step = encoding.block_rows
        # The first answer loads the compiled code, which no request should wait for.
        gaps = dict.fromkeys(field.name for field in encoding.fields)
        self.answer([[0] * encoding.matrix_width if encoding.matrix_kind else gaps])

    def answer_each(self, requests: Sequence[Sequence[Any]]) -> list[dict[str, Any] | InputError]:
        """The answers of `answer`. A call costs far more than a record, so they share one."""
        records = [record for request in requests for record in request]
        if len(requests) > 1:
            with suppress(InputError):  # only the bad request is to hear of it
                whole, ends = self.answer(records), accumulate(map(len, requests), initial=0)
                keys = [key for key in ("predictions", "probabilities") if whole[key] is not None]
                return [whole | {key: whole[key][a:b] for key in keys} for a, b in pairwise(ends)]
        return list(map(self._answer_or_error, requests))

    def _answer_or_error(self, records: Sequence[Any]) -> dict[str, Any] | InputError:
        try:
            return self.answer(records)
        except InputError as error:
            return error

    def answer(self, records: Sequence[Any]) -> dict[str, Any]:
        """It raises `InputError` for a bad record."""
        predictions: list[Any] = []
        probabilities: list[Any] = []
        for start in range(0, len(records), self._step):
            X = encode_records(records[start : start + self._step], self._encoding, start)
            if self._has_probabilities:
                shares = _finite(self._estimator.predict_proba(X), start)
                probabilities += shares.tolist()
            if self._has_probabilities and not hasattr(self._estimator, "coef_"):
                predictions += [self._classes[i] for i in shares.argmax(axis=1).tolist()]
            else:  # a linear model's probabilities can round to a tie
                found = self._encoding.decode_target(self._estimator.predict(X))
                predictions += (found if self._classes else _finite(found, start)).tolist()
        return {
            "predictions": predictions,
            "probabilities": probabilities if self._has_probabilities else None,
            "classes": self._classes,
            "round": self.report.rounds,
        }


def _finite(outputs: np.ndarray, start: int) -> np.ndarray:
    """JSON has no infinity."""
    if not (finite := np.isfinite(outputs)).all():
        row = start + int(np.nonzero(~finite)[0][0])
        raise InputError(f"record {row + 1} has a number so large that the model gives no answer")
    return outputs


class FollowedRun:
    """Has the latest model of a directory. Making one raises `InputError` if it holds no run."""

    def __init__(self, directory: Path) -> None:
        #: None until the run has kept its first model. It is replaced whole, by `refresh`.
        self.model: ServedModel | None = None
        #: Why the directory's latest state can't be served, if it can't.
        self.problem: str | None = None
        self.loads = 0
        self._retry_at = 0.0
        self._passed_over: str | None = None  # a saved run that is older than the model
        self._directory, self._seen = directory, last_change(directory)
        try:
            self._load()
        except NoModelYet as error:
            self.problem = str(error)

    def refresh(self) -> None:
        """Load a new model if there is one. If that fails, the last one stays."""
        change, now = last_change(self._directory), time.monotonic()
        if change == self._seen and not (self.problem and now >= self._retry_at):
            return
        self._seen, self._retry_at = change, now + _RETRY_SECONDS
        try:
            self._load()
        except Exception as error:  # whatever is wrong, a server has no better answer
            if str(error) != self.problem and self.model:
                logger.warning("still serving round %d: %s", self.model.report.rounds, error)
            self.problem = str(error)

    def _load(self) -> None:
        opened = open_run(self._directory)
        if self._passed_over and opened.run_json.get("id") == self._passed_over:
            raise InputError("its checkpoint is damaged or replaced, and the saved run is older")
        self.model, self.problem = ServedModel(opened.model), None
        self._passed_over = opened.passes_over
        self.loads += 1
