"""Episodes in a file."""

import dataclasses
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from driftsync.coordinator import Episodes
from driftsync.coordinator.sampling import archive
from tests.coordinator.sampling.worlds import PARAMS, Mixed, Walk, inline, noisy

BOX, DIGIT = spaces.Box(0, 1, (2,)), spaces.Discrete(9)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(got, Episodes):
        assert_same(dataclasses.asdict(got), dataclasses.asdict(expected))
    elif isinstance(got, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(got, np.ndarray):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert_same(got.tolist(), expected.tolist())
    elif isinstance(got, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == expected


@pytest.fixture(scope="module")
def episodes():
    with inline(Walk) as sampler:
        return sampler.sample(noisy, 2, PARAMS)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([BOX, DIGIT, spaces.MultiBinary(3), spaces.MultiDiscrete([2, 3])]),
        spaces.Dict({"a/b": spaces.Text(3, min_length=0), "c": spaces.Dict(d=BOX)}),
        spaces.Sequence(BOX),
        spaces.Sequence(BOX, stack=True),
        spaces.Graph(BOX, DIGIT),
        spaces.OneOf([BOX, DIGIT]),
    ],
)
def test_every_kind_of_space_comes_back(space, tmp_path):
    with inline(partial(Mixed, space, DIGIT)) as sampler:
        episodes = sampler.sample(lambda seen, _, rngs: [r.integers(9) for r in rngs], 5)
    for some in episodes, episodes.reversed(), episodes[:0]:
        some.save(tmp_path / "a.npz")
        assert_same(Episodes.load(tmp_path / "a.npz").observations, some.observations)
    episodes.save(tmp_path / "a.npz")
    assert_same(Episodes.load(tmp_path / "a.npz"), episodes)


def test_infos_and_tasks_come_back_and_a_failed_save_keeps_the_old_file(episodes, tmp_path):
    path = tmp_path / "a.npz"
    tasks = [{(1, 2): b"\0", "dict": np.float32(0.1)}, [np.arange(300), np.zeros((0, 2)), np.inf]]
    episodes = dataclasses.replace(episodes, tasks=tasks)
    episodes.save(path)
    odd = dataclasses.replace(episodes, infos=[[{"it": object()}]])
    with pytest.raises(TypeError, match="infos=False"):
        odd.save(path)
    assert_same(Episodes.load(path), episodes)
    dataclasses.replace(odd, tasks=[np.str_(""), None]).save(path, infos=False)
    loaded = Episodes.load(path)
    assert (loaded.infos, loaded.tasks) == ([[{}] * n for n in episodes.lengths], ["", None])
    assert list(tmp_path.iterdir()) == [path]


def test_a_damaged_or_cut_off_file_is_refused_or_read_right(episodes, tmp_path):
    episodes.save(path := tmp_path / "a.npz")
    whole, refusals = path.read_bytes(), []
    for at in [*range(0, len(whole), 29), *range(len(whole) - 90, len(whole))]:
        for data in whole[:at], whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :]:
            path.write_bytes(data)
            try:
                assert_same(Episodes.load(path), episodes)
            except ValueError as error:
                refusals.append(str(error))
    assert refusals
    assert all("a.npz isn't a file of episodes, or is damaged" in text for text in refusals)


def test_a_newer_file_and_a_missing_folder_are_named(episodes, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", archive.FORMAT._replace(version=99))
        episodes.save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        Episodes.load(tmp_path / "a.npz")
    with pytest.raises(FileNotFoundError, match=r"a\.npz: there is no folder .*absent"):
        episodes.save(tmp_path / "absent" / "a.npz")
