"""What a run does, on the simulator and on Dask alike."""

import itertools
import pickle
import time
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier, SGDRegressor

from driftsync.coordinator import RunError, start_run
from driftsync.coordinator.runs.base.settings import RunSettings
from driftsync.coordinator.runs.launch import start_on_shares
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import ArrayPart, Rows, Share
from tests.learners import (
    Tally,
    Walker,
    Witness,
    linear_source,
    numbered_shares,
    numbered_source,
)

LOGISTIC = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.01, shuffle=False)

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def on_shares(learner, shares, client=None, backend="simulator", classes=None, **settings):
    return start_on_shares(
        make_trainer(learner, classes),
        shares,
        RunSettings(backend=backend, **settings),
        client=client,
        sample=shares[0].parts[0].load()[:0],
        began=time.monotonic(),
    )


@pytest.mark.parametrize("sync", ["fgm", "periodic", "once"])
@pytest.mark.parametrize(
    "sizes",
    [[100], [70, 0, 50], [3, 2], [2000, 2], [90, 91, 92, 93, 94]],
    ids=["one site", "an empty site", "less than a minibatch", "1000 to 1", "five sites"],
)
def test_every_row_is_trained_on_once_per_pass(where, sizes, sync):
    shares = numbered_shares(sizes)
    run = on_shares(
        Tally(sum(sizes)), shares, sync=sync, period=2, passes=2, correction=False, **where
    )
    # An empty site counts in the mean only until the coordinator hears that it is empty.
    state, k = run.result().state, np.count_nonzero(sizes)
    assert ((2 / len(sizes) - 1e-9 <= state) & (state <= 2 / k + 1e-9)).all()
    assert run.report.site_rows == {site: 2 * size for site, size in enumerate(sizes)}


def test_corrections_cancel_in_the_mean_when_sites_take_equal_steps(where):
    shares = numbered_shares([500, 300, 100])
    run = on_shares(Tally(900), shares, correction=True, sync="periodic", period=2, **where)
    assert run.result().state * 3 == pytest.approx(1, abs=1e-5)


def test_sources_of_any_length_all_reach_the_model(where):
    sources = [numbered_source(0, 90), numbered_source(90, 90), numbered_source(90, 100)]
    run = start_run(Witness(100), sources, **where)
    assert (run.result().counts() == 1).all()
    assert (run.report.rows, run.report.path) == (100, "learn")


def test_one_site_is_plain_partial_fit(where):
    plain = SGDClassifier(shuffle=False)
    run = start_run(plain, [linear_source(0)], classes=[0, 1], **where)
    for X, y in linear_source(0)():
        plain.partial_fit(X, y, classes=[0, 1])
    np.testing.assert_allclose(run.result().coef_, plain.coef_, rtol=1e-6)
    assert run.report.path == "kernel"


@pytest.mark.parametrize(("sync", "period"), [("periodic", 1), ("periodic", 7), ("once", 21)])
def test_the_baselines_are_plain_averaging(where, sync, period):
    data = [list(linear_source(seed, batches=21)()) for seed in range(3)]
    coef, intercept = np.zeros((1, 8)), np.zeros(1)
    for first in range(0, 21, period):
        models = [clone(LOGISTIC) for _ in data]
        for model, batches in zip(models, data, strict=True):
            model.coef_, model.intercept_ = coef.copy(), intercept.copy()
            for X, y in batches[first : first + period]:
                model.partial_fit(X, y, classes=[0, 1])
        coef = np.mean([model.coef_ for model in models], axis=0)
        intercept = np.mean([model.intercept_ for model in models], axis=0)
    shares = [Share([ArrayPart(Rows(*batch)) for batch in batches]) for batches in data]
    run = on_shares(
        LOGISTIC, shares, classes=[0, 1], sync=sync, period=period, shuffle=False, **where
    )
    np.testing.assert_allclose(run.result().coef_, coef, rtol=1e-6)
    assert (run.report.rounds, run.report.subrounds) == (21 // period, 0)


def test_targets_that_are_all_zero_give_a_model_of_zeros(where):
    X = np.random.default_rng(0).normal(size=(500, 4))
    run = on_shares(SGDRegressor(), [Share([ArrayPart(Rows(X, np.zeros(500)))])] * 2, **where)
    assert not run.result().coef_.any()
    assert (run.report.rows, run.report.rounds) == (1000, 2)


def line(rows):
    X = np.random.default_rng(rows).normal(size=(rows, 3))
    return Rows(X, X @ [1, 2, 3])


@pytest.mark.parametrize("sizes", [[100_000, 100], [10_000, 1000], [30_000, 10_000], [9000, 0]])
def test_unequal_shares_give_the_right_model(sizes):
    run = on_shares(
        SGDRegressor(learning_rate="constant"), [Share([ArrayPart(line(n))]) for n in sizes]
    )
    assert run.result().score(line(99).X, line(99).y) > 0.99


@pytest.mark.parametrize("sync", ["fgm", "once"])
def test_empty_sources_do_not_shrink_the_model(where, sync):
    rows = line(6400)
    batches = [(rows.X[i : i + 32], rows.y[i : i + 32]) for i in range(0, 6400, 32)]
    sources = [lambda: batches, list, list, list]
    run = start_run(SGDRegressor(learning_rate="constant"), sources, sync=sync, **where)
    assert run.result().coef_ == pytest.approx([1, 2, 3], rel=0.01)


def test_a_source_may_reuse_its_arrays(where):
    def source():
        X = np.empty((1, 1))
        for X[0, 0] in range(200):
            yield X, None

    assert (start_run(Witness(200), [source], **where).result().counts() == 1).all()


def test_a_start_that_the_user_has_bound_is_left_alone(where):
    def source(start, stop):
        return [(np.array([[row]]), None) for row in range(start, stop)]

    sources = [partial(source, start=0, stop=20), partial(source, start=20, stop=40)]
    assert (start_run(Witness(40), sources, **where).result().counts() == 1).all()


def test_stop_trains_on_all_that_was_taken_from_a_source_that_cannot_replay(where, tmp_path):
    def source():
        with (tmp_path / "taken").open("wb", buffering=0) as log:
            while log.write(b"."):
                yield np.ones(1)

    run = start_run(Walker(1), [source], **where)
    run.sync()
    assert run.state().shape == (1,)
    run.stop()
    assert run.result().state[0] == (tmp_path / "taken").stat().st_size


def test_an_os_error_keeps_its_class_and_its_fields(where, tmp_path):
    with pytest.raises(FileNotFoundError, match="site 0 failed") as caught:
        start_run(Walker(1), [(tmp_path / "absent").open], **where).result()
    assert caught.value.filename == str(tmp_path / "absent")


def test_summaries_add_up_to_the_report(where):
    sources = [linear_source(seed) for seed in range(3)]
    run = start_run(LOGISTIC, sources, classes=[0, 1], publish_estimate=True, **where)
    summaries, report = list(run.rounds()), run.report
    assert [summary.round for summary in summaries] == list(range(1, report.rounds + 1))
    assert sum(summary.subrounds for summary in summaries) == report.subrounds
    assert summaries[-1].rows == report.rows == 3 * 60 * 32
    assert summaries == list(report.history)
    assert summaries[0].estimate.shape == run.state().shape == (9,)
    losses = [summary.loss for summary in summaries if summary.loss]
    assert losses[-1] < losses[0] / 2
    assert report.bytes > report.rounds * 2 * 3 * 9 * 8


def test_an_endless_run_syncs_and_stops(where):
    run = start_run(Walker(2), [lambda: itertools.repeat(np.ones(1))] * 2, threshold=50, **where)
    next(run.rounds())
    run.sync()
    synced = run.state()
    assert run.report.rounds >= 2
    with pytest.raises(TimeoutError):
        run.result(timeout=0.05)
    run.stop()
    assert run.report.rows / 2 <= run.result().state[0] + 1e-6 <= run.report.rows + 1
    assert run.state()[0] >= synced[0] >= 1


def test_an_exception_at_a_site_names_the_site_and_keeps_its_class(where):
    def broken():
        yield np.ones(2)
        raise KeyError("no such sensor")

    run = start_run(Walker(2), [lambda: itertools.repeat(np.ones(2)), broken], **where)
    with pytest.raises(KeyError, match="site 1 failed: KeyError: 'no such sensor'") as caught:
        run.result()
    assert isinstance(caught.value, RunError)
    assert caught.value.__cause__.__traceback__ is not None
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(RunError):
        list(run.rounds())


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ((np.full((2, 8), np.nan), [0, 1]), "NaN"),
        ((np.ones((2, 8)), [0, 7]), "7"),
        ((np.ones((2, 5)), [0, 1]), "5"),
    ],
)
def test_a_bad_batch_is_named_with_its_site(where, batch, cause):
    good = linear_source(1, batches=3)
    sources = [linear_source(0), lambda: [*good(), batch]]
    with pytest.raises(ValueError, match=f"site 1 .*batch 3: .*{cause}"):
        start_run(LOGISTIC, sources, classes=[0, 1], **where).result()


def test_a_run_with_no_rows_says_so(where):
    with pytest.raises(RunError, match="no site has had a batch"):
        start_run(LOGISTIC, [list, list], classes=[0, 1], **where).result()


def test_a_users_safe_function_decides_the_rounds(where):
    def rounds(scale):
        def box(drift, estimate, radius):
            return np.abs(drift).max() - scale * radius

        run = start_run(LOGISTIC, [linear_source(0)], classes=[0, 1], safe_function=box, **where)
        run.result()
        return run.report.rounds

    assert rounds(1000) <= 3 < 20 < rounds(0.1)


def test_the_same_seed_gives_the_same_simulation_bit_for_bit():
    def state(seed):
        sources = [linear_source(site) for site in range(4)]
        run = start_run(LOGISTIC, sources, classes=[0, 1], backend="simulator", random_state=seed)
        return run.result().coef_.tobytes()

    assert state(1) == state(1) != state(2)


def test_rounds_of_one_minibatch_get_a_warning():
    sources = [linear_source(0)]
    run = start_run(LOGISTIC, sources, classes=[0, 1], threshold=1e-3, backend="simulator")
    with pytest.warns(RuntimeWarning, match="larger threshold"):
        run.result()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"threshold": 0}, "threshold must be .*above 0.*; got 0"),
        ({"sync": "often"}, "sync must be one of 'fgm', 'periodic', 'once'; got 'often'"),
        ({"passes": 1.5}, "passes must be an integer"),
        ({"treshold": 1}, "did you mean threshold"),
    ],
)
def test_a_wrong_setting_is_refused_with_what_is_allowed(setting, message):
    with pytest.raises((TypeError, ValueError), match=message):
        start_run(Walker(1), [list], **setting)


def test_a_source_must_be_callable():
    with pytest.raises(TypeError, match="source 0 must be a callable"):
        start_run(Walker(1), [[1, 2]])
