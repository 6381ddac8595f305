"""Compiling and caching the kernels with numba, and prefetching memory in them."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from ...protocol import safe_functions

# Sums may be reordered, which SIMD needs. NaN and infinity still come through.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
inlined = register_jitable(forceinline=True, _nrt=False, **_OPTIONS)
#: As `inlined`, but the arithmetic stays in the order in which it is written.
inlined_strict = register_jitable(forceinline=True, _nrt=False, fastmath=False, error_model="numpy")
inlined(safe_functions.built_in_phi)

_PREFETCH_BYTES = 1024
_CACHE_LINE = 64


def read_only(dtype: Any, dimensions: int = 1) -> Any:
    """The type of an array that is only read. It takes writable ones too."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)


def writable(dtype: Any, dimensions: int = 1) -> Any:
    """The type of an array that is written to."""
    return read_only(dtype, dimensions).copy(readonly=False)


def compile_once(function: Any, signature: Sequence[Any]) -> Callable[..., Any]:
    """``function`` for these types alone, without the GIL. It is compiled once per machine."""
    # numba names its cache files after the function, and watches only that function's file. A hash
    # in the name gives each signature its own files, and renews them when a shared file changes.
    folder = Path(__file__).parent
    shared = [(folder / name).read_bytes() for name in ("jit.py", "kernel_settings.py", "sgd.py")]
    key = b"".join([*shared, f"{inspect.getsource(safe_functions)}{signature}".encode()])
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{zlib.crc32(key):08x}"
    try:
        compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)(named)
        compiled.compile(tuple(signature))
    except (RuntimeError, OSError):  # neither the package nor the user's cache can be written to
        compiled = numba.njit(nogil=True, **_OPTIONS)(named)
        compiled.compile(tuple(signature))
    compiled.disable_compile()
    return compiled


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
