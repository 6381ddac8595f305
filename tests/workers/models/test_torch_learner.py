import pickle
import subprocess
import sys
from functools import partial

import cloudpickle
import numpy as np
import pytest

from driftsync.coordinator import start_run
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.trainer import BatchError

from .driving import table

torch = pytest.importorskip("torch")
nn, cross_entropy = torch.nn, torch.nn.functional.cross_entropy
SGD = partial(torch.optim.SGD, lr=0.1)


def learner(module, loss=cross_entropy, optimizer=SGD, scheduler=None):
    from driftsync.workers import TorchLearner

    return TorchLearner(module, loss, optimizer, scheduler)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(7, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))


def batches(site=0, count=20):
    X, y = table(3, rows=2000, dtype=np.float32)
    starts = range(site * 1000, site * 1000 + 25 * count, 25)
    return [(X[i : i + 25], y[i : i + 25]) for i in starts]


def simulate(model, *sites, **settings):
    sources = [partial(list, site) for site in sites]
    return start_run(model, sources, backend="simulator", **settings)


@pytest.mark.parametrize("instance", [True, False])
def test_one_site_trains_as_a_plain_loop_does_and_leaves_the_users_module_alone(instance):
    module, oracle, make = network(), network(), partial(torch.optim.SGD, lr=0.1, momentum=0.9)
    model = learner(module, optimizer=make(module.parameters()) if instance else make)
    run = simulate(
        pickle.loads(pickle.dumps(model)) if instance else model, batches(), sync="periodic"
    )
    result, optimizer, losses = run.result().module, make(oracle.parameters()), []
    for X, y in batches():
        optimizer.zero_grad()
        loss = cross_entropy(oracle(torch.tensor(X)), torch.tensor(y))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    torch.testing.assert_close(result.state_dict(), oracle.state_dict())
    reported = [summary.loss for summary in run.report.history if summary.loss is not None]
    np.testing.assert_allclose(reported, losses, rtol=1e-4)
    torch.testing.assert_close(module.state_dict(), network().state_dict(), atol=0, rtol=0)
    assert (module.training, result.training) == (True, False)


def test_buffers_are_averaged_but_neither_watched_nor_corrected():
    module = nn.Sequential(nn.BatchNorm1d(7, momentum=None), nn.Linear(7, 3))
    still = learner(module, optimizer=partial(torch.optim.SGD, lr=0))
    low, high = ([(X + shift, y) for X, y in batches()] for shift in (100, 300))
    run = simulate(still, low, high, correction=True)
    norm = run.result().module[0]
    np.testing.assert_allclose(norm.running_mean, 200, atol=0.5)
    assert (norm.num_batches_tracked.item(), norm.num_batches_tracked.dtype) == (20, torch.int64)
    assert max(summary.drift for summary in run.report.history) == 0


def test_frozen_tied_and_constant_tensors_stay_as_they_are():
    module = nn.Sequential(nn.Linear(7, 3), nn.BatchNorm1d(3), nn.Linear(3, 3), nn.Linear(3, 3))
    module[:2].requires_grad_(False)
    module[1].eval()
    module[3].weight = module[2].weight
    module.register_buffer("mask", torch.tensor([0, -torch.inf]))
    module.register_buffer("salt", torch.tensor(2**40 + 1))
    module.register_buffer("flags", torch.tensor([True, False]))
    model = learner(module)
    assert model.n_weights == 9 + 3 + 3
    result = simulate(model, batches(0), batches(1)).result().module
    assert result[3].weight is result[2].weight
    before, after = module.state_dict(), result.state_dict()
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {"2.weight", "2.bias", "3.weight", "3.bias"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_module_trains_in_its_own_precision(dtype):
    run = simulate(learner(network().to(dtype)), batches(0), batches(1), sync="periodic", period=5)
    assert run.result().module[0].weight.dtype == dtype
    assert run.state().dtype == (np.float64 if dtype == torch.float64 else np.float32)
    losses = [summary.loss for summary in run.report.history if summary.loss is not None]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize(
    "form",
    [
        lambda X, y: [torch.tensor(X), torch.tensor(y)],
        lambda X, y: (X.tolist(), y.tolist()),
        lambda X, y: (X.astype(float)[::-1], np.broadcast_to(y, y.shape)[::-1]),
        lambda X, y: ((X,), y),
        lambda X, y: ({"input": X}, y),
        lambda X, y: {"input": X, "labels": y},
    ],
)
def test_ordinary_forms_of_a_batch_train_alike(form):
    plain, other, (batch,) = learner(network()), learner(network()), batches(count=1)
    assert other.learn(form(*batch)) == pytest.approx(plain.learn(batch))
    np.testing.assert_allclose(other.get_state(), plain.get_state(), atol=1e-6)
    assert make_trainer(other).prepare(form(*batch))[1] == 25


def test_an_optimiser_that_evaluates_many_times_reports_the_first_loss():
    model, (batch,) = learner(network(), optimizer=torch.optim.LBFGS), batches(count=1)
    assert model.learn(batch) == learner(network()).learn(batch)


def test_sites_on_a_cluster_learn_together(client):
    sources = [partial(list, batches(site, 40)) for site in range(2)]
    module = start_run(learner(network()), sources, client=client).result().module
    X, y = table(3, rows=2000, dtype=np.float32)
    assert (module(torch.tensor(X)).argmax(1).numpy() == y).mean() > 0.75


def test_a_worker_keeps_its_generators_seed(client):
    def seed_after_a_step(pickled):
        import torch

        torch.manual_seed(123)
        pickle.loads(pickled).learn((np.ones((1, 2)), [0]))
        return torch.initial_seed()

    seeds = client.run(seed_after_a_step, cloudpickle.dumps(learner(nn.Linear(2, 2))))
    assert set(seeds.values()) == {123}


def with_a_schedule_and_hooks():
    """Each of them changes the result, and two of them refer to the module."""
    module = network()
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

    def clip(*arguments):
        nn.utils.clip_grad_norm_(module.parameters(), 0.2)

    def shrink(*arguments):
        module[3].bias.detach().mul_(0.5)

    optimizer.register_step_pre_hook(clip)
    optimizer.register_step_post_hook(shrink)
    module[0].weight.register_hook(lambda gradient: 3 * gradient)
    return module, cross_entropy, optimizer, scheduler


def plain_loop(module, loss, optimizer, scheduler):
    for X, y in batches():
        optimizer.zero_grad()
        loss(module(torch.tensor(X)), torch.tensor(y)).backward()
        optimizer.step()
        scheduler.step()
    return module.state_dict()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["simulator", "dask"])
def test_a_scheduler_and_hooks_act_as_in_a_plain_loop(backend, client):
    model, sources = learner(*with_a_schedule_and_hooks()), [partial(list, batches())]
    result = start_run(model, sources, backend=backend, sync="once").result()
    torch.testing.assert_close(result.module.state_dict(), plain_loop(*with_a_schedule_and_hooks()))
    torch.testing.assert_close(model.module.state_dict(), network().state_dict(), atol=0, rtol=0)


def test_a_replacements_scheduler_starts_where_its_site_stands():
    halving = partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    trainer = make_trainer(learner(network(), cross_entropy, SGD, halving))
    trainer.start_at(3)
    assert trainer.model(trainer.get_state(), 0).scheduler.get_last_lr() == [0.1 / 8]


def test_a_scheduler_that_was_not_passed_is_pointed_out():
    module, loss, optimizer, _ = with_a_schedule_and_hooks()
    with pytest.warns(RuntimeWarning, match="pass it as scheduler="):
        learner(module, loss, optimizer)


def test_a_function_that_does_not_refer_to_the_module_is_shared_with_its_copies():
    calls = []
    model = learner(network(), lambda output, y: calls.append(1) or cross_entropy(output, y))
    simulate(model, batches()).result()
    assert len(calls) == 20


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_module_is_refused_rather_than_left_untrained():
    with pytest.raises(TypeError, match="TorchScript"):
        simulate(learner(torch.jit.script(network())), batches())


class WithOwnLoss(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.inner, self.wrap = network(), wrap

    def forward(self, input, labels):
        return self.wrap(output := self.inner(input), cross_entropy(output, labels))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda output, loss: loss,
        lambda output, loss: (output, loss),
        lambda output, loss: {"logits": output, "loss": loss},
    ],
)
def test_a_module_may_compute_its_own_loss(wrap):
    ((X, y),) = batches(count=1)
    expected = learner(network()).learn((X, y))
    assert learner(WithOwnLoss(wrap), None).learn({"input": X, "labels": y}) == expected
    assert learner(WithOwnLoss(wrap), None).learn((X, y)) == expected


def test_a_module_that_returns_no_loss_is_named():
    with pytest.raises(BatchError, match="must return its loss"):
        learner(network(), None).learn({"input": np.ones((2, 7))})


def loader_of(site, **options):
    X, y = (torch.tensor(np.concatenate(part)) for part in zip(*batches(site), strict=True))
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), 25, **options)


def test_a_data_loader_is_a_source(client):
    sources = [loader_of(0, num_workers=1), loader_of(1)]
    found = start_run(learner(network()), sources, sync="once").result()
    expected = simulate(learner(network()), batches(0), batches(1), sync="once").result()
    torch.testing.assert_close(found.module.state_dict(), expected.module.state_dict())
    alone = start_run(learner(network()), loader_of(0), backend="simulator", passes=2)
    assert alone.result() and (alone.report.sites, alone.report.rows) == (1, 1000)


@pytest.mark.parametrize("rows", [33, 65, 129, 66])
def test_fed_rows_leave_no_minibatch_of_one(rows):
    run = start_run(learner(network()), backend="simulator")
    run.feed(*table(3, rows=rows, dtype=np.float32))
    run.stop()
    assert run.result() and run.report.rows == rows


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_reaches_the_workers_and_trains(norm, client):
    def normed():
        module = network()
        norm(module[0])
        return module

    sources, oracle = [partial(list, batches())], normed()
    result = start_run(learner(normed()), sources, sync="once").result().module
    optimizer = SGD(oracle.parameters())
    constant = torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0)
    expected = plain_loop(oracle, cross_entropy, optimizer, constant)
    torch.testing.assert_close(result.state_dict(), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([nn.Linear], "instance of torch.nn.Module"),
        ([network(), nn.MSELoss], "loss must be"),
        ([nn.LazyLinear(3)], "lazy layers"),
        ([nn.ReLU()], "no parameters to train"),
        ([network(), cross_entropy, "adam"], "optimizer must be"),
        ([network(), cross_entropy, SGD, "cosine"], "scheduler must be"),
        ([network(), cross_entropy, SGD, torch.optim.lr_scheduler.ReduceLROnPlateau], "a score"),
        ([network(), cross_entropy, SGD(network().parameters())], "aren't the module's"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        learner(*arguments)


@pytest.mark.parametrize(
    ("batch", "message"), [(np.ones((2, 7)), r"must be \(X, y\)"), (([[1]], ["a"]), "of numbers")]
)
def test_a_bad_batch_is_refused(batch, message):
    with pytest.raises(BatchError, match=message):
        learner(network()).learn(batch)


@pytest.mark.parametrize("count", [0, 1.5, 10**6])
def test_a_count_of_weights_must_lie_within_the_state(count):
    model = learner(network())
    model.n_weights = count
    with pytest.raises(ValueError, match="n_weights must be an integer from 1"):
        make_trainer(model)


def test_without_torch_the_import_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; from driftsync.workers import TorchLearner"
    failed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "driftsync[torch]" in failed.stderr.splitlines()[-1]
