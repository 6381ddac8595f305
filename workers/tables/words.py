"""Free text as a bag of words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from scipy import sparse

from .cells import Field, Labels

#: Chinese, Japanese and Thai put no spaces between words, so each of their characters is one.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
#: Python's \w lacks combining accents, and the vowel signs of Indic scripts.
_MARKS = "\u0300-\u036f\u0900-\u0dff"
_WORD = re.compile(rf"(?:[^\W{UNSPACED}]++|[{_MARKS}])++|\S")


def words_of(text: str) -> list[str]:
    """Runs of letters and digits in lower case, and each other character that isn't a space."""
    return _WORD.findall(text.lower())


@dataclass(frozen=True)
class Words:
    """Text, as (1 + log count) · weight for each word of the vocabulary. A row has length 1."""

    field: Field
    vocabulary: list[str]
    #: Each word's inverse document frequency.
    weights: list[float]
    #: How many of the first words are frequent enough for the table model's hidden layer.
    frequent: int = 0

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    @property
    def names(self) -> list[str]:
        return [f"{self.field.name}:{word}" for word in self.vocabulary]

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {word: column for column, word in enumerate(self.vocabulary)}

    def matrix(self, labels: Labels) -> Any:
        labels = labels.compact()
        X = self._counts([*labels.values, ""])  # the last row serves for missing cells
        values = (1 + np.log(X.data)) * np.take(self.weights, X.indices)
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        X.data[:] = values / np.sqrt(np.bincount(rows, values**2))[rows]
        return X[labels.codes]

    def _counts(self, texts: Sequence[str]) -> Any:
        found: list[int] = []
        starts = [0]
        for text in texts:
            found += map(self._column_of.get, words_of(text), repeat(self.width))
            starts.append(len(found))
        entries = np.ones(len(found), np.float32), np.array(found, np.int32), starts
        X = sparse.csr_matrix(entries, (len(texts), self.width + 1))[:, :-1]
        X.sum_duplicates()
        return X
