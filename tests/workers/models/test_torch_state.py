import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from driftsync.protocol.safe_functions import Zone
from driftsync.workers.models import TorchState, torch_state


def state_of(module):
    return TorchState.of(module, [torch.optim.SGD(module.parameters())])


def mixed():
    torch.manual_seed(0)
    convolution = nn.Conv2d(3, 8, 3).to(memory_format=torch.channels_last)
    return nn.Sequential(convolution, nn.BatchNorm2d(8), nn.Linear(40, 30).bfloat16())


def nudge(module):
    for weight in module.parameters():
        weight.detach().add_(torch.randn_like(weight) / 10)


@pytest.mark.parametrize("span", [7, 100, 2**17])
@pytest.mark.parametrize("function", ["ball", "variance", "norm", lambda x, E, T: x.max() - T])
def test_phi_is_the_zones_own_even_under_autocast(function, span, monkeypatch):
    monkeypatch.setattr(torch_state, "_SPAN_ON_CPU", span)
    state = state_of(module := mixed())
    zone = Zone(function, state[:] * np.float32(1.1), 0.2, 1e-3, state.n_weights)
    state.load(zone.estimate, zone)
    nudge(module)
    with torch.autocast("cpu"):
        assert state.phi() == pytest.approx(zone.phi_of(state[:]), rel=1e-3)


def test_pieces_join_up_to_the_parameters_and_then_the_buffers():
    state = state_of(module := mixed())
    tensors = [*module.parameters(), *module.buffers()]
    expected = torch.cat([tensor.detach().flatten().float() for tensor in tensors]).numpy()
    pieces = [state[start : start + 37] for start in range(0, len(state), 37)]
    np.testing.assert_array_equal(np.concatenate(pieces), expected)


def test_rounding_to_bfloat16_is_no_drift():
    state = state_of(nn.Linear(50, 50).bfloat16())
    estimate = np.random.default_rng(0).normal(size=len(state)).astype(np.float32)
    state.load(estimate, zone := Zone("ball", estimate, 0.2, 1e-3))
    np.testing.assert_array_equal(state[:], estimate)
    assert state.phi() == zone.phi_zero


def test_phi_allocates_nothing_of_a_tensors_size():
    class Sizes(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            if not (function.is_view or function._schema.is_mutable):
                Sizes.largest = max(Sizes.largest, result.numel())
            return result

    state = state_of(nn.Sequential(nn.Linear(600, 600), nn.Linear(600, 10)))
    state.load(estimate := state[:], Zone("norm", estimate, 0.2, 1e-3))
    state.phi()
    with Sizes():
        state.phi()
    assert 0 < Sizes.largest < 10


def test_a_buffer_that_changes_its_size_is_named():
    module = copy.deepcopy(mixed())
    state = state_of(module)
    module[1].running_mean = torch.zeros(3)
    with pytest.raises(ValueError, match="must keep its size"):
        state[:]
