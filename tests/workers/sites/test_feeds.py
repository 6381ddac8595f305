import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftsync.workers.models.rows import ArrayPart, MappedPart, Share
from driftsync.workers.sites.dask_parts import ChunkPart, Span
from driftsync.workers.sites.feeds import ShareFeed, SourceFeed
from tests.learners import numbered_rows, numbered_shares, numbered_source


def prepare(batch):
    return batch, len(batch[0] if isinstance(batch, tuple) else batch)


def share_of(sizes, **options):
    return Share([share.parts[0] for share in numbered_shares(sizes)], **options)


def minibatches(feed, position=()):
    """Each minibatch's row numbers, with the position after it."""
    return [
        (segment.block.minibatch(i).X[:, 0].astype(int).tolist(), segment.position(i + 1))
        for segment in feed.segments(position, prepare)
        for i in range(len(segment.block))
    ]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    sizes=st.lists(st.integers(0, 40), min_size=1, max_size=6).filter(sum),
    steps=st.integers(1, 60),
    seed=st.none() | st.integers(0, 9),
    options=st.fixed_dictionaries(
        {"window": st.integers(1, 4), "spills": st.booleans(), "cache_bytes": st.integers(0, 999)}
    ),
    cut=st.floats(0, 1),
)
def test_each_pass_has_every_row_once_and_replays_from_anywhere(sizes, steps, seed, options, cut):
    n, feed = sum(sizes), ShareFeed(share_of(sizes, **options), steps, 2, seed, site=0)
    whole = minibatches(feed)
    for batches in (whole[:steps], whole[steps:]):
        rows = [row for batch, _ in batches for row in batch]
        assert (rows if seed is None else sorted(rows)) == list(range(n))
        assert [len(b) for b, _ in batches] == np.diff(np.arange(steps + 1) * n // steps).tolist()
    cut = int(cut * (len(whole) - 1))
    assert minibatches(feed, whole[cut][1]) == whole[cut + 1 :]


@pytest.mark.parametrize("spills", [False, True])
def test_large_sorted_parts_are_mixed_throughout_the_pass(spills):
    sizes = [30_000, 20_001, 25_003]
    feed = ShareFeed(share_of(sizes, spills=spills), 75, 1, seed=1, site=0)
    whole = minibatches(feed)
    assert sorted(row for batch, _ in whole for row in batch) == list(range(sum(sizes)))
    assert all(abs(np.mean(batch) / sum(sizes) - 0.5) < 0.05 for batch, _ in whole)
    assert minibatches(feed, whole[40][1]) == whole[41:]


@pytest.mark.parametrize(("cache_bytes", "loads"), [(0, 6), (200, 4), (10**6, 2)])
def test_parts_that_fit_in_the_cache_are_loaded_once_for_all_passes(cache_bytes, loads):
    loaded = []
    parts = [MappedPart(part, lambda X: loaded.append(X) or X) for part in share_of([10, 10]).parts]
    minibatches(ShareFeed(Share(parts, spills=True, cache_bytes=cache_bytes), 4, 3, 0, site=0))
    assert len(loaded) == loads


def test_the_order_depends_on_the_seed_the_site_and_the_pass():
    orders = [
        tuple(batch)
        for seed, site in [(0, 0), (0, 1), (1, 0)]
        for batch, _ in minibatches(ShareFeed(share_of([30]), 1, 2, seed, site))
    ]
    assert len(set(orders)) == 6


def test_a_part_that_changed_its_length_is_an_error():
    class Shrunk(ArrayPart):
        n_rows = 9

    with pytest.raises(ValueError, match="9 rows became 5"):
        minibatches(ShareFeed(Share([Shrunk(numbered_rows(0, 5))]), 1, 1, None, 0))


def test_a_dask_chunk_that_changed_its_length_is_named():
    class Shrunk(ChunkPart):
        def load(self):
            return numbered_rows(0, 5)

    part = MappedPart(Shrunk(Span(("X", 3), 0, 9), ()), np.asarray)
    with pytest.raises(ValueError, match=r"9 rows became 5 in the Dask chunk \('X', 3\)$"):
        minibatches(ShareFeed(Share([part]), 1, 1, None, 0))


def test_a_source_that_takes_start_is_replayed_from_there():
    segments = list(SourceFeed(numbered_source(0, 12), passes=2).segments((0, 2), prepare))
    assert [s.block.data[0][0, 0] for s in segments] == [8, 0, 4, 8]
    assert [s.position(1) for s in segments] == [(0, 3), (1, 1), (1, 2), (1, 3)]
