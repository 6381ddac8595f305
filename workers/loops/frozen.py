"""Noticing a parameter that changes though it isn't shared, since that change would be lost."""

from __future__ import annotations

from ..models import TorchState, torch
from .layout import ModelLayout, checksum, saved_tensors


class FrozenParameters:
    """The parameters that no shared optimiser trained when the model was shared."""

    def __init__(self, state: TorchState, layout: ModelLayout) -> None:
        self._checksums = {name: entry.checksum for name, entry in layout.entries.items()}
        self._tensors = {
            name: tensor
            for name, tensor in saved_tensors(state).items()
            if isinstance(tensor, torch.nn.Parameter) and layout.entries[name].start is None
        }
        self._versions = {name: tensor._version for name, tensor in self._tensors.items()}

    def check(self) -> None:
        """A tensor's values are read only if torch has counted a write to it."""
        for name, tensor in self._tensors.items():
            if tensor._version == self._versions[name]:
                continue
            self._versions[name] = tensor._version
            if checksum(tensor) != self._checksums[name]:
                raise RuntimeError(
                    f"{name} has changed, but isn't shared: when share was called, it was frozen "
                    "or in none of the optimizers. Unfreeze it before that call, and pass every "
                    "optimizer. If no optimizer moves it, make it a buffer"
                )
