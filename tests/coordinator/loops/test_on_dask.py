"""A user's own loop, on real workers that may die."""

import gc
import os
import signal
import traceback
import weakref
from functools import partial

import pytest
import torch
from distributed import Client, Event, get_worker

from driftsync.coordinator import RunError, attach_run, start_loop
from driftsync.coordinator.runs import read_checkpoint
from tests.clusters import cluster_for_kills, eventually, tasks_by_worker
from tests.coordinator.loops.loops import die_once, error_of, network, regression, simulate, tally


@pytest.fixture(scope="module")
def mortal():
    with cluster_for_kills(3) as cluster:
        yield cluster


@pytest.fixture
def client(mortal):
    eventually(lambda: len(mortal.scheduler.running) == 3, seconds=60)
    with Client(mortal) as client:
        yield client
        eventually(lambda: len(mortal.scheduler.running) == 3, seconds=60)
        eventually(lambda: not any(tasks_by_worker(client).values()))


def test_a_fixed_period_gives_the_simulators_model(client):
    settings = {"sync": "periodic", "period": 5}
    run = start_loop(regression, 2, **settings)
    torch.testing.assert_close(run.result(), simulate(regression, **settings).result())
    assert run.report.history[-2].loss == pytest.approx(run.report.history[-2].logs["loss"])


def test_more_sites_than_workers_learn_under_top_k(client):
    model = network()
    model.load_state_dict(start_loop(regression, 5, compression="topk").result())
    assert error_of(model) < 0.3


def test_a_data_loader_has_workers_though_dasks_are_daemons(client):
    def train(site):
        class Pids(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return os.getpid()

        pids = torch.cat(list(torch.utils.data.DataLoader(Pids(), num_workers=2)))
        tally(site, steps=5)
        site.log(others=len(set(pids.tolist()) - {os.getpid()}))

    run = start_loop(train, 2)
    assert run.result() and run.report.site_logs == {0: {"others": 2}, 1: {"others": 2}}


def test_an_exception_arrives_with_its_traceback(client):
    def snap(site):
        if (site.index, site.steps) == (1, 7):
            raise KeyError("snapped")

    with pytest.raises(KeyError, match=r"site 1 failed: .*snapped") as caught:
        start_loop(partial(tally, before_step=snap), 2).result()
    assert isinstance(caught.value, RunError)
    assert 'raise KeyError("snapped")' in "".join(traceback.format_exception(caught.value))


def test_the_run_waits_for_what_a_site_does_after_finish(client):
    def train(site):
        model = tally(site, steps=10)
        site.finish()
        Event("finished").set()
        Event("go on").wait()
        site.log(total=model[0].sum())

    run = start_loop(train, 2, sync="periodic")
    Event("finished").wait()
    assert run.model()["0"].eq(0.5).all()
    with pytest.raises(TimeoutError):
        run.result(timeout=2.5)  # longer than a group waits for a task that it has told to end
    Event("go on").set()
    assert run.result() and run.report.site_logs == {0: {"total": 10}, 1: {"total": 10}}


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_site_goes_on_from_its_steps_in_the_model(client, victim, tmp_path):
    train = partial(tally, steps=200, before_step=partial(die_once, tmp_path, victim, 100))
    run = start_loop(train, 2)
    assert set(run.result()["0"].flatten().tolist()) <= {0.5, 1}  # 1 in a round with one site
    assert [(lost.site, lost.rows_lost) for lost in run.report.lost_sites] == [(victim, False)]
    assert run.report.site_rows == {0: 200, 1: 200}


def test_sites_take_again_the_steps_that_died_with_the_coordinator(client):
    def pause(site):
        if site.steps == 30:
            Event(f"at 30, {site.index}").set()
            Event("killed").wait()

    run = start_loop(partial(tally, steps=60, before_step=pause), 2, sync="periodic")
    Event("at 30, 0").wait(), Event("at 30, 1").wait()
    (worker,) = [w for w, keys in tasks_by_worker(client).items() if "coordinator" in str(keys)]
    os.kill(client.run(os.getpid)[worker], signal.SIGKILL)
    Event("killed").set()
    assert set(run.result()["0"].flatten().tolist()) <= {0.5, 1}
    assert (run.report.rows, run.report.coordinator_restarts) == (120, 1)


@pytest.mark.parametrize("detach", [False, True])
def test_a_stopped_run_resumes_from_its_checkpoint(client, detach, tmp_path):
    def pause(site):
        if site.steps == 20:
            eventually((tmp_path / "stopped").exists)

    train, folder = partial(tally, steps=300, before_step=pause), tmp_path / "checkpoint"
    settings = {"sync": "periodic", "checkpoint": folder, "detach": detach}
    with start_loop(train, 2, **settings) as run:
        next(run.rounds())
        run.stop()
        (tmp_path / "stopped").touch()
        assert attach_run(run.id).result() if detach else run.result()
    assert 0 < read_checkpoint(folder).snapshot.commit.rows < 600
    resumed = start_loop(train, 2, resume=True, **settings)
    assert resumed.result()["0"].gt(0).all() and resumed.report.rows == 600


def test_a_worker_is_rid_of_the_model_without_a_collection_of_cycles(client):
    def train(site):
        gc.disable()
        torch.optim.SGD(network().parameters())  # the first one's imports leave cycles
        get_worker().shared = weakref.ref(tally(site))

    def is_gone(dask_worker):
        return getattr(dask_worker, "shared", lambda: None)() is None

    try:
        start_loop(train, 2).result()
        eventually(lambda: all(client.run(is_gone).values()), seconds=5)
    finally:
        client.run(gc.enable)
