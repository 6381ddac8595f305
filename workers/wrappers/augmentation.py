"""Changing images at random, in one way for a whole episode."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from ...common.settings import Number, whole_number
from ..envs import find
from ..sampling import generator
from .subspaces import image_space, parts

Change = Callable[[np.ndarray], np.ndarray]
Augmentation = Callable[[np.random.Generator], Change]

#: Keeps these draws apart from the environment's, a policy's and an opponent's for the same seed.
_STREAM = 0xA06
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


class AugmentEpisodes(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Draw ``augmentations`` at each reset, and apply them in turn to every image of the episode.

    An augmentation takes a NumPy generator, and returns a function from an image to another of
    the same shape and dtype. The image is the observation, or its entry ``key``; several keys
    share one draw. The draws depend on the last seed given to `reset` and the resets since then.

    >>> env = gym.make("driftsync.workers.examples:driftsync/Blocks-v0")
    >>> env = AugmentEpisodes(env, [RandomShift(2), ColourJitter()], key="image")
    >>> np.array_equal(env.reset(seed=0)[0]["image"], env.reset(seed=0)[0]["image"])
    True
    """

    def __init__(
        self, env: gym.Env, augmentations: Any, key: str | Sequence[str] | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, augmentations=augmentations, key=key, _disable_deepcopy=True
        )
        gym.ObservationWrapper.__init__(self, env)
        self._keys = [] if key is None else list(parts(env.observation_space, key))
        keys: Sequence[str | None] = self._keys or [None]
        images = [image_space(env.observation_space, one, (2, 3)) for one in keys]
        given = augmentations if isinstance(augmentations, list | tuple) else [augmentations]
        self._augmentations = [_augmentation(entry) for entry in given]
        # Two of these wrappers on one environment mustn't draw the same numbers.
        nested = env.has_wrapper_attr("_augmentation_depth")
        self._augmentation_depth: int = nested and env.get_wrapper_attr("_augmentation_depth") + 1
        self._rng = np.random.default_rng()
        self._changes: list[Change] = []
        #: The latest image (of the first key) and its space, which `RecordEpisodes` records.
        self.augmented_frame: np.ndarray | None = None
        self.augmented_space = images[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = generator(seed, _STREAM, int(self._augmentation_depth))
        self._changes = [draw(self._rng) for draw in self._augmentations]
        for draw, change in zip(self._augmentations, self._changes, strict=True):
            if not callable(change):
                raise TypeError(f"given a generator, {draw} must return a function of an image")
        return self.observation(observation), info

    def observation(self, observation: Any) -> Any:
        if not self._keys:
            self.augmented_frame = self._changed(observation)
            return self.augmented_frame
        images = {key: self._changed(observation[key]) for key in self._keys}
        self.augmented_frame = images[self._keys[0]]
        return {**observation, **images}

    def _changed(self, image: np.ndarray) -> np.ndarray:
        result = np.array(image)  # a change may work in place
        for change in self._changes:
            result = np.asarray(change(result))
            if (result.shape, result.dtype) != (image.shape, image.dtype):
                raise ValueError(
                    f"an augmentation must keep the image's dtype and shape, {image.dtype} "
                    f"{image.shape}, and {change} gave {result.dtype} {result.shape}"
                )
        return result


@dataclass(frozen=True)
class RandomShift:
    """Move an image by up to ``pixels`` along its first two axes. Its edges fill the gaps."""

    pixels: int = 4

    def __post_init__(self) -> None:
        whole_number("pixels", self.pixels, 1)

    def __call__(self, rng: np.random.Generator) -> Change:
        return partial(_shift, *rng.integers(-self.pixels, self.pixels + 1, 2).tolist())


@dataclass(frozen=True)
class ColourJitter:
    """Scale brightness, contrast around mid-grey, and saturation, each by a factor in 1 ± its own.

    Images are grey or RGB with the channels last, and uint8 or floats from 0 to 1.
    """

    brightness: float = 0.2
    contrast: float = 0.2
    saturation: float = 0.2

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            Number(least=0, most=1, allowed="a number from 0 to 1").check(name, value)

    def __call__(self, rng: np.random.Generator) -> Change:
        spreads = np.array([self.brightness, self.contrast, self.saturation])
        return partial(_jitter, *rng.uniform(1 - spreads, 1 + spreads).tolist())


def _augmentation(entry: Any) -> Augmentation:
    if not callable(entry):
        homes = dict.fromkeys(("RandomShift", "ColourJitter"), sys.modules[__name__])
        entry = find("augmentation", entry, homes)
    return entry() if isinstance(getattr(entry, "func", entry), type) else entry


def _shift(down: int, right: int, image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    rows = image.take(np.arange(height) - down, axis=0, mode="clip")
    return rows.take(np.arange(width) - right, axis=1, mode="clip")


def _jitter(brightness: float, contrast: float, saturation: float, image: np.ndarray) -> np.ndarray:
    is_uint8 = image.dtype == np.uint8
    if image.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"ColourJitter needs grey or RGB, channels last, got {image.shape}")
    if not is_uint8 and (image.dtype.kind != "f" or image.min() < 0 or image.max() > 1):
        raise ValueError(
            "ColourJitter needs uint8, or floats from 0 to 1, "
            f"got {image.dtype} from {image.min()} to {image.max()}"
        )
    white = 255 if is_uint8 else 1
    values = image.astype(np.float32) * (brightness * contrast) + white / 2 * (1 - contrast)
    if image.shape[2:] == (3,):
        values = values * saturation + (values @ _LUMINANCE)[..., None] * (1 - saturation)
    return (values.round() if is_uint8 else values).clip(0, white).astype(image.dtype)
