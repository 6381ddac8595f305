"""Memory that a host shares with a client on the same Linux machine, for observations.

It is an anonymous file, which the client opens through /proc. So nothing is left behind when
either dies, and a client that can't open it goes on with messages.
"""

from __future__ import annotations

import math
import mmap
import os
import secrets
from dataclasses import dataclass

import numpy as np
from gymnasium import Space

from . import batches
from .batches import Tree

_ALIGNMENT = 64

Offer = tuple[str, str]  # the file's path and its name


@dataclass(frozen=True)
class SharedArray:
    """Where an array lies in a `Region`."""

    dtype: str
    shape: tuple[int, ...]
    offset: int


class Region:
    """Room for ``n`` observations of a plain space. Each of the host's replies overwrites it."""

    def __init__(self, space: Space, n: int) -> None:
        self._size = 0
        #: A tree of `SharedArray`, and the same tree of arrays.
        self.places = batches.each_space(lambda part: self._claim(part, n), space)
        name = f"driftsync-{secrets.token_hex(16)}"
        self._descriptor = os.memfd_create(name)
        os.ftruncate(self._descriptor, self._size)
        memory = mmap.mmap(self._descriptor, self._size)
        self.arrays: Tree = batches.each_leaf(
            lambda at: np.ndarray(at.shape, at.dtype, memory, at.offset), self.places
        )
        self.offer: Offer = (f"/proc/{os.getpid()}/fd/{self._descriptor}", name)

    def close(self) -> None:
        os.close(self._descriptor)

    def _claim(self, space: Space, n: int) -> SharedArray:
        dtype, shape = np.dtype(space.dtype), (n, *(space.shape or ()))
        place = SharedArray(dtype.str, shape, self._size)
        self._size += (math.prod(shape) * dtype.itemsize // _ALIGNMENT + 1) * _ALIGNMENT
        return place


def create(space: Space, n: int) -> Region | None:
    try:
        return Region(space, n) if batches.is_plain(space) else None
    except (AttributeError, OSError):  # not Linux, or not allowed
        return None


def attach(offer: Offer) -> mmap.mmap | None:
    """Map a host's region for reading. None if the host is on another machine or another user's."""
    path, name = offer
    try:
        if name not in os.readlink(path):
            return None
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return None
