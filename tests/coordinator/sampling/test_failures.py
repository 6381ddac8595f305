"""Sampling through errors, kills, hangs and Ctrl-C."""

import os
import signal
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
from distributed import Client

from driftsync.coordinator import EnvError, EnvTimeoutError, EpisodeSampler
from tests.clusters import eventually, local_cluster
from tests.coordinator.sampling.worlds import (
    PARAMS,
    Duel,
    Goals,
    Trap,
    Walk,
    assert_plain,
    inline,
    linear,
    noisy,
)


@pytest.fixture(scope="module")
def nursed():
    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def mortal(nursed):
    eventually(lambda: len(nursed.nthreads()) == 2)
    return nursed


def pid(env):
    return os.getpid()


def replayed(folder):
    counts = Counter((folder / "seeds").read_text().split())
    return {int(seed) for seed, count in counts.items() if count > 1 and seed != "None"}


@pytest.mark.parametrize("run_on", ["hosts", "caller"])
def test_a_killed_worker_costs_only_its_unfinished_episode(mortal, tmp_path, run_on):
    with EpisodeSampler(partial(Trap, tmp_path, 7, "dawdle"), 2, mortal) as sampler:
        sampler.reset_tasks([1, 2])
        victims = [sampler.fleet.apply(pid, indices=1)]

        def kill(done):
            if done == 8 and victims and (tmp_path / "sprung").exists():  # 7 and 9 are left
                os.kill(victims.pop(), signal.SIGKILL)

        episodes = sampler.sample(noisy, 10, PARAMS, progress=kill, run_on=run_on)
        assert sampler.fleet.restarts == [0, 1]
    assert_plain(episodes, range(10), noisy, goals=[1, 2])
    assert replayed(tmp_path) == {7}


def test_a_crashed_child_costs_only_its_unfinished_episode(client, tmp_path):
    env = partial(Trap, tmp_path, 3, "crash")
    with EpisodeSampler(env, 1, client, isolation="process") as sampler:
        sampler.reset_task(2)
        assert_plain(sampler.sample(noisy, 6, PARAMS), range(6), noisy, goals=[2])
    assert replayed(tmp_path) == {3}


def test_after_a_kill_only_that_hosts_unroll_starts_afresh(mortal):
    env = partial(Goals, (50,))
    with EpisodeSampler(env, 2, mortal) as sampler, inline(env, 2) as oracle:
        sampler.reset_task(3), oracle.reset_task(3)
        sampler.unroll(linear, 4, PARAMS, seed=0), oracle.unroll(linear, 4, PARAMS, seed=0)
        os.kill(sampler.fleet.apply(pid, indices=1), signal.SIGKILL)
        got, expected = sampler.unroll(linear, 4, PARAMS), oracle.unroll(linear, 4, PARAMS)
        assert not sampler.unroll(linear, 1, PARAMS).starts.any()
    assert got.starts[0].tolist() == [False, True]
    np.testing.assert_equal(got.running_returns[:, 0], expected.running_returns[:, 0])
    np.testing.assert_equal(got.rewards, -abs(got.observations[1:, :, 0] - 3))
    np.testing.assert_equal(got.running_returns[:, 1], got.rewards[:, 1].cumsum())


def test_each_job_comes_once_though_a_worker_dies(mortal, tmp_path):
    with EpisodeSampler(partial(Trap, tmp_path, 9, "crash"), 4, mortal) as sampler:
        sampler.reset_task(2)
        results = list(sampler.generate(lambda env, j: env.step(0)[1], 20))
        assert sum(sampler.fleet.restarts) == 2
    with inline(Goals) as oracle:
        oracle.reset_task(2)
        assert sorted(results) == sorted(oracle.generate(lambda env, j: env.step(0)[1], 20))


@pytest.mark.parametrize("culprit", ["environment", "policy"])
def test_a_hang_names_the_hosts_environments(client, tmp_path, culprit):
    def stuck(seen, params):
        eventually((tmp_path / "go").exists)
        return linear(seen, params)

    env = partial(Trap, tmp_path, 1 if culprit == "environment" else -1, "hang")
    with EpisodeSampler(env, 2, client, n_hosts=1, timeout=1, on_failure="raise") as sampler:
        try:
            with (
                pytest.warns(RuntimeWarning),
                pytest.raises(EnvTimeoutError, match=r"environments 0, 1: no answer.*timeout=1"),
            ):
                sampler.sample(stuck if culprit == "policy" else linear, 2, PARAMS)
        finally:
            (tmp_path / "go").touch()
        assert_plain(sampler.sample(linear, 4, PARAMS), range(4))


def test_after_ctrl_c_the_hosts_stop_their_jobs(client, tmp_path):
    with EpisodeSampler(partial(Trap, tmp_path, 0, "dawdle"), 2, client) as sampler:
        with pytest.raises(KeyboardInterrupt):
            sampler.sample(
                linear, 2, PARAMS, progress=lambda done: signal.raise_signal(signal.SIGINT)
            )
        # The first episode would otherwise last for minutes.
        assert_plain(sampler.sample(linear, 4, PARAMS, seed=1), range(1, 5))
        assert sampler.fleet.restarts == [0, 0]


@pytest.mark.parametrize("run_on", ["hosts", "caller"])
@pytest.mark.parametrize(
    ("policy", "kind", "message"),
    [
        (lambda seen, _: 1 / 0, ZeroDivisionError, "division"),
        (lambda seen, _: seen, ValueError, r"shape \(3,\) .* shape \(3, 2\)"),
        (lambda seen, _: None, ValueError, "returned object"),
        (lambda seen, _: (seen[:, 0], {"value": 1}), ValueError, "extra 'value' must have a row"),
    ],
)
def test_a_bad_policy_names_its_whole_batch(policy, kind, message, run_on):
    with inline(Walk, n_hosts=1) as sampler:
        for call in sampler.sample, sampler.unroll:
            with pytest.raises(kind, match=f"ments 0, 1, 2 failed in the policy.*{message}") as got:
                call(policy, 3, run_on=run_on)
            assert got.value.indices == (0, 1, 2)
        assert_plain(sampler.sample(linear, 4, PARAMS, run_on=run_on), range(4))


def test_a_policy_that_exits_leaves_its_host_alive(client):
    with EpisodeSampler(Walk, 2, client, n_hosts=1) as sampler:
        with pytest.raises(EnvError, match=r"environments 0, 1 failed .*SystemExit: 4"):
            sampler.sample(lambda seen, _: sys.exit(4), 2)
        assert_plain(sampler.sample(linear, 4, PARAMS), range(4))
        assert sampler.fleet.restarts == [0, 0]


def test_a_missing_hook_is_named_with_its_environment():
    with inline(Walk) as sampler:
        for call, message in [
            (lambda: sampler.sample_tasks(1), "Walk has no sample_tasks"),
            (lambda: sampler.reset_task(1), "Walk has no reset_task"),
            (lambda: list(sampler.generate("draw", 1)), "Walk has no draw"),
            (lambda: sampler.demonstrations(1, progress=False), "no planner"),
        ]:
            with pytest.raises(EnvError, match=f"environment 0 failed.*{message}"):
                call()
            assert_plain(sampler.sample(linear, 4, PARAMS), range(4))
    with pytest.raises(ValueError, match=r"environment 0 .*needs a two-player"):
        inline(Walk, opponent=linear)
    with pytest.raises(AttributeError, match=r"environment 0 .*Duel has no cards"):
        inline(Duel, side_observation="cards")


def test_an_episode_that_never_ends_is_cut_off_and_named():
    with inline([partial(Walk, (n,)) for n in (2, -1, 6)], max_steps=6) as sampler:
        with pytest.warns(RuntimeWarning, match=r"2 of 6 .*max_steps=6 .*in environment 1$"):
            episodes = sampler.sample(linear, 6, PARAMS)
        assert sampler.sample(linear, 1, PARAMS).lengths.tolist() == [2]
    assert episodes.lengths.tolist() == [2, 6, 6] * 2
    assert episodes.cut_off.tolist() == [False, True, False] * 2
    assert episodes.truncated[episodes.cut_off].all()
