"""The table model's kernels, against the same model written with torch's autograd."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import sparse

from driftsync.protocol.safe_functions import BUILT_IN, Zone
from driftsync.workers.models import table_trainer
from driftsync.workers.models.rows import Block
from driftsync.workers.models.table_layout import KINDS, MEMBERS, UNITS, FeatureKind, NetworkInputs
from driftsync.workers.models.table_network import Architecture, TableParameters
from driftsync.workers.models.table_trainer import TableTrainer
from driftsync.workers.models.trainer import BatchError

ROWS, WIDTH = 24, 12
BOUNDS = [0, 5, 5, 16, ROWS]
#: Three numbers of which two are whitened, an offset, bins, and categories of which two are rare.
INPUTS = NetworkInputs(
    groups=np.array([0, 1, 2, 3, 4, 4, 4, 5, 5, 5, 5, 5]),
    kinds=np.array([0, 0, 0, FeatureKind.OFFSET, FeatureKind.BIN, FeatureKind.CATEGORY]),
    deep=np.array([1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 0, 0], bool),
    whitened=np.array([0, 2]),
    whitening=np.array([[1.2, -0.4], [-0.4, 0.9]]),
    squared_norm=11.0,  # at which the rates aren't scaled
)


def make(n_classes, units=16, **parameters):
    classes = np.arange(n_classes) if n_classes else None
    return TableTrainer(Architecture(INPUTS, classes, units), TableParameters(**parameters))


def batch(n_classes):
    random = np.random.default_rng(n_classes)
    X = random.normal(size=(ROWS, WIDTH)) * (random.random((ROWS, WIDTH)) < 0.6)
    y = random.integers(n_classes, size=ROWS) if n_classes else random.normal(size=ROWS)
    return sparse.csr_matrix(X, dtype=np.float32), y, random.choice([0, 0.5, 1, 3], ROWS)


def start(trainer, function="ball", correction=None, drift=0):
    estimate = trainer.initial_state()
    zone = Zone(function, estimate, 0.5, 0.1, trainer.weights)
    trainer.begin_round(zone, estimate + drift, correction, 0, 1)
    return zone


class Reference:
    """The model as table_layout.py and table_kernel.py describe it, in float64."""

    def __init__(self, trainer):
        s = self.layout = trainer.architecture.layout
        self.state = torch.tensor(trainer.initial_state(), dtype=torch.float64)
        self.groups = torch.tensor([*INPUTS.groups, len(INPUTS.kinds)])
        self.kinds = torch.tensor([*INPUTS.kinds, FeatureKind.CONSTANT])[self.groups]
        self.deep = torch.tensor([*INPUTS.deep, True])
        self.cuts = s.output, s.linear, s.gates, s.hidden_sums, s.output_sums, s.linear_sums

    def arrays(self, state):
        hidden, output, linear, gates, *sums = state.tensor_split(
            [*self.cuts, self.layout.gate_sums]
        )
        units = self.layout.blocks, MEMBERS, UNITS
        hidden, output = (
            hidden.view(self.deep.sum(), *units),
            output.view(self.layout.outputs, *units),
        )
        return hidden, output, linear.view(WIDTH + 1, -1, MEMBERS), gates, sums

    def outputs(self, state, row):
        """Shaped (outputs, members)."""
        hidden, output, linear, gates, _ = self.arrays(state)
        x = torch.tensor([*row, 1.0], dtype=torch.float64)
        x[INPUTS.whitened] = x[INPUTS.whitened] @ torch.tensor(INPUTS.whitening)
        is_offset = self.kinds == FeatureKind.OFFSET
        offset, x = (
            x[is_offset].sum(),
            x * ~is_offset * gates[self.groups] * gates[-KINDS:][self.kinds],
        )
        units = torch.einsum("f,fbmu->bmu", x[self.deep], hidden).relu()
        return (
            offset
            + torch.einsum("f,fom->om", x, linear)
            + torch.einsum("bmu,obmu->om", units, output)
        )

    def losses(self, outputs, y):
        if not self.layout.classifies:
            return (outputs[0] - y) ** 2
        logits = outputs if len(outputs) > 1 else torch.cat([0 * outputs, outputs])
        return -logits.log_softmax(0)[int(y)]

    def train(self, rows, order):
        rates, total = [0.1 * rate for rate in table_trainer.RATES], 0.0
        hidden, output, linear, gates, sums = self.arrays(self.state)
        hidden_sums, output_sums, linear_sums, gate_sums = sums
        output_sums, X = output_sums.view(-1, MEMBERS), rows.X.toarray()
        for first, last in pairwise(BOUNDS):
            gate_slopes = torch.zeros_like(gates)
            for at in order[first:last]:
                state, held = self.state.clone().requires_grad_(), int(rows.fold[at])
                losses = rows.weight[at] * self.losses(self.outputs(state, X[at]), rows.y[at])
                total += losses[held].item()
                losses = losses * (1 if self.layout.classifies else 0.5)
                (slopes,) = torch.autograd.grad(losses[held], state, retain_graph=True)
                gate_slopes += self.arrays(slopes)[3]
                (slopes,) = torch.autograd.grad(losses.sum() - losses[held], state)
                by_hidden, by_output, by_linear, *_ = self.arrays(slopes)
                linear_sums += by_linear.square().sum((1, 2)) / MEMBERS
                hidden_sums += by_hidden.square().sum((1, 2, 3)) / MEMBERS
                output_sums += by_output.square().sum((1, 3))
                linear -= rates[0] * by_linear / linear_sums.sqrt()[:, None, None]
                hidden -= rates[1] * by_hidden / hidden_sums.sqrt()[:, None, None, None]
                output -= rates[2] * by_output / output_sums.sqrt()[:, None, :, None]
            gate_sums += gate_slopes.square()
            steps = gate_slopes / gate_sums.sqrt()
            gates[:-KINDS] = (gates - rates[3] * steps)[:-KINDS].clamp(0.02, 10)
            gates[-KINDS:] = (gates - rates[4] * steps)[-KINDS:].clamp(0.1, 10)
        return total


@pytest.mark.parametrize(("n_classes", "units"), [(0, 16), (2, 16), (3, 16), (2, 20)])
def test_training_and_predicting_agree_with_autograd(n_classes, units):
    trainer, (X, *_) = make(n_classes, units), batch(n_classes)
    rows, _ = trainer.prepare(batch(n_classes))
    order, reference = np.random.default_rng(0).permutation(ROWS), Reference(trainer)
    start(trainer)
    trained = trainer.train(Block(rows, np.array(BOUNDS), order), 0, 4, math.inf)
    assert trained.loss == pytest.approx(reference.train(rows, order), rel=1e-4)
    assert (trained.steps, trained.loss_weight) == (4, rows.weight.sum())
    np.testing.assert_allclose(trainer.get_state(), reference.state, rtol=2e-3, atol=2e-5)

    model = trainer.model(trainer.get_state(), 0)
    expected = np.array([reference.outputs(reference.state, x).mean(1) for x in X.toarray()])
    found = model.decision_function(X) if n_classes else model.predict(X)
    np.testing.assert_allclose(found, expected.squeeze(), rtol=2e-3, atol=1e-4)


def test_units_beyond_those_asked_for_stay_dead():
    trainer = make(2, units=20)
    start(trainer)
    trainer.train(Block(trainer.prepare(batch(2))[0], np.array(BOUNDS)), 0, 4, math.inf)
    layers = trainer.get_state()[: trainer.architecture.layout.linear]
    assert layers.reshape(-1, 2, MEMBERS, UNITS).any(axis=0).sum(axis=(0, 2)).tolist() == [20] * 4


@pytest.mark.parametrize("corrects", [False, True])
@pytest.mark.parametrize("function", [*BUILT_IN, lambda x, E, T: np.abs(x).max() - T])
def test_phi_is_the_zones_after_every_minibatch_of_every_round(function, corrects):
    trainer, random = make(3), np.random.default_rng(0)
    block = Block(trainer.prepare(batch(3))[0], np.array(BOUNDS))
    for carried in 0, 0.01:
        correction = random.normal(0, 0.01, trainer.weights) if corrects else None
        zone = start(trainer, function, correction, np.float32(carried))
        for step in range(len(block)):
            before = trainer.get_state().copy()
            trained = trainer.train(block, step, len(block), -1e9)
            expected = zone.phi(trainer.get_state() - zone.estimate)
            assert (trained.steps, trained.phi) == (1, pytest.approx(expected, abs=1e-4))
            if step == 1:  # the empty one
                moved = (trainer.get_state() - before)[: trainer.weights]
                np.testing.assert_allclose(moved, correction if corrects else 0, atol=1e-6)


def test_folds_are_even_and_depend_only_on_the_rows():
    folds = [make(2).prepare(batch(2))[0].fold for _ in range(2)]
    assert np.array_equal(*folds)
    assert np.bincount(folds[0]).tolist() == [ROWS // MEMBERS] * MEMBERS
    X, y, _ = batch(2)
    assert len({make(2).prepare((X[[i]], y[[i]]))[0].fold[0] for i in range(ROWS)}) == MEMBERS


def test_bad_rows_and_states_are_refused_before_the_kernel_sees_them():
    trainer, (X, y, weight) = make(2), batch(2)
    with pytest.raises(BatchError, match="11 features, but the model has 12"):
        trainer.prepare((X[:, 1:], y))
    with pytest.raises(BatchError, match="NaN"):
        trainer.prepare((X * np.nan, y))
    with pytest.raises(BatchError, match="negative"):
        trainer.prepare((X, y, -weight))
    with pytest.raises(ValueError, match="values, not 3"):
        trainer.model(np.zeros(3), 0)
