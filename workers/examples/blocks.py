"""A world of blocks to stack and to take apart, with a planner and skills."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ...common.settings import OneOf, Satisfies
from .drawn import COLOURS, GREY, DrawnEnv, canvas

_GOAL = OneOf("build", "take_apart")
_N_BLOCKS = Satisfies(
    f"from 2 to {len(COLOURS)}",
    lambda n: isinstance(n, int | np.integer) and n in range(2, len(COLOURS) + 1),
)
_CELL = 8


class BlocksEnv(DrawnEnv):
    """Blocks stand in columns, of which there is one more than there are blocks.

    An action names a column. An empty hand takes its top block, if it has one, and a full hand
    puts its block there. So doing an action twice undoes it.

    The observation has an ``image``, and a ``state`` with each block's column and level; the hand
    is the column after the last. ``reset(options={"state": state})`` starts from such a state.
    Reaching the ``goal`` pays 1 and ends the episode: "build" wants one tower, and "take_apart"
    wants every block on the ground. Each starts from what the other wants.
    """

    skill_names = "by_hand", "stack", "unstack"
    n_skills = len(skill_names)

    def __init__(
        self, n_blocks: int = 4, goal: str = "build", render_mode: str | None = None
    ) -> None:
        super().__init__(render_mode)
        _N_BLOCKS.check("n_blocks", n_blocks)
        _GOAL.check("goal", goal)
        self.n_blocks, self.n_columns, self.goal = n_blocks, n_blocks + 1, goal
        self._size = _CELL * (n_blocks + 2)
        self.action_space = spaces.Discrete(self.n_columns)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (self._size, self._size, 3), np.uint8),
            state=spaces.Box(0, self.n_columns, (n_blocks, 2), np.int64),
        )
        #: The blocks of each column from the ground up, and then those of the hand.
        self._piles: list[list[int]] = [[] for _ in range(self.n_columns + 1)]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        n = self.n_blocks
        if options and "state" in options:
            state = options["state"]
        elif self.goal == "build":
            state = [(column, 0) for column in self.np_random.permutation(self.n_columns)[:n]]
        else:
            column = self.np_random.integers(self.n_columns)
            state = [(column, level) for level in self.np_random.permutation(n)]
        self._piles = self._piles_of(np.asarray(state))
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.n_columns:
            raise ValueError(f"an action is a column from 0 to {self.n_columns - 1}, got {action}")
        column, hand = self._piles[action], self._piles[-1]
        if hand:
            column.append(hand.pop())
        elif column:
            hand.append(column.pop())
        wanted = self.n_blocks if self.goal == "build" else 1
        done = not hand and max(map(len, self._piles)) == wanted
        return self._observe(), float(done), done, False, {"is_success": done}

    def skill_script(self, skill: int) -> list[int] | None:
        """The actions that move a block onto the tallest column, or off it. "by_hand" has none."""
        if not 0 <= skill < self.n_skills:
            raise ValueError(f"a skill is from 0 to {self.n_skills - 1}, got {skill}")
        if self.skill_names[skill] == "by_hand":
            return None
        return _move([len(pile) for pile in self._piles], self.skill_names[skill] == "stack")

    def draw(self) -> np.ndarray:
        return self._image().repeat(2, axis=0).repeat(2, axis=1)

    def _piles_of(self, state: np.ndarray) -> list[list[int]]:
        if state.shape == (self.n_blocks, 2):
            upwards = np.argsort(state[:, 1]).tolist()
            piles = [[b for b in upwards if state[b, 0] == c] for c in range(self.n_columns + 1)]
            placed = sum(map(len, piles)) == self.n_blocks and len(piles[-1]) <= 1
            if placed and np.array_equal(self._state(piles), state):
                return piles
        raise ValueError(
            f"a state gives the column and the level of {self.n_blocks} blocks, with no gap below "
            f"any and at most one in the hand; got {state.tolist()}"
        )

    def _state(self, piles: list[list[int]]) -> np.ndarray:
        state = np.zeros((self.n_blocks, 2), np.int64)
        for column, pile in enumerate(piles):
            for level, block in enumerate(pile):
                state[block] = column, level
        return state

    def _observe(self) -> dict[str, np.ndarray]:
        return {"image": self._image(), "state": self._state(self._piles)}

    def _image(self) -> np.ndarray:
        image, margin = canvas(self._size, self._size), _CELL // 2
        ground, middle = self._size - margin, self._size // 2
        image[ground:] = image[:2, middle - margin - 1 : middle + margin] = GREY
        for block, (column, level) in enumerate(self._state(self._piles).tolist()):
            top, left = ground - _CELL * (level + 1) + 1, margin + _CELL * column
            if column == self.n_columns:
                top, left = 2, middle - margin
            image[top : top + _CELL - 1, left : left + _CELL - 1] = COLOURS[block]
        return image


class BlocksPlanner:
    """An expert for the goal of a `BlocksEnv`. It needs the observation's ``state``."""

    def __init__(self, env: gym.Env) -> None:
        self._builds = env.get_wrapper_attr("goal") == "build"
        self._n_columns = env.get_wrapper_attr("n_columns")

    def reset(self) -> None:
        """It plans every step afresh, so it has nothing to forget."""

    def __call__(self, observation: dict[str, np.ndarray]) -> int:
        heights = np.bincount(observation["state"][:, 0], minlength=self._n_columns + 1)
        return _move(heights.tolist(), self._builds)[0]


def _move(heights: list[int], stack: bool) -> list[int]:
    """The actions that move one block. With none to move, the hand touches an empty column."""
    *columns, held = heights
    tallest, empty = columns.index(max(columns)), columns.index(0)
    target = tallest if stack else empty
    if held:
        return [target]
    if stack:
        sources = [c for c, height in enumerate(columns) if height and c != tallest]
    else:
        sources = [tallest] if columns[tallest] > 1 else []
    return [sources[0], target] if sources else [empty]
