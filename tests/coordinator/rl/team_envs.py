"""Tiny environments and networks for runs on clusters, and ways to look inside those runs."""

import os
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from distributed import get_worker
from gymnasium import spaces

from driftsync.coordinator import train_policy
from driftsync.workers.rl.learner import PolicyLearner
from driftsync.workers.rl.networks import Network
from driftsync.workers.rl.replay import Replay
from tests.clusters import eventually, tasks_by_worker

ENDLESS = 10**9
ROLLOUT = 32
_SMALL = {"sites": 2, "n_envs": 4, "unroll": 8, "hidden": [16], "eval_every": ENDLESS}
#: Every setting that the tests count on is named, so that they hold whatever the defaults are.
FORMS = {
    "sites": {"algo": "ppo", "epochs": 2, "minibatches": 2},
    "central": {"algo": "ppo", "central": True, "epochs": 2, "minibatches": 2},
    "impala": {"algo": "impala", "batch_unrolls": 1, "queue_size": 4},
    "apex": {
        "algo": "apex",
        "learning_starts": 128,
        "batch_size": 32,
        "steps_per_update": 16,
        "target_every": 10,
    },
}
TEAMS = ["central", "impala", "apex"]


def train(form, client, env=None, **options):
    return train_policy(env or Cue, client=client, **_SMALL | FORMS[form] | options)


class Cue(gym.Env):
    """It shows one of two cues, and after ``delay`` blank steps pays 1 for naming it."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=0):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = int(self.np_random.integers(2)), self.delay
        return self.show(), {}

    def step(self, action):
        self.left -= 1
        over = self.left < 0
        return self.show(), float(over and action == self.cue), over, False, {}

    def show(self):
        sign = 2 * self.cue - 1 if self.left == self.delay else 0
        return np.array([sign, self.left == 0], np.float32)


class Forgetful(Cue):
    """To name the cue early costs more than it pays, so the previous action can't carry it."""

    def __init__(self):
        super().__init__(delay=1)

    def step(self, action):
        seen, reward, over, *rest = super().step(action)
        return seen, reward if over else -2.0 * action, over, *rest


class Signs(Cue):
    """The cue is in the image or in the text, and the other is blank."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (10, 10, 3), np.uint8), text=spaces.Text(5, min_length=0)
    )

    def show(self):
        return self.sign(self.cue, written=self.np_random.random() < 0.5)

    @staticmethod
    def sign(cue, written):
        image = np.zeros((10, 10, 3), np.uint8)
        image[..., cue] = 0 if written else 255
        return {"image": image, "text": ["left", "right"][cue] if written else ""}


class Together(Cue):
    """No actor takes a step until two have started, so that a short run has both."""

    def __init__(self, folder, delay=0):
        super().__init__(delay)
        self.folder, self.met = Path(folder), False

    def reset(self, **options):
        if not self.met:
            (self.folder / f"{os.getpid()}-{threading.get_ident()}").touch()
        return super().reset(**options)

    def step(self, action):
        self.met = self.met or eventually(lambda: len(os.listdir(self.folder)) > 1)
        return super().step(action)


class Doomed(Cue):
    """The first of these to reach its 50th step meets its fate. No evaluation gets that far."""

    def __init__(self, fate, folder):
        super().__init__()
        self.fate, self.folder, self.steps = fate, Path(folder), 0

    def step(self, action):
        self.steps += 1
        if self.steps == 50 and not _beside_a_coordinator() and _is_first(self.folder):
            if self.fate == "raise":
                raise ZeroDivisionError("the wheel came off")
            if self.fate == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            eventually((self.folder / "go").exists, 150)
        return super().step(action)


def _beside_a_coordinator():
    return any("coordinator" in str(key) for key in get_worker().active_keys)


def _is_first(folder):
    try:
        (folder / "met").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Brittle(Network):
    """It raises at its 20th gradient step, or at its 20th step of acting."""

    def __init__(self, space, n_outputs, learning, error):
        super().__init__(space, n_outputs, [16])
        self.learning, self.error, self.calls = learning, error, 0

    def forward(self, observations):
        if self.learning:
            self.calls += torch.is_grad_enabled()
        else:
            self.calls += len(observations["observation"]) == _SMALL["n_envs"]
        if self.calls == 20:
            raise self.error("the network snapped")
        return super().forward(observations)


class Heavy(Network):
    """Its weights take a while to travel."""

    def __init__(self, space, n_outputs, ballast):
        super().__init__(space, n_outputs, [16])
        self.ballast = torch.nn.Parameter(torch.zeros(ballast))


def places(client, kind):
    """The addresses of the workers that run a task with ``kind`` in its key, once for each."""
    tasks = tasks_by_worker(client)
    return [address for address in tasks for key in tasks[address] if kind in key]


def ctrl_c_when(condition):
    """An ``on_metrics`` that presses Ctrl-C, once."""
    pressed = []

    def listen(metrics):
        if not pressed and condition(metrics):
            pressed.append(metrics)
            signal.raise_signal(signal.SIGINT)

    return listen


_events, _originals = [], []


@contextmanager
def recording(client):
    """A list that afterwards holds what the learner and the shards did, in each worker's order."""
    events = []
    client.run(_record)
    try:
        yield events
    finally:
        events += [event for own in client.run(_stop_recording).values() for event in own]


def _record():
    def after(kind, name, event):
        original = getattr(kind, name)

        def recorded(self, *arguments):
            original(self, *arguments)
            _events.append(event(self, *arguments))

        _originals.append((kind, name, original))
        setattr(kind, name, recorded)

    after(PolicyLearner, "_receive", lambda _, message: (type(message).__name__, message))
    after(PolicyLearner, "tell", lambda _, actor, kind, *fields: (kind.__name__, (actor, *fields)))
    after(
        PolicyLearner, "_learn", lambda self: ("Learnt", (self.agent.get_state(), self.published))
    )
    after(Replay, "update", lambda _, keys, errors: ("Updated", errors))


def _stop_recording():
    while _originals:
        setattr(*_originals.pop())
    events, _events[:] = _events[:], []
    return events
