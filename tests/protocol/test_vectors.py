import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftsync.protocol.vectors import PIECE, pack, unpack


def size(packed):
    return sum(map(len, packed))


@st.composite
def vectors(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.sampled_from([1, 2, 31, 33, 100, 1001, 70_000, 200_000]))
    density = draw(st.sampled_from([0, 1e-5, 1e-3, 0.05, 0.5, 1]))
    values = rng.standard_t(3, size) * 10.0 ** draw(st.integers(-20, 20))
    return (values * (rng.random(size) < density)).astype(draw(st.sampled_from(["f4", "f8"])))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(vectors())
def test_an_exact_vector_comes_back_and_is_never_much_larger(vector):
    packed = pack(vector)
    assert unpack(packed).dtype == vector.dtype
    assert np.array_equal(unpack(packed), vector)
    assert size(packed) <= 8 + min(vector.nbytes, np.count_nonzero(vector) * (vector.itemsize + 4))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(vectors(), st.sampled_from([(8, 127), (4, 7)]))
def test_rounding_errs_by_half_a_step_at_most_and_keeps_zeros(vector, coding):
    bits, levels = coding
    packed = pack(vector, bits)
    rounded = unpack(packed)
    assert np.abs(rounded - vector).max() <= 0.5001 * np.abs(vector).max() / levels
    assert not rounded[vector == 0].any()
    assert size(packed) <= 14 + len(vector) * (bits / 8 + 1 / 32)


def test_one_large_value_coarsens_only_its_block():
    vector = np.append(1e6, np.linspace(1, 2, 95))
    assert unpack(pack(vector, 8))[32:] == pytest.approx(vector[32:], abs=0.01)


def test_buffers_are_not_rounded():
    vector = np.random.default_rng(0).normal(size=50)
    rounded = unpack(pack(vector, 4, weights=40))
    assert np.array_equal(rounded[40:], vector[40:])
    assert not np.array_equal(rounded[:40], vector[:40])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(vectors(), st.sampled_from([0.001, 0.05, 1]))
def test_top_k_keeps_the_largest_entries_and_leaves_less_than_there_was(vector, density):
    kept = unpack(pack(vector, 4, density=density)).astype(float)
    sizes, sent = np.abs(vector), kept != 0
    assert sent.sum() == min(np.count_nonzero(vector), max(32, np.ceil(density * len(vector))))
    assert sizes[sent].min(initial=np.inf) >= sizes[~sent].max(initial=0)
    assert np.array_equal(np.sign(kept[sent]), np.sign(vector[sent]))
    assert np.linalg.norm((vector - kept)[sent]) <= 0.4 * np.linalg.norm(kept)


def test_top_k_sends_no_more_of_equal_entries_than_it_is_asked_to():
    assert unpack(pack(np.ones(1000), 4, density=0.1)).sum() == pytest.approx(100)


@pytest.mark.parametrize("weights", [None, PIECE + 3])
def test_a_long_vector_travels_in_pieces(weights):
    vector = np.random.default_rng(0).normal(size=2 * PIECE + 7).astype("f4")
    assert len(pack(vector)) == 3 and np.array_equal(unpack(pack(vector)), vector)
    assert np.abs(unpack(pack(vector, 8, weights)) - vector).max() < 0.03
