"""Environments for the tests of fleets and their failures. Workers import them from here."""

import ctypes
import json
import multiprocessing
import os
import resource
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

#: Actions from here on make a `Tally` fail. Smaller ones are added to its total.
RAISE, SEGFAULT, EXIT, HANG = range(100, 104)


class Tally(gym.Env):
    """Observes the sum of its actions. Files in ``folder`` tell of it, and end a hang."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, start=0, length=1000, folder=None, render_mode=None):
        self.observation_space = spaces.Discrete(10_000)
        self.action_space = spaces.Discrete(200)
        self.start, self.length, self.render_mode = start, length, render_mode
        self.folder = folder and Path(folder)
        self.total = self.steps = self.episodes = 0
        if self.folder and (self.folder / "unbuildable").exists():
            raise OSError("no licence")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options and options.get("fail"):
            raise KeyError("no such level")
        self.total, self.steps = self.start, 0
        self.episodes += 1
        return self.total, {"seed": seed}

    def step(self, action):
        self.act(action)
        self.total += int(action)
        self.steps += 1
        return self.total, float(action), self.steps >= self.length, False, {}

    def act(self, action):
        if action == RAISE:
            raise ZeroDivisionError("a wheel fell off")
        if action == SEGFAULT:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if action == EXIT:
            os._exit(3)
        if action == HANG:
            (self.folder / "hanging").touch()
            give_up = time.monotonic() + 60
            while not (self.folder / "go").exists() and time.monotonic() < give_up:
                time.sleep(0.005)

    def render(self):
        return np.full((2, 3, 3), self.total, np.uint8)

    def close(self):
        if self.folder:
            (self.folder / f"closed_{self.start}").touch()

    def scaled(self, factor=1, *, plus=0):
        return self.total * factor + plus

    def pid(self):
        return os.getpid()

    def variable(self, name):
        return os.environ.get(name)

    def draw_globally(self):
        return np.random.random()

    def run_child(self):
        child = multiprocessing.get_context("fork").Process(target=os._exit, args=(7,))
        child.start()
        child.join()
        return child.exitcode


def numbered(index, **kwargs):
    """Environment i starts from 10 i."""
    return Tally(start=10 * index, **kwargs)


class Locked(Tally):
    """It can't be pickled."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lock = threading.Lock()


class Noisy(Locked):
    def step(self, action):
        return super().step(action + self.np_random.integers(50))


class Hooked(Noisy):
    def get_state(self):
        return {"total": self.total, "steps": self.steps}

    def set_state(self, state):
        self.total, self.steps = state["total"], state["steps"]


class Filed(Noisy):
    def save_state(self, folder):
        Path(folder, "deep").mkdir()
        Path(folder, "deep", "state.json").write_text(json.dumps([self.total, self.steps]))

    def load_state(self, folder):
        self.total, self.steps = json.loads(Path(folder, "deep", "state.json").read_text())


class Foreseeing(Locked):
    """It looks ahead by itself."""

    ahead = 0
    willing = True

    def can_simulate(self):
        return self.willing

    def simulate(self, action):
        self.ahead += int(action)
        return self.total + self.ahead, 0.0, False, False, {"own": True}

    def reset_simulation(self):
        self.ahead = 0


class Planner:
    """Its action is the observation, plus how often it was asked in this episode."""

    def __init__(self, env):
        self.asked = 0

    def __call__(self, observation):
        self.asked += 1
        return observation + self.asked

    def reset(self):
        self.asked = 0
