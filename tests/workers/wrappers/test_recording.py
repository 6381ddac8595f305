import json

import gymnasium as gym
import numpy as np
from imageio_ffmpeg import read_frames

from driftsync.workers import RecordEpisodes, Skills


def test_videos_decode_to_the_frames_and_a_second_run_keeps_the_first(tmp_path):
    for _ in range(2):
        lake = gym.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=3)
        odd = gym.wrappers.RecordEpisodeStatistics(lake)
        odd.render = lambda lake=lake: lake.render()[200:301, 250:351]
        with RecordEpisodes(Skills(odd, 2, 2), tmp_path, 4, lossless=True) as env:
            env.reset(seed=0)
            frames = [env.render()]
            for _ in range(3):
                env.step((1, 0))
                frames.append(env.render())
    for name in "episode_000000", "episode_000001":
        _, *decoded = read_frames(str(tmp_path / "env_4" / name / "raw.mp4"))
        assert decoded == [np.asarray(frame).tobytes() for frame in frames]
        record = json.loads((tmp_path / "env_4" / name / "episode.json").read_text())
        assert [skill["duration"] for skill in record["skills"]] == [2, 1]
        assert (record["outcome"], record["return"]) == ("truncated", 3)
