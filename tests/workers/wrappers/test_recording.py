import sys

import gymnasium as gym
import numpy as np
import pytest

from driftsync.coordinator import EnvFleet
from driftsync.workers import AugmentEpisodes, FlattenKeys, RecordEpisodes, Skills, TransformKeys
from tests.workers.wrappers.helpers import BLOCKS, as_bytes, blocks, decoded, play, record_of

FIRST, SECOND = "env_0/episode_000000", "env_0/episode_000001"


def drawn(draw):
    env = blocks(render_mode="rgb_array")
    env.render = draw
    return env


def inline(folder, limit):
    record = {"name": "RecordEpisodes", "folder": folder, "key": "image", "lossless": True}
    spec = {"id": BLOCKS, "max_episode_steps": limit, "wrappers": [record, "FlattenKeys"]}
    return EnvFleet(spec, 1, backend="inline")


def images(actions, seed=0):
    return as_bytes(seen["image"] for seen in play(blocks(), actions, seed))


def test_videos_decode_to_the_raw_and_the_augmented_frames_through_other_wrappers(tmp_path):
    env = AugmentEpisodes(blocks(render_mode="rgb_array"), ["RandomShift", "ColourJitter"], "image")
    with RecordEpisodes(Skills(FlattenKeys(env, "image")), tmp_path, lossless=True) as env:
        seen, raw = [env.reset(seed=0)[0]], [env.render()]
        for _ in range(6):
            seen.append(env.step((1, 0))[0])
            raw.append(env.render())
        assert decoded(tmp_path / FIRST / "raw.mp4") == as_bytes(raw)  # before any close
        assert decoded(tmp_path / FIRST / "augmented.mp4") == as_bytes(seen)
    assert seen[0].tobytes() != images([])[0]
    record = record_of(tmp_path / FIRST)
    assert record["skills"] == [{"skill": 1, "name": "stack", "duration": 2}] * 3
    assert (record["outcome"], record["success"], record["return"]) == ("terminated", True, 1)


def test_a_lossy_video_pads_odd_sizes_and_a_second_run_keeps_the_first(tmp_path):
    (tmp_path / FIRST).mkdir(parents=True)
    greys = iter([40, 120, 200])
    env = drawn(lambda: np.full((31, 45), next(greys), np.uint8))
    with RecordEpisodes(Skills(env, scripts={}, skill_names=["a", "b"]), tmp_path) as env:
        play(env, [(1, 0), (0, 0)])
    assert not list((tmp_path / FIRST).iterdir())
    assert {path.name for path in (tmp_path / SECOND).iterdir()} == {"raw.mp4", "episode.json"}
    frames = np.frombuffer(b"".join(decoded(tmp_path / SECOND / "raw.mp4")), np.uint8)
    inside = frames.reshape(3, 32, 46, 3)[:, :30, :44]
    assert np.allclose(inside.mean(axis=(1, 2, 3)), [40, 120, 200], atol=4)
    record = record_of(tmp_path / SECOND)
    assert record["outcome"] == "unfinished"
    assert [skill["name"] for skill in record["skills"]] == ["b", "a"]


def test_fractions_are_filmed_and_a_return_that_json_lacks_is_null(tmp_path):
    stage = lambda image: image / 255, gym.spaces.Box(0, 1, (48, 48, 3), np.float64)
    env = gym.wrappers.TransformReward(TransformKeys(blocks(), {"image": stage}), lambda _: np.nan)
    with RecordEpisodes(env, tmp_path, key="image", lossless=True) as env:
        play(env, [1])
    assert decoded(tmp_path / FIRST / "augmented.mp4") == images([1])
    assert record_of(tmp_path / FIRST)["return"] is None


def test_wrappers_by_name_record_each_environment_of_a_cluster_in_its_folder(client, tmp_path):
    record = {"name": "RecordEpisodes", "folder": str(tmp_path), "key": "image", "lossless": True}
    spec = {"id": BLOCKS, "max_episode_steps": 2, "wrappers": ["Skills", record]}
    with EnvFleet(spec, 2, client=client) as fleet:
        fleet.reset(seed=5)
        for action in 1, 3:
            fleet.step([(0, action)] * 2)
    for index in range(2):
        (folder,) = (tmp_path / f"env_{index}").iterdir()
        assert decoded(folder / "augmented.mp4") == images([1, 3], 5 + index)
        assert (record_of(folder)["seed"], record_of(folder)["outcome"]) == (5 + index, "truncated")


def test_looking_ahead_and_snapshots_leave_no_trace(tmp_path):
    with inline(tmp_path, limit=4) as fleet:
        fleet.reset(seed=0)
        for t, action in enumerate([2, 3, 4, 0]):
            for tried in range(4 - t):  # to the episode's end
                fleet.simulate(tried, 0)
            assert fleet.restore(fleet.snapshot())
            fleet.step(action, 0)
            fleet.snapshot()
    (folder,) = (tmp_path / "env_0").iterdir()
    assert decoded(folder / "augmented.mp4") == images([2, 3, 4, 0])
    assert (record_of(folder)["length"], record_of(folder)["outcome"]) == (4, "truncated")


def test_going_back_ends_a_recording_and_the_next_goes_to_this_fleets_folder(tmp_path):
    with inline(tmp_path / "old", limit=9) as fleet:
        fleet.reset(seed=0)
        snapshot = fleet.snapshot()
        fleet.step(2, 0), fleet.step(3, 0)
        assert fleet.restore(snapshot)
        fleet.step(4, 0), fleet.step(0, 0), fleet.step(1, 0)
    assert decoded(tmp_path / "old" / FIRST / "augmented.mp4") == images([2, 3])
    assert record_of(tmp_path / "old" / FIRST)["outcome"] == "unfinished"
    with inline(tmp_path / "new", limit=9) as fleet:
        assert fleet.restore(snapshot)
        fleet.step(4, 0)
        fleet.reset(seed=1)
        fleet.step(0, 0)
    assert [record_of(path)["seed"] for path in sorted(tmp_path.glob("*/env_0/*"))] == [1, 0]


@pytest.mark.parametrize("width", [20_000, 40_000], ids=["at the end", "at a write"])
def test_a_failure_of_ffmpeg_is_raised_and_leaves_no_files(width, tmp_path):
    frame = np.zeros((2, width), np.uint8)  # too wide for H.264
    env = RecordEpisodes(drawn(lambda: frame), tmp_path, key="image")
    with pytest.raises(OSError, match=r"(?s)ffmpeg ended with status \d+ on .*raw.mp4: .*width"):
        play(env, [0] * (1 if width == 20_000 else 90))
        env.close()
    env.close()
    assert not list((tmp_path / FIRST).iterdir())


def test_a_mistake_is_named(tmp_path, monkeypatch):
    sizes = iter([8, 10])
    for make, arguments, message in [
        (blocks, {}, 'needs render_mode="rgb_array"'),
        (blocks, {"key": "picture"}, "no key 'picture'"),
        (blocks, {"key": "state"}, "'state' must be grey or RGB"),
        (blocks, {"key": "image", "fps": 0}, "fps must be a positive number"),
        (lambda: drawn(lambda: np.zeros((4, 4))), {}, "render must give .* got float64"),
        (lambda: drawn(lambda: np.zeros((next(sizes), 8), np.uint8)), {}, r"got \(10, 8\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            play(RecordEpisodes(make(), tmp_path, **arguments), [0])
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ImportError, match=r"driftsync\[video\]"):
        RecordEpisodes(blocks(), tmp_path, key="image")
