"""What the examples share: frames drawn with NumPy alone."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from ...common.settings import OneOf

Colour = tuple[int, int, int]

PAPER, GREY = (245, 245, 240), (130, 130, 130)
BLUE, ORANGE, GREEN = (0, 114, 178), (230, 159, 0), (0, 158, 115)
COLOURS = BLUE, ORANGE, GREEN, (204, 121, 167), (86, 180, 233), (213, 94, 0)


class DrawnEnv(gym.Env):
    """Renders what ``draw`` gives."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode: str | None) -> None:
        modes = OneOf(None, "rgb_array", allowed='None or "rgb_array"')
        self.render_mode = modes.check("render_mode", render_mode)

    def render(self) -> Any:
        return self.draw() if self.render_mode else None

    def draw(self) -> np.ndarray:
        raise NotImplementedError


def canvas(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), PAPER, np.uint8)


def disc(image: np.ndarray, row: float, column: float, radius: float, colour: Colour) -> None:
    rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
    image[(rows - row) ** 2 + (columns - column) ** 2 <= radius**2] = colour
