import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from driftsync.coordinator import EnvFleet, Episodes
from driftsync.workers.envs.recipes import recipe
from tests.cli.helpers import error_of, invoke

PONG = "ALE/Pong-v5"
ONE = ["--envs", "1", "--backend", "inline"]


def test_a_spec_plays_as_gymnasiums_wrappers_do_also_after_a_restore():
    atari = {"frame_skip": 3, "screen_size": [40, 30], "frame_stack": 2}
    with EnvFleet(
        {"id": PONG, "atari": atari, "max_episode_steps": 9}, 1, backend="inline"
    ) as ours:
        game = gym.wrappers.AtariPreprocessing(gym.make(PONG, frameskip=1), 30, 3, (40, 30))
        plain = gym.wrappers.FrameStackObservation(gym.wrappers.TimeLimit(game, 9), 2)
        assert np.array_equal(ours.reset(seed=1)[0][0], plain.reset(seed=1)[0])
        expected = [plain.step(t % 4) for t in range(9)]
        assert [step[3] for step in expected] == [False] * 8 + [True]
        assert data_equivalence([ours.step(t % 4, 0)[0] for t in range(4)][-1], expected[3][0])
        snapshot = ours.snapshot()
        for _ in range(2):
            for t in range(4, 9):
                observation, *rest, _ = ours.step(t % 4, 0)
                assert np.array_equal(observation, expected[t][0])
                assert tuple(rest) == expected[t][1:4]
            assert ours.restore(snapshot)


def test_the_flags_preprocess_stack_and_repeat(tmp_path):
    flags = "--atari --frame-stack 2 --action-repeat 3 --max-episode-steps 6 --episodes 1 --json"
    result = invoke("rollout", PONG, *flags.split(), "--save", tmp_path / "out.npz", *ONE)
    assert json.loads(result.stdout)["steps"] == 2
    episodes = Episodes.load(tmp_path / "out.npz")
    assert episodes.observations.shape == (2, 1, 2, 84, 84)
    first, second = (info["episode_frame_number"] for info in episodes.infos[0])
    assert second - first == 4 * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPole-v1 --atari", "needs an Atari game, not CartPoleEnv"),
        (f"{PONG} --frame-stack 4", "--frame-stack needs --atari"),
        (f"{PONG} --atari --env-arg frameskip=2", "needs frameskip=1, not 2"),
        (f"{PONG} --atari", "pip install opencv-python-headless"),
    ],
)
def test_what_the_flag_lacks_is_a_usage_error(arguments, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert message in error_of(invoke("rollout", *arguments.split(), *ONE))


@pytest.mark.parametrize(
    ("atari", "message"),
    [
        ("yes", "true, false or a dict"),
        ({"frameskip": 2}, "did you mean frame_skip"),
        ({"frame_stack": 0}, "frame_stack must be a whole number"),
    ],
)
def test_wrong_settings_are_refused_before_anything_is_built(atari, message):
    with pytest.raises(ValueError, match=message):
        recipe({"id": PONG, "atari": atari})


def test_the_games_own_frameskip_is_turned_off_only_where_it_has_one():
    assert recipe({"id": PONG, "atari": False}).kwargs == {}
    assert recipe({"id": PONG, "atari": {}}).kwargs == {"frameskip": 1}
    assert recipe({"entry_point": "ale_py.env:AtariEnv", "atari": True}).kwargs == {"frameskip": 1}
    assert recipe({"entry_point": lambda: None, "atari": True}).kwargs == {}
