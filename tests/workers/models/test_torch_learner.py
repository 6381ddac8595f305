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


def learner(module, loss=cross_entropy, optimizer=SGD):
    from driftsync.workers import TorchLearner

    return TorchLearner(module, loss, optimizer)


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


def test_workers_that_were_seeded_alike_drop_different_units(client):
    def step(pickled):
        import torch

        torch.manual_seed(0)
        model = pickle.loads(pickled)
        model.learn((np.ones((1, 200)), [0]))
        return model.get_state()

    pickled = cloudpickle.dumps(learner(nn.Sequential(nn.Dropout(), nn.Linear(200, 2))))
    first, second = client.run(step, pickled).values()
    assert (first != second).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([nn.Linear], "instance of torch.nn.Module"),
        ([network(), nn.MSELoss], "loss must be"),
        ([nn.LazyLinear(3)], "lazy layers"),
        ([nn.ReLU()], "no parameters to train"),
        ([network(), cross_entropy, "adam"], "optimizer must be"),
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
