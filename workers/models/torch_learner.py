"""A `Learner` made of a PyTorch module, a loss and an optimiser."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.parameters import parameter
from ...protocol.rules import DIVERGED
from . import torch_copies
from .asking import checked
from .batches import check_fields
from .learner import LearnerTrainer, as_given
from .predictions import Detail, OutputKind, Predictions
from .rows import Block
from .torch_state import TorchState, check_module, torch
from .torch_trainer import TorchTrainer, advance_scheduler
from .trainer import BatchError, Trained

#: Where a dict batch has its targets, if a loss function needs them.
_TARGET_KEYS = ("labels", "label", "target", "y")


class TorchLearner:
    """A `Learner` that takes one optimiser step on ``loss(module(X), y)`` for each ``(X, y)``.

    Parameters
    ----------
    module : torch.nn.Module
        It trains on the device that it is on. A run trains copies, and leaves this one alone.
    loss : callable or None
        Takes the module's output and y, and returns the batch's mean loss. With None the module
        takes the whole batch, and returns its own loss.
    optimizer : torch.optim.Optimizer, or a callable that makes one from a list of parameters
    scheduler : a learning-rate scheduler, or a callable that makes one from the optimiser
        It is stepped after each of a site's minibatches.

    Examples
    --------
    >>> from functools import partial
    >>> module = torch.nn.Linear(3, 1)
    >>> learner = TorchLearner(module, torch.nn.MSELoss(), partial(torch.optim.SGD, lr=0.1))
    >>> batch = np.eye(3), np.ones((3, 1))
    >>> learner.learn(batch) > learner.learn(batch), learner.get_state().shape
    (True, (4,))
    """

    def __init__(
        self,
        module: torch.nn.Module,
        loss: Callable[..., Any] | None = None,
        optimizer: Any = None,
        scheduler: Any = None,
    ) -> None:
        check_module(module)
        if isinstance(loss, type) or not (loss is None or callable(loss)):
            raise TypeError(
                f"loss must be a function, such as torch.nn.MSELoss(), or None; got {loss!r}"
            )
        self.module, self.loss = module, loss
        self.optimizer = _make_optimizer(optimizer, module)
        self.scheduler = _make_scheduler(scheduler, self.optimizer)
        self._state = TorchState.of(module, [self.optimizer])
        #: The state is these weights, and then the buffers.
        self.n_weights = self._state.n_weights
        # The user may have frozen some layers, such as batch normalisation, with ``eval()``.
        self._kept_in_eval = [m for m in module.modules() if module.training and not m.training]

    def get_state(self) -> np.ndarray:
        """The trained parameters, then the buffers: float64 if the module has any, else float32."""
        return self._state[:]

    def set_state(self, state: np.ndarray) -> None:
        """Load a state, and leave the module in evaluation mode, ready to predict."""
        self._state.load(state)
        if self.module.training:
            self.module.eval()

    def learn(self, batch: Any) -> float:
        """Take one step, and return the loss before it."""
        inputs, y = map(self._convert, self._split(batch))
        if not self.module.training:
            self.module.train()
            for layer in self._kept_in_eval:
                layer.training = False
        losses = []

        def evaluate() -> torch.Tensor:
            self.optimizer.zero_grad()
            loss = self._loss_of(inputs, y)
            loss.backward()
            losses.append(loss.detach())
            return loss

        # The first evaluation comes before the step, so that its hooks find the gradients. Only
        # an optimiser such as L-BFGS asks for more.
        with torch.enable_grad():
            first = [evaluate()]
        self.optimizer.step(lambda: first.pop() if first else evaluate())
        if self.scheduler:
            self.scheduler.step()
        return losses[0].item()

    def predict(self, X: Any) -> np.ndarray:
        """The module's output for X, in evaluation mode and as an array."""
        if self.module.training:
            self.module.eval()
        with torch.no_grad():
            output = self._call(self._convert(X))
        return _as_array(getattr(output, "logits", output))

    def count_rows(self, batch: Any) -> int:
        """The length of X, or of the first of several inputs."""
        X = self._split(batch)[0]
        while isinstance(X, Mapping) or _is_several(X):
            X = next(iter(X.values() if isinstance(X, Mapping) else X))
        return X.shape[0] if hasattr(X, "shape") else len(X)

    def __getstate__(self) -> dict[str, Any]:
        torch_copies.allow_pickling(self.module)
        saved = vars(self).copy()
        state = saved.pop("_state")
        hooks = tuple(torch_copies.TorchHooks.of(self.module, self.optimizer))
        tensors = {"_weights": state.weights, "_buffers": state.buffers, "_dtype": state.dtype}
        return saved | tensors | {"_hooks": hooks}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """A learner that an earlier version pickled has no scheduler and no hooks."""
        tensors = map(saved.pop, ("_weights", "_buffers", "_dtype"))
        self._state = TorchState(saved["module"], *tensors)
        torch_copies.TorchHooks(*saved.pop("_hooks", ([], [], []))).register(saved["optimizer"])
        vars(self).update({"scheduler": None} | saved)
        if self.scheduler:
            torch_copies.mark_as_scheduled(self.optimizer)

    def __deepcopy__(self, memo: dict[int, Any]) -> TorchLearner:
        return torch_copies.deep_copy(self, self.module, self.optimizer, self.loss, memo)

    def _split(self, batch: Any) -> tuple[Any, Any]:
        """What the module takes, and what the loss function takes beside its output."""
        if self.loss is None:
            return batch, None
        if isinstance(batch, Mapping):
            if key := next(filter(batch.__contains__, _TARGET_KEYS), None):
                return {name: batch[name] for name in batch if name != key}, batch[key]
            raise BatchError(
                f"a dict batch needs one of the keys {', '.join(_TARGET_KEYS)} for the loss "
                f"function, but has {', '.join(map(str, batch))}. If the module computes its own "
                "loss, pass loss=None"
            )
        check_fields(batch, (2,), "a batch for TorchLearner must be (X, y) or a dict")
        return batch[0], batch[1]

    def _call(self, inputs: Any) -> Any:
        if isinstance(inputs, dict):
            return self.module(**inputs)
        return self.module(*inputs) if isinstance(inputs, tuple) else self.module(inputs)

    def _loss_of(self, inputs: Any, y: Any) -> torch.Tensor:
        output = self._call(inputs)
        return _own_loss(output) if self.loss is None else self.loss(output, y)

    def _convert(self, value: Any) -> Any:
        """Tensors on the module's device. Floats take its precision; other arrays keep theirs."""
        if value is None:
            return None
        if isinstance(value, Mapping):
            return {key: self._convert(item) for key, item in value.items()}
        if _is_several(value):
            return tuple(map(self._convert, value))
        tensor, weight = _as_tensor(value), self._state.weights[0]
        return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)


class TorchLearnerTrainer(TorchTrainer, LearnerTrainer):
    """Trains a `TorchLearner` as a user's own loop is trained: with no copy of it in a step."""

    _learner: TorchLearner

    def __init__(self, learner: TorchLearner, classes: Any = None) -> None:
        super().__init__(learner, classes)
        self._steps = 0

    @staticmethod
    def covers(learner: TorchLearner) -> bool:
        """Whether the learner's state is still its `TorchState`. A subclass may have another."""
        kind, own = type(learner), (TorchLearner.get_state, TorchLearner.set_state)
        is_whole = learner.n_weights == learner._state.n_weights
        return is_whole and (kind.get_state, kind.set_state) == own

    @property
    def _state(self) -> TorchState:  # type: ignore[override]
        return self._learner._state

    @property
    def _optimizers(self) -> list[Any]:  # type: ignore[override]
        return [self._learner.optimizer]

    def start_at(self, steps: int) -> None:
        if self._learner.scheduler:
            advance_scheduler(self._learner.scheduler, steps - self._steps)
        self._steps = max(self._steps, steps)

    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        predictions = self._test(block, start) if self.tests_first else None
        loss, weight = self._learn_minibatch(block, start)
        phi, self._steps = self._after_step(phi_limit), self._steps + 1
        if not (math.isfinite(loss) and phi < math.inf):
            raise BatchError(DIVERGED, start)
        return Trained(1, phi, loss, weight, predictions=predictions)

    def output_kind(self) -> OutputKind:
        if self._learner.loss is None:
            raise InputError(
                f"{parameter('metrics')} needs predictions and targets, and a module that computes "
                "its own loss shows neither: give TorchLearner a loss function"
            )
        return self._kind(Detail.PROBABILITIES)

    def _predict(self, batch: Any) -> Predictions:
        X, y = self._learner._split(as_given(batch))
        y = self._targets(_as_array(_as_tensor(y)))
        return checked(y, self._learner.predict(X), self._classes, "the module")


def _make_optimizer(optimizer: Any, module: torch.nn.Module) -> Any:
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not trainable:
        raise ValueError("the module has no parameters to train")
    optimizer = optimizer(trainable) if callable(optimizer) else optimizer
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(
            "optimizer must be a torch.optim.Optimizer, or make one from the parameters; "
            f"got a {type(optimizer).__name__}"
        )
    return optimizer


def _make_scheduler(scheduler: Any, optimizer: Any) -> Any:
    if scheduler is None:
        if hasattr(optimizer.step, "_wrapped_by_lr_sched"):
            message = "the optimizer has a scheduler, which won't be stepped: pass it as scheduler="
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return None
    scheduler = scheduler(optimizer) if callable(scheduler) else scheduler
    if getattr(scheduler, "optimizer", None) is not optimizer:
        raise TypeError(
            "scheduler must be a scheduler of this optimizer, or make one from it; "
            f"got a {type(scheduler).__name__}"
        )
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        raise TypeError("ReduceLROnPlateau needs a score to step on: use it in your own loop")
    return scheduler


def _own_loss(output: Any) -> torch.Tensor:
    """The loss in a module's output: all of it, its "loss", or the one scalar of a tuple."""
    if isinstance(output, Mapping) or hasattr(output, "loss"):
        found = [output.get("loss") if isinstance(output, Mapping) else output.loss]
    else:
        found = list(output) if isinstance(output, tuple | list) else [output]
    scalars = [one for one in found if isinstance(one, torch.Tensor) and not one.ndim]
    if len(scalars) != 1:
        raise BatchError(
            "with loss=None the module must return its loss, as one scalar tensor or under the "
            f"name loss, but it returned a {type(output).__name__} with {len(scalars)} of those. "
            "Does the batch have its labels?"
        )
    return scalars[0]


def _is_several(value: Any) -> bool:
    """Whether X is several inputs: a tuple, or the list of tensors that a DataLoader makes."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], torch.Tensor)
    return isinstance(value, tuple) and bool(value)


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16."""
    array: np.ndarray = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(
        force=True
    )
    return array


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
