"""The benchmarks' data."""

from __future__ import annotations

import gzip
import os
from pathlib import Path

import numpy as np

Split = tuple[np.ndarray, np.ndarray]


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
