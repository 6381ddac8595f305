"""What the table model is told of an encoding's features."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from ..models import FeatureKind, NetworkInputs
from .bins import Binned
from .encoding import Encoding, Feature
from .features import OneHot, Sparse
from .words import Words

#: The most features that feed the hidden layer, which bounds its weights at 4 MB for each block.
MOST_DEEP = 2**14


def network_inputs(encoding: Encoding) -> NetworkInputs:
    assert encoding.row_statistics is not None
    features, rows = encoding.features, encoding.row_statistics
    groups = [group for feature in features for group in _groups(feature) if group[1]]
    kinds, widths, frequent = np.array(groups).T
    numbers = np.repeat(np.arange(len(groups), dtype=np.int32), widths)
    if isinstance(features[0], Sparse):
        deep = np.zeros(len(numbers), bool)
        deep[list(features[0].frequent)] = True
    else:
        places = np.arange(len(numbers)) - (np.cumsum(widths) - widths)[numbers]
        deep = places < frequent[numbers]
        # Each group keeps its first features, which are the most frequent.
        candidates = np.flatnonzero(deep)
        deep[candidates[np.argsort(places[candidates], kind="stable")[MOST_DEEP:]]] = False
    starts = np.array(list(accumulate((feature.width for feature in features), initial=0)))
    size = len(rows.whitened)
    whitening = np.reshape(rows.whitening, (size, size))
    return NetworkInputs(
        numbers, kinds, deep, starts[list(rows.whitened)], whitening, rows.squared_norm
    )


def _groups(feature: Feature) -> Iterator[tuple[FeatureKind, int, int]]:
    """Each group's kind and width, and how many of its first features are frequent."""
    match feature:
        case Binned(knots=knots):
            yield FeatureKind.NUMBER, int(feature.factor != 0), 1
            yield FeatureKind.OFFSET, int(feature.slope != 0), 0
            yield (
                FeatureKind.BIN if len(knots) > 2 else FeatureKind.CATEGORY,
                len(knots),
                len(knots),
            )
            yield FeatureKind.CATEGORY, int(feature.gaps), 1
            yield FeatureKind.CATEGORY, len(feature.values) + feature.buckets, feature.frequent
        case OneHot():
            yield FeatureKind.CATEGORY, feature.width, feature.frequent
        case Words():
            yield FeatureKind.WORD, feature.width, feature.frequent
        case Sparse():
            yield FeatureKind.NUMBER, feature.width, 0
