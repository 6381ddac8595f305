"""The table model as a run on a table uses it: its passes, its trainer, and when it stops."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from ...common.errors import InputError, did_you_mean
from ...common.parameters import parameter
from ...protocol.stopping import StoppingRule
from ...workers.models.rows import Share
from ...workers.models.table_network import Architecture, TableClassNetwork, TableParameters
from ...workers.models.table_trainer import TableTrainer, weights_of_classes
from ...workers.tables.encoding import Encoding
from ...workers.tables.network_inputs import network_inputs
from ..runs import Run, RunSettings, start_on_shares
from .columns import FeatureStyle
from .fitting import MODEL_LIMIT
from .outputs import ModelTraits
from .plan import TablePlan

TABLE = "table"

#: A run that stops by itself makes at most the passes of whichever of these allows more: a number
#: of passes, or fewer if they would go through more than so many entries of X. A core trains on
#: some 20 million entries a second.
_ALLOWANCES = (100, 25_000_000), (20, 70_000_000)
#: One that can't makes passes until each site has seen this many rows, up to a number of them.
_FIXED_PASSES, _ENOUGH_ROWS = 10, 100_000
#: A pass is a gain if it lowers the loss by this share of the baseline's. For R² that is 0.001.
_TOLERANCE = 0.001
_MOST_FLATTERY = 0.04
#: What up to four sites keep between them of their encoded rows, from one pass to the next.
_CACHE_BYTES = 96 * 2**20
#: The parts that a shuffle mixes. With only a few from a file that is in some order, such as of
#: time, the model forgets the others as it goes: flights lose 0.05 of AUC.
_WINDOW = 64


@dataclass(frozen=True)
class TableModel:
    """A `NamedModel`. Its parameters are those of `TableParameters`."""

    parameters: Mapping[str, Any]
    name: ClassVar[str] = TABLE
    task: ClassVar[str] = "auto"
    #: The parameters that no SGD model has. They decide the model's shape.
    OWN_PARAMETERS: ClassVar[frozenset[str]] = frozenset({"hidden_units", "bins"})

    @classmethod
    def by_class_number(cls, parameters: Mapping[str, Any], classes: Any) -> TableModel:
        """The model for labels that are replaced by their numbers among ``classes``."""
        if isinstance(weights := parameters.get("class_weight"), Mapping):
            numbered = dict(enumerate(weights_of_classes(weights, classes).tolist()))
            parameters = {**parameters, "class_weight": numbered}
        return cls(parameters)

    @cached_property
    def checked(self) -> TableParameters:
        known = list(TableParameters.declarations())
        if unknown := [key for key in self.parameters if key not in known]:
            hint = did_you_mean(unknown[0], known, or_list=True)
            raise InputError(f"the table model has no parameter {unknown[0]!r}{hint}")
        return TableParameters(**self.parameters)

    @property
    def style(self) -> FeatureStyle:
        return FeatureStyle(self.checked.bins)

    @property
    def headline(self) -> str:
        return f"hidden_units={self.checked.hidden_units}, bins={self.checked.bins}"

    def check(self) -> None:
        self.all_parameters()

    def all_parameters(self) -> Mapping[str, Any]:
        return vars(self.checked)

    def passes(self, plan: TablePlan, stops: bool) -> int:
        return most_passes(plan.encoding, [share.n_rows for share in plan.shares], stops)

    def tuned(self, plan: TablePlan, site_rows: float, on_workers: Any) -> TableModel:
        """AdaGrad needs no tuning. The defaults are spelt out, so that a stored run keeps them."""
        return replace(self, parameters=self.all_parameters())

    def stops_by_itself(self, settings: RunSettings) -> bool:
        """Every pass must end a round, which would upset a fixed schedule or a budget."""
        return settings.sync == "fgm" and settings.budget is None

    def architecture(self, encoding: Encoding) -> Architecture:
        return Architecture(network_inputs(encoding), encoding.classes, self.checked.hidden_units)

    def trainer(self, encoding: Encoding, seed: int = 0, class_counts: Any = None) -> TableTrainer:
        architecture = self.architecture(encoding)
        if (size := architecture.nbytes) > MODEL_LIMIT:
            raise InputError(
                f"the table model of {encoding.n_features:,} features would take "
                f"{size / 2**30:.1f} GB, over the limit of 1 GB: use a linear {parameter('model')}"
            )
        return TableTrainer(architecture, self.checked, seed, class_counts)

    def traits(self) -> ModelTraits:
        return ModelTraits.of(TABLE, TableClassNetwork)


def most_passes(encoding: Encoding, site_rows: list[int], stops: bool) -> int:
    """The passes to make by default, or at most if the run ``stops`` by itself."""
    assert encoding.row_statistics is not None
    entries = sum(site_rows) * (1 + encoding.row_statistics.entries)
    most = max(1, *(min(passes, round(room / entries)) for passes, room in _ALLOWANCES))
    enough = math.ceil(_ENOUGH_ROWS * len(site_rows) / sum(site_rows))
    return most if stops else min(most, enough, _FIXED_PASSES)


def start_table_run(
    trainer: TableTrainer,
    shares: Sequence[Share],
    settings: RunSettings,
    stops: bool,
    **options: Any,
) -> Run:
    """`start_on_shares`, for a run that makes all its passes unless it ``stops`` by itself."""
    room = _CACHE_BYTES // min(len(shares), 4)
    shares = [replace(share, window=_WINDOW, spills=True, cache_bytes=room) for share in shares]
    sizes = [share.n_rows for share in shares]
    # The gates are fitted to the loss that is judged. As in Akaike's criterion, each of them
    # flatters it by about one part in the number of rows.
    flattery = min(len(trainer.architecture.inputs.kinds) / sum(sizes), _MOST_FLATTERY)
    rule = StoppingRule(
        settings.steps_per_pass(sizes), flattery, _TOLERANCE * trainer.baseline_loss
    )
    return start_on_shares(trainer, shares, settings, stopping=rule if stops else None, **options)
