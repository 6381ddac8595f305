"""A user's own loop, in the simulator."""

import itertools
import random
import sys
import threading
from functools import cache, partial

import numpy as np
import pytest
import torch
from torch import nn

from driftsync.coordinator import RunError, start_loop
from driftsync.workers import current_site
from driftsync.workers.loops import layout
from tests.coordinator.loops.loops import error_of, fit, network, regression, rows, simulate, tally


def loaded(model, run):
    model.load_state_dict(run.result())
    return model


def test_one_site_trains_as_the_plain_loop_does():
    def train(site):
        torch.manual_seed(0)
        model = nn.Sequential(network(), nn.Dropout(0.1), nn.BatchNorm1d(1))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
        site.share(model, optimizer)
        for number, (X, y) in enumerate(rows(0, 40)):
            nn.functional.mse_loss(model(X), y).backward()
            if number % 2:  # gradients add up over two batches
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        return model.state_dict()

    run = simulate(train, 1)
    torch.testing.assert_close(run.result(), dict(train(current_site())))
    assert run.report.rows == current_site().steps == 20


def test_averaging_after_every_step_is_gradient_descent_on_the_weighted_loss():
    def train(site):
        torch.manual_seed(site.index)
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        site.share(model, optimizer, weight=100 * (1 + 2 * site.index))
        fit(site, model, optimizer, 10)

    torch.manual_seed(0)
    oracle = network()
    optimizer = torch.optim.SGD(oracle.parameters(), lr=0.1)
    for batches in zip(rows(0, 10), rows(1, 10), strict=True):
        optimizer.zero_grad()
        first, second = (nn.functional.mse_loss(oracle(X), y) for X, y in batches)
        (first / 4 + second * 3 / 4).backward()
        optimizer.step()
    torch.testing.assert_close(simulate(train, sync="periodic").result(), dict(oracle.state_dict()))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"compression": "topk"},
        {"compression": "int8", "threshold": 0.1, "safe_function": "norm"},
        {"safe_function": lambda x, E, T: np.abs(x).max() - T / 3, "correction": True},
        {"sync": "periodic", "period": 5, "max_lag": 2, "momentum": 0.3},
        {"sync": "once"},
    ],
)
def test_sites_learn_together_under_any_settings(settings):
    assert error_of(loaded(network(), simulate(regression, 3, **settings))) < 0.3


def test_sites_start_from_site_0s_model_with_its_frozen_layers():
    starts = []

    def train(site):
        torch.manual_seed(site.index)
        model = network()
        model[0].requires_grad_(False)
        site.share(model, torch.optim.SGD(model.parameters()))
        starts.append(model.state_dict())

    result = simulate(train, 3).result()
    torch.manual_seed(0)
    torch.testing.assert_close([result, *starts], [network().state_dict()] * 4)


def test_sites_may_take_different_numbers_of_steps():
    run = simulate(lambda site: regression(site, steps=[200, 5, 0][site.index]), 3)
    assert error_of(loaded(network(), run)) < 0.15
    assert run.report.site_rows == {0: 200, 1: 5, 2: 0}


def test_a_site_that_ended_long_ago_does_not_slow_the_others():
    def train(site):
        model = nn.ParameterList([torch.zeros(1)])
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        site.share(model, optimizer)
        (-model[0]).backward()
        for _ in range([1000, 10][site.index]):
            optimizer.step()

    assert 950 < simulate(train).result()["0"] <= 1000


def test_finish_gives_every_site_the_result_and_later_logs_reach_the_report():
    ends = []

    def train(site):
        model = tally(site, steps=20)
        site.finish()
        ends.append(model.state_dict())
        site.log(score=site.index + 0.5)

    run = simulate(train, compression="topk")
    result = run.result()
    torch.testing.assert_close(ends, [result] * 2, atol=0, rtol=0)
    assert run.report.site_logs == {0: {"score": 0.5}, 1: {"score": 1.5}}


def test_a_round_has_the_means_of_what_was_logged():
    def log(site):
        site.log(loss=torch.tensor(float(site.steps)), index=site.index)

    run = simulate(partial(tally, steps=8, before_step=log), sync="periodic", period=4)
    first, second, *_ = run.rounds()
    assert (first.loss, second.loss, second.site_loss) == (1.5, 5.5, {0: 5.5, 1: 5.5})
    assert (first.logs, first.site_logs[1]) == (
        {"loss": 1.5, "index": 0.5},
        {"loss": 1.5, "index": 1},
    )


def test_the_global_generators_are_left_alone():
    def draws():
        return torch.rand(1).item(), np.random.rand(), random.random()

    def seed(number):
        torch.manual_seed(number), np.random.seed(number), random.seed(number)

    def train(site):
        seed(site.index)
        found[site.index] = []
        tally(site, steps=3, before_step=lambda site: found[site.index].append(draws()))

    found = {}
    seed(7)
    simulate(train).result()
    found[7] = [draws() for _ in range(3)]
    for number in 0, 1, 7:
        seed(number)
        assert found[number] == [draws() for _ in range(3)]


def test_an_unseeded_loop_repeats_with_the_runs_seed():
    def train(site):
        model = network()
        site.share(model, optimizer := torch.optim.SGD(model.parameters(), lr=0.1))
        fit(site, model, optimizer, 5)

    first, again, other = (simulate(train, random_state=s).result()["0.bias"] for s in (1, 1, 2))
    assert first.equal(again) and not first.equal(other)


def tied():
    model = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 1))
    model[2].weight = model[0].weight
    return model


def normed(norm):
    model = network()
    norm(model[0])
    return model


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        tied,
        lambda: network().bfloat16(),
        lambda: network().double(),
        partial(normed, nn.utils.weight_norm),
        partial(normed, nn.utils.parametrizations.weight_norm),
    ],
)
def test_unusual_models_learn_and_keep_their_dtypes(make):
    run, model = simulate(partial(regression, make=make)), make()
    dtypes = {name: tensor.dtype for name, tensor in run.result().items()}
    assert dtypes == {name: tensor.dtype for name, tensor in model.state_dict().items()}
    assert error_of(loaded(model, run)) < 0.3
    assert len(run.state()) == sum(weight.numel() for weight in model.parameters())


def test_several_optimisers_make_one_step():
    def train(site):
        model = network()
        optimizers = [torch.optim.SGD(layer.parameters(), lr=0.1) for layer in model[::2]]
        site.share(model, optimizers)
        for X, y in rows(site.index, 60):
            model.zero_grad()
            with torch.autocast("cpu"):
                nn.functional.mse_loss(model(X), y).backward()
            for optimizer in optimizers:
                optimizer.step()

    run = simulate(train)
    assert error_of(loaded(network(), run)) < 0.3
    assert run.report.rows == 120


def with_a_frozen_base(site, seed):
    torch.manual_seed(seed(site))
    model = nn.Sequential(nn.Linear(5, 2000).requires_grad_(False), nn.Linear(2000, 1))
    site.share(model, optimizer := torch.optim.SGD(model.parameters(), lr=1e-4))
    fit(site, model, optimizer, 3)


def test_a_large_frozen_part_never_travels(monkeypatch):
    monkeypatch.setattr(layout, "MOST_FROZEN_BYTES", 10_000)
    run = simulate(partial(with_a_frozen_base, seed=lambda site: 0))
    assert (list(run.result()), len(run.state())) == (["1.weight", "1.bias"], 2001)
    with pytest.raises(RunError, match=r"site 1 .*0\.weight isn't trained, and has other values"):
        simulate(partial(with_a_frozen_base, seed=lambda site: site.index)).result()


def test_a_random_frozen_head_on_a_large_base_becomes_site_0s(monkeypatch):
    def train(site):
        torch.manual_seed(0)
        base = nn.Linear(5, 2000).requires_grad_(False)
        torch.manual_seed(site.index)
        model = nn.Sequential(base, nn.Linear(2000, 4), nn.Linear(4, 1).requires_grad_(False))
        site.share(model, torch.optim.SGD(model.parameters()))
        heads.append(model[2].weight)

    heads = []
    monkeypatch.setattr(layout, "MOST_FROZEN_BYTES", 10_000)
    result = simulate(train).result()
    assert "0.weight" not in result and [result["2.weight"].equal(h) for h in heads] == [True] * 2


def unfreezes(site):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    model[0].requires_grad_(False)
    site.share(model, optimizer)
    model[0].requires_grad_(True)
    fit(site, model, optimizer, 5)


def with_another_optimiser(site, tell=False):
    model = network()
    site.share(model, torch.optim.Adam(model.parameters()))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if tell:
        site.share(model, optimizer)
    fit(site, model, optimizer)


def test_a_loop_may_change_optimisers():
    run = simulate(partial(with_another_optimiser, tell=True))
    assert error_of(loaded(network(), run)) < 0.3 and run.report.rows == 120


def test_a_step_that_calls_its_base_classs_counts_once():
    class Twice(torch.optim.SGD):
        def step(self):
            super().step()

    def train(site):
        model = network()
        torch.optim.SGD(model.parameters())  # from now on torch has hooks around SGD's step too
        site.share(torch.compile(model), optimizer := Twice(model.parameters(), lr=0.1))
        fit(site, model, optimizer)

    run = simulate(train)
    assert error_of(loaded(network(), run)) < 0.3 and run.report.rows == 120


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model[0].weight.data.mul_(2), "0.weight has changed"),
        (lambda model: model.__setitem__(2, nn.Linear(8, 1)), "2.weight was replaced"),
    ],
)
def test_a_change_that_the_result_lacks_is_pointed_out(change, message, caplog):
    def train(site):
        model = network()
        model[0].requires_grad_(False)
        site.share(model, torch.optim.SGD(model.parameters()))
        change(model)

    assert simulate(train).result() and message in caplog.text


def shares(*arguments, **keywords):
    def train(site):
        model = nn.Linear(1, 1)
        site.share(*arguments or (model, torch.optim.SGD(model.parameters())), **keywords)

    return train


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda site: None, "without calling site.share"),
        (lambda site: site.finish(), "call share first"),
        (lambda site: sys.exit(3), r"sys.exit\(3\)"),
        (lambda site: site.log(loss=torch.ones(2)), r"loss is a Tensor of shape \(2,\)"),
        (lambda site: (tally(site), tally(site)), "share was called before"),
        (with_another_optimiser, "SGD that share wasn't given"),
        (partial(regression, make=cache(network)), "has shared this very model"),
        (shares(weight=0), "weight must be"),
        (shares(network(), "adam"), "optimizer must be"),
        (shares("model", torch.optim.SGD(network().parameters())), "torch.nn.Module"),
        (shares(network(), torch.optim.SGD(network().parameters())), "aren't the module's"),
        (
            lambda site: regression(site, partial(nn.Linear, 5, 1, not site.index)),
            "bias is missing",
        ),
        (unfreezes, r"0\.weight has changed, but isn't shared"),
        (lambda site: tally(site, before_step=lambda site: 1 / (site.steps - 3)), "division by"),
        (lambda site: (tally(site), site.finish(), 1 / 0), "division by"),
    ],
)
def test_a_mistake_ends_the_run_with_its_cause_and_leaves_no_thread(train, message):
    before = threading.active_count()
    with pytest.raises(RunError, match=message):
        simulate(train).result()
    assert threading.active_count() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": "script.py"}, "train must be a function"),
        ({"n_sites": 0}, "n_sites must be"),
        ({"batch_size": 64}, "batch_size has no effect"),
        ({"treshold": 1}, "treshold"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        start_loop(**{"train": tally, "n_sites": 2, "backend": "simulator"} | arguments)


def test_stop_ends_an_endless_loop_even_one_that_catches_errors():
    ended = []

    def train(site):
        model = network()
        site.share(model, optimizer := torch.optim.SGD(model.parameters()))
        try:
            while True:
                try:
                    optimizer.step()
                except Exception:
                    ended.append("wrongly")
        finally:
            ended.append(site.index)

    run = simulate(train)
    next(run.rounds())
    with pytest.raises(RuntimeError, match="none can be added"):
        run.add_site(list)
    run.stop()
    assert run.result() and ended == [0, 1]


def stopped_early(train, folder):
    run = simulate(train, checkpoint=folder, sync="periodic")
    list(itertools.islice(run.rounds(), 5))
    run.stop()
    run.result()
    return partial(simulate, checkpoint=folder, sync="periodic", resume=True)


def test_a_resumed_run_has_each_step_once(tmp_path, caplog):
    resume = stopped_early(tally, tmp_path)
    assert resume(tally).result()["0"].eq(0.5).all()
    assert resume(lambda site: 1 / 0).result()["0"].eq(0.5).all()  # nothing is left to run
    assert not caplog.messages


def test_a_resumed_run_keeps_its_frozen_values_and_refuses_another_model(tmp_path):
    def train(site, seed=0, make=network):
        torch.manual_seed(seed)
        model = make()
        model[0].requires_grad_(False)
        site.share(model, optimizer := torch.optim.SGD(model.parameters(), lr=0.1))
        fit(site, model, optimizer, 20)

    resume = stopped_early(train, tmp_path)
    with pytest.raises(RunError, match="must share the same model"):
        resume(partial(train, make=tied)).result()
    whole = simulate(train, sync="periodic").result()
    torch.testing.assert_close(resume(partial(train, seed=1)).result(), whole)


def test_a_resumed_loop_that_ignores_its_steps_is_told(tmp_path, caplog):
    def train(site):
        model = network()
        site.share(model, optimizer := torch.optim.SGD(model.parameters()))
        for _ in range(10):
            optimizer.step()

    stopped_early(train, tmp_path)(train).result()
    assert "should skip site.steps" in caplog.messages[0]


def test_current_site_is_the_loops_own_and_otherwise_a_lone_one():
    def train(site):
        assert current_site() is site
        tally(site, steps=2)

    simulate(train).result()
    for _ in range(2):
        site = current_site()
        assert tally(site, steps=3)[0].eq(1).all()
        site.finish()
        assert (site.index, site.count, site.steps) == (0, 1, 3)


@pytest.mark.parametrize(("first", "second"), [(3, None), (None, 3), (5, 3)])
def test_a_sites_weight_is_the_last_one_given(first, second):
    def train(site):
        model = nn.ParameterList([torch.zeros(1)])
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for weight in first, second:
            site.share(model, optimizer, weight if site.index else None)
        (-site.index * model[0]).backward()
        optimizer.step()

    assert simulate(train, sync="once").result()["0"] == 3 / 4


def test_a_long_period_is_not_cut_short_after_a_few_seconds():
    """In the simulator, these steps take ten seconds."""
    train, period = partial(tally, steps=1000), {"sync": "periodic", "period": 1000}
    whole, cut = simulate(train, **period), simulate(train, max_round_seconds=5, **period)
    assert next(whole.rounds()).rows == 2000 > next(cut.rounds()).rows
