"""Warm starts, schedules, ``target_kl``, and the figures that they are tuned by."""

import math
from functools import partial

import pytest

from driftsync.common.errors import InputError
from driftsync.coordinator import PPOSettings, load_policy, train_policy

from .simple_envs import TINY, Aim, Linear, Noise
from .team_envs import train

SEEN = [[4950], [5000], [5050]]
UNSHAPED = {name: value for name, value in TINY.items() if name != "hidden"}
FROZEN = UNSHAPED | {"learning_rate": 1e-12}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    options = {"n_envs": 8, "hidden": [6, 5], "learning_rate": 0.02, "eval_every": 1024}
    train_policy(partial(Aim, 5000, 100), steps=1024, out=folder, **TINY | options)
    return folder


@pytest.mark.parametrize("load", [str, load_policy])
def test_a_run_starts_from_a_policys_network_weights_and_statistics(trained, load, tmp_path):
    before = load_policy(trained)(SEEN)
    assert before[2] - before[0] > 0.5
    policy = train_policy(
        partial(Aim, 5000, 1), steps=32, init=load(trained), out=tmp_path, **FROZEN
    )
    # Statistics of the one new rollout would make these observations a hundred times as far apart.
    assert load_policy(tmp_path, "last")(SEEN) == pytest.approx(before, abs=0.05)
    assert [metrics.steps for metrics in policy.report.history] == [0, 32]


def test_the_policy_that_a_run_starts_from_stays_the_best_if_training_spoils_it(trained):
    ruinous = UNSHAPED | {"learning_rate": 5.0, "eval_episodes": 10}
    policy = train_policy(partial(Aim, 5000, 100), steps=64, init=trained, **ruinous)
    assert policy.report.best_steps == 0
    assert (policy(SEEN) == load_policy(trained)(SEEN)).all()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Aim, {"hidden": [4]}, r"init has hidden=\(6, 5\)"),
        (Aim, {"algo": "sac"}, "init has algo='ppo'"),
        (Aim, {"network": Linear}, "init brings its own network"),
        (Noise, {}, "the policy is for the spaces"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(trained, env, options, message):
    with pytest.raises(InputError, match=message):
        train_policy(env, steps=32, init=trained, **UNSHAPED | options)


def test_the_learning_rate_follows_a_function_of_progress_also_after_a_resume(tmp_path):
    def rate(progress):
        return 0.01 * (1 + math.cos(math.pi * progress))

    options = TINY | {"eval_every": 32, "out": tmp_path}
    train_policy(Aim, steps=128, learning_rate=rate, **options)
    report = train_policy(Aim, steps=192, resume=True, **options).report
    rates = [one.learning_rate for one in report.history if one.evaluation is not None]
    assert rates == pytest.approx([*map(rate, (0, 1 / 4, 2 / 4, 3 / 4, 4 / 6, 5 / 6))], rel=1e-4)
    train_policy(Aim, resume=True, learning_rate=rate, **options)
    with pytest.raises(InputError, match="learning_rate was"):
        train_policy(Aim, resume=True, learning_rate=lambda progress: 0.01, **options)


def test_a_list_of_rates_is_joined_by_straight_lines():
    settings = PPOSettings(learning_rate=[0, 4, 2])
    assert [settings.rate(progress) for progress in (0, 0.25, 0.5, 0.75, 1)] == [0, 2, 4, 3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": lambda progress: 0.5 - progress}, r"learning_rate\(0.501\) must be"),
        ({"learning_rate": lambda progress: 0}, "one above 0"),
        ({"learning_rate": [0.1]}, "a first and a last"),
        ({"learning_rate": [0.1, 0], "anneal": True}, "leave out anneal"),
    ],
)
def test_a_bad_schedule_is_refused_before_the_run(options, message):
    with pytest.raises(InputError, match=message):
        train_policy(Aim, **TINY | options)


@pytest.mark.parametrize("form", ["sites", "central"])
def test_target_kl_ends_the_learning_from_a_rollout(client, form):
    options = {"steps": 256, "epochs": 10, "learning_rate": 0.03, "anneal": False}
    free, held = (train(form, client, Aim, target_kl=kl, **options).report for kl in (None, 1e-9))
    assert free.updates == 20 * held.updates == (160 if form == "sites" else 80)


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("sites", {"approx_kl", "clip_fraction", "entropy"}),
        ("central", {"approx_kl", "clip_fraction", "entropy"}),
        ("impala", {"approx_kl", "entropy"}),
        ("apex", set()),
    ],
)
def test_each_algorithm_has_its_diagnostics(client, form, names):
    last = train(form, client, steps=1024).report.history[-1]
    own = {"approx_kl", "clip_fraction", "entropy", "temperature"}
    assert {name for name in own if getattr(last, name) is not None} == names
    assert None not in (last.loss, last.learning_rate, last.explained_variance)
    assert 0 <= (last.entropy or 0) <= math.log(2) + 1e-6


def test_initial_std_is_the_first_spread_of_continuous_actions():
    policy = train_policy(Aim, steps=32, initial_std=0.1, **FROZEN)
    policy.reset(seed=0)
    assert policy([[0]] * 5000, deterministic=False).std() == pytest.approx(0.4, rel=0.05)
    with pytest.raises(InputError, match="initial_std is for continuous actions"):
        train_policy(Noise, initial_std=0.1, **TINY)


def test_each_way_of_shrinking_the_exchange_sends_fewer_bytes_a_round():
    def per_round(**options):
        report = train_policy(Aim, steps=640, threshold=0.01, **UNSHAPED | options).report
        return report.bytes / report.rounds

    assert per_round(compression=None) > 3 * per_round() > 4 * per_round(compression="topk")
