"""Many frames as one image."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def tile(frames: Mapping[int, Any]) -> np.ndarray:
    """A near-square grid, row by row. Smaller frames are padded with black."""
    if not frames:
        raise ValueError("a tiled image needs at least one environment")
    images = []
    for index, frame in frames.items():
        if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3):
            raise ValueError(
                f"environment {index} rendered {type(frame).__name__}, not an image: "
                'build it with render_mode="rgb_array"'
            )
        images.append(np.atleast_3d(frame))
    height, width, channels = np.max([image.shape for image in images], axis=0)
    columns = math.ceil(math.sqrt(len(images)))
    rows = math.ceil(len(images) / columns)
    grid = np.zeros((rows * height, columns * width, channels), np.result_type(*images))
    for position, image in enumerate(images):
        top, left = position // columns * height, position % columns * width
        depth = channels if image.shape[2] == 1 else image.shape[2]
        grid[top : top + image.shape[0], left : left + image.shape[1], :depth] = image
    return grid
