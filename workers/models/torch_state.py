"""A torch module's tensors as the flat vector that the protocol works on, with no copy of them."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...protocol.arrays import all_finite
from ...protocol.safe_functions import NORM, Zone, built_in_phi

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "training a torch module needs PyTorch, on the client and on every worker: "
        "pip install 'driftsync[torch]'",
        name="torch",
    ) from None

#: φ takes this many weights at a time: few enough for a CPU's cache, and on an accelerator enough
#: to be worth a kernel's launch.
_SPAN_ON_CPU, _SPAN_ELSEWHERE = 2**17, 2**24


class _WeightSpan(NamedTuple):
    """Adjacent weights of one device and dtype."""

    #: The tensors that hold them, each with its part, or with None for all of it.
    parts: list[tuple[torch.Tensor, slice | None]]
    #: E, as those tensors would hold it. For float32 on a CPU it is a view of E.
    anchor: torch.Tensor
    #: Room for their drift. All spans on a device share it.
    scratch: torch.Tensor
    #: A view of that room for each of the parts, in its shape.
    slots: list[torch.Tensor]


class TorchState:
    """The parameters that the optimisers train, followed by the buffers. Tied ones count once.

    A bfloat16 or float16 weight can't hold E exactly. That rounding is no drift, so such a weight
    stands for E plus its own distance from the rounded E.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        weights: list[torch.Tensor],
        buffers: list[tuple[torch.nn.Module, str]],
        dtype: torch.dtype,
    ) -> None:
        """Buffers go by layer and name, since a layer may replace one rather than change it."""
        self.module, self.weights, self.buffers, self.dtype = module, weights, buffers, dtype
        self.n_weights = sum(weight.numel() for weight in weights)
        #: Where each tensor starts in the vector, and where the last one ends.
        self.starts = [0, *itertools.accumulate(tensor.numel() for tensor in self.tensors())]
        self._zone: Zone | None = None
        self._spans: list[_WeightSpan] = []

    @classmethod
    def of(cls, module: torch.nn.Module, optimizers: Sequence[Any]) -> Self:
        check_module(module)
        tensors = [*module.parameters(), *module.buffers()]
        is_wide = any(tensor.dtype == torch.float64 for tensor in tensors)
        dtype = torch.float64 if is_wide else torch.float32
        weights = _trained_parameters(module, optimizers)
        return cls(module, weights, _shared_buffers(module, dtype), dtype)

    def __len__(self) -> int:
        return self.starts[-1]

    def tensors(self) -> list[torch.Tensor]:
        return list(map(self._tensor, range(len(self.weights) + len(self.buffers))))

    def __getitem__(self, at: slice) -> np.ndarray:
        """A copy of this part of the vector, in main memory."""
        start, stop, _ = at.indices(len(self))
        piece = torch.empty(stop - start, dtype=self.dtype)
        for number, tensor, part, there in self._parts(start, stop):
            target = piece[there.start - start : there.stop - start]
            target.copy_(tensor.detach().reshape(-1)[part])
            if self._zone and number < len(self.weights) and tensor.dtype.itemsize < 4:
                estimate = torch.from_numpy(self._zone.estimate[there])
                target.sub_(estimate.to(tensor.dtype)).add_(estimate)
        return piece.numpy()

    def load(self, state: np.ndarray, zone: Zone | None = None) -> None:
        """Copy ``state`` into the tensors, and from now on measure their drift in ``zone``."""
        if state.shape != (len(self),):
            raise ValueError(f"the state must have the shape ({len(self)},), got {state.shape}")
        vector = torch.from_numpy(np.require(state, requirements=["C", "W"]))
        for _, tensor, _, there in self._parts(0, len(self)):
            tensor.detach().copy_(rounded_for(vector[there], tensor.dtype).view(tensor.shape))
        self._zone, self._spans = zone, []

    def add(self, change: torch.Tensor) -> None:
        """Add a vector to the weights."""
        for weight, start in zip(self.weights, self.starts, strict=False):
            part = change[start : start + weight.numel()]
            weight.detach().add_(part.view(weight.shape).to(weight.device))

    def phi(self) -> float:
        """φ of the drift. For a built-in safe function, only that number leaves the device."""
        zone = self._zone
        assert zone is not None
        if zone.kind is None:  # a user's function is spared a model that has diverged
            return zone.phi_of(state) if all_finite(state := self[:]) else math.nan
        square, dot = self._sums(with_dot=zone.kind == NORM)
        return built_in_phi(zone.kind, square, dot, zone.length, zone.radius)

    @torch.no_grad()
    def _sums(self, with_dot: bool) -> tuple[float, float]:
        """‖x‖² and x·E, for the drift x."""
        self._spans = self._spans or list(self._cut_into_spans())
        squares, dots = [], []
        for parts, anchor, drift, slots in self._spans:
            pieces = [w if part is None else w.reshape(-1)[part] for w, part in parts]
            if are_many := len(pieces) > 1:
                torch._foreach_copy_(slots, pieces)  # a call for each would cost more than the copy
            torch.sub(drift if are_many else pieces[0].reshape(-1), anchor, out=drift)
            # The ``out`` keeps the user's autocast from lowering the precision.
            squares.append(torch.dot(drift, drift, out=drift.new_empty(())))
            if with_dot:
                dots.append(torch.dot(drift, anchor.to(drift.dtype), out=drift.new_empty(())))
        return _total(squares), _total(dots)

    def _cut_into_spans(self) -> Iterator[_WeightSpan]:
        assert self._zone is not None
        estimate, start = torch.from_numpy(self._zone.estimate), 0
        scratches: dict[torch.device, torch.Tensor] = {}
        for (device, dtype), run in itertools.groupby(self.weights, lambda w: (w.device, w.dtype)):
            stop = start + sum(weight.numel() for weight in run)
            size = min(self.n_weights, _SPAN_ON_CPU if device.type == "cpu" else _SPAN_ELSEWHERE)
            if device not in scratches:
                scratches[device] = torch.empty(size, dtype=self.dtype, device=device)
            for first in range(start, stop, size):
                at = slice(first, min(first + size, stop))
                parts, slots = [], []
                for _, tensor, part, there in self._parts(at.start, at.stop):
                    slot = scratches[device][there.start - first : there.stop - first]
                    is_whole = len(slot) == tensor.numel()
                    parts.append((tensor, None if is_whole else part))
                    slots.append(slot.view(tensor.shape) if is_whole else slot)
                scratch = scratches[device][: at.stop - first]
                yield _WeightSpan(parts, estimate[at].to(device, dtype), scratch, slots)
            start = stop

    def _parts(self, start: int, stop: int) -> Iterator[tuple[int, torch.Tensor, slice, slice]]:
        """Each tensor in this range: its number, itself, and the overlap in it and in the whole."""
        for number in range(bisect_right(self.starts, start) - 1, len(self.starts) - 1):
            first, last = self.starts[number : number + 2]
            if first >= stop:
                return
            tensor = self._tensor(number)
            if tensor.numel() != last - first:
                raise ValueError(
                    f"a shared tensor must keep its size, but one of {last - first} values now "
                    f"has the shape {tuple(tensor.shape)}"
                )
            low, high = max(first, start), min(last, stop)
            yield number, tensor, slice(low - first, high - first), slice(low, high)

    def _tensor(self, number: int) -> torch.Tensor:
        if number < len(self.weights):
            return self.weights[number]
        return getattr(*self.buffers[number - len(self.weights)])


def check_module(module: Any) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"the model must be an instance of torch.nn.Module, got {module!r}")
    if any(map(torch.nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        raise ValueError("the module has lazy layers: call it on one batch first")


def rounded_for(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Averaged values, ready to be cast. A cast alone would cut an integer's fraction off."""
    return values if dtype.is_floating_point else values.round()


def _total(terms: list[torch.Tensor]) -> float:
    """Their sum, with one wait for each device."""
    by_device = itertools.groupby(terms, lambda term: term.device)
    return sum(sum(torch.stack(list(run)).tolist()) for _, run in by_device)


def _trained_parameters(module: torch.nn.Module, optimizers: Sequence[Any]) -> list[torch.Tensor]:
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    held = {id(parameter) for group in groups for parameter in group["params"]}
    if not held <= set(map(id, module.parameters())):
        raise ValueError(
            "the optimizer holds parameters that aren't the module's. If it trains several "
            "modules, put them in one torch.nn.ModuleDict"
        )
    trained = [p for p in module.parameters() if p.requires_grad and id(p) in held]
    if not trained:
        raise ValueError("the module has no parameters to train")
    if any(parameter.is_complex() for parameter in trained):
        raise ValueError("the module's parameters must be real, but some are complex")
    return trained


def _shared_buffers(module: torch.nn.Module, dtype: torch.dtype) -> list[tuple[Any, str]]:
    """The saved buffers that a state can hold exactly. A mask of −∞, say, stays as it is."""
    saved = set(map(id, module.state_dict(keep_vars=True).values()))
    return [
        (layer, name)
        for layer in module.modules()
        for name, buffer in layer.named_buffers(recurse=False)
        if id(buffer) in saved
        and buffer.layout == torch.strided
        and not buffer.is_complex()
        and buffer.isfinite().all()
        and buffer.to(dtype).to(buffer.dtype).equal(buffer)
    ]
