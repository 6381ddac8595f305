"""Environments with random spaces, and a strict comparison, for tests against an oracle."""

import copy
import dataclasses
import threading

import gymnasium as gym
import numpy as np
from gymnasium import spaces

DTYPES = [np.float16, np.float32, np.float64, np.uint8, np.int16, np.int64, np.uint64, np.bool_]
SHAPES = [(), (1,), (3,), (2, 3), (0,), (2, 1, 2)]
IMAGE = (105, 105, 3)


@dataclasses.dataclass
class Point:
    x: int


class Points(spaces.Space):
    """A space that Gymnasium knows nothing of."""

    def sample(self, mask=None, probability=None):
        return Point(int(self.np_random.integers(100)))

    def contains(self, x):
        return isinstance(x, Point)


class EqualPoints(Points):
    def __eq__(self, other):
        return isinstance(other, EqualPoints)


def pick(rng, options):
    return options[rng.integers(len(options))]


def _box(rng):
    dtype = pick(rng, DTYPES)
    return spaces.Box(0, 1 if dtype is np.bool_ else 100, pick(rng, SHAPES), dtype)


def _parts(rng, depth):
    return [random_space(rng, depth=depth + 1) for _ in range(rng.integers(1, 4))]


LEAVES = {
    "box": _box,
    "scalar": lambda rng: spaces.Box(-1, 1, (), pick(rng, DTYPES[:3])),
    "image": lambda rng: spaces.Box(0, 255, IMAGE, np.uint8),
    "discrete": lambda rng: spaces.Discrete(5, start=pick(rng, [0, -2, 7])),
    "multi_discrete": lambda rng: spaces.MultiDiscrete(
        pick(rng, [[2, 5], [[2, 3], [4, 5]]]), pick(rng, [np.int64, np.int8])
    ),
    "multi_binary": lambda rng: spaces.MultiBinary(pick(rng, [3, [2, 2]])),
    "text": lambda rng: spaces.Text(5, min_length=0, charset="aé∑ "),
    "sequence": lambda rng: spaces.Sequence(spaces.Box(0, 1, (2,)), stack=pick(rng, [True, False])),
    "graph": lambda rng: spaces.Graph(
        spaces.Box(0, 1, (2,)), pick(rng, [spaces.Discrete(3), None])
    ),
    "one_of": lambda rng: spaces.OneOf([spaces.Discrete(3), _box(rng)]),
    "custom": lambda rng: EqualPoints(),
}
KINDS = [*LEAVES, "dict", "tuple"]


def random_space(rng, kind=None, depth=0):
    small = [name for name in LEAVES if name != "image"]  # images are slow to draw
    kind = kind or pick(rng, [*small, *["dict", "tuple", "box"] * 2] if depth < 2 else small)
    if kind == "dict":
        keys = pick(rng, ["zam", "abc", (3, 1, 2)])
        return spaces.Dict(list(zip(keys, _parts(rng, depth), strict=False)))
    if kind == "tuple":
        return spaces.Tuple(_parts(rng, depth))
    return LEAVES[kind](rng)


INFO_VALUES = {
    "int": lambda rng: int(rng.integers(-(2**62), 2**62)),
    "float": lambda rng: pick(rng, [rng.random(), float("nan"), -0.0, float("inf")]),
    "bool": lambda rng: bool(rng.integers(2)),
    "float32": lambda rng: np.float32(rng.random()),
    "uint8": lambda rng: np.uint8(rng.integers(256)),
    "complex64": lambda rng: np.complex64(rng.random()),
    "whole": lambda rng: pick(rng, [int, float, np.int16, np.float32])(rng.integers(100)),
    "np_bool": lambda rng: np.bool_(rng.integers(2)),
    "array": lambda rng: rng.random((2, 2), np.float32),
    "no_axes": lambda rng: np.array(rng.integers(9)),
    "letters": lambda rng: np.array([pick(rng, "ab"), "c"]),
    "text": lambda rng: "é" * rng.integers(3),
    "none": lambda rng: None,
    "list": lambda rng: [1.5] * rng.integers(3),
    "tuple": lambda rng: (1, "a"),
    "object": lambda rng: Point(int(rng.integers(9))),
    "nested": lambda rng: random_info(rng, ["int", "array", "deeper"], 0.6),
    "deeper": lambda rng: random_info(rng, ["float32", "text"], 0.6),
    7: lambda rng: rng.random(),
}


def random_info(rng, keys, chance):
    return {key: INFO_VALUES[key](rng) for key in keys if rng.random() < chance}


def random_info_plan(rng):
    """The keys of an environment's infos, and the chance that each is there."""
    keys = list(INFO_VALUES)
    pool = pick(rng, [[], keys[:7], keys, keys])
    return [key for key in pool if rng.random() < 0.5], pick(rng, [1, 1, 0.6, 0.1])


class RandomEnv(gym.Env):
    """All that it returns follows from its seed, and it notes all that it is given."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 7}  # noqa: RUF012

    def __init__(self, observations=None, actions=None, infos=((), 0), longest=4, render_mode=None):
        self.metadata = dict(self.metadata)  # Gymnasium 1.2's SyncVectorEnv writes into it
        default = spaces.Box(-1, 1, (3,))
        self.observation_space = copy.deepcopy(default if observations is None else observations)
        self.action_space = copy.deepcopy(spaces.Discrete(3) if actions is None else actions)
        self.render_mode = render_mode
        self.infos, self.longest = infos, longest
        self.given = []
        self.level = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.given.append(("reset", seed, copy.deepcopy(options)))
        self.left = self.np_random.integers(1, self.longest + 1)
        return self.observation_space.sample(), random_info(self.np_random, *self.infos)

    def step(self, action):
        rng = self.np_random
        self.given.append(("step", copy.deepcopy(action)))
        self.left -= 1
        endings = pick(rng, [(1, 0), (0, 1), (1, 1)]) if self.left == 0 else (0, 0)
        terminated, truncated = map(pick(rng, [bool, np.bool_]), endings)
        reward = pick(rng, [float, int, np.float32, np.array])(rng.normal() * 3)
        info = random_info(rng, *self.infos)
        return self.observation_space.sample(), reward, terminated, truncated, info

    def render(self):
        return np.full((4, 6, 3), self.left, np.uint8)

    def raise_level(self, by, times=1):
        self.level += by * times
        return self.level


class Counter(gym.Env):
    """Writes its count of steps into one buffer. Its info holds that buffer, or is given."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(2,), length=3, info=None, space=None):
        self.observation_space = space or spaces.Box(0, 255, shape, np.uint8)
        self.buffer = np.zeros(shape, np.uint8)
        self.length = length
        self.info = {"seen": self.buffer} if info is None else info

    def reset(self, *, seed=None, options=None):
        self.buffer[...] = 0
        return self.buffer, self.info

    def step(self, action):
        self.buffer += 1
        return self.buffer, 1.0, bool(self.buffer.flat[0] == self.length), False, self.info


_GATES = {}


def gate(name):
    """An event of this process."""
    return _GATES.setdefault(name, threading.Event())


def open_gate(name):
    gate(name).set()


class Gated(Counter):
    """Nothing is answered while the gate that ``waits_for`` names is shut."""

    waits_for = None

    def wait(self):
        assert self.waits_for is None or gate(self.waits_for).wait(60)

    def reset(self, **arguments):
        self.wait()
        return super().reset(**arguments)

    def step(self, action):
        self.wait()
        return super().step(action)


def assert_identical(got, expected, path="result"):
    """The same types, dtypes, shapes, order of keys and bits."""
    assert type(got) is type(expected), f"{path}: {got!r} is not {expected!r}"
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        if expected.dtype.hasobject:
            assert_identical(got.tolist(), expected.tolist(), path)
        else:
            assert got.tobytes() == expected.tobytes(), f"{path}: {got!r} is not {expected!r}"
    elif isinstance(expected, dict):
        assert list(got) == list(expected), f"{path}: {list(got)} is not {list(expected)}"
        for key in expected:
            assert_identical(got[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(expected, tuple | list):
        assert len(got) == len(expected), path
        for i, pair in enumerate(zip(got, expected, strict=True)):
            assert_identical(*pair, f"{path}[{i}]")
    else:
        assert repr(got) == repr(expected), f"{path}: {got!r} is not {expected!r}"
