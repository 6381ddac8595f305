"""Going back and looking ahead. The oracle is a plain environment that never did either."""

import json
import multiprocessing
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import (
    FrameStackObservation,
    NormalizeObservation,
    TimeLimit,
)

from driftsync.coordinator import EnvError, EnvFleet
from tests.coordinator.envs.fleet_envs import Filed, Foreseeing, Hooked, Locked, Tally, numbered


def cartpole():
    env = gym.make("CartPole-v1", max_episode_steps=9, render_mode="rgb_array")
    return FrameStackObservation(env, 3)


def cheetah():
    return NormalizeObservation(gym.make("HalfCheetah-v5", max_episode_steps=9))


def pong():
    """Its actions stick, at random."""
    env = gym.make("ale_py:ALE/Pong-v5", max_episode_steps=20, render_mode="rgb_array")
    return FrameStackObservation(env, 2)


MAKERS = {
    "cartpole": cartpole,
    "cheetah": cheetah,
    "pong": pong,
    "get_state": lambda: TimeLimit(Hooked(), 9),
    "save_state": lambda: TimeLimit(Filed(), 9),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path_factory, monkeypatch):
    """MuJoCo writes a log into the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


def inline(envs, n=None, **options):
    return EnvFleet(envs, n, backend="inline", **options)


def played(make, n):
    """Actions, and the steps that a plain environment takes for them, with next-step autoreset."""
    with make() as env:
        env.reset(seed=5)
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(n)]
        if isinstance(env.unwrapped, Tally):
            actions = [action % 50 for action in actions]
        steps = []
        for action in actions:
            if steps and any(steps[-1][2:4]):
                observation, info = env.reset()
                steps.append(deepcopy((observation, 0.0, False, False, info)))
            else:
                steps.append(deepcopy(env.step(action)))
    return actions, steps


def assert_same(step, expected):
    assert np.array_equal(step[0], expected[0])
    assert tuple(step[1:4]) == tuple(expected[1:4])
    assert data_equivalence(step[4], expected[4], exact=True)


@pytest.mark.parametrize("name", MAKERS)
def test_going_back_and_looking_ahead_at_every_step_leave_no_trace(name):
    actions, steps = played(MAKERS[name], 24)
    assert any(any(step[2:4]) for step in steps)
    with inline(MAKERS[name]) as fleet:
        fleet.reset(seed=5)
        for t, (action, expected) in enumerate(zip(actions, steps, strict=True)):
            snapshot = fleet.snapshot()
            fleet.step(actions[t - 1], 0)
            fleet.step(actions[t - 2], 0)
            assert fleet.restore(snapshot).succeeded == {0: True}
            for ahead in range(t, min(t + 2, len(steps))):
                if ahead and any(steps[ahead - 1][2:4]):
                    break
                assert_same(fleet.simulate(actions[ahead], 0), steps[ahead])
            assert_same(fleet.step(action, 0), expected)


@pytest.mark.parametrize("name", MAKERS)
def test_a_saved_folder_carries_an_episode_to_a_fleet_that_was_never_reset(name, tmp_path):
    actions, steps = played(MAKERS[name], 24)
    with inline(MAKERS[name]) as fleet:
        fleet.reset(seed=5)
        for action in actions[:4]:
            fleet.step(action, 0)
        assert fleet.save(tmp_path)
    with inline(MAKERS[name]) as fleet:
        assert fleet.restore(tmp_path)
        assert np.array_equal(fleet.observe(0), steps[3][0])
        for action, expected in zip(actions[4:], steps[4:], strict=True):
            assert_same(fleet.step(action, 0), expected)


@pytest.mark.parametrize(("name", "n"), [("cartpole", 5), ("pong", 20)])
def test_a_render_shows_the_real_state_after_going_back_or_looking_ahead(name, n):
    with inline(MAKERS[name]) as fleet:
        fleet.reset(seed=5)
        fleet.step(1, 0)
        frame, snapshot = fleet.render(0), fleet.snapshot()
        for _ in range(n):
            fleet.simulate(1, 0)
        assert np.array_equal(fleet.render(0), frame)
        for _ in range(n):
            fleet.step(1, 0)
        assert not np.array_equal(fleet.render(0), frame)
        fleet.restore(snapshot)
        assert np.array_equal(fleet.render(0), frame)


def test_a_state_travels_from_a_cluster_to_a_child_process(client, tmp_path):
    actions, steps = played(MAKERS["get_state"], 12)
    with EnvFleet(MAKERS["get_state"], 2, client=client) as fleet:
        fleet.reset(seed=[5, 5])
        fleet.step([actions[0]] * 2)
        assert fleet.simulate([actions[1]] * 2).observations == [steps[1][0]] * 2
        assert fleet.save(tmp_path).succeeded == {0: True, 1: True}
    with inline(MAKERS["get_state"], isolation="process") as fleet:
        fleet.restore(tmp_path)
        for action, expected in zip(actions[1:], steps[1:], strict=True):
            assert_same(fleet.step(action, 0), expected)


def test_success_is_reported_for_each_environment(tmp_path):
    with inline([Tally, Locked, Tally]) as fleet:
        fleet.reset()
        with pytest.warns(RuntimeWarning, match="environment 1 couldn't be saved.*get_state"):
            saved = fleet.save(tmp_path)
        assert not saved
        assert saved.succeeded == {0: True, 1: False, 2: True}
        assert sorted(path.name for path in tmp_path.iterdir()) == ["env_0", "env_2"]
        for source in saved, tmp_path:
            fleet.step([1, 1, 1])
            with pytest.warns(RuntimeWarning, match="environment 1 couldn't be restored"):
                assert fleet.restore(source).succeeded == saved.succeeded
        assert fleet.observe() == [0, 2, 0]


def test_only_the_chosen_environments_are_restored(tmp_path):
    with inline(numbered, 3) as fleet:
        fleet.reset()
        fleet.save(tmp_path)
        fleet.step([1, 1, 1])
        assert fleet.restore(tmp_path, iter([2, 0])).succeeded == {0: True, 2: True}
        assert fleet.observe() == [0, 11, 20]


def newer(data):
    line, _, state = data.partition(b"\n")
    return json.dumps({**json.loads(line), "version": 99}).encode() + b"\n" + state


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5], "cut off or damaged"),
        (lambda data: b"", "isn't a snapshot"),
        (newer, "version 99: upgrade"),
    ],
)
def test_a_bad_file_is_named_and_leaves_its_environment_alone(tmp_path, damage, message):
    with inline(numbered, 2) as fleet:
        fleet.reset()
        fleet.save(tmp_path)
        fleet.step([1, 1])
        path = tmp_path / "env_1" / "snapshot.bin"
        path.write_bytes(damage(path.read_bytes()))
        with pytest.warns(RuntimeWarning, match=f"env_1.*{message}"):
            assert fleet.restore(tmp_path).succeeded == {0: True, 1: False}
        assert fleet.observe() == [0, 11]


def test_a_folder_that_is_missing_or_cannot_be_written_is_reported(tmp_path):
    (tmp_path / "env_0").touch()
    with inline(Tally, 2) as fleet:
        with pytest.raises(FileNotFoundError, match="no folder of snapshots"):
            fleet.restore(tmp_path / "nowhere")
        with pytest.warns(RuntimeWarning, match="environment 0 couldn't be saved"):
            assert fleet.save(tmp_path).succeeded == {0: False, 1: True}


def test_a_snapshot_of_another_environment_is_refused():
    with inline(Tally) as one, inline(Hooked) as other:
        snapshot = one.snapshot()
        with pytest.warns(RuntimeWarning, match="is of Tally, and this environment is Hooked"):
            assert not other.restore(snapshot)


def test_a_hook_that_refuses_a_state_leaves_the_wrappers_alone():
    def refuse(state):
        raise ValueError("not this one")

    with inline(lambda: TimeLimit(Hooked(), 2)) as fleet:
        fleet.reset()
        snapshot = fleet.snapshot()
        fleet.step(1, 0)
        fleet.set_attr("set_state", refuse)
        with pytest.warns(RuntimeWarning, match="not this one"):
            fleet.restore(snapshot)
        assert fleet.step(1, 0)[3]


def test_tried_steps_chain_until_a_rewind_a_real_step_or_a_reset():
    with inline([Tally, Foreseeing]) as fleet:
        fleet.reset()
        assert fleet.simulate([1, 1]).infos == [{}, {"own": True}]
        assert fleet.simulate([2, 2]).observations == [3, 3]
        assert fleet.observe() == [0, 0]
        fleet.reset_simulation()
        assert fleet.simulate([4, 4]).observations == [4, 4]
        assert fleet.step([1, 1]).observations == [1, 1]
        assert fleet.simulate([1, 1]).observations == [2, 2]
        fleet.reset()
        assert fleet.simulate([5, 5]).observations == [5, 5]


def test_the_fleet_says_which_environments_can_look_ahead():
    def with_a_queue():
        env = Tally()
        env.queue = multiprocessing.SimpleQueue()  # pickling it raises RuntimeError
        return env

    with inline([Tally, Locked, Hooked, Foreseeing, Foreseeing, with_a_queue]) as fleet:
        fleet.reset()
        fleet.set_attr("willing", False, 4)
        assert fleet.can_simulate() == [True, False, True, True, False, False]
        with pytest.raises(EnvError, match=r"environment 1 .*can't be pickled"):
            fleet.simulate(1, 1)
        with pytest.raises(EnvError, match=r"environment 4 .*can't look ahead"):
            fleet.simulate(1, 4)
        assert fleet.step(1, 1)[0] == 1
