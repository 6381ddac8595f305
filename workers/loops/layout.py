"""How a flat state becomes a state dict. Site 0 leaves that with the run, as two attachments."""

from __future__ import annotations

import io
import itertools
import json
import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ...common.formats import Format
from ..models import TorchState, rounded_for, torch

FORMAT = Format("driftsync-layout", 1)
LAYOUT, FROZEN = "layout", "frozen"
#: Frozen tensors travel, once, if they take no more than this in all.
MOST_FROZEN_BYTES = 64 * 2**20
#: Of a larger model only the last travel, up to this share of that. A new head is among them, and
#: peft keeps a frozen copy of it, which each site has drawn at random.
_HEAD_SHARE = 1 / 16


class _TensorEntry(NamedTuple):
    """One key of the state dict."""

    shape: list[int]
    dtype: str
    #: Where it starts in the state, or None if it is frozen: neither trained nor averaged.
    start: int | None
    #: Of a frozen tensor's values.
    checksum: int | None

    def __str__(self) -> str:
        return f"{'frozen' if self.start is None else 'shared'}, {self.dtype} {self.shape}"


class ModelLayout(NamedTuple):
    entries: dict[str, _TensorEntry]
    n_weights: int

    @classmethod
    def of(cls, state: TorchState) -> Self:
        starts = dict(zip(map(id, state.tensors()), state.starts, strict=False))
        entries = {}
        for name, tensor in saved_tensors(state).items():
            start, dtype = starts.get(id(tensor)), str(tensor.dtype).removeprefix("torch.")
            frozen = checksum(tensor) if start is None else None
            entries[name] = _TensorEntry(list(tensor.shape), dtype, start, frozen)
        return cls(entries, state.n_weights)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if not FORMAT.matches(saved := json.loads(data), "the model's layout"):
            raise ValueError("the model's layout is damaged")
        entries = {name: _TensorEntry(**entry) for name, entry in saved["tensors"].items()}
        return cls(entries, saved["weights"])

    def attachments(self, state: TorchState) -> dict[str, bytes]:
        tensors = {name: entry._asdict() for name, entry in self.entries.items()}
        layout = json.dumps({**FORMAT.header, "weights": self.n_weights, "tensors": tensors})
        frozen = {
            name: tensor.detach()
            for name, tensor in saved_tensors(state).items()
            if self.entries[name].start is None
        }
        distinct = {tensor.data_ptr(): tensor.nbytes for tensor in map(_dense, frozen.values())}
        if sum(distinct.values()) > MOST_FROZEN_BYTES:
            sizes = itertools.accumulate(_dense(one).nbytes for one in reversed(frozen.values()))
            fitting = sum(size <= _HEAD_SHARE * MOST_FROZEN_BYTES for size in sizes)
            frozen = dict(list(frozen.items())[len(frozen) - fitting :])
        if not frozen:
            return {LAYOUT: layout.encode()}
        torch.save(frozen, file := io.BytesIO())
        return {LAYOUT: layout.encode(), FROZEN: file.getvalue()}

    def adopt(self, state: TorchState, attachment: Callable[[str], bytes | None]) -> None:
        """Check that a site's model has this layout, and give it the run's frozen values."""
        own = ModelLayout.of(state).entries
        for name in self.entries | own:
            here, there = own.get(name), self.entries.get(name)
            if not (here and there and here._replace(checksum=there.checksum) == there):
                raise ValueError(
                    f"every site must share the same model, but {name} is {here or 'missing'} "
                    f"here and {there or 'missing'} in the run's"
                )
        if not (different := [name for name in own if own[name] != self.entries[name]]):
            return
        values, tensors = _load(attachment(FROZEN)), saved_tensors(state)
        if missing := [name for name in different if name not in values]:
            raise ValueError(
                f"{missing[0]} isn't trained, and has other values here than in the run's model. "
                f"Frozen tensors of over {MOST_FROZEN_BYTES >> 20} MB in all don't travel: load "
                "them from the same file at every site, or seed them alike"
            )
        for name in different:
            tensors[name].detach().copy_(values[name])

    def state_dict(self, state: np.ndarray, attachments: Mapping[str, bytes]) -> dict[str, Any]:
        """The tensors are on the CPU. Tied ones are one tensor."""
        frozen = _load(attachments.get(FROZEN))
        vector, made, result = torch.from_numpy(state), {}, {}
        for name, (shape, dtype_name, start, _) in self.entries.items():
            if start is not None:
                at, dtype = (start, start + math.prod(shape)), getattr(torch, dtype_name)
                if at not in made or start == at[1]:
                    values = rounded_for(vector[slice(*at)], dtype)
                    made[at] = values.to(dtype, copy=True).view(shape)
                result[name] = made[at]
            elif name in frozen:
                result[name] = frozen[name]
        return result


def saved_tensors(state: TorchState) -> dict[str, Any]:
    saved = state.module.state_dict(keep_vars=True)
    return {name: value for name, value in saved.items() if isinstance(value, torch.Tensor)}


def checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(_dense(tensor).cpu().contiguous().reshape(-1).view(torch.uint8).numpy())


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to_dense()


def _load(data: bytes | None) -> dict[str, torch.Tensor]:
    if data is None:
        return {}
    return dict(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
