"""The `_async` and `_wait` pairs of `DaskVectorEnv`, and ids that only a script knows."""

import itertools
import multiprocessing
import subprocess
import sys
import uuid
import warnings
from contextlib import closing
from functools import partial

import pytest
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError
from gymnasium.vector import AsyncVectorEnv

from driftsync.coordinator import DaskVectorEnv
from tests.coordinator.envs.random_envs import Gated, RandomEnv, assert_identical, open_gate

STARTS = {
    "reset": lambda envs: envs.reset_async(seed=1),
    "step": lambda envs: envs.step_async([0, 1]),
    "call": lambda envs: envs.call_async("raise_level", 2, times=3),
}
USES = [
    *STARTS.values(),
    lambda envs: envs.reset_wait(),
    lambda envs: envs.step_wait(),
    lambda envs: envs.call_wait(),
    lambda envs: envs.reset(seed=2),
    lambda envs: envs.step([2, 0]),
    lambda envs: envs.get_attr("level"),
    lambda envs: envs.set_attr("level", 1),
    lambda envs: envs.render(),
]


def outcome(use, envs):
    try:
        return use(envs)
    except (AlreadyPendingCallError, NoAsyncCallError, ClosedEnvironmentError) as error:
        return type(error), getattr(error, "name", None)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_in_any_order_go_as_in_async_vector_env(client):
    env_fns = [partial(RandomEnv, infos=(["int", "nested"], 0.5))] * 2
    with (
        closing(AsyncVectorEnv(env_fns, context="fork")) as oracle,
        DaskVectorEnv(env_fns, client) as envs,
    ):

        def compare(use):
            assert_identical(outcome(use, envs), outcome(use, oracle))

        compare(lambda envs: envs.reset(seed=0))
        for first, second in itertools.product(USES, USES):
            for use in first, second, *USES[3:6]:
                compare(use)
        compare(lambda envs: envs.close())
        for use in USES:
            assert outcome(use, envs) == outcome(use, oracle)
            assert outcome(use, envs)[0] is ClosedEnvironmentError


@pytest.mark.parametrize(("kind", "count"), [("reset", 1), ("step", 3), ("call", 2)])
def test_the_late_answer_to_a_wait_that_timed_out_is_discarded(client, kind, count):
    name = uuid.uuid4().hex
    with DaskVectorEnv([partial(Gated, length=9)] * 2, client) as envs:
        envs.reset()
        envs.step([0, 0])
        envs.set_attr("waits_for", [None, name])
        envs.call_async("wait") if kind == "call" else STARTS[kind](envs)
        with pytest.raises(multiprocessing.TimeoutError) as caught:
            getattr(envs, f"{kind}_wait")(timeout=0.01)
        assert isinstance(caught.value, TimeoutError)
        with pytest.raises(NoAsyncCallError):
            getattr(envs, f"{kind}_wait")()
        envs.step_async([0, 0])
        client.run(open_gate, name)
        assert envs.step_wait(timeout=60)[0].tolist() == [[count, count]] * 2


SCRIPT = """
import sys
import gymnasium as gym
from distributed import Client
from driftsync.coordinator import DaskVectorEnv

class Echo(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(9)
    def __init__(self, start): self.start = start
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.start, {}
    def step(self, action): return action, 0, False, False, {}

gym.register("ByClass-v0", Echo, max_episode_steps=1, kwargs={"start": 7})
gym.register("ByName-v0", "__main__:Echo", max_episode_steps=2, kwargs={"start": 7})
with Client(sys.argv[1]) as client:
    for name, kwargs in ("ByClass-v0", {}), ("ByName-v0", {"start": 5}):
        with DaskVectorEnv.from_id(name, 2, client, **kwargs) as envs:
            print(envs.spec.id, envs.reset()[0], *envs.step([3, 4])[::3])
"""


def test_an_id_that_only_the_script_registers_works(cluster):
    command = [sys.executable, "-c", SCRIPT, cluster.scheduler_address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == [
        "ByClass-v0 [7 7] [3 4] [ True  True]",
        "ByName-v0 [5 5] [3 4] [False False]",
    ], done.stderr


def test_closing_warns_of_a_pending_call_and_of_nothing_else(client):
    envs = DaskVectorEnv.from_id("CartPole-v1", 2, client)
    with warnings.catch_warnings(action="error"):
        envs.close(terminate=True)
    envs = DaskVectorEnv.from_id("CartPole-v1", 2, client)
    envs.reset_async()
    with pytest.warns(UserWarning, match="`close` while waiting for a pending call to `reset`"):
        envs.close()
    assert envs.fleet.closed
