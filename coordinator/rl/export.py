"""Writes a policy as an ONNX model or a `torch.export` program."""

from __future__ import annotations

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...common.atomic import replacing
from ...common.errors import InputError
from ...workers.envs import Tree, batches
from ...workers.rl.agent import Design
from ...workers.rl.traced import TracedPolicy

#: torch would take a batch of 0 or 1 for a constant.
_EXAMPLE_ROWS = 3


class Port(NamedTuple):
    """One tensor that goes in or comes out. ``shape`` is without the batch's axis."""

    name: str
    dtype: str
    shape: tuple[int, ...]


def check_export_path(file: str | os.PathLike[str]) -> Path:
    path = Path(file).expanduser()
    if (suffix := path.suffix.lower()) not in (".onnx", ".pt2"):
        raise InputError(f"a policy is exported to an .onnx or a .pt2 file, not to {path.name}")
    if suffix == ".onnx" and not find_spec("onnxscript"):
        raise InputError("an .onnx file needs onnx and onnxscript: pip install 'driftsync[onnx]'")
    return path


def export_policy(
    design: Design, state: np.ndarray, file: str | os.PathLike[str], sample: bool
) -> tuple[list[Port], list[Port]]:
    """Write the file, or leave it as it was. Returns its inputs and its outputs."""
    path, module = check_export_path(file), TracedPolicy(design, state, sample).eval()
    example = module.example_inputs(_EXAMPLE_ROWS)
    result = module(*example.values())
    results = {"action": result[0], "next_state": result[1]} if "state" in example else None
    inputs, outputs = _ports(example), _ports(results or {"action": result})
    with _failures_of(design):
        batch = torch.export.Dim("batch")
        sizes = batches.each_leaf(lambda leaf: {0: batch}, tuple(example.values()))
        program = torch.export.export(module, tuple(example.values()), dynamic_shapes=(sizes,))
    try:
        with replacing(path) as out:
            if path.suffix.lower() == ".pt2":
                torch.export.save(program, out)
            else:
                with _failures_of(design):
                    model = _as_onnx(program, (sizes,), inputs, outputs)
                out.write(model)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from error
    return inputs, outputs


def _ports(trees: dict[str, Tree], prefix: str = "") -> list[Port]:
    """The tensors in order. Those of a dict or a tuple have their keys after a dot."""
    ports = []
    for key, tree in trees.items():
        if isinstance(tree, dict | tuple):
            parts: Any = tree if isinstance(tree, dict) else dict(enumerate(tree))
            ports += _ports(parts, f"{prefix}{key}.")
        else:
            dtype = str(tree.dtype).removeprefix("torch.")
            ports.append(Port(f"{prefix}{key}", dtype, tuple(tree.shape[1:])))
    return ports


def _as_onnx(program: Any, sizes: Any, inputs: list[Port], outputs: list[Port]) -> bytes:
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    converted = torch.onnx.export(
        program,
        input_names=[port.name for port in inputs],
        output_names=[port.name for port in outputs],
        dynamic_shapes=sizes,
        dynamo=True,
        verbose=False,
    )
    assert converted
    ClearMetadataAndDocStringPass()(converted.model)  # each node has its traceback, with paths
    return bytes(converted.model_proto.SerializeToString())


@contextmanager
def _failures_of(design: Design) -> Iterator[None]:
    """Blame the network for what tracing raises. torch's own notes are about its internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except Exception as error:  # whatever the user's network makes torch raise
        name = getattr(design.network, "__name__", "the network")
        raise InputError(
            f"torch can't export {name} for any batch size. Its forward must not branch on its "
            f"input's values, and must take the batch size as x.shape[0], not len(x). "
            f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"
        ) from error
    finally:
        logger.setLevel(level)
