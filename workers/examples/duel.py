"""A two-player game, and opponents for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from .drawn import BLUE, COLOURS, GREY, ORANGE, DrawnEnv, canvas, disc

_MOVES = 3
#: In an observation, the move before the first round.
_NONE = _MOVES
_WINNING_LEAD = 5


class DuelEnv(DrawnEnv):
    """Rounds of rock (0), paper (1) and scissors (2), until a player leads by five.

    Each player sees its own last move and the other's, which are 3 before the first round. The
    reward is the first player's: 1 for a round won, and -1 for one lost.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Tuple(spaces.MultiDiscrete([_NONE + 1] * 2) for _ in "12")
        self.action_space = spaces.Tuple(spaces.Discrete(_MOVES) for _ in "12")
        self.lead, self._moves = 0, (_NONE, _NONE)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.lead, self._moves = 0, (_NONE, _NONE)
        return self._observe(), {}

    def step(self, action: Sequence[int]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        first, second = map(int, action)
        if not (0 <= first < _MOVES and 0 <= second < _MOVES):
            raise ValueError(f"a move is 0, 1 or 2, got {first} and {second}")
        won = (first - second + 1) % _MOVES - 1
        self.lead, self._moves = self.lead + won, (first, second)
        return self._observe(), float(won), abs(self.lead) >= _WINNING_LEAD, False, {}

    def draw(self) -> np.ndarray:
        """Each player's last move, and below them a marker that the leader pulls to its side."""
        image = canvas(64, 96)
        for move, x, colour in zip(self._moves, (24, 72), (BLUE, ORANGE), strict=True):
            if move == 0:
                disc(image, 22, x, 11, colour)
            elif move == 1:
                image[8:36, x - 10 : x + 10] = colour
            elif move == 2:
                for d in range(-11, 12):
                    image[22 + d, x + d - 2 : x + d + 2] = colour
                    image[22 + d, x - d - 2 : x - d + 2] = colour
        image[51:54, 8:89] = image[47:58, 48] = GREY
        disc(image, 52, 48 - 8 * self.lead, 4, COLOURS[2])
        return image

    def _observe(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self._moves, np.int64), np.array(self._moves[::-1], np.int64)


def _random(observations: np.ndarray, params: Any, rngs: Sequence[np.random.Generator]) -> Any:
    return np.array([rng.integers(_MOVES) for rng in rngs])


def _rock(observations: np.ndarray, params: Any) -> np.ndarray:
    return np.zeros(len(observations), np.int64)


def _counter(observations: np.ndarray, params: Any) -> np.ndarray:
    """Plays what beats the other's last move, and paper at first."""
    return (observations[:, 1] + 1) % _MOVES


#: A pool for ``opponent=``.
DUEL_OPPONENTS = {"random": _random, "rock": _rock, "counter": _counter}
