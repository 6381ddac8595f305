import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from driftsync.coordinator import EpisodeSampler
from driftsync.workers.examples import DUEL_OPPONENTS, BlocksEnv, BlocksPlanner, GoalEnv


@pytest.mark.parametrize("name", ["Goal", "Blocks", "Duel"])
def test_an_example_passes_gymnasiums_checks_and_draws_what_happens(name):
    env = gym.make(f"driftsync/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    env.action_space.seed(0)
    frames = set()
    for _ in range(4):
        env.step(env.action_space.sample())
        frames.add(env.render().tobytes())
    assert len(frames) > 1


def test_a_policy_that_is_told_its_task_reaches_each_goal():
    def home(observations, params):
        return 4 * (observations[:, 2:] - observations[:, :2])

    with EpisodeSampler(
        "driftsync/Goal-v0", 3, backend="inline", task_encoder=lambda task: task["goal"]
    ) as sampler:
        tasks = sampler.sample_tasks(3, seed=1)
        assert tasks == sampler.sample_tasks(3, seed=1) != sampler.sample_tasks(3, seed=2)
        sampler.reset_tasks(tasks)
        episodes = sampler.sample(home, 3)
    np.testing.assert_allclose(episodes.final_observations, [t["goal"] for t in tasks], atol=1e-6)
    np.testing.assert_allclose(episodes.rewards[-1], 0, atol=1e-6)


@pytest.mark.parametrize("task", [{}, (0, 0), {"goal": (2, 0)}, {"goal": (np.nan, 0)}])
def test_a_task_without_a_goal_in_reach_is_refused(task):
    with pytest.raises(ValueError, match="a task is"):
        GoalEnv().reset_task(task)


def test_every_action_on_blocks_undoes_itself():
    env = BlocksEnv()
    seen, _ = env.reset(seed=0)
    for wander in np.random.default_rng(0).integers(5, size=60):
        for action in range(5):
            env.step(action)
            np.testing.assert_equal(env.step(action)[0], seen)
        seen = env.step(wander)[0]


@pytest.mark.parametrize(
    "state", [[[0, 0]], [[0, 0], [0, 0]], [[0, 0], [1, 1]], [[3, 0], [3, 1]], [[0, 0], [9, 0]]]
)
def test_blocks_refuse_an_impossible_state(state):
    with pytest.raises(ValueError, match="a state gives"):
        BlocksEnv(n_blocks=2).reset(options={"state": state})


def test_reversed_demonstrations_build_the_tower_in_a_fresh_world():
    spec = {"id": "driftsync/Blocks-v0", "kwargs": {"goal": "take_apart"}}
    with EpisodeSampler(spec, 2, backend="inline", planner=BlocksPlanner) as sampler:
        episodes = sampler.demonstrations(6, reverse=True, progress=False)
    assert len({one.final_observation["state"].tobytes() for one in episodes}) > 1
    for one in episodes:
        env = gym.make("driftsync/Blocks-v0")
        seen, _ = env.reset(options={"state": one.observations["state"][0]})
        assert not seen["state"][:, 1].any()
        for t, action in enumerate(one.actions):
            np.testing.assert_array_equal(seen["image"], one.observations["image"][t])
            seen, _, built, _, _ = env.step(action)
            assert built == (t == one.length - 1)
        assert sorted(seen["state"][:, 1]) == [0, 1, 2, 3]
        np.testing.assert_equal(seen, one.final_observation)


@pytest.mark.parametrize(("goal", "skill"), [("build", "stack"), ("take_apart", "unstack")])
@pytest.mark.parametrize("n_blocks", [2, 6])
def test_the_planner_and_the_skill_move_each_block_but_one_once(goal, skill, n_blocks):
    env = BlocksEnv(n_blocks, goal)
    planner, (seen, _), endings = BlocksPlanner(env), env.reset(seed=3), []
    assert env.skill_script(env.skill_names.index("by_hand")) is None
    for _ in range(n_blocks - 1):
        for action in env.skill_script(env.skill_names.index(skill)):
            assert planner(seen) == action
            seen, _, done, _, _ = env.step(action)
            endings.append(done)
    assert endings == [False] * (2 * n_blocks - 3) + [True]


def test_a_task_chooses_the_opponent_from_the_pool():
    def paper(observations, params):
        return np.ones(len(observations), int)

    with EpisodeSampler(
        "driftsync/Duel-v0", 3, backend="inline", opponent=DUEL_OPPONENTS
    ) as sampler:
        sampler.reset_tasks({"opponent": name} for name in ("rock", "counter", "random"))
        rock, counter, random = sampler.sample(paper, 3)
    assert rock.rewards.tolist() == [1] * 5
    assert counter.rewards.tolist() == [0] + [-1] * 5
    assert set(random.rewards) == {-1, 0, 1}
