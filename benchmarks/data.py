"""The benchmarks' data."""

from __future__ import annotations

import gzip
import os
from pathlib import Path

import numpy as np
from scipy import sparse

Split = tuple[np.ndarray, np.ndarray]

#: The columns of `hashed_text`.
WIDTH = 2**18
#: Words in a row. Some repeat, which leaves about 50 non-zeros.
WORDS = 58


def fashion_mnist(by_label: bool = False) -> tuple[Split, Split]:
    """Zalando Research's Fashion-MNIST (MIT licence): training and test rows, pixels over 255."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        raise SystemExit(
            f"{folder} is missing: install Debian's dataset-fashion-mnist, "
            "or set FASHION_MNIST to a folder with the four idx files"
        )

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    def split(name: str) -> Split:
        pixels = read(f"{name}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
        return pixels / np.float32(255), read(f"{name}-labels-idx1-ubyte.gz", 8).astype(np.int64)

    X, y = split("train")
    order = np.argsort(y, kind="stable") if by_label else slice(None)
    return (X[order], y[order]), split("t10k")


def noisy_rule(seed: int, rows: int, width: int = 100) -> Split:
    """Normal float32 features, labelled by one linear rule (the same for any seed) plus noise."""
    rule = np.random.default_rng(12345).normal(size=width).astype(np.float32)
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, width), dtype=np.float32)
    return X, (X @ rule + 2 * rng.standard_normal(rows) > 0).astype(np.int64)


def hashed_text(seed: int, rows: int) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Which words each row has, drawn by Zipf's law, and labels by one linear rule plus noise."""
    fixed, rng = np.random.default_rng(12345), np.random.default_rng(seed)
    column_of, rule = fixed.permutation(WIDTH).astype(np.int32), fixed.normal(size=WIDTH)
    ranks = (WIDTH ** rng.random(rows * WORDS)).astype(np.int32) - 1
    entries = np.ones(len(ranks), np.float32), column_of[ranks], np.arange(rows + 1) * WORDS
    X = sparse.csr_matrix(entries, (rows, WIDTH))
    X.sum_duplicates()
    X.data[:] = 1
    scores = X @ rule + 2 * rng.standard_normal(rows)
    return X, (scores > np.median(scores)).astype(np.int64)
