import gymnasium as gym

from driftsync.workers import Skills
from driftsync.workers.envs.recipes import recipe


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
    found = recipe(next(iter(_examples())))
    assert found.module == "driftsync.workers.examples"


def _examples():
    import driftsync.workers.examples  # noqa: F401

    return [name for name in gym.registry if name.startswith("driftsync/")]
