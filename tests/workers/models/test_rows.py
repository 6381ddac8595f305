import numpy as np
import pytest
from scipy import sparse

from driftsync.workers.models.rows import Rows
from driftsync.workers.sites.feeds import SourceFeed


@pytest.mark.parametrize("second", [sparse.csr_matrix, sparse.csr_array, np.asarray])
def test_joined_runs_of_sparse_rows_are_those_rows(second):
    X = np.random.default_rng(0).integers(3, size=(20, 5)) * (np.arange(20) % 4 > 0)[:, None]
    y = np.arange(20.0)
    a = Rows(sparse.csr_array(X[:10].astype(np.float32)), y[:10])
    b = Rows(second(X[10:].astype(np.float64)), y[10:], y[10:])
    joined = Rows.join_runs([(a, 3, 7), (b, 0, 2), (a, 8, 9), (b, 5, 10)], np.empty)
    rows = np.r_[3:7, 10:12, 8:9, 15:20]
    np.testing.assert_array_equal(joined.X.toarray(), X[rows])
    np.testing.assert_array_equal(joined.y, rows)
    np.testing.assert_array_equal(joined.weight, np.where(rows < 10, 1, rows))


def test_a_source_may_fill_the_same_sparse_matrix_again():
    def source():
        X = sparse.csr_array(np.eye(2))
        for value in 1, 2:
            X.data[:] = value
            yield X, [0, 1]

    segments = list(SourceFeed(source).segments((), lambda batch: (batch, 2)))
    assert [segment.block.data[0].sum() for segment in segments] == [2, 4]
