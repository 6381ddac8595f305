"""What the table model's features are, and where its weights lie in a flat state.

The model is the mean of `MEMBERS` small networks, each a linear part beside one hidden layer. They
are stored side by side, so that one vector instruction serves them all:

=======  =======================================  ========================
array    shape                                    an AdaGrad sum for each
=======  =======================================  ========================
hidden   (deep features, blocks, members, units)  deep feature
output   (outputs, blocks, members, units)        output and member
linear   (features, outputs, members)             feature
gates    (groups + kinds,)                        gate
=======  =======================================  ========================

The first three are the weights that FGM watches. The gates and the sums follow as buffers, so
sites share them: with sums of its own, a site would overweight the features that it seldom sees.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

MEMBERS = 4
#: A member's hidden units come in blocks of this many.
UNITS = 16
LANES = MEMBERS * UNITS


class FeatureKind(IntEnum):
    NUMBER = 0
    BIN = 1
    CATEGORY = 2
    WORD = 3
    #: The feature that is 1 in every row. It comes last, and isn't among the columns of X.
    CONSTANT = 4
    #: A feature that is added to a regression's output as it is. Its weights and gate go unused.
    OFFSET = 5


KINDS = len(FeatureKind)

#: For each feature: its group, its group's kind, its row of hidden weights, and its row of the
#: whitening matrix. A row is −1 if it has none.
FEATURE = np.dtype([(name, np.int32) for name in ("group", "kind", "row", "whitened")], align=True)
#: For each feature: its weights' share of ‖x‖² and of x·E, and whether those are out of date.
SHARE = np.dtype([("square", np.float32), ("dot", np.float32), ("stale", np.int32)], align=True)


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    """The columns of X, as the table model needs to know them."""

    #: Each feature's group. A group, such as one column's bins, shares a gate.
    groups: np.ndarray
    #: Each group's `FeatureKind`.
    kinds: np.ndarray
    #: Whether each feature feeds the hidden layer. A rare one has only linear weights.
    deep: np.ndarray
    #: The features that the model replaces by their product with the square ``whitening``.
    whitened: np.ndarray
    whitening: np.ndarray
    #: The mean of ‖x‖² over the rows.
    squared_norm: float

    def __len__(self) -> int:
        return len(self.groups)


class StateLayout(NamedTuple):
    """A model's sizes, and where each array of its state starts. The hidden weights come first."""

    outputs: int
    blocks: int
    classifies: int
    output: int
    linear: int
    gates: int
    hidden_sums: int
    output_sums: int
    linear_sums: int
    gate_sums: int
    size: int

    @classmethod
    def of(cls, inputs: NetworkInputs, n_classes: int, hidden_units: int) -> StateLayout:
        """``n_classes`` is 0 for a regression."""
        outputs, blocks = n_classes if n_classes > 2 else 1, -(-hidden_units // UNITS)
        features, deep = len(inputs) + 1, int(inputs.deep.sum()) + 1
        gates = len(inputs.kinds) + 1 + KINDS
        weights = deep * blocks * LANES, outputs * blocks * LANES, features * outputs * MEMBERS
        ends = accumulate([*weights, gates, deep, outputs * MEMBERS, features, gates])
        return cls(outputs, blocks, int(n_classes > 0), *ends)


class Rates(NamedTuple):
    """AdaGrad's rate for each array, and for the gates of kinds."""

    linear: float
    hidden: float
    output: float
    gate: float
    kind: float


class Structure(NamedTuple):
    """`NetworkInputs`, as the kernels take them."""

    #: A `FEATURE` for each column of X, and then one for the constant.
    features: np.ndarray
    whitened: np.ndarray
    #: Its rows are padded to whole blocks of `UNITS`.
    whitening: np.ndarray

    @classmethod
    def of(cls, inputs: NetworkInputs) -> Structure:
        features, whitened = np.empty(len(inputs) + 1, FEATURE), inputs.whitened.astype(np.int64)
        features["group"] = np.append(inputs.groups, len(inputs.kinds))
        features["kind"] = np.append(inputs.kinds[inputs.groups], FeatureKind.CONSTANT)
        deep = np.append(inputs.deep, True)
        features["row"] = np.where(deep, np.cumsum(deep) - 1, -1)
        features["whitened"] = -1
        features["whitened"][whitened] = np.arange(len(whitened))
        whitening = np.pad(
            inputs.whitening.astype(np.float32), [(0, 0), (0, -len(whitened) % UNITS)]
        )
        return cls(features, whitened, whitening)


class Csr(NamedTuple):
    values: np.ndarray
    indices: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, X: Any) -> Csr:
        arrays = (X.data, np.float32), (X.indices, np.int32), (X.indptr, np.int64)
        return cls(*(np.ascontiguousarray(*pair) for pair in arrays))


class RowBuffers(NamedTuple):
    """Room for one row's way through the model."""

    #: Its entries: their features, their values, and those times their gates.
    features: np.ndarray
    values: np.ndarray
    gated: np.ndarray
    whitened: np.ndarray
    #: The hidden units' activations, and the outputs, which then become the loss's slopes in them.
    hidden: np.ndarray
    outputs: np.ndarray
    #: The loss's slope in each hidden unit.
    back: np.ndarray
    #: The slopes of the member that sets the row aside. In the two arrays above they are zeroed.
    held_back: np.ndarray
    held_outputs: np.ndarray

    @classmethod
    def of(cls, model: Structure, layout: StateLayout, X: Csr) -> RowBuffers:
        entries = int(np.diff(X.starts).max(initial=0)) + len(model.whitened) + 1
        blocks, outputs = layout.blocks, layout.outputs
        forward = entries, entries, model.whitening.shape[1], blocks * LANES, outputs * MEMBERS
        sizes = *forward, blocks * LANES, blocks * UNITS, outputs
        return cls(np.empty(entries, np.uint32), *map(aligned_floats, sizes))


class DriftTally(NamedTuple):
    """Keeps ‖x‖² and x·E of a site's drift x at a cost that follows the features in use."""

    #: A `SHARE` for each feature, and the sums of their ``square`` and ``dot``.
    shares: np.ndarray
    totals: np.ndarray
    #: Room for the features of a minibatch, and for its slope in each gate.
    touched: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, inputs: NetworkInputs, layout: StateLayout) -> DriftTally:
        features = len(inputs) + 1
        slopes = np.zeros(layout.hidden_sums - layout.gates, np.float32)
        return cls(np.zeros(features, SHARE), np.zeros(2), np.empty(features + 1, np.int32), slopes)


def aligned_floats(size: int) -> np.ndarray:
    """An empty float32 array that starts a cache line, so that no vector straddles two."""
    room = np.empty(size + UNITS, np.float32)
    start = -room.ctypes.data % (UNITS * room.itemsize) // room.itemsize
    return room[start : start + size]
