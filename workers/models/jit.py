"""Compiling and caching the kernels with numba, and the machine instructions that they use."""

from __future__ import annotations

import inspect
import logging
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import intrinsic, register_jitable

from ...protocol import safe_functions

# Sums may be reordered, which SIMD needs. NaN and infinity still come through.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_OPTIONS = {"fastmath": _FAST_MATH, "error_model": "numpy"}
inlined = register_jitable(forceinline=True, _nrt=False, **_OPTIONS)
#: As `inlined`, but the arithmetic stays in the order in which it is written.
inlined_strict = register_jitable(forceinline=True, _nrt=False, fastmath=False, error_model="numpy")
inlined(safe_functions.built_in_phi)

#: The files whose code or constants are compiled into kernels that other files define.
_SHARED_FILES = "jit.py", "kernel_settings.py", "sgd.py", "table_layout.py"
_PREFETCH_BYTES = 1024
_CACHE_LINE = 64

_log = logging.getLogger("driftsync.compile")
_log.setLevel(logging.INFO)


def read_only(dtype: Any, dimensions: int = 1) -> Any:
    """The type of an array that is only read. It takes writable ones too."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)


def writable(dtype: Any, dimensions: int = 1) -> Any:
    """The type of an array that is written to."""
    return read_only(dtype, dimensions).copy(readonly=False)


def compile_once(function: Any, signature: Sequence[Any], **constants: int) -> Callable[..., Any]:
    """``function`` for these types alone, without the GIL. It is compiled once per machine.

    ``constants`` replace global names in the function itself.
    """
    # numba names its cache files after the function, and watches only that function's file. A hash
    # in the name gives each signature its own files, and renews them when a shared file changes.
    folder = Path(__file__).parent
    shared = [(folder / name).read_bytes() for name in _SHARED_FILES]
    key = b"".join([*shared, f"{inspect.getsource(safe_functions)}{signature}{constants}".encode()])
    named = FunctionType(function.__code__, function.__globals__ | constants)
    named.__qualname__ = f"{function.__name__}_{zlib.crc32(key):08x}"
    with event.install_listener("numba:compile", _CompileNotice(named)):
        try:
            compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)(named)
            compiled.compile(tuple(signature))
        except (RuntimeError, OSError):  # neither the package nor the user's cache is writable
            compiled = numba.njit(nogil=True, **_OPTIONS)(named)
            compiled.compile(tuple(signature))
    compiled.disable_compile()
    return compiled


class _CompileNotice(event.Listener):
    """Logs that a function is being compiled. numba has no such event for one that it loads."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func is self._function:
            _log.info("compiling the model's code for this machine, which is done only once")

    def on_end(self, ended: Any) -> None:
        pass


@inlined
def prefetch_span(array: np.ndarray, start: int, count: int) -> None:
    """Start to load ``count`` items. The processor follows on by itself if they are many."""
    size = count * array.itemsize
    for offset in range(0, min(size + _CACHE_LINE - 1, _PREFETCH_BYTES), _CACHE_LINE):
        prefetch(array, start * array.itemsize + offset)


def _type_prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """``prefetch(array, offset)`` hints that a byte will be read. It is safe past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, pointer), [arguments[1]])
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, *[flag] * 3])
        )
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep close, data
        return context.get_dummy_value()

    return types.void(array, offset), generate


prefetch = intrinsic(_type_prefetch)


def vector_operations(lanes: int) -> tuple[Any, Any]:
    """Two operations on stretches of ``lanes`` float32s, which start at ``i`` and at ``j``.

    ``add(a, i, b, j, factor)`` adds a multiple of b's stretch to a's, and ``dot(a, i, b, j)`` is
    their dot product. LLVM leaves such short loops scalar, as it can't tell that a and b differ.
    """
    scalar = ir.FloatType()
    vector, index = ir.VectorType(scalar, lanes), ir.IntType(32)
    flags = tuple(sorted(_FAST_MATH))

    def stretches(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
        """Pointers to the two stretches."""
        pointers = []
        for at in 0, 2:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            start = builder.gep(data, [arguments[at + 1]])
            pointers.append(builder.bitcast(start, vector.as_pointer()))
        return pointers

    def generate_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = stretches(context, builder, signature, arguments)
        first = builder.insert_element(vector(ir.Undefined), arguments[4], index(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(index, lanes)(None))
        step = builder.fmul(factors, builder.load(b, align=4), flags=flags)
        builder.store(builder.fadd(builder.load(a, align=4), step, flags=flags), a, align=4)
        return context.get_dummy_value()

    def generate_dot(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (builder.load(p, align=4) for p in stretches(context, builder, signature, arguments))
        total = builder.module.declare_intrinsic(
            f"llvm.vector.reduce.fadd.v{lanes}f32", fnty=ir.FunctionType(scalar, [scalar, vector])
        )
        return builder.call(total, [scalar(0), builder.fmul(a, b, flags=flags)], fastmath=flags)

    def add(typing_context: Any, a: Any, i: Any, b: Any, j: Any, factor: Any) -> Any:
        return types.void(a, types.intp, b, types.intp, types.float32), generate_add

    def dot(typing_context: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
        return types.float32(a, types.intp, b, types.intp), generate_dot

    return intrinsic(add), intrinsic(dot)
