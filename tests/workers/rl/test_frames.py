import pickle

import numpy as np
import pytest

from driftsync.workers.rl.frames import FrameReceiver, FrameSender
from driftsync.workers.rl.rollouts import Rollout

STACKINGS = {
    "first axis": ((40, 40), np.stack),
    "grey channels": ((40, 40), lambda frames: np.stack(frames, -1)),
    "colour channels": ((40, 40, 3), lambda frames: np.concatenate(frames, -1)),
    "colour planes": ((3, 40, 40), np.concatenate),
    "unstacked": ((40, 40, 3), lambda frames: frames[-1]),
}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("stacking", STACKINGS)
def test_rollouts_arrive_whole_and_each_frame_travels_once(stacking, restart):
    shape, join = STACKINGS[stacking]
    films = np.random.default_rng(0).integers(256, size=(2, 19, *shape), dtype=np.uint8)
    films[0, 10:17] = 0  # a blank screen fits any stacking
    seen = np.array([[join(film[t : t + 4]) for film in films] for t in range(16)])
    if restart:
        seen[7, 0] = 0
    sender, receiver, sizes = FrameSender(), FrameReceiver(), []
    for start in 0, 5, 10:
        observations = {"image": seen[start : start + 6], "score": np.full((6, 2), start)}
        message = pickle.dumps(sender.pack(Rollout(observations, *[None] * 10)))
        sizes.append(len(message))
        np.testing.assert_equal(receiver.unpack(pickle.loads(message)).observations, observations)
    assert sizes[-1] < films[:, :5].nbytes + 1000
