"""Picks entries and images out of an observation space, and checks the keys that name them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gymnasium import spaces


def parts(space: spaces.Space, keys: str | Iterable[str] | None) -> dict[str, spaces.Space]:
    """Some entries of a Dict space in the order of ``keys``, or by default all in its own."""
    if not isinstance(space, spaces.Dict):
        raise ValueError(f"keys need a Dict observation, and this one is {space}")
    chosen = [keys] if isinstance(keys, str) else list(space.spaces if keys is None else keys)
    for key in chosen:
        if key not in space.spaces:
            raise ValueError(f"the observation has no key {key!r}, only {list(space.spaces)}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"expected at least one key, and none twice, got {chosen}")
    return {key: space[key] for key in chosen}


def image_space(space: spaces.Space, key: str | None, ndims: tuple[int, ...]) -> spaces.Box:
    """The space of the observation, or of its entry ``key``, which must be an image."""
    if key is None and isinstance(space, spaces.Dict):
        raise ValueError(f"give the image's key, which is one of {list(space.spaces)}")
    image = space if key is None else parts(space, [key])[key]
    if not isinstance(image, spaces.Box) or len(image.shape) not in ndims:
        axes = " or ".join(map(str, ndims))
        raise ValueError(f"an image is a Box with {axes} axes, got {image}")
    return image


def replaced(space: Any, new: dict[str, spaces.Space]) -> spaces.Dict:
    """A Dict space with other entries under some of its keys, in the same order."""
    return spaces.Dict([(key, new.get(key, part)) for key, part in space.items()])
