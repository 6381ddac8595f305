"""Observations and actions of many environments, as a tree with one row for each.

A tree is a dict or a tuple of trees, or a leaf. A leaf is an array where the space is plain, and
else a list of whatever the space holds. Gymnasium's own batches put tuples in those leaves too,
so they can't be cut or joined without the space at hand. Its `concatenate` is also slower: 64 µs
for 64 small observations, against 23 µs for `stack`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

Tree = Any
Where = slice | list[int]

PLAIN = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
#: Values of up to this many bytes are stacked fastest by way of a new array.
_SMALL = 4096


def each_space(function: Callable[[Space], Any], space: Space) -> Tree:
    """The tree of ``function`` of the spaces inside Dicts and Tuples."""
    if isinstance(space, spaces.Dict):
        return {key: each_space(function, part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(each_space(function, part) for part in space)
    return function(space)


def is_plain(space: Space) -> bool:
    """Whether all leaves of its trees are arrays."""
    parts = leaves(each_space(lambda part: isinstance(part, PLAIN), space))
    return bool(parts) and all(parts)


def layout(space: Space) -> Hashable:
    """What two spaces must have in common for their values to share a tree."""
    if isinstance(space, spaces.Dict):
        return frozenset((key, layout(part)) for key, part in space.items())
    if isinstance(space, spaces.Tuple):
        return "tuple", *map(layout, space)
    return (space.shape, space.dtype) if isinstance(space, PLAIN) else None


def stack(space: Space, items: Sequence[Any]) -> Tree:
    """A tree of ``items``, which are values of the space. Arrays are copied."""
    if isinstance(space, PLAIN):
        array = np.array(items)
        if array.shape[1:] != space.shape:
            raise ValueError(f"a value of shape {array.shape[1:]} doesn't fit the space {space}")
        dtype = space.dtype
        return array if array.dtype == dtype else array.astype(dtype, casting="same_kind")
    if isinstance(space, spaces.Dict):
        return {key: stack(part, [item[key] for item in items]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(stack(part, [item[i] for item in items]) for i, part in enumerate(space))
    return list(items)


def stack_into(tree: Tree, items: Sequence[Any]) -> None:
    """As `stack`, into a tree of arrays. A large value is copied once, and nothing is allocated."""
    if type(tree) is not np.ndarray:
        for key, part in tree.items() if type(tree) is dict else enumerate(tree):
            stack_into(part, [item[key] for item in items])
    elif tree.nbytes > _SMALL * len(tree):
        np.stack(items, out=tree)
    elif (array := np.array(items)).shape == tree.shape:
        np.copyto(tree, array)
    else:
        raise ValueError(f"a value of shape {array.shape[1:]} doesn't fit {tree.shape[1:]}")


def from_batch(space: Space, batched: Space, batch: Any, n: int) -> Tree:
    """The tree of a Gymnasium batch of ``n`` values. They keep their types, as in `iterate`."""
    if isinstance(space, PLAIN) and type(batch) is np.ndarray and batch.ndim:
        leaf: Any = list(batch) if batch.dtype.hasobject else batch
    elif isinstance(space, spaces.Dict) and isinstance(batched, spaces.Dict):
        return {key: from_batch(space[key], part, batch[key], n) for key, part in batched.items()}
    elif isinstance(space, spaces.Tuple) and isinstance(batched, spaces.Tuple):
        return tuple(from_batch(part, batched[i], batch[i], n) for i, part in enumerate(space))
    else:
        leaf = list(iterate(batched, batch))
    return one_each(leaf, n, "an action")


def one_each(values: Any, n: int, what: str) -> Any:
    """``values``, checked to have an entry for each of ``n`` environments."""
    if len(values) != n:
        raise ValueError(f"expected {what} for each of {n} environments, got {len(values)}")
    return values


def to_batch(space: Space, tree: Tree) -> Any:
    """The tree as Gymnasium would batch it. Its arrays are not copied."""
    if type(tree) is np.ndarray:
        return tree
    if isinstance(space, spaces.Dict):
        return {key: to_batch(part, tree[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(to_batch, space, tree))
    out: Any = create_empty_array(space, len(tree))
    return concatenate(space, tree, out)


def each_leaf(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """The tree of ``function`` of the matching leaves."""
    if type(tree) is dict:
        return {
            key: each_leaf(function, part, *(other[key] for other in others))
            for key, part in tree.items()
        }
    if type(tree) is tuple:
        return tuple(each_leaf(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Tree) -> list[Any]:
    found: list[Any] = []
    each_leaf(found.append, tree)
    return found


def rows(tree: Tree, n: int) -> Iterable[Any]:
    """The value of each of the ``n`` rows. Those of an array are views."""
    if type(tree) is dict:
        return [dict(zip(tree, row, strict=True)) for row in rows(tuple(tree.values()), n)]
    if type(tree) is tuple:
        return zip(*(rows(part, n) for part in tree), strict=True) if tree else [()] * n
    return tree


def take(tree: Tree, where: Where | np.ndarray | int) -> Tree:
    if type(tree) is np.ndarray:
        return tree[where]
    if type(tree) is list:
        return tree[where] if isinstance(where, slice | int) else [tree[i] for i in where]
    return each_leaf(lambda leaf: take(leaf, where), tree)


def join(trees: Sequence[Tree], out: Tree = None) -> Tree:
    """The rows of the trees, one after the other, in the arrays of ``out`` if that is given."""
    if out is not None:
        if type(out) is np.ndarray:
            return np.concatenate(trees, out=out)
        if type(out) is not list:
            return each_leaf(lambda leaf, *parts: join(parts, leaf), out, *trees)

    def joined(*parts: Any) -> Any:
        if all(type(part) is np.ndarray for part in parts):
            return np.concatenate(parts)
        return [row for part in parts for row in part]

    return each_leaf(joined, *trees)


def like(tree: Tree, n: int) -> Tree:
    """A tree of the same kind with ``n`` rows, which are not filled in."""
    if type(tree) is np.ndarray:
        return np.empty((n, *tree.shape[1:]), tree.dtype)
    if type(tree) is list:
        return [None] * n
    return each_leaf(lambda leaf: like(leaf, n), tree)


def put(tree: Tree, where: Where, part: Tree) -> None:
    if type(tree) is np.ndarray:
        tree[where] = part
    elif type(tree) is list:
        positions = range(len(tree))[where] if isinstance(where, slice) else where
        for i, value in zip(positions, part, strict=True):
            tree[i] = value
    else:
        each_leaf(lambda leaf, values: put(leaf, where, values), tree, part)


def as_where(positions: Sequence[int]) -> Where:
    """A slice if the positions, which rise, leave no gaps. NumPy copies those much faster."""
    first, last = positions[0], positions[-1]
    return slice(first, last + 1) if last - first + 1 == len(positions) else list(positions)
