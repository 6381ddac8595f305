"""Recognising free text, and choosing its vocabulary."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping

from ...workers.tables.cells import Field
from ...workers.tables.words import UNSPACED, Words, words_of

#: A word or a category feeds the hidden layer if this many rows have it, up to a number of them.
FREQUENT, MOST_FREQUENT = 20, 1024
_MOST_WORDS = 2**17
#: With fewer different values than this, phrases are just categories with long names.
_LEAST_DISTINCT = 50
_SEVERAL_WORDS = re.compile(rf"\w\W*[\s|,;]\W*\w|[{UNSPACED}]{{4}}")


def is_free_text(counts: Mapping[str, int]) -> bool:
    """Whether a column with these values holds sentences, names or lists of tags."""
    if len(counts) < min(_LEAST_DISTINCT, max(20, 0.9 * sum(counts.values()))):
        return False
    return 2 * sum(bool(_SEVERAL_WORDS.search(text[:200])) for text in counts) > len(counts)


def fit_words(
    field: Field, counts: Mapping[str, int], stands_for: float
) -> tuple[Words, int] | None:
    """The words that are in two rows or more, if any are, and how many entries they give X.

    ``counts`` has the rows of each text in a sample, where each row ``stands_for`` so many.
    """
    rows_with: Counter[str] = Counter()
    for text, count in counts.items():
        words = set(words_of(text))
        rows_with.update(words if count == 1 else dict.fromkeys(words, count))
    common = sorted((-n, word) for word, n in rows_with.items() if n > 1)[:_MOST_WORDS]
    if not common:
        return None
    total, rows = sum(counts.values()), [-n for n, _ in common]
    weights = [round(1 + math.log((1 + total) / (1 + n)), 3) for n in rows]
    frequent = min(sum(n * stands_for >= FREQUENT for n in rows), MOST_FREQUENT)
    return Words(field, [word for _, word in common], weights, frequent), sum(rows)
