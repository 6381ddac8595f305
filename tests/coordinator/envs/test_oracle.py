"""`DaskVectorEnv` gives what `SyncVectorEnv` gives, bit for bit."""

from contextlib import closing, contextmanager
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector as wrappers

from driftsync.coordinator import DaskVectorEnv
from tests.coordinator.envs.random_envs import (
    IMAGE,
    KINDS,
    Counter,
    Point,
    Points,
    RandomEnv,
    assert_identical,
    pick,
    random_info_plan,
    random_space,
)

MODES = list(AutoresetMode)
INLINE = {"backend": "inline"}


@contextmanager
def both(env_fns, where=INLINE, n_hosts=2, **options):
    with (
        closing(SyncVectorEnv(env_fns, **options)) as oracle,
        DaskVectorEnv(env_fns, n_hosts=n_hosts, **where, **options) as envs,
    ):
        yield envs, oracle


def random_seed(rng, n, first):
    """A seed, and the same in a form that the oracle accepts."""
    one, each = int(rng.integers(2**40)), rng.integers(1000, size=n)
    forms = [(one, one), (np.int64(one), one), (each.tolist(),) * 2, (each, each.tolist())]
    some = [seed if seed % 2 else None for seed in each.tolist()]
    return pick(rng, forms if first else [*forms, (None, None), (some, some)])


def as_lists(batch):
    if isinstance(batch, dict):
        return {key: as_lists(part) for key, part in batch.items()}
    return batch.tolist() if isinstance(batch, np.ndarray) and batch.size < 100 else batch


def play(envs, oracle, rng, n_steps=10, partial_resets=True, tidy=lambda result: result):
    n, mode = oracle.num_envs, oracle.metadata["autoreset_mode"]
    results = []

    def compare(got, expected):
        assert_identical(tidy(got), tidy(expected))
        results.append((got, deepcopy(expected)))

    def reset(options, first=False):
        ours, theirs = random_seed(rng, n, first)
        got = envs.reset(seed=ours, options=deepcopy(options))
        compare(got, oracle.reset(seed=theirs, options=options))

    oracle.action_space.seed(int(rng.integers(1000)))
    reset(pick(rng, [None, {}, {"level": 2}]), first=True)
    for _ in range(n_steps):
        actions = pick(rng, [deepcopy, deepcopy, as_lists])(oracle.action_space.sample())
        expected = oracle.step(actions)
        compare(envs.step(actions), expected)
        mask = (expected[2] | expected[3]) & (mode is AutoresetMode.DISABLED)
        if partial_resets and rng.random() < 0.2:
            mask = mask | (rng.random(n) < 0.5)
        if mask.any():
            reset({"reset_mask": mask, **pick(rng, [{}, {"level": 3}])})
        elif rng.random() < 0.05:
            reset(None)
    if envs.unwrapped.copy:
        for got, expected in results:
            assert_identical(tidy(got), tidy(expected), "an earlier result")


def check_example(seed, where):
    rng = np.random.default_rng(seed)
    observations = random_space(rng, KINDS[seed % len(KINDS)])
    actions = random_space(rng, KINDS[(seed + seed // len(KINDS)) % len(KINDS)])
    infos = random_info_plan(rng)
    large = IMAGE in (observations.shape, actions.shape)
    n = int(rng.integers(1, 4 if large else 8))
    env_fns = [partial(RandomEnv, observations, actions, infos, k) for k in rng.integers(1, 7, n)]
    options = {"autoreset_mode": MODES[seed % 3], "copy": bool(rng.random() < 0.7)}
    with both(env_fns, where, int(rng.integers(1, 6)), **options) as (envs, oracle):
        for name in "observation_space", "action_space":
            assert getattr(envs, name) == getattr(oracle, name)
            assert getattr(envs, f"single_{name}") == getattr(oracle, f"single_{name}")
        assert (envs.num_envs, envs.metadata) == (oracle.num_envs, oracle.metadata)
        play(envs, oracle, rng, n_steps=8)
        assert_identical(envs.get_attr("given"), oracle.get_attr("given"), "what they were given")


@pytest.mark.parametrize("seed", range(5 * len(KINDS)))
def test_random_environments_give_the_oracles_results(seed):
    check_example(seed, INLINE)


@pytest.mark.parametrize("seed", range(1000, 1000 + len(KINDS)))
def test_random_environments_give_the_oracles_results_on_a_cluster(client, seed):
    check_example(seed, {"client": client})


@pytest.mark.parametrize(("mode", "n"), list(zip(MODES, [1, 2, 1], strict=True)))
def test_every_space_at_once_gives_the_oracles_results_in_child_processes(client, mode, n):
    rng = np.random.default_rng(MODES.index(mode))
    space = spaces.Dict({kind: random_space(rng, kind, depth=1) for kind in KINDS})
    env_fns = [partial(RandomEnv, space, space, (["int", "nested", "object"], 0.7))] * n
    with both(env_fns, {"client": client, "isolation": "process"}, 1, autoreset_mode=mode) as pair:
        play(*pair, rng, n_steps=6)
        assert_identical(*(envs.get_attr("given") for envs in pair))


@pytest.mark.parametrize("env_id", ["ale_py:ALE/Pong-v5", "HalfCheetah-v5"])
def test_real_simulators_give_the_oracles_results(client, env_id):
    env_fns = [partial(gym.make, env_id, max_episode_steps=4)] * 2
    with both(env_fns, {"client": client}, 1, autoreset_mode=AutoresetMode.SAME_STEP) as pair:
        envs, oracle = pair
        assert_identical(envs.reset(seed=3), oracle.reset(seed=3))
        oracle.action_space.seed(0)
        for _ in range(6):
            actions = oracle.action_space.sample()
            assert_identical(envs.step(actions), oracle.step(actions))


# Spaces


@pytest.mark.parametrize("mode", ["different", "given"])
def test_observation_spaces_may_differ_in_their_bounds(mode):
    each = [spaces.Dict(a=spaces.Box(0, k, (2,)), b=spaces.Discrete(k)) for k in (1, 2, 3)]
    mode = (batch_space(each[-1], 3), each[-1]) if mode == "given" else mode
    with both([partial(RandomEnv, one) for one in each], observation_mode=mode) as (envs, oracle):
        assert envs.observation_space == oracle.observation_space
        assert envs.single_observation_space == oracle.single_observation_space
        play(envs, oracle, np.random.default_rng(0))


@pytest.mark.parametrize("n_hosts", [1, 2, 3])
def test_dict_spaces_may_order_their_keys_differently(n_hosts):
    parts = [("a", spaces.Discrete(9)), ("b", spaces.Box(0, 1, (2,)))]
    env_fns = [partial(RandomEnv, spaces.Dict(parts[::step])) for step in (-1, 1, -1)]
    with both(env_fns, n_hosts=n_hosts) as pair:
        play(*pair, np.random.default_rng(0))


class SharedSpaceEnv(gym.Env):
    observation_space = action_space = Points()

    def reset(self, *, seed=None, options=None):
        return Point(0), {}

    def step(self, action):
        return action, 0, False, False, {}


def test_a_custom_space_needs_no_eq_if_the_environments_share_it():
    with both([SharedSpaceEnv] * 3) as (envs, oracle):
        assert_identical(envs.reset(), oracle.reset())
        actions = tuple(map(Point, range(3)))
        assert_identical(envs.step(actions), oracle.step(actions))


@pytest.mark.parametrize(
    ("odd", "mode", "message"),
    [
        ({"observations": spaces.Box(-2, 2, (3,))}, "same", "observation_mode='different'"),
        ({"observations": spaces.Box(-1, 1, (4,))}, "different", "shape and dtype"),
        ({"actions": spaces.Discrete(4)}, "same", "environment 1 has the action space"),
    ],
)
def test_spaces_that_the_oracle_refuses_are_refused(odd, mode, message):
    env_fns = [RandomEnv, partial(RandomEnv, **odd)]
    with pytest.raises((RuntimeError, ValueError, AssertionError)):  # older Gymnasium asserts
        SyncVectorEnv(env_fns, observation_mode=mode)
    with pytest.raises(RuntimeError, match=message):
        DaskVectorEnv(env_fns, observation_mode=mode, **INLINE)


def test_without_copy_the_same_array_is_filled_again():
    with both([RandomEnv] * 3, copy=False) as pair:
        for envs in pair:
            assert envs.reset(seed=0)[0] is envs.step([0, 1, 2])[0]


# Reaching in


def test_calls_attributes_and_frames_are_the_oracles(client):
    def make():
        return gym.wrappers.TimeLimit(RandomEnv(render_mode="rgb_array"), 9)

    def use(envs):
        envs.reset(seed=5)
        yield envs.render_mode, envs.render(), envs.np_random_seed
        yield [rng.bit_generator.state for rng in envs.np_random]
        for values in 4, [1, 2, 3], (4, 5, 6), np.arange(3):
            envs.set_attr("level", values)
            yield envs.get_attr("level"), envs.call("level")
        envs.set_attr("level", [1, 2, 3])
        yield envs.call("raise_level", 2, times=10)
        with pytest.raises(AttributeError, match="absent"):
            envs.get_attr("absent")
        with pytest.raises(ValueError, match="3 environments"):
            envs.set_attr("level", [1, 2])
        yield envs.get_attr("level")

    with both([make] * 3, {"client": client}) as (envs, oracle):
        assert_identical(list(use(envs)), list(use(oracle)))


@pytest.mark.parametrize(
    ("error", "misuse"),
    [
        (ValueError, lambda envs: envs.reset(seed=[1, 2])),
        (TypeError, lambda envs: envs.reset(seed=1.5)),
        (TypeError, lambda envs: envs.reset(options={"reset_mask": [True] * 3})),
        (TypeError, lambda envs: envs.reset(options={"reset_mask": np.ones(3)})),
        (ValueError, lambda envs: envs.reset(options={"reset_mask": np.ones(2, bool)})),
        (ValueError, lambda envs: envs.reset(options={"reset_mask": np.zeros(3, bool)})),
        (ValueError, lambda envs: envs.step(np.zeros(2, int))),
        (ValueError, lambda envs: envs.step([0] * 4)),
        (TypeError, lambda envs: envs.step(0)),
    ],
)
def test_bad_input_raises_the_oracles_error_and_reaches_no_environment(error, misuse):
    with both([RandomEnv] * 3) as pair:
        for envs in pair:
            envs.reset(seed=0)
            # Older versions of Gymnasium assert instead.
            with pytest.raises(error if envs is pair[0] else (error, AssertionError)):
                misuse(envs)
        assert [len(given) for given in pair[0].get_attr("given")] == [1, 1, 1]


# Gymnasium's wrappers


def without_clock(result):
    for info in result[-1] if isinstance(result[-1], list) else [result[-1]]:
        info.get("episode", {}).pop("t", None)
    return result


WRAPPERS = {
    "statistics": wrappers.RecordEpisodeStatistics,
    "normal_observations": wrappers.NormalizeObservation,
    "normal_rewards": wrappers.NormalizeReward,
    "listed": lambda envs: wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(envs)),
    "clipped": lambda envs: wrappers.ClipReward(wrappers.ClipAction(envs), -1, 1),
    "rescaled": lambda envs: wrappers.RescaleObservation(wrappers.RescaleAction(envs, 0, 9), 0, 1),
    "flattened": lambda envs: wrappers.DtypeObservation(
        wrappers.FlattenObservation(envs), np.float64
    ),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, AutoresetMode.NEXT_STEP) for name in WRAPPERS),
        *((name, AutoresetMode.SAME_STEP) for name in ("statistics", "listed", "clipped")),
    ],
)
def test_vector_wrappers_give_what_they_give_on_the_oracle(name, mode):
    box = spaces.Box(-1, 1, (2, 2))
    env_fns = [partial(RandomEnv, box, box, (["int", "nested"], 0.5))] * 4
    with both(env_fns, autoreset_mode=mode) as pair:
        envs, oracle = map(WRAPPERS[name], pair)
        play(envs, oracle, np.random.default_rng(0), partial_resets=False, tidy=without_clock)
        assert_identical(*(envs.get_attr("given") for envs in pair))


def test_episode_statistics_outlast_the_reset_of_another_environment():
    """The oracle takes the mask out of the caller's options, before the wrapper has seen it."""
    env_fns = [partial(Counter, length=length) for length in (1, 2)]
    with DaskVectorEnv(env_fns, autoreset_mode=AutoresetMode.DISABLED, **INLINE) as inner:
        envs = wrappers.RecordEpisodeStatistics(inner)
        envs.reset()
        envs.reset(options={"reset_mask": envs.step([0, 0])[2]})
        assert envs.step([0, 0])[4]["episode"]["l"].tolist() == [1, 2]


# Where the oracle is wrong


@pytest.mark.parametrize("n_hosts", [1, 2])
def test_results_outlast_an_environments_reuse_of_its_buffer(n_hosts):
    with DaskVectorEnv([Counter] * 2, None, n_hosts, autoreset_mode="SameStep", **INLINE) as envs:
        envs.reset()
        steps = [envs.step([0, 0]) for _ in range(4)]
    assert [step[0][1, 0] for step in steps] == [1, 2, 0, 1]
    assert [step[4]["seen"][1, 0] for step in steps] == [1, 2, 0, 1]
    assert np.stack(steps[2][4]["final_obs"]).tolist() == [[3, 3], [3, 3]]
    assert steps[2][4]["final_info"]["seen"].tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("n_hosts", [1, 2])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0, 0.7], float),
        ([False, 2], int),
        ([np.uint8(1), -300], int),
        ([np.float32(0.5), 0.1], float),
        ([np.zeros(2, int), np.full(2, 0.7)], float),
        ([0.5, 2**60 + 1], object),
        ([1, 2**70], object),
        ([1, "one"], object),
        ([0.5, None], object),
        ([{"a": 1}, 2], object),
        ([np.zeros(2), np.ones(3)], object),
        ([np.array(["a"]), np.array(["long"])], object),
    ],
    ids=str,
)
def test_mixed_values_under_one_key_are_not_rounded(values, dtype, n_hosts):
    env_fns = [partial(Counter, info={"x": value}) for value in values]
    with DaskVectorEnv(env_fns, n_hosts=n_hosts, **INLINE) as envs:
        infos = envs.reset()[1]
    assert infos["x"].dtype == dtype
    assert infos["_x"].all()
    assert [np.asarray(x).tolist() for x in infos["x"]] == [np.asarray(x).tolist() for x in values]


@pytest.mark.parametrize("seed", [np.int64(4), [np.int64(4), np.uint8(5)], np.array([4, 5])])
def test_numpys_integers_are_seeds(seed):
    with both([partial(gym.make, "CartPole-v1")] * 2) as (envs, oracle):
        assert_identical(envs.reset(seed=seed), oracle.reset(seed=4))
