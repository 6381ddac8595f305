"""Which evaluations run, on which weights, where, and with which actions."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from driftsync.common.errors import InputError
from driftsync.coordinator import load_policy, train_policy

from .simple_envs import TINY, Aim, Noise
from .team_envs import FORMS, ROLLOUT, Cue, train


def evaluations(report):
    return [metrics for metrics in report.history if metrics.evaluation is not None]


class Wall(gym.Env):
    """It always looks the same, and only a change of action gets through. It has no time limit."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.last = None
        return 0, {}

    def step(self, action):
        through, self.last = self.last not in (None, action), action
        return 0, float(through), through, False, {}


@pytest.mark.parametrize("form", FORMS)
def test_every_evaluation_runs_at_its_step_though_training_is_faster(client, form):
    every = 4 * ROLLOUT
    options = {"steps": 20 * every, "eval_every": every, "eval_episodes": 1}
    report = train(form, client, eval_env=partial(Cue, delay=40), **options).report
    assert [metrics.steps for metrics in evaluations(report)] == [*range(every, 21 * every, every)]
    for total in "steps", "updates", "episodes", "seconds":
        values = [getattr(metrics, total) for metrics in report.history]
        assert values == sorted(values)
    # A step of Cue is an episode, so these are the figures of each moment, and not of a later one.
    for metrics in evaluations(report):
        assert metrics.steps - 2 * ROLLOUT <= metrics.episodes <= metrics.steps
    assert (report.evaluation_bytes > 0) == (form == "sites")


def test_a_speed_is_taken_over_a_second_or_more_though_evaluations_come_faster():
    history = train_policy(Aim, steps=640, **TINY).report.history
    assert len(history) > 5
    first = history[0]
    began = first.seconds - first.steps / first.steps_per_second
    for now in history:
        old = [(then.seconds, then.steps) for then in history if then.seconds <= now.seconds - 1]
        seconds, steps = max([(began, 0), *old])
        assert now.steps_per_second == pytest.approx((now.steps - steps) / (now.seconds - seconds))


def test_sites_are_evaluated_by_their_mean_which_leaves_their_training_alone(tmp_path):
    once = TINY | {"sync": "periodic", "period": 10**6, "anneal": False, "learning_rate": 0.02}
    watched = train_policy(Aim, steps=640, out=tmp_path / "watched", **once)
    unwatched = train_policy(Aim, steps=640, out=tmp_path / "not", **once | {"eval_every": 640})
    assert watched.report.bytes == unwatched.report.bytes
    ends = [load_policy(tmp_path / name, "last")([0.5]) for name in ("watched", "not")]
    assert ends[0] == ends[1]
    early = train_policy(Aim, steps=640, target_return=-1e9, **once)
    assert early.report.best_steps == 64
    assert early([0.5]) == pytest.approx(train_policy(Aim, steps=64, **once)([0.5]), abs=1e-5)


def test_sites_that_hardly_move_are_still_evaluated_throughout():
    still = TINY | {"eval_every": None, "learning_rate": 1e-9, "eval_episodes": 1, "epochs": 1}
    assert 14 <= len(evaluations(train_policy(Aim, steps=3200, **still).report)) <= 21


def test_evaluations_that_a_rollout_would_merge_are_warned_of():
    with pytest.warns(RuntimeWarning, match="one evaluation after each rollout"):
        report = train_policy(Aim, steps=96, **TINY | {"eval_every": 8}).report
    assert [metrics.steps for metrics in evaluations(report)] == [32, 64, 96]


@pytest.mark.parametrize(
    ("actions", "greedy", "sampled", "final"),
    [("greedy", 0, None, (0, 0, 1)), ("sampled", None, 1, (1, None, 1)), ("both", 0, 1, (1, 0, 1))],
)
def test_a_policy_that_needs_chance_is_scored_as_asked(actions, greedy, sampled, final):
    with warnings.catch_warnings(action="error"):
        policy = train_policy(Wall, steps=64, eval_actions=actions, eval_max_steps=40, **TINY)
    report, (metrics,) = policy.report, evaluations(policy.report)
    assert (metrics.greedy_evaluation, metrics.sampled_evaluation) == (greedy, sampled)
    assert (metrics.evaluation, metrics.cut_off) == (final[0], 0 if greedy is None else 2)
    assert (report.score, report.greedy_score, report.sampled_score) == final
    assert policy.evaluate(2, max_steps=7).lengths.tolist() == [7, 7]
    wide, narrow = (policy.evaluate(9, deterministic=False, n_envs=n).lengths for n in (8, 1))
    assert wide.tolist() == narrow.tolist()
    assert len(set(wide)) > 1


def paying(amount):
    return gym.wrappers.TransformReward(Aim(), lambda reward: amount / 4)


def spec_paying(amount):
    return {"entry_point": paying, "kwargs": {"amount": amount}}


def test_eval_env_is_only_evaluated_in_and_a_resumed_run_keeps_or_changes_it(tmp_path):
    first = train_policy(Aim, steps=64, eval_env=spec_paying(8), out=tmp_path, **TINY).report
    assert first.history[-1].episode_return < 0 < first.score == 8
    resume = partial(train_policy, Aim, out=tmp_path, resume=True, backend="simulator")
    assert resume(steps=128).report.score == 8
    lower = resume(steps=192, eval_env=lambda: paying(4)).report
    assert (lower.score, lower.best_steps) == (4, 192)  # the earlier 8 no longer counts
    with pytest.raises(InputError, match="name it again as eval_env"):
        resume(steps=256)


def test_an_eval_env_with_other_spaces_is_refused():
    with pytest.raises(InputError, match="and eval_env has Box"):
        train_policy(Aim, steps=64, eval_env=Noise, **TINY)


@pytest.mark.parametrize("folder", [None, "elsewhere"])
def test_tensorboards_curves_go_on_after_a_resume_without_what_a_kill_lost(tmp_path, folder):
    run = tmp_path / "run"
    logs = tmp_path / folder if folder else run / "tensorboard"
    train_policy(Aim, steps=128, out=run, tensorboard=folder is None or logs, **TINY)
    saved = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    train_policy(Aim, steps=320, out=run, resume=True, backend="simulator")
    for path, content in saved.items():
        path.write_bytes(content)
    report = train_policy(Aim, steps=256, out=run, resume=True, backend="simulator").report
    curve = EventAccumulator(str(logs)).Reload().Scalars("evaluation")
    assert [point.step for point in curve] == [64, 128, 192, 256]
    wanted = [metrics.evaluation for metrics in evaluations(report)]
    assert [point.value for point in curve] == pytest.approx(wanted)


def test_logs_that_begin_with_a_resume_have_the_runs_past(tmp_path):
    train_policy(Aim, steps=64, out=tmp_path, **TINY)
    train_policy(Aim, steps=128, out=tmp_path, resume=True, tensorboard=True, backend="simulator")
    curve = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("evaluation")
    assert np.array_equal([point.step for point in curve], [64, 128])


def test_an_evaluation_that_is_not_a_number_does_not_replace_the_best():
    def spoiling():
        rewards = iter([1.0] * 4)  # enough for the first evaluation's episode
        return gym.wrappers.TransformReward(Aim(), lambda reward: next(rewards, np.nan))

    assert train_policy(Aim, steps=128, eval_env=spoiling, **TINY).report.best_steps == 64


def test_a_first_evaluation_that_is_not_a_number_does_not_stay_the_best():
    def recovering():
        rewards = iter([np.nan])
        return gym.wrappers.TransformReward(Aim(), lambda reward: next(rewards, 1.0))

    report = train_policy(Aim, steps=128, eval_env=recovering, **TINY).report
    assert np.isnan(evaluations(report)[0].evaluation) and report.best_steps == 128
