import json

import gymnasium as gym
from imageio_ffmpeg import read_frames

BLOCKS = "driftsync/Blocks-v0"


def blocks(**kwargs):
    return gym.make(f"driftsync.workers.examples:{BLOCKS}", **kwargs)


def play(env, actions, seed=0):
    """The observations of a reset and of the steps after it."""
    return [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]


def decoded(path):
    _, *frames = read_frames(str(path))
    return frames


def as_bytes(frames):
    return [frame.tobytes() for frame in frames]


def record_of(folder):
    return json.loads((folder / "episode.json").read_text())
