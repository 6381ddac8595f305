"""A network with its observation encoder and its action head, whose state is one flat vector."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from ..envs import Tree, batches, masks
from .adam import FlatWeights
from .heads import head_for
from .inputs import ObservationEncoder
from .masking import MASKED, space_with_mask
from .previous import space_with_previous
from .settings import ALGORITHMS, Algorithm

State = tuple[np.ndarray, ...] | None

_building = threading.Lock()  # torch's generator belongs to the whole process


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Modules that are built in here get the same weights everywhere."""
    with _building, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True)
class Design:
    """All that it takes to build an `Agent` anywhere."""

    algo: str
    observation_space: Space
    action_space: Space
    network: Callable[..., nn.Module]
    network_kwargs: Mapping[str, Any] = field(default_factory=dict)
    normalize: bool = True
    seed: int = 0
    #: Whether each observation comes with an action mask, as from `WithActionMask`.
    masked: bool = False
    #: Whether it obeys the masks of an environment that it is evaluated in, even if not ``masked``.
    obeys_masks: bool = False
    #: The steps behind the statistics that the run started from, if it took a stored policy's.
    inherited_steps: int = 0

    def unmasked(self) -> Design:
        """The design for a caller that applies masks itself. Both have the same state."""
        return dataclasses.replace(self, masked=False)

    @property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS[self.algo]

    @property
    def input_space(self) -> Space:
        if self.algorithm.sees_previous:
            return space_with_previous(self.observation_space, self.action_space)
        return self.observation_space

    @property
    def seen_space(self) -> Space:
        """What the agent is given: the network's input, and perhaps the mask."""
        space = self.input_space
        return space_with_mask(space, self.action_space) if self.masked else space


class Agent(FlatWeights):
    """A network with its input statistics and its action head.

    Its state is the ``n_weights`` weights, then the network's buffers, then the statistics.
    """

    def __init__(
        self, design: Design, state: np.ndarray | None = None, device: str = "cpu"
    ) -> None:
        self.design = design
        self.device = _usable(device)
        self.inputs = ObservationEncoder(design.seen_space, design.normalize)
        self.head: Any = head_for(design.action_space, design.algo)
        with seeded(design.seed):
            network = design.network(
                design.input_space, self.head.n_outputs, **design.network_kwargs
            )
        if not isinstance(network, nn.Module):
            raise TypeError(f"network must make a torch.nn.Module, and made {network!r}")
        self.network: Any = network
        self.recurrent = hasattr(network, "initial_state")
        both = nn.ModuleList([network, self.head]).float().to(self.device).eval()
        for module in both.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has their gradients only in training mode
                module.train().dropout = 0.0
        self._buffers = [buffer for buffer in both.buffers() if buffer.is_floating_point()]
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise ValueError(f"{type(network).__name__} has no parameters to train")
        super().__init__(both.parameters())
        if state is not None:
            self.set_state(state)

    def get_state(self) -> np.ndarray:
        parts = [part.cpu().numpy().ravel() for part in (self.weights, *self._buffers)]
        return np.concatenate([*parts, self.inputs.statistics])

    def set_state(self, state: np.ndarray) -> None:
        parts = [self.weights, *self._buffers, torch.from_numpy(self.inputs.statistics)]
        sizes = [part.numel() for part in parts]
        if len(state) != sum(sizes):
            raise ValueError(
                f"the weights have {len(state):,} values, and {type(self.network).__name__} has "
                f"room for {sum(sizes):,}: it has changed since it was trained"
            )
        for part, values in zip(parts, torch.tensor(state).split(sizes), strict=True):
            part.copy_(values.view(part.shape))
        self.inputs.refresh()

    def tensor(self, array: Any, dtype: Any = None) -> Tensor:
        return torch.as_tensor(array, dtype=dtype, device=self.device)

    def tensors(self, observations: Tree) -> Tree:
        """The network's input for a tree of numeric observations."""
        return batches.each_leaf(self.tensor, self.inputs.prepared(observations))

    def forward(self, inputs: Tree, *recurrence: Any) -> Any:
        """What the network makes of `tensors`, with the outputs of masked actions at `MASKED`."""
        if not self.design.masked:
            return self.network(inputs, *recurrence)
        outputs, *rest = self.network(inputs["observation"], *recurrence)
        return outputs.masked_fill(inputs[masks.MASK] == 0, MASKED), *rest

    def random_observations(self, n: int) -> Tree:
        space = self.design.seen_space
        return self.inputs.stack([space.sample() for _ in range(n)])

    def initial_state(self, n: int) -> State:
        if not self.recurrent:
            return None
        return tuple(part.detach().cpu().numpy() for part in self.network.initial_state(n))

    def infer(
        self, observations: Tree, state: State = None, starts: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, State]:
        """The outputs and the values for one batch, and the recurrent state after it."""
        with torch.inference_mode():
            inputs = self.tensors(observations)
            if state is None:
                outputs, values = self.forward(inputs)
            else:
                inputs = batches.each_leaf(lambda leaf: leaf[None], inputs)
                starts = np.zeros(len(state[0]), np.bool_) if starts is None else starts
                memory = tuple(map(self.tensor, state))
                outputs, values, memory = self.forward(inputs, memory, self.tensor(starts[None]))
                outputs, values = outputs[0], values[0]
                state = tuple(part.cpu().numpy() for part in memory)
        return outputs.cpu().numpy(), values.cpu().numpy(), state

    def check(self) -> None:
        """Try the network, so that one which breaks the contract is refused before a run."""
        design, name, n = self.design, type(self.network).__name__, 3
        if design.masked:
            Agent(design.unmasked(), device=str(self.device)).check()
            return
        if self.recurrent and not design.algorithm.recurrent:
            able = " or ".join(algo for algo, row in ALGORITHMS.items() if row.recurrent)
            raise ValueError(f"{name} is recurrent, and only {able} trains such networks")
        sample = self.random_observations(n)
        wanted = (n, self.head.n_outputs), (n,)
        contract = (
            f"{name} must return outputs of shape {wanted[0]} and values of shape {wanted[1]}"
        )
        try:
            outputs, values, _ = self.infer(sample, self.initial_state(n))
        except Exception as error:
            error.add_note(f"For {n} observations, {contract}.")
            if design.algorithm.sees_previous:
                keys = ", ".join(map(repr, sample))
                error.add_note(f"Under {design.algo} it is given a dict of {keys}.")
            raise
        if (outputs.shape, values.shape) != wanted:
            raise ValueError(f"{contract}, and returned {outputs.shape} and {values.shape}")


def _usable(device: str) -> torch.device:
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each backend has its own
        raise ValueError(
            f"torch can't use device={device!r} on this worker ({error}): "
            "name another device, or place the learner on a worker that has this one"
        ) from error
    return torch.device(device)
