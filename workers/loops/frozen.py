"""Noticing a parameter that changes though it isn't shared, since that change would be lost."""

from __future__ import annotations

from ..models import TorchState, torch
from .layout import ModelLayout, checksum, saved_tensors


class FrozenParameters:
    """The parameters that no shared optimiser trained when the model was shared."""

    def __init__(self, state: TorchState, layout: ModelLayout) -> None:
        self._state, self._entries = state, layout.entries
        self._tensors = {
            name: tensor
            for name, tensor in saved_tensors(state).items()
            if isinstance(tensor, torch.nn.Parameter)
        }
        self._marks = {
            name: _marks(tensor)
            for name, tensor in self._tensors.items()
            if layout.entries[name].start is None
        }

    def change(self, thorough: bool) -> str | None:
        """What has changed, if anything. Unless ``thorough``, it reads only suspect tensors."""
        now = saved_tensors(self._state) if thorough else self._tensors
        for name, tensor in self._tensors.items():
            if now.get(name) is not tensor:
                return f"{name} was replaced after share, and the new tensor isn't shared"
            if name not in self._marks or (_marks(tensor) == self._marks[name] and not thorough):
                continue
            if checksum(tensor) != self._entries[name].checksum:
                return (
                    f"{name} has changed, but isn't shared: when share was called, it was frozen "
                    "or in none of the optimizers. Unfreeze it before that call, and pass every "
                    "optimizer. If no optimizer moves it, make it a buffer"
                )
            self._marks[name] = _marks(tensor)
        return None


def _marks(tensor: torch.Tensor) -> tuple[int, bool]:
    """torch counts most writes to a tensor, but not those of a fused optimiser or to ``data``."""
    return tensor._version, tensor.requires_grad
