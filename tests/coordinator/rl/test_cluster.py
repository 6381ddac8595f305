"""Each algorithm on a real cluster: that it learns, and what its learner and actors exchange."""

import threading
from collections import Counter
from functools import partial

import numpy as np
import pytest

from driftsync.coordinator.rl import actor_learner
from tests.clusters import eventually, tasks_by_worker
from tests.coordinator.rl.team_envs import (
    FORMS,
    ROLLOUT,
    TEAMS,
    Forgetful,
    Heavy,
    Signs,
    Together,
    recording,
    train,
)
from tests.pubsub.helpers import topics

#: Nothing short of a perfect evaluation, twice over, ends these runs early.
UNTIL_SOLVED = {"steps": 100_000, "eval_every": 1000, "target_return": 1, "learning_rate": 0.01}


def only(kind, events):
    return [content for name, content in events if name == kind]


def most_outstanding(events, asked):
    """The most that had been asked for and not yet learnt from."""
    return np.cumsum([(name == asked) - (name == "Learnt") for name, _ in events]).max()


# Learning


@pytest.mark.parametrize("form", FORMS)
def test_it_learns_to_name_the_cue(client, form):
    policy = train(form, client, **UNTIL_SOLVED)
    assert policy.report.reached_target
    assert policy.report.score == 1
    assert [policy(np.array([sign, 1], np.float32)) for sign in (-1, 1)] == [0, 1]


def test_an_lstm_remembers_a_cue_that_a_feed_forward_policy_cannot(client):
    options = UNTIL_SOLVED | {"n_envs": 16, "eval_episodes": 20}
    remembering = train("impala", client, Forgetful, lstm=16, **options).report
    assert remembering.score == 1
    forgetting = train("impala", client, Forgetful, **options | {"steps": remembering.steps}).report
    assert forgetting.score < 0.95


@pytest.mark.parametrize("form", ["impala", "apex"])
def test_it_learns_from_a_dict_of_an_image_and_a_text(client, form):
    policy = train(form, client, Signs, **UNTIL_SOLVED | {"learning_rate": 0.003})
    for written in False, True:
        assert [policy(Signs.sign(cue, written)) for cue in (0, 1)] == [0, 1]


# What is exchanged


def test_central_ppo_plays_no_batch_until_every_actor_holds_the_latest_weights(client):
    with recording(client) as events:
        report = train("central", client, steps=5 * 3 * ROLLOUT, sites=3).report
    held, updates = {}, 0
    for name, content in events:
        if name == "WeightsLoaded":
            held[content.sender.actor] = content.version
        elif name == "Credit":
            assert held == dict.fromkeys(range(3), updates)
        updates += name == "Learnt"
    assert len(only("Credit", events)) == 15
    assert (report.rounds, report.updates, report.max_policy_lag) == (5, 20, 0)
    assert report.site_steps == dict.fromkeys(range(3), 5 * ROLLOUT)


def test_impalas_queue_is_bounded_and_holds_unrolls_that_overlap_by_one_step(client, tmp_path):
    env = partial(Together, tmp_path, delay=2)
    with recording(client) as events:
        train("impala", client, env, steps=40 * ROLLOUT, queue_size=3, lstm=5)
    assert most_outstanding(events, "Credit") == 3
    latest = {}
    for played in only("RolloutDone", events):
        unroll = played.experience
        seen = unroll.observations["observation"]
        assert (seen.shape, unroll.starts.shape) == ((9, 4, 2), (9, 4))
        assert unroll.scores.shape == unroll.rewards.shape == (8, 4)
        assert [part.shape for part in unroll.state] == [(4, 5)] * 2
        assert unroll.state[0].any() == (played.sender in latest)
        np.testing.assert_array_equal(seen[0], latest.get(played.sender, seen[0]))
        latest[played.sender] = seen[-1]
    assert len(only("RolloutDone", events)) == 40


def test_apex_counts_capacity_and_learning_starts_over_all_shards(client, tmp_path):
    env = partial(Together, tmp_path)
    with recording(client) as events:
        train("apex", client, env, steps=60 * ROLLOUT, capacity=201, learning_starts=150)
    sizes, when_first_wanted = {}, None
    for name, content in events:
        if name == "RolloutDone":
            sizes[content.sender.actor] = content.experience.size
        elif name == "SampleRequest":
            when_first_wanted = when_first_wanted or sum(sizes.values())
    assert 150 <= when_first_wanted < 150 + ROLLOUT
    assert sizes == {0: 100, 1: 101}


@pytest.mark.parametrize("rollouts", [1, 3, 20])
def test_a_run_takes_every_gradient_step_that_its_pace_asks_for(client, rollouts):
    report = train("apex", client, steps=128 + rollouts * ROLLOUT, steps_per_update=4).report
    assert report.updates == rollouts * ROLLOUT / 4


def test_apex_has_a_bounded_queue_and_sends_priorities_back(client):
    with recording(client) as events:
        report = train("apex", client, steps=60 * ROLLOUT, queue_size=3).report
    assert most_outstanding(events, "SampleRequest") == 3
    sent = [errors.tobytes() for _, _, errors in only("Priorities", events)]
    assert len(sent) == report.updates > 50
    # The last few may be overtaken by the end of the run.
    assert set(sent[:-10]) <= {errors.tobytes() for errors in only("Updated", events)}


@pytest.mark.parametrize("form", ["impala", "apex"])
def test_weights_are_published_exactly_when_they_leave_the_safe_zone(client, form):
    reports = []
    for threshold in 0.005, 0.1:
        with recording(client) as events:
            policy = train(
                form, client, steps=60 * ROLLOUT, threshold=threshold, learning_rate=0.01
            )
        n = policy._agent.n_weights
        (_, held), *steps = only("Learnt", events)
        for state, published in steps:
            reach = np.linalg.norm((state - held.state)[:n]) / np.linalg.norm(held.state[:n])
            if abs(reach / threshold - 1) > 1e-3:
                assert (published.version > held.version) == (reach > threshold)
            held = published
        versions = {published.version for _, published in only("Learnt", events)}
        assert policy.report.rounds == len(versions - {0})
        reports.append(policy.report)
    tight, loose = reports
    assert tight.rounds > loose.rounds > 0
    assert tight.weight_bytes > loose.weight_bytes
    assert tight.policy_lag < loose.policy_lag


@pytest.mark.parametrize("form", ["impala", "apex"])
def test_periodic_weights_are_published_on_the_period(client, form):
    with recording(client) as events:
        report = train(form, client, steps=30 * ROLLOUT, sync="periodic", period=7).report
    assert report.rounds == report.updates // 7 > 2
    assert {played.version % 7 for played in only("RolloutDone", events)} == {0}


# Ending


@pytest.mark.parametrize("steps", [1, 10 * ROLLOUT + 1])
@pytest.mark.parametrize("form", FORMS)
def test_a_run_ends_with_the_batch_that_reaches_its_total_of_steps(client, form, steps):
    report = train(form, client, steps=steps).report
    batch = ROLLOUT * (2 if form in ("sites", "central") else 1)
    assert report.steps == sum(report.site_steps.values()) == -(-steps // batch) * batch
    assert report.episodes == report.steps  # each step ends one


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_the_last_weights_arrive_before_the_learner_goes(client, monkeypatch):
    monkeypatch.setattr(actor_learner, "_POLL_SECONDS", 1e-4)
    heavy = {"network": Heavy, "network_kwargs": {"ballast": 2_000_000}}
    assert train("impala", client, steps=1, sites=1, **heavy).report.updates == 1


@pytest.mark.parametrize("form", ["sites", *TEAMS[1:]])
def test_a_run_leaves_no_task_thread_or_topic(client, form):
    def threads():
        here = [thread.name for thread in threading.enumerate()]
        there = client.run(lambda: [thread.name for thread in threading.enumerate()])
        return Counter(name for name in sum(there.values(), here) if "driftsync" in name)

    before = threads()
    train(form, client, steps=10 * ROLLOUT)
    eventually(lambda: not any(tasks_by_worker(client).values()))
    eventually(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )
    eventually(lambda: not topics(client))
    eventually(lambda: threads() <= before)
