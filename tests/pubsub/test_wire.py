import numpy as np
import pytest

from driftsync.pubsub import wire


@pytest.fixture
def small_frames(monkeypatch):
    monkeypatch.setattr(wire, "MAX_FRAME", 100_000)


@pytest.mark.parametrize("n", [0, 1, 254, 255, 99_998, 99_999, 100_000, 199_999, 250_000])
def test_bytes_survive_and_cost_what_frame_size_says(small_frames, n):
    message = np.random.default_rng(n).bytes(n)
    frames = wire.encode(message)
    assert max(map(len, frames)) <= wire.MAX_FRAME
    assert wire.decode(frames) == message
    assert wire.link_size(frames, "direct", encrypted=False) == wire.frame_size(n)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("relayed", [True, False])
def test_arrays_of_any_size_and_layout_arrive_equal_and_writable(small_frames, copy, relayed):
    table = np.arange(60_000.0).reshape(200, 300)
    message = [table, table.T, table[::2, ::3], table[:40], table[:0], table[0], "x" * 250_000]
    frames = wire.encode(message, copy)
    assert max(map(len, frames)) <= wire.MAX_FRAME
    *arrays, text = wire.decode([bytes(frame) for frame in frames] if relayed else frames)
    assert text == message[-1]
    for got, sent in zip(arrays, message[:-1], strict=True):
        np.testing.assert_array_equal(got, sent)
        assert got.flags.writeable


@pytest.mark.parametrize("copy", [True, False])
def test_only_copy_false_shares_the_memory_of_an_array(copy):
    array = np.zeros(100_000)
    assert np.shares_memory(wire.decode(wire.encode(array, copy)), array) != copy
