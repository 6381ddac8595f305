"""Tasks, side observations, opponents, demonstrations and numbered jobs."""

import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from driftsync.coordinator import EpisodeSampler, Tasks, TooFewDemonstrationsError
from driftsync.workers.wrappers.opponent import Opponent
from tests.coordinator.sampling.worlds import (
    PARAMS,
    Duel,
    Goals,
    Mixed,
    Walk,
    assert_plain,
    inline,
    linear,
    plain,
)


def test_a_task_is_set_on_all_or_one_on_each():
    with inline(Goals) as sampler:
        goals = sampler.sample_tasks(3, seed=1, scale=4)
        assert goals == (4 * np.random.default_rng(1).random(3)).tolist()
        sampler.reset_task(2)
        assert_plain(sampler.sample(linear, 4, PARAMS), range(4), goals=[2])
        sampler.reset_tasks(goals)
        with pytest.raises(ValueError, match="each of 3 environments, got 2"):
            sampler.reset_tasks([1, 2])
        with pytest.raises(ValueError, match="environment 1 failed in reset_task"):
            sampler.reset_tasks([7, "far", 7])
        episodes = sampler.sample(linear, 6, PARAMS)
    assert_plain(episodes, range(6), goals=goals)
    assert episodes.tasks == goals * 2


def test_a_tasks_vector_is_appended_to_the_policys_input():
    with inline(Goals, task_encoder=lambda task: [task, -task]) as sampler:
        with pytest.raises(ValueError, match="task_encoder needs tasks"):
            sampler.sample(linear, 1, PARAMS)
        sampler.reset_tasks([1, 2, 3])
        episodes = sampler.sample(lambda seen, _: (linear(seen, PARAMS), {"input": seen}), 7)
    assert_plain(episodes, range(7), goals=[1, 2, 3])
    for one, vector in zip(episodes, episodes.task_vectors, strict=True):
        assert vector.tolist() == [one.task, -one.task]
        np.testing.assert_equal(one.extras["input"], [[*o, *vector] for o in one.observations])


def test_tasks_are_drawn_by_weight_from_their_own_split():
    tasks = Tasks("abcde", [1, 3, 0, 1, 1], test=[3, 4], seed=0)
    drawn = tasks.draw(4000)
    assert set(drawn) == {"a", "b"}
    assert drawn.count("b") / 4000 == pytest.approx(0.75, abs=0.03)
    assert sorted(tasks.draw(2, "test", replace=False)) == ["d", "e"]
    shared = Tasks(range(10), test=0.3, seed=0)
    assert (len(shared.test), sorted(shared.train + shared.test)) == (3, list(range(10)))
    with pytest.raises(ValueError, match="can't draw 3 from the 2 train"):
        tasks.draw(3, replace=False)
    for bad in {"weights": [1]}, {"weights": [1, -1]}, {"test": 1}, {"test": [False, True]}:
        with pytest.raises(ValueError, match=f"{next(iter(bad))} must"):
            Tasks("ab", **bad)


def test_side_observations_are_kept_and_hidden_from_the_policy():
    space = spaces.Dict(shown=spaces.Discrete(9), secret=spaces.Box(0, 1, (2,)))
    env = partial(Mixed, space, spaces.Discrete(9))
    with inline(env) as whole, inline(env, side_observation=["secret"]) as split:
        full = whole.sample(lambda seen, _: seen["shown"], 5)
        part = split.sample(lambda seen, _: sum(seen.values()), 5)
    assert list(part.observations) == ["shown"]
    np.testing.assert_equal(part.observations | part.side_observations, full.observations)
    finals = part.final_observations | part.final_side_observations
    np.testing.assert_equal(finals, full.final_observations)
    assert part.infos == full.infos


def always(move, seen, params):
    return np.full(len(seen), move)


def test_a_task_chooses_the_opponent_and_only_the_learner_is_recorded():
    pool = {"low": partial(always, 2), "echo": lambda seen, _: seen}
    with inline(Duel, 2, opponent=pool) as sampler:
        assert {task["opponent"] for task in sampler.sample_tasks(20, seed=0)} == set(pool)
        assert (sampler.sample(partial(always, 5), 2).rewards == 3).all()
        sampler.reset_tasks([{"opponent": "low"}, {"opponent": "echo"}])
        with pytest.raises(ValueError, match=r"environment 0 .*'high' isn't among"):
            sampler.reset_task({"opponent": "high"})
        episodes = sampler.sample(partial(always, 5), 2)
    assert episodes.observations.T.tolist() == [[0, 2, 2], [0, 1, 5]]
    assert episodes.rewards.T.tolist() == [[3, 3, 3], [4, 0, 0]]


def test_the_second_player_meets_the_first_opponent_unless_its_task_names_one():
    game = Duel()
    game.reset_task = lambda task: None
    env = Opponent(game, [partial(always, 2), partial(always, 7)], player=1)
    for task, expected in ({"opponent": 1}, (7, -2)), ({}, (2, 3)):
        env.reset_task(task)
        assert env.reset(seed=0)[0] == 1
        assert env.step(5)[:2] == expected


@pytest.fixture
def experts():
    with inline(Walk, planner=lambda env: lambda seen: linear(seen[None], PARAMS)[0]) as sampler:
        yield sampler


def test_demonstrations_are_the_first_that_pass_until_the_cap(experts, capsys):
    passing, counts = [j for j in range(99) if plain(Walk(), j)["length"] == 5], []
    found = experts.demonstrations(6, lambda one: one.length == 5, progress=counts.append)
    assert_plain(found, passing[:6])
    assert (counts, counts[-1]) == (sorted(counts), 6)
    with pytest.raises(TooFewDemonstrationsError, match=f"2 of 6 .* {passing[2]} att") as caught:
        experts.demonstrations(6, lambda one: one.length == 5, max_attempts=passing[2])
    assert_plain(caught.value.episodes, passing[:2])
    assert "2/6" in capsys.readouterr().err
    with pytest.raises(TooFewDemonstrationsError, match="0 of 1"):
        experts.demonstrations(1, lambda one: False, reverse=True, progress=False)


def test_too_few_demonstrations_keep_their_episodes_when_pickled(experts):
    with pytest.raises(TooFewDemonstrationsError) as caught:
        experts.demonstrations(3, max_attempts=2, progress=False)
    assert_plain(pickle.loads(pickle.dumps(caught.value)).episodes, range(2))


def test_reversal_matches_a_direct_computation(experts):
    expected = []
    for seed in range(8):
        one = plain(Walk(), seed)
        seen = [*one["observations"], one["final_observation"]]
        for t in reversed(range(one["length"])):
            step = seen[t + 1], one["actions"][t], one["rewards"][t], seen[t]
            expected.append((*step, t == 0, False, one["infos"][t]))
    backwards = experts.demonstrations(8, reverse=True, progress=False)
    np.testing.assert_equal(backwards.transitions(), expected)
    assert not backwards.observations[~backwards.mask].any()


def start(env, number):
    return env.unwrapped.place.tolist()


def test_each_job_is_done_once_though_its_consumer_samples_or_stops(client):
    expected = [(j, Walk().reset(seed=3 + j)[0].tolist()) for j in range(9)]
    with EpisodeSampler(partial(Walk, (50,)), 3, client) as sampler:
        for _ in sampler.generate(start, 1000):
            break
        lengths, results = [], []
        for result in sampler.generate(start, 9, seed=3):
            results.append(result)
            lengths += sampler.sample(linear, 1, [0, 0]).lengths.tolist()
        assert (sorted(results), lengths) == (expected, [50] * 9)
        assert not sampler.fleet._dispatcher.ledger.open
        with pytest.raises(ZeroDivisionError, match="failed in job 4"):
            list(sampler.generate(lambda env, j: 1 / (j - 4), 9))
        with pytest.raises(ValueError, match="lists a job twice"):
            sampler.generate(start, [1, 1])


def test_an_unroll_between_jobs_does_not_go_on_from_a_state_that_they_replaced():
    with inline(partial(Walk, (50,)), 1) as sampler:
        fresh = [sampler.unroll(linear, 2, PARAMS).starts[0, 0] for _ in sampler.generate(start, 3)]
    assert fresh == [True] * 3


def test_a_job_that_waits_its_turn_is_not_late(client):
    with EpisodeSampler(Walk, 30, client, n_hosts=1, timeout=60) as sampler:
        jobs = sampler.generate(lambda env, j: j, 30)
        next(jobs)
        assert not sampler.fleet._dispatcher.ledger.open  # no clock runs for those that wait
        assert len(list(jobs)) == 29
