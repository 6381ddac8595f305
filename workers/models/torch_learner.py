"""A `Learner` made of a PyTorch module, a loss and an optimiser."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .batches import check_fields
from .trainer import BatchError

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "TorchLearner needs PyTorch, on the client and on every worker: "
        "pip install 'driftsync[torch]'",
        name="torch",
    ) from None

_IMPORT = uuid.uuid4()


class TorchLearner:
    """A `Learner` that takes one optimiser step on ``loss(module(X), y)`` for each ``(X, y)``.

    Parameters
    ----------
    module : torch.nn.Module
        It trains on the device that it is on. A run trains copies, and leaves this one alone.
    loss : callable
        Takes the module's output and y, and returns the batch's mean loss.
    optimizer : torch.optim.Optimizer, or a callable that makes one from a list of parameters

    Examples
    --------
    >>> from functools import partial
    >>> module = torch.nn.Linear(3, 1)
    >>> learner = TorchLearner(module, torch.nn.MSELoss(), partial(torch.optim.SGD, lr=0.1))
    >>> batch = np.eye(3), np.ones((3, 1))
    >>> learner.learn(batch) > learner.learn(batch), learner.get_state().shape
    (True, (4,))
    """

    def __init__(self, module: torch.nn.Module, loss: Callable[..., Any], optimizer: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module must be an instance of torch.nn.Module, got {module!r}")
        if isinstance(loss, type) or not callable(loss):
            raise TypeError(f"loss must be a function, or such as torch.nn.MSELoss(); got {loss!r}")
        tensors = [*module.parameters(), *module.buffers()]
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            raise ValueError("the module has lazy layers: call it on one batch first")
        self.module, self.loss = module, loss
        self.optimizer, self._weights = _bind(module, optimizer)
        #: The state is these weights, and then the buffers.
        self.n_weights = sum(weight.numel() for weight in self._weights)
        wide = any(tensor.dtype == torch.float64 for tensor in tensors)
        self._dtype = torch.float64 if wide else torch.float32
        self._buffers = _shared_buffers(module, self._dtype)
        # The user may have frozen some layers, such as batch normalisation, with ``eval()``.
        self._kept_in_eval = [m for m in module.modules() if module.training and not m.training]
        self._process = _process()

    def get_state(self) -> np.ndarray:
        """The trained parameters, then the buffers: float64 if the module has any, else float32."""
        device = self._weights[0].device
        with torch.no_grad():
            pieces = [tensor.reshape(-1).to(device, self._dtype) for tensor in self._tensors()]
            return torch.cat(pieces).cpu().numpy()

    def set_state(self, state: np.ndarray) -> None:
        """Load a state, and leave the module in evaluation mode, ready to predict."""
        tensors = self._tensors()
        sizes = [tensor.numel() for tensor in tensors]
        if state.shape != (sum(sizes),):
            raise ValueError(f"the state must have the shape ({sum(sizes)},), got {state.shape}")
        pieces = _as_tensor(state).to(tensors[0].device).split(sizes)
        with torch.no_grad():
            for tensor, piece in zip(tensors, pieces, strict=True):
                tensor.copy_(
                    (piece if tensor.is_floating_point() else piece.round()).view_as(tensor)
                )
        if self.module.training:
            self.module.eval()

    def learn(self, batch: Any) -> float:
        """Take one step, and return the loss before it."""
        X, y = map(self._convert, _pair(batch))
        if self._process != _process():  # workers that were seeded alike would drop the same units
            self._process = _process()
            torch.seed()
        if not self.module.training:
            self.module.train()
            for layer in self._kept_in_eval:
                layer.training = False
        losses = []

        def evaluate() -> torch.Tensor:
            self.optimizer.zero_grad()
            if isinstance(X, dict):
                output = self.module(**X)
            else:
                output = self.module(*X) if isinstance(X, tuple) else self.module(X)
            loss = self.loss(output, y)
            loss.backward()
            losses.append(loss.detach())
            return loss

        self.optimizer.step(evaluate)
        return losses[0].item()

    def count_rows(self, batch: Any) -> int:
        """The length of X, or of the first of several inputs."""
        X = _pair(batch)[0]
        while isinstance(X, Mapping) or _is_several(X):
            X = next(iter(X.values() if isinstance(X, Mapping) else X))
        return X.shape[0] if hasattr(X, "shape") else len(X)

    def _tensors(self) -> list[torch.Tensor]:
        # By name, since a module may replace a buffer rather than change it in place.
        return [*self._weights, *(getattr(layer, name) for layer, name in self._buffers)]

    def _convert(self, value: Any) -> Any:
        """Tensors on the module's device. Floats take its precision; other arrays keep theirs."""
        if value is None:
            return None
        if isinstance(value, Mapping):
            return {key: self._convert(item) for key, item in value.items()}
        if _is_several(value):
            return tuple(map(self._convert, value))
        tensor, weight = _as_tensor(value), self._weights[0]
        return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)


def _bind(module: torch.nn.Module, optimizer: Any) -> tuple[Any, list[torch.Tensor]]:
    """The optimiser, and the parameters that it can change. A tied one is listed once."""
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if trainable and callable(optimizer):
        optimizer = optimizer(list(trainable))
    if trainable:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(
                "optimizer must be a torch.optim.Optimizer, or make one from the parameters; "
                f"got a {type(optimizer).__name__}"
            )
        held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        if not held <= set(map(id, module.parameters())):
            raise ValueError("the optimizer holds parameters that aren't the module's")
        trainable = [parameter for parameter in trainable if id(parameter) in held]
    if not trainable:
        raise ValueError("the module has no parameters to train")
    if any(parameter.is_complex() for parameter in trainable):
        raise ValueError("the module's parameters must be real, but some are complex")
    return optimizer, trainable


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


def _pair(batch: Any) -> Any:
    check_fields(batch, (2,), "a batch for TorchLearner must be (X, y)")
    return batch


def _is_several(value: Any) -> bool:
    """Whether X is several inputs: a tuple, or the list of tensors that a DataLoader makes."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], torch.Tensor)
    return isinstance(value, tuple) and bool(value)


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    try:  # torch takes neither negative strides nor read-only memory
        return torch.from_numpy(np.require(value, requirements=["C", "W", "E"]))
    except (TypeError, ValueError) as error:
        raise BatchError(
            f"a batch must hold tensors or dense arrays of numbers, got {type(value).__name__}: "
            f"{error}"
        ) from None


def _process() -> tuple[uuid.UUID, int]:
    """An id of this process. Its pid alone could repeat on another machine."""
    return _IMPORT, os.getpid()
