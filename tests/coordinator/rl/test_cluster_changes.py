"""Learners and actors that are retired, frozen or hung, or that lose their links."""

import os
import signal
from functools import partial

import dask
import pytest
from distributed import Client

from driftsync.coordinator import RunError, TrainingInterrupted
from tests.clusters import cluster_for_kills, cut_direct_links, local_cluster
from tests.coordinator.rl.team_envs import ENDLESS, ROLLOUT, Doomed, ctrl_c_when, places, train

WATCHED = {"steps": ENDLESS, "eval_every": 10 * ROLLOUT}


def train_on_after(form, client, disturb, **options):
    """The report of a run that has gone on for 20 rollouts after a disturbance."""
    disturbed_at = []

    def has_gone_on(metrics):
        if metrics.steps and not disturbed_at:
            disturb()
            disturbed_at.append(None)
        elif disturbed_at:
            disturbed_at[0] = disturbed_at[0] or metrics.steps
            return metrics.steps > disturbed_at[0] + 20 * ROLLOUT

    with pytest.raises(TrainingInterrupted) as caught:
        train(form, client, on_metrics=ctrl_c_when(has_gone_on), **WATCHED | options)
    return caught.value.policy.report


@pytest.mark.parametrize("form", ["sites", "central", "apex"])
def test_a_retired_workers_learner_actors_and_sites_hand_over(form):
    def retire():
        kind = "-coordinator-" if form == "sites" else "-learner-"
        client.retire_workers(places(client, kind))
        client.retire_workers([min(client.nthreads())])

    with local_cluster(3) as cluster, Client(cluster) as client:
        report = train_on_after(form, client, retire, max_restarts=0)
    assert report.lost_sites == ()
    for name in "steps", "updates":
        counts = [getattr(metrics, name) for metrics in report.history]
        assert counts == sorted(counts)
    assert form != "central" or report.max_policy_lag == 0


@pytest.mark.parametrize("form", ["sites", "impala"])
def test_a_run_outlives_the_links_to_its_client(client, form):
    assert train_on_after(form, client, partial(cut_direct_links, client)).lost_sites == ()


def test_a_hung_actor_is_replaced_and_reported(client, tmp_path, caplog):
    env = partial(Doomed, "hang", tmp_path)
    try:
        with pytest.warns(RuntimeWarning, match="a call hangs"):
            report = train("central", client, env, steps=60 * ROLLOUT, site_timeout=3).report
    finally:
        (tmp_path / "go").touch()
    assert report.steps == 60 * ROLLOUT
    (lost,) = report.lost_sites
    assert "no answer from the worker" in lost.cause
    assert f"actor {lost.site} was lost" in caplog.text


def test_a_learner_that_had_no_time_to_hand_over_is_lost_and_does_not_start_afresh():
    def shut_down():
        (address,) = places(client, "-learner-")
        (nanny,) = [one for one in cluster.workers.values() if one.worker_address == address]
        cluster.sync(nanny.close)

    with (
        local_cluster(2) as cluster,
        Client(cluster) as client,
        pytest.raises(RunError, match=r"the learner was lost \(.* was shut down\)"),
    ):
        train_on_after("impala", client, shut_down)


def test_a_frozen_learner_is_given_up():
    def freeze():
        pids = client.run(os.getpid)
        frozen.append(pids[places(client, "-learner-")[0]])
        os.kill(*frozen, signal.SIGSTOP)

    frozen = []
    with cluster_for_kills(2) as cluster, Client(cluster) as client:
        actors, learner = sorted(client.nthreads())
        places_of = {"workers": actors, "learner_workers": learner}
        try:
            with (
                dask.config.set({"driftsync.pubsub.timeout": "500ms"}),
                pytest.raises(RunError, match=r"the learner on .* silent for 3 s .* be resumed"),
            ):
                train_on_after("impala", client, freeze, site_timeout=3, **places_of)
        finally:
            os.kill(*frozen, signal.SIGCONT)
