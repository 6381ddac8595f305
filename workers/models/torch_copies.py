"""Copying a module and its optimiser with all that torch's own copies leave out, or refuse."""

from __future__ import annotations

import copy
import copyreg
import inspect
import io
import pickle
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, Self

from ...common.pickling import TraceablePickler
from .torch_state import torch


class TorchHooks(NamedTuple):
    """The hooks of an optimiser and of parameters. A module's own are copied with it."""

    before_step: list[Callable[..., Any]]
    after_step: list[Callable[..., Any]]
    #: Each with its parameter, and the name of the method that registers it.
    on_parameters: list[tuple[torch.Tensor, str, Callable[..., Any]]]

    @classmethod
    def of(cls, module: torch.nn.Module, optimizer: Any) -> Self:
        on_parameters = [
            (parameter, method, hook)
            for parameter in module.parameters()
            for method, hooks in (
                ("register_hook", parameter._backward_hooks),
                ("register_post_accumulate_grad_hook", parameter._post_accumulate_grad_hooks),
            )
            for hook in (hooks or {}).values()
        ]
        before, after = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
        return cls(list(before.values()), list(after.values()), on_parameters)

    def register(self, optimizer: Any) -> None:
        for hook in self.before_step:
            optimizer.register_step_pre_hook(hook)
        for hook in self.after_step:
            optimizer.register_step_post_hook(hook)
        for parameter, method, hook in self.on_parameters:
            getattr(parameter, method)(hook)


def mark_as_scheduled(optimizer: Any) -> None:
    """Give a copy the marks that a scheduler leaves on its optimiser, and warns without."""
    optimizer.step = partial(type(optimizer).step, optimizer)
    optimizer.step._wrapped_by_lr_sched = optimizer._opt_called = True


def allow_pickling(module: torch.nn.Module) -> None:
    """Let cloudpickle take parametrised layers, such as ``weight_norm`` makes.

    Each has a class of its own, which refuses because plain pickle couldn't find it again.
    """
    for layer in filter(torch.nn.utils.parametrize.is_parametrized, module.modules()):
        copyreg.pickle(type(layer), lambda one: (object.__new__, (type(one),), vars(one)))


def deep_copy(owner: Any, module: torch.nn.Module, optimizer: Any, loss: Any, memo: Any) -> Any:
    """A copy of the ``owner`` of these, through its ``__getstate__``."""
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        raise TypeError("a TorchScript module's copy would lose its optimiser: use start_loop")
    parts = [owner, optimizer, *module.modules(), *module.parameters(), *module.buffers()]
    owned, hooks = set(map(id, parts)), TorchHooks.of(module, optimizer)
    functions = [loss, *hooks.before_step, *hooks.after_step]
    functions += [hook for _, _, hook in hooks.on_parameters]
    for layer in module.modules():
        functions += [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]
    if any(isinstance(one, FunctionType) and _refers_to(one, owned, set()) for one in functions):
        return _copy_with_functions(owner, owned)
    for layer in module.modules():  # the older ``weight_norm`` keeps a result that torch won't copy
        for value in vars(layer).values():
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    memo[id(owner)] = twin = object.__new__(type(owner))
    twin.__setstate__(copy.deepcopy(owner.__getstate__(), memo))
    return twin


def _copy_with_functions(value: Any, owned: set[int]) -> Any:
    """As `copy.deepcopy`, but a function that refers to an ``owned`` object is copied with it.

    Otherwise a hook that clips ``model.parameters()`` would go on clipping the original's.
    """
    shared = []

    class CopyPickler(TraceablePickler):
        def persistent_id(self, item: Any) -> int | None:
            is_function = isinstance(item, FunctionType)
            if isinstance(item, type) or (is_function and not _refers_to(item, owned, set())):
                shared.append(item)
                return len(shared) - 1
            return None

    class CopyUnpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared[number]

    CopyPickler(file := io.BytesIO()).dump(value)
    file.seek(0)
    return CopyUnpickler(file).load()


def _refers_to(item: Any, owned: set[int], seen: set[int]) -> bool:
    if id(item) in owned or id(item) in seen:
        return id(item) in owned
    seen.add(id(item))
    inside: Iterable[Any] = ()
    if isinstance(item, FunctionType):
        names = inspect.getclosurevars(item)
        inside = [*names.nonlocals.values(), *names.globals.values(), *(item.__defaults__ or ())]
    elif isinstance(item, list | tuple | dict):
        inside = item.values() if isinstance(item, dict) else item
    return any(_refers_to(one, owned, seen) for one in inside)
