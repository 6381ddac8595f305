import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from driftsync.common.errors import InputError
from driftsync.coordinator import load_policy, load_run, train_policy

from .simple_envs import TINY, Aim, Linear, Noise

SEEN = np.linspace(-1, 1, 5)[:, None]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, heard = tmp_path_factory.mktemp("run"), []
    options = TINY | {"eval_every": 32, "threshold": 0.005}
    policy = train_policy(Aim, steps=192, out=folder, on_metrics=heard.append, **options)
    return policy, folder, heard


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained[1], tmp_path / "run")


def resume(run, env=Aim, **changes):
    return train_policy(env, out=run, resume=True, backend="simulator", **changes)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_loaded_policy_has_the_same_actions_and_report(trained):
    policy, folder, heard = trained
    loaded = load_policy(folder)
    np.testing.assert_array_equal(loaded(SEEN), policy(SEEN))
    assert loaded.report == policy.report
    assert list(loaded.report.history) == heard
    assert (loaded.algo, loaded.action_space) == ("ppo", Aim.action_space)


def test_the_best_policy_is_that_of_the_best_evaluation_and_the_last_is_kept_too(trained):
    policy, folder, heard = trained
    evaluations = {m.steps: m.evaluation for m in heard if m.evaluation is not None}
    assert policy.report.best_steps == max(evaluations, key=evaluations.get) < 192
    assert (load_policy(folder, "last")(SEEN) != policy(SEEN)).any()
    with pytest.raises(ValueError, match='"best" or "last"'):
        load_policy(folder, "first")


def test_a_run_is_found_in_the_home_folder(trained, run, monkeypatch):
    monkeypatch.setenv("HOME", str(run.parent))
    assert load_policy("~/run").report == trained[0].report


@pytest.mark.parametrize("changes", [{}, {"steps": 64}])
def test_resuming_a_finished_run_trains_no_more(run, changes):
    before = load_policy(run, "last")
    report = resume(run, **changes).report
    assert (report.steps, report.updates) == (192, before.report.updates)
    np.testing.assert_array_equal(load_policy(run, "last")(SEEN), before(SEEN))


def test_a_run_goes_on_with_more_steps_after_a_kill_cut_a_line(trained, run):
    earlier = trained[0].report
    (run / "result.json").unlink()
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"seconds": 1')
    assert load_policy(run).report is None
    report = resume(run, steps=256).report
    assert (report.steps, report.updates, report.episodes) == (256, 64, 64)
    assert report.history[: len(earlier.history)] == earlier.history
    assert report.bytes > earlier.bytes
    assert load_policy(run).report == report


def test_an_interrupted_run_is_saved_and_resumed(tmp_path):
    def interrupt(metrics):
        if not heard:
            heard.append(metrics)
            raise KeyboardInterrupt

    heard = []
    with pytest.raises(KeyboardInterrupt) as caught:
        train_policy(Aim, steps=320, out=tmp_path, on_metrics=interrupt, threshold=0.005, **TINY)
    report = caught.value.policy.report
    assert report.interrupted
    assert report.steps < 320
    assert load_policy(tmp_path).report == report
    report = resume(tmp_path).report
    assert (report.steps, report.updates, report.interrupted) == (320, 80, False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gamma": 0.125, "sites": 3}, "sites was 2 and is 3; gamma was .* and is 0.125"),
        ({"algo": "apex"}, "the run is of ppo, not apex"),
        ({"env": Noise}, "the policy is for the spaces"),
        ({"network": Linear}, "can't resume .*network"),
        ({"network_kwargs": {"activation": "relu"}}, "can't resume .*network_kwargs"),
    ],
)
def test_resuming_as_another_run_is_refused_and_changes_nothing(run, changes, message):
    before = contents(run)
    with pytest.raises(InputError, match=message):
        resume(run, **changes)
    assert contents(run) == before


def test_resuming_on_another_environment_with_the_same_spaces_is_refused(tmp_path):
    train_policy({"id": "CartPole-v1", "max_episode_steps": 5}, steps=64, out=tmp_path, **TINY)
    with pytest.raises(InputError, match=r"environment is .*max_episode_steps.*, not CartPole-v1"):
        train_policy("CartPole-v1", out=tmp_path, resume=True, **TINY)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PK")])
def test_resuming_without_a_whole_checkpoint_is_refused_and_changes_nothing(run, damage):
    damage(run / "checkpoint.npz")
    before = contents(run)
    with pytest.raises(InputError, match=r"checkpoint\.npz"):
        resume(run, steps=256)
    assert contents(run) == before


def test_a_folder_that_holds_something_is_left_alone(run, tmp_path):
    before = contents(run)
    for out, message in (run, "holds a run"), (tmp_path, "isn't empty"), (run / "run.json", "file"):
        with pytest.raises(InputError, match=message):
            train_policy(Aim, out=out, **TINY)
    with pytest.raises(InputError, match="there is no run directory"):
        resume(tmp_path / "absent")
    assert contents(run) == before
    assert list(tmp_path.iterdir()) == [run]


def test_a_run_that_is_going_can_be_loaded_but_not_written_to(tmp_path):
    def intrude(metrics):
        with pytest.raises(InputError, match="is still going"):
            resume(tmp_path)
        if metrics.evaluation is not None:
            reports.append(load_policy(tmp_path).report)

    reports = []
    train_policy(Aim, steps=32, out=tmp_path, on_metrics=intrude, **TINY)
    assert reports == [None]


@pytest.mark.parametrize("name", ["run.json", "best.npz", "result.json", "metrics.jsonl"])
def test_a_damaged_file_is_named(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:40] + b"\n")
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load_policy(run)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "format version 3, .* upgrade driftsync"),
        ({"settings": {"gamma": 7}}, "run.json is damaged .*gamma"),
        ({"action_space": {"Ball": {}}}, "run.json is damaged"),
        ({"action_space": None}, "run.json is damaged"),
        ({"network": 5}, "run.json is damaged"),
        ({"network": "absent.module:Net"}, "can't import the run's network"),
        ({"network": "builtins:print"}, "isn't a class of torch module"),
        ({"network_kwargs": {"hidden": [9]}}, "it has changed since it was trained"),
        ({"network_kwargs": {"width": 9}}, "can't load the policy .*width"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(run, changes, message):
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | changes))
    with pytest.raises(InputError, match=message):
        load_policy(run)


def test_each_loader_points_to_the_other(run):
    with pytest.raises(InputError, match="open it with load_policy"):
        load_run(run)
    with pytest.raises(InputError, match="open it with load_run"):
        load_policy(Path(__file__).parents[2] / "formats" / "version_1" / "run")


def test_tensorboard_reads_the_metrics_back(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(InputError, match="need a folder"):
        train_policy(Aim, tensorboard=True, **TINY)
    history = train_policy(Aim, steps=128, out=tmp_path, tensorboard=True, **TINY).report.history
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in "evaluation", "episode_return", "bytes":
        wanted = [(m.steps, getattr(m, name)) for m in history if getattr(m, name) is not None]
        np.testing.assert_allclose([(e.step, e.value) for e in events.Scalars(name)], wanted, 1e-6)
