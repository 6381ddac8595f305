"""A small table, and short ways to write, plan and load one."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from driftsync.coordinator.tables.plan import TableSpec, plan_tables
from driftsync.workers.models.rows import Rows
from driftsync.workers.tables import files, locations, new_rows


@pytest.fixture
def small_pieces(monkeypatch):
    """A few hundred rows take the paths that millions would."""
    monkeypatch.setattr(files, "PIECE_ROWS", 37)
    monkeypatch.setattr(locations, "_NEAR_START", 100)


def shop(n=200):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "price": random.uniform(-50, 5000, n).round(2),
            "city": random.choice(["Zürich", "New York", "São Paulo"], n),
            "units": random.integers(1, 4000, n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 400, n), "D"),
            "member": random.choice([True, False], n),
            "y": random.choice(["yes", "no"], n),
        }
    )


def write(path, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def plan(*paths, target="y", **options):
    return plan_tables(TableSpec(tuple(map(str, paths)), target, **options), None, [])


def read_features(paths, encoding):
    return (X for X, _ in new_rows.read_features(paths, encoding, []))


def load(parts):
    loaded = [part.load() for part in parts]
    assert [len(rows) for rows in loaded] == [part.n_rows for part in parts]
    return Rows.join(loaded)


def training_rows(planned):
    return load([part for share in planned.shares for part in share.parts])


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def assert_same(planned, expected):
    assert planned.encoding.feature_names == expected.encoding.feature_names
    rows, expected_rows = training_rows(planned), training_rows(expected)
    np.testing.assert_allclose(dense(rows.X), dense(expected_rows.X), atol=1e-5)
    np.testing.assert_array_equal(rows.y, expected_rows.y)
