"""A family of tasks: reach a goal in the plane, without being shown where it is."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from .drawn import BLUE, GREEN, DrawnEnv, canvas, disc

_SPEED = 0.25


class GoalEnv(DrawnEnv):
    """A point sees its position, chooses its velocity, and is paid minus its distance to the goal.

    It starts anywhere in the square from -1 to 1. A task is ``{"goal": (x, y)}``, and
    `sample_tasks` draws goals from the square from -0.5 to 0.5. Only a time limit ends an episode.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.goal = np.zeros(2)
        self.position = np.zeros(2)

    def sample_tasks(self, n: int) -> list[dict[str, Any]]:
        return [{"goal": tuple(xy)} for xy in self.np_random.uniform(-0.5, 0.5, (n, 2)).tolist()]

    def reset_task(self, task: dict[str, Any]) -> None:
        goal = np.array(task.get("goal", ()) if isinstance(task, dict) else (), np.float64)
        if goal.shape != (2,) or not (abs(goal) <= 1).all():
            raise ValueError(f'a task is {{"goal": (x, y)}} with both from -1 to 1, got {task!r}')
        self.goal = goal

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.position = (self.position + _SPEED * np.asarray(action).clip(-1, 1)).clip(-1, 1)
        distance = float(np.hypot(*(self.position - self.goal)))
        return self.position.astype(np.float32), -distance, False, False, {}

    def draw(self) -> np.ndarray:
        image = canvas(96, 96)
        for (x, y), radius, colour in (self.goal, 7, GREEN), (self.position, 4, BLUE):
            disc(image, 47.5 - 43 * y, 47.5 + 43 * x, radius, colour)
        return image
