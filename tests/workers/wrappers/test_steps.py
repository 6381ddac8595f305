import itertools

import gymnasium as gym
import pytest

from driftsync.workers import ActionRepeat, Skills
from driftsync.workers.envs.recipes import recipe
from tests.workers.wrappers.helpers import BLOCKS, blocks


def test_repeated_actions_sum_rewards_and_stop_at_the_end():
    env = recipe({"id": "CartPole-v1", "max_episode_steps": 5, "action_repeat": 3}).build(0)
    env.reset(seed=0)
    assert [env.step(0)[1:4] for _ in range(2)] == [(3, False, False), (2, False, True)]


def test_a_skill_lasts_for_its_length_or_its_script():
    env, plain = Skills(gym.make("CartPole-v1"), 2, 2, {1: [1, 0, 1]}), gym.make("CartPole-v1")
    env.reset(seed=0), plain.reset(seed=0)
    for skill, taken, since, ends in zip(
        [0, 1, 1, 0, 0], [0, 0, 1, 0, 1], [1, 2, 1, 2, 3], [0, 1, 0, 0, 1], strict=True
    ):
        observation, *_, info = env.step((skill, 0))
        assert (observation == plain.step(taken)[0]).all()
        assert (info["length_after_new_action"], info["need_master_action"]) == (since, ends)
    assert info["length"] == 5


def test_a_wrapper_that_lacks_an_index_gets_it():
    spec = {"id": "CartPole-v1", "wrappers": [lambda env, index: Skills(env, index)]}
    assert recipe(spec).build(3).n_skills == 3


def test_the_examples_are_found_by_id():
    assert recipe(BLOCKS).module == "driftsync.workers.examples"


def test_a_pair_of_rewards_is_summed_for_each_player():
    env = ActionRepeat(gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: (r, -2)), 3)
    env.reset(seed=0)
    assert env.step(0)[1].tolist() == [3, -6]


def test_the_block_worlds_own_scripts_build_the_tower():
    env, plain = Skills(blocks()), blocks().unwrapped
    env.reset(seed=2), plain.reset(seed=2)
    for _ in range(3):
        for action, ends in zip(plain.skill_script(1), [False, True], strict=True):
            observation, _, terminated, _, info = env.step((1, 0))
            assert (observation["state"] == plain.step(action)[0]["state"]).all()
            assert info["need_master_action"] == ends
    assert terminated
    assert sorted(observation["state"][:, 1]) == [0, 1, 2, 3]


def test_a_skill_without_a_script_takes_the_callers_actions_for_its_own_length():
    env, plain = Skills(blocks(), lengths=[3, 9, 9]), blocks()
    assert env.reset(seed=0)[1]["need_master_action"]
    plain.reset(seed=0)
    for skill, action, ends in (0, 2, False), (2, 4, False), (1, 0, True):
        observation, *_, info = env.step((skill, action))
        assert (observation["state"] == plain.step(action)[0]["state"]).all()
        assert (info["skill"], info["need_master_action"]) == (0, ends)


def test_a_reset_drops_the_rest_of_a_script():
    env = Skills(blocks(), scripts={1: lambda env: [0] * env.unwrapped.n_blocks})
    env.reset(seed=0)
    assert not env.step((1, 0))[4]["need_master_action"]
    env.reset(seed=0)
    with pytest.raises(ValueError, match="got 7"):  # the caller's action arrives
        env.step((0, 7))


def stepped(action, **arguments):
    env = Skills(blocks(), **arguments)
    env.reset(seed=0)
    env.step(action)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Skills(gym.make("CartPole-v1")), "give n_skills"),
        (lambda: Skills(blocks(), lengths=[1, 2]), "one number or 3"),
        (lambda: Skills(blocks(), lengths=0), "at least 1, got 0"),
        (lambda: Skills(blocks(), scripts={3: [0]}), "scripts has skill 3"),
        (lambda: Skills(blocks(), scripts=[[0]]), "a dict from skills to scripts"),
        (lambda: Skills(blocks(), scripts={1: 4}), "skill 1 must be a list of actions"),
        (lambda: Skills(blocks(), 3, skill_names=["a"]), "must be 3 names"),
        (lambda: stepped(1), "an action is .skill, low-level action."),
        (lambda: stepped((3, 0)), "from 0 to 2, got 3"),
        (lambda: stepped((0, 0), scripts={0: lambda env: itertools.count()}), "doesn't end"),
        (lambda: recipe({"id": BLOCKS, "action_repeat": 0}), "action_repeat must be"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
