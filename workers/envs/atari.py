"""The state of an Atari game.

The emulator's own state leaves out two things: the screen, and the last action, which a sticky
frame repeats. Without them a restored game shows, and plays on from, the one that it replaced.
"""

from __future__ import annotations

import math
import pickle
from functools import partial
from typing import Any

#: The chance that an action which is held down has still not been taken.
_UNLIKELY = 1e-9
_PROBED_FRAMES = 4
_NO_ACTION = 0


def get_state(env: Any) -> dict[str, Any]:
    ale = env.ale
    state = {"emulator": ale.cloneState(include_rng=True), "screen": _screen(env), "action": None}
    if _frames_to_hold(ale):
        state["action"] = _last_action(ale, state["emulator"])
        set_state(env, state)
    return state


def set_state(env: Any, state: dict[str, Any]) -> None:
    _restore_emulator(env.ale, state["emulator"], state["action"])
    env._restored_screen = _fingerprint(env.ale), state["screen"]
    if env.render_mode == "rgb_array":
        env.render = partial(_screen, env)


def _screen(env: Any) -> Any:
    """The restored screen, until the game moves on."""
    restored = getattr(env, "_restored_screen", None)
    if restored and restored[0] == _fingerprint(env.ale):
        return restored[1].copy()
    return env.ale.getScreenRGB()


def _last_action(ale: Any, emulator: Any) -> int:
    """An action with the effect of the last one, found by trial since the emulator hides it."""
    real = _probe(ale)
    for action in [*ale.getMinimalActionSet(), *ale.getLegalActionSet()]:
        _restore_emulator(ale, emulator, action.value)
        if _probe(ale) == real:
            return int(action.value)
    return _NO_ACTION  # a continuous action, of some other strength


def _restore_emulator(ale: Any, emulator: Any, action: int | None) -> None:
    if action is not None:
        for _ in range(_frames_to_hold(ale)):
            ale.act(action)
    ale.restoreState(emulator)


def _frames_to_hold(ale: Any) -> int:
    stickiness = ale.getFloat("repeat_action_probability")
    return math.ceil(math.log(_UNLIKELY, stickiness)) if 0 < stickiness < 1 else 0


def _probe(ale: Any) -> list[bytes]:
    states = []
    for _ in range(_PROBED_FRAMES):
        ale.act(_NO_ACTION)
        states.append(_fingerprint(ale))
    return states


def _fingerprint(ale: Any) -> bytes:
    return pickle.dumps(ale.cloneState())
