"""The models that can be asked for by name, and which is meant when none is named."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ...common.errors import InputError
from ...workers.models.trainer import Trainer
from ...workers.tables.encoding import Encoding
from ..runs import RunSettings
from .columns import FeatureStyle
from .outputs import ModelTraits
from .plan import TablePlan
from .table_model import TABLE, TableModel

#: The models that a run without the table model has by default.
LINEAR_MODELS = {"classification": "logistic", "regression": "linear"}


class NamedModel(Protocol):
    """A model by its name, with the parameters that the user has set."""

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> Mapping[str, Any]: ...

    @property
    def task(self) -> str:
        """Either "classification" or "regression", or "auto" while the target has yet to decide."""

    @property
    def style(self) -> FeatureStyle: ...

    @property
    def headline(self) -> str:
        """A tuned model's main parameters, for the display."""

    def check(self) -> None:
        """Raise `InputError` for a parameter that is wrong whatever the data."""

    def passes(self, plan: TablePlan, stops: bool) -> int:
        """The passes to make by default, or at most if the run ``stops`` by itself."""

    def tuned(
        self, plan: TablePlan, site_rows: float, on_workers: Callable[..., list]
    ) -> NamedModel:
        """This model with what depends on the data filled in. A site trains on ``site_rows``."""

    def stops_by_itself(self, settings: RunSettings) -> bool:
        """Whether a run with these settings can, if it isn't told how many passes to make."""

    def trainer(self, encoding: Encoding, seed: int = 0, class_counts: Any = None) -> Trainer: ...

    def traits(self) -> ModelTraits: ...

    def all_parameters(self) -> Mapping[str, Any]:
        """The parameters with their defaults, which a resumed run must keep."""


def named_model(name: str, parameters: Mapping[str, Any]) -> NamedModel:
    if name == TABLE:
        return TableModel(parameters)
    from .sgd_models import SgdModel  # scikit-learn takes a second to import

    return SgdModel(name, parameters)


def model_to_json(model: NamedModel) -> dict[str, Any]:
    parameters = dict(model.parameters)
    if isinstance(weights := parameters.get("class_weight"), dict):
        parameters["class_weight"] = list(weights.items())  # JSON's keys are always text
    return {"name": model.name, "parameters": parameters}


def model_from_json(saved: Mapping[str, Any]) -> NamedModel:
    parameters = dict(saved["parameters"])
    if isinstance(weights := parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(weights)
    return named_model(saved["name"], parameters)


def default_model(parameters: Mapping[str, Any]) -> str | None:
    """The table model, or None for one of `LINEAR_MODELS` if these are parameters of theirs.

    It raises `InputError` if they suit neither.
    """
    if not parameters:
        return TABLE
    faults = []
    for name in (*LINEAR_MODELS.values(), TABLE):
        try:
            named_model(name, parameters).check()
        except InputError as fault:
            faults.append(fault)
        else:
            return TABLE if name == TABLE else None
    raise faults[-1] if parameters.keys() & TableModel.OWN_PARAMETERS else faults[0]
