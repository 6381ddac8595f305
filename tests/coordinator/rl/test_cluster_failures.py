"""Where a run's parts go, and what happens when they raise, hang, die or are interrupted."""

import os
import signal
from functools import partial

import pytest
import torch
from distributed import Client
from distributed.utils import get_mp_context

from driftsync.coordinator import EnvError, RunError, TrainingInterrupted, load_policy
from driftsync.coordinator.envs import dispatch
from driftsync.coordinator.rl import actor_learner
from driftsync.coordinator.rl.directory import PolicyReader
from driftsync.coordinator.runs.base.checkpoint import read_checkpoint
from tests.clusters import cluster_for_kills, eventually, local_cluster, tasks_by_worker
from tests.coordinator.rl.team_envs import (
    ENDLESS,
    FORMS,
    ROLLOUT,
    TEAMS,
    Brittle,
    Doomed,
    Heavy,
    ctrl_c_when,
    places,
    train,
)
from tests.pubsub.helpers import topics

WORKERS = {"brain": {"GPU": 1}, "left": {"SIM": 1}, "right": {"SIM": 1}}
WATCHED = {"steps": ENDLESS, "eval_every": 10 * ROLLOUT}


@pytest.fixture(scope="module")
def named():
    with cluster_for_kills(0) as cluster:
        for name, resources in WORKERS.items():
            options = cluster.new_spec["options"] | {"resources": resources, "memory_limit": 0}
            cluster.worker_spec[name] = cluster.new_spec | {"options": options}
        cluster.scale(len(WORKERS))
        yield cluster


@pytest.fixture
def client(named):
    """Its workers may die. However a run ends, it must leave no task on them."""
    with Client(named) as client:
        client.wait_for_workers(len(WORKERS))
        yield client
        eventually(lambda: is_idle(client))


def is_idle(client):
    try:
        return not any(tasks_by_worker(client).values())
    except OSError:  # a worker has died, and the scheduler doesn't know yet
        return False


def kill(client, address):
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)


def saved_counts(folder):
    return PolicyReader(folder).last().counts


def assert_resumes(form, client, folder):
    before = saved_counts(folder)
    steps = before.steps + 10 * ROLLOUT
    report = train(form, client, steps=steps, out=folder, resume=True).report
    assert steps <= report.steps < steps + 2 * ROLLOUT
    if form == "sites":  # one that was stopped within a rollout takes the steps that were left
        assert before.updates < report.updates == report.steps // ROLLOUT * 4
    else:
        assert 0 < report.updates - before.updates <= 12 * 4
    assert report.rounds >= before.rounds
    assert report.bytes > before.bytes > 0
    assert sum(report.site_steps.values()) == report.steps
    history = [metrics.steps for metrics in report.history]
    assert history == sorted(history)
    assert load_policy(folder).report.steps == report.steps
    return report


# Roles


def roles_taken(form, client, **roles):
    """The names of the workers with each kind of task, in the middle of a run."""
    names, seen = client.run(lambda dask_worker: dask_worker.name), {}

    def look(metrics):
        for kind in "learner", "host", "site":
            seen[kind] = sorted(names[address] for address in places(client, f"-{kind}-"))
        return metrics.steps

    with pytest.raises(TrainingInterrupted):
        train(form, client, on_metrics=ctrl_c_when(look), **WATCHED, **roles)
    return seen


def test_workers_act_and_learn_by_name(client):
    seen = roles_taken("impala", client, workers=["brain"], learner_workers="left")
    assert seen["learner"] == ["left"]
    assert seen["host"] == ["brain"] * 3  # one of them evaluates


def test_workers_act_and_learn_by_resource(client):
    roles = {"resources": {"SIM": 1}, "learner_resources": {"GPU": 1}}
    seen = roles_taken("apex", client, sites=None, **roles)
    assert seen["learner"] == ["brain"]
    assert seen["host"] in (["left", "left", "right"], ["left", "right", "right"])


def test_sites_go_by_resource(client):
    seen = roles_taken("sites", client, sites=None, resources={"SIM": 1})
    assert seen["site"] == ["left", "right"]
    assert seen["host"] in (["left"], ["right"])


def test_by_default_the_learner_has_a_worker_and_each_other_has_an_actor(client):
    seen = roles_taken("central", client, sites=None)
    assert len(seen["host"]) == 3
    assert seen["host"].count(*seen["learner"]) <= 1  # the one that evaluates may be anywhere
    assert {*seen["host"], *seen["learner"]} == set(WORKERS)


def test_one_worker_with_one_thread_is_enough():
    with local_cluster(1) as cluster, Client(cluster) as client:
        for form in FORMS:
            report = train(form, client, steps=10 * ROLLOUT, sites=None).report
            assert (report.sites, report.steps) == (1, 10 * ROLLOUT)


@pytest.mark.parametrize("form", ["sites", "impala"])
def test_a_device_that_the_worker_lacks_is_named(client, form):
    device = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(RunError, match=f"can't use device='{device}'"):
        train(form, client, device=device)


# Exceptions


@pytest.mark.parametrize("form", ["sites", "central", "apex"])
def test_an_environment_that_raises_ends_the_run_with_its_error(client, form, tmp_path):
    with pytest.raises(ZeroDivisionError, match="wheel came off"):
        train(form, client, partial(Doomed, "raise", tmp_path), steps=ENDLESS)


def test_a_network_that_raises_in_an_actor_ends_the_run_with_its_error(client):
    kwargs = {"learning": False, "error": ZeroDivisionError}
    with pytest.raises(ZeroDivisionError, match="snapped") as caught:
        train("impala", client, steps=ENDLESS, network=Brittle, network_kwargs=kwargs)
    assert isinstance(caught.value, EnvError)


@pytest.mark.parametrize("error", [ZeroDivisionError, ConnectionError, TimeoutError])
def test_a_network_that_raises_in_the_learner_ends_the_run_with_its_error(client, error):
    kwargs = {"learning": True, "error": error}
    with pytest.raises(RunError, match=f"the learner failed: {error.__name__}: .*snapped"):
        train("impala", client, steps=ENDLESS, network=Brittle, network_kwargs=kwargs)


# Deaths


@pytest.mark.parametrize("form", FORMS)
def test_a_dead_actor_or_site_is_replaced_and_reported(client, form, tmp_path):
    steps, env = 60 * ROLLOUT, partial(Doomed, "die", tmp_path)
    report = train(form, client, env, steps=steps).report
    assert report.steps == steps
    assert [lost.rows_lost for lost in report.lost_sites] == [False]
    if form == "central":
        assert report.max_policy_lag == 0


def test_a_worker_that_was_chosen_by_resource_can_be_replaced(client, tmp_path):
    env, roles = partial(Doomed, "die", tmp_path), {"resources": {"GPU": 1}, "sites": 1}
    report = train("impala", client, env, steps=20 * ROLLOUT, **roles).report
    assert len(report.lost_sites) == 1
    assert report.score is not None  # the host that evaluates was on that worker too


def test_a_dead_learner_is_an_error_and_the_run_can_be_resumed(client, tmp_path):
    def kill_learner(metrics):
        if metrics.evaluation is not None and not killed:
            killed.extend(places(client, "-learner-"))
            kill(client, *killed)

    killed = []
    with pytest.raises(RunError, match=r"the learner was lost .* can be resumed"):
        train("apex", client, out=tmp_path, on_metrics=kill_learner, **WATCHED)
    assert_resumes("apex", client, tmp_path)


def train_for_ever(form, address, folder):
    with Client(address) as client:
        train(form, client, out=folder, **WATCHED)


@pytest.mark.parametrize(
    ("form", "once"), [("sites", "best.npz"), ("sites", "last.npz"), ("impala", "last.npz")]
)
def test_a_killed_client_leaves_no_task_and_its_run_can_be_resumed(client, form, once, tmp_path):
    arguments = form, client.scheduler.address, tmp_path
    process = get_mp_context().Process(target=train_for_ever, args=arguments)
    process.start()
    try:
        eventually((tmp_path / once).exists)
    finally:
        process.kill()
        process.join()
    eventually(lambda: is_idle(client) and not topics(client))
    if form == "sites":  # their first checkpoint comes after the first evaluation
        saved = read_checkpoint(tmp_path)
        kept = saved.snapshot.commit.rows if saved else 0
    else:
        kept = saved_counts(tmp_path).steps
    assert kept or once == "best.npz"
    with pytest.raises(TrainingInterrupted) as caught:
        listen = ctrl_c_when(lambda metrics: metrics.evaluation is not None)
        train(form, client, out=tmp_path, resume=True, on_metrics=listen, **WATCHED)
    assert caught.value.policy.report.steps == saved_counts(tmp_path).steps > kept


# Ctrl-C


@pytest.mark.parametrize("form", ["sites", *TEAMS[:2]])
def test_ctrl_c_saves_and_resuming_carries_the_counts_over(client, form, tmp_path):
    with pytest.raises(TrainingInterrupted) as caught:
        train(form, client, out=tmp_path, on_metrics=ctrl_c_when(lambda m: m.steps), **WATCHED)
    first = caught.value.policy.report
    assert (first.interrupted, first.score) == (True, None)
    assert saved_counts(tmp_path).steps == first.steps > 0
    second = assert_resumes(form, client, tmp_path)
    assert second.history[: len(first.history)] == first.history
    assert second.episodes > first.episodes
    assert not second.interrupted


def test_resuming_a_finished_run_trains_no_further(client, tmp_path):
    first = train("impala", client, steps=4 * ROLLOUT, out=tmp_path).report
    second = train("impala", client, out=tmp_path, resume=True).report
    assert (second.steps, second.updates) == (first.steps, first.updates)


def test_a_hung_actor_stops_neither_the_learner_nor_ctrl_c(client, tmp_path, monkeypatch):
    monkeypatch.setattr(actor_learner, "_DISMISSAL_SECONDS", 0.1)
    monkeypatch.setattr(dispatch, "_BUSY_CLOSE_SECONDS", 0.1)
    hung_at = []

    def has_gone_on(metrics):
        """The hung actor's queue has room for 32 sets of these weights."""
        if (tmp_path / "met").exists():
            hung_at.append(metrics.rounds)
        return hung_at and hung_at[-1] > hung_at[0] + 40

    options = {"network": Heavy, "network_kwargs": {"ballast": 1_000_000}, "sync": "periodic"}
    options |= {"steps": ENDLESS, "on_metrics": ctrl_c_when(has_gone_on)}
    try:
        with pytest.warns(RuntimeWarning, match="didn't close"), pytest.raises(TrainingInterrupted):
            train("impala", client, partial(Doomed, "hang", tmp_path), **options)
    finally:
        (tmp_path / "go").touch()
