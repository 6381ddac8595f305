"""Gymnasium's Atari preprocessing, as the key "atari" of a spec asks for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing

from ...common.errors import did_you_mean
from ...common.settings import whole_number
from .lookup import parameters_of


class AtariError(ValueError):
    """The environment, as it was built, doesn't suit Atari preprocessing."""


def read_settings(value: Any) -> tuple[dict[str, Any], int | None]:
    """The arguments of `AtariPreprocessing`, and how many frames to stack."""
    if value is not True and not isinstance(value, Mapping):
        raise ValueError(f'"atari" must be true, false or a dict of arguments, got {value!r}')
    arguments = {} if value is True else dict(value)
    known = [*list(parameters_of(AtariPreprocessing))[1:], "frame_stack"]
    for key in arguments:
        if key not in known:
            hint = did_you_mean(str(key), known) or f"; it takes {', '.join(known)}"
            raise ValueError(f'"atari" has no argument {key!r}{hint}')
    if isinstance(arguments.get("screen_size"), list):  # JSON has no tuples
        arguments["screen_size"] = tuple(arguments["screen_size"])
    if "frame_skip" in arguments:
        whole_number("frame_skip", arguments["frame_skip"], 1)
    stack = arguments.pop("frame_stack", None)
    return arguments, None if stack is None else whole_number("frame_stack", stack, 1)


def takes_frameskip(base: Any) -> bool:
    """Whether an id, an `EnvSpec` or a factory has the emulator's own argument ``frameskip``."""
    if isinstance(base, EnvSpec):
        return "frameskip" in base.kwargs or "AtariEnv" in str(base.entry_point)
    return isinstance(base, str) or "frameskip" in parameters_of(base)


def preprocess(env: gym.Env, **arguments: Any) -> gym.Env:
    core = env.unwrapped
    if not hasattr(core, "ale"):
        raise AtariError(f"Atari preprocessing needs an Atari game, not {type(core).__name__}")
    if len(env.observation_space.shape or ()) < 2:
        raise AtariError(f"Atari preprocessing needs the screen, not {env.observation_space}")
    if arguments.get("frame_skip") != 1 and (own := getattr(core, "_frameskip", 1)) != 1:
        raise AtariError(
            f"Atari preprocessing skips frames itself, so the game needs frameskip=1, not {own}. "
            'To skip another number, set "frame_skip" under "atari"'
        )
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise gym.error.DependencyNotInstalled(
            "Atari preprocessing needs OpenCV on every worker: pip install opencv-python-headless"
        ) from error
    return AtariPreprocessing(env, **arguments)
