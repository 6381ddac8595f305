"""A table model with its preprocessing, as an estimator holds and pickles it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.formats import Format
from ...common.parameters import parameter
from ...workers.tables.encoding import Encoding
from ...workers.tables.raw_rows import RawEncoder, RawTrainer
from .table_model import TableModel

FORMAT = Format("driftsync-table-model", 1)


@dataclass(frozen=True, eq=False)
class FittedTable:
    encoder: RawEncoder
    #: Those of `TableParameters`, with classes by their numbers.
    parameters: Mapping[str, Any]
    class_counts: np.ndarray | None
    state: np.ndarray

    @cached_property
    def _network(self) -> Any:
        return TableModel(self.parameters).trainer(self.encoder.encoding).model(self.state, 0)

    def apply(self, method: str, X: Any) -> np.ndarray:
        """A method of the network on raw rows. Predictions are in the user's own terms."""
        output = np.concatenate(list(map(getattr(self._network, method), self.encoder.blocks(X))))
        if method != "predict":
            return output
        classes = self.encoder.classes
        return self.encoder.encoding.decode_target(output) if classes is None else classes[output]

    def empty_result(self, method: str) -> np.ndarray:
        """No rows of `apply`'s result, which show its shape and type."""
        classes = self.encoder.classes
        if classes is None or (method == "decision_function" and len(classes) == 2):
            return np.empty(0)
        return classes[:0] if method == "predict" else np.empty((0, len(classes)))

    def trainer(
        self, parameters: Mapping[str, Any], wrap: Callable[[FittedTable], Any], afresh: bool
    ) -> RawTrainer:
        """A trainer that goes on from here, or ``afresh`` from these columns alone.

        ``wrap`` makes its results into the user's model.
        """
        for name in sorted(TableModel.OWN_PARAMETERS):
            if parameters[name] != self.parameters[name]:
                raise InputError(
                    f"the model was fitted with {parameter(name, self.parameters[name])}, and "
                    f"can't go on with {parameters[name]}: fit it again"
                )
        model = TableModel.by_class_number(parameters, self.encoder.classes)
        return RawTrainer(
            self.encoder,
            _WithState(self, wrap),
            model.architecture(self.encoder.encoding),
            model.checked,
            class_counts=self.class_counts,
            start=None if afresh else self.state,
        )

    def to_plain(self) -> dict[str, Any]:
        """Plain values and arrays, so that a pickle names none of the classes behind them."""
        return {
            **FORMAT.header,
            **vars(self.encoder),
            "encoding": self.encoder.encoding.to_json(),
            "parameters": dict(self.parameters),
            "class_counts": self.class_counts,
            "state": self.state,
        }

    @classmethod
    def from_plain(cls, saved: Mapping[str, Any]) -> FittedTable:
        FORMAT.matches(saved, "the pickled model")  # which refuses a newer version
        encoding = Encoding.from_json(saved["encoding"])
        encoder = RawEncoder(encoding, saved["columns"], saved["classes"], saved["mean_weight"])
        return cls(encoder, saved["parameters"], saved["class_counts"], saved["state"])


@dataclass(frozen=True)
class _WithState:
    fitted: FittedTable
    wrap: Callable[[FittedTable], Any]

    def __call__(self, state: np.ndarray) -> Any:
        return self.wrap(replace(self.fitted, state=state))
