"""Videos and a JSON file for each episode.

A frame that has gone to the encoder can't be taken back, and looking ahead is a snapshot, a step
and a restore. So the step after a snapshot or a restore is held back, until the next call shows
whether it was undone. Each state of the environment gets an id, which is all that a restore
changes here. A step is recorded only if it starts from the state that was recorded last.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import gymnasium as gym
import numpy as np

from ...common.settings import Number
from .episode_files import EpisodeRecording, Frames, RecordedStep, RecordingFolder
from .subspaces import image_space
from .video import ffmpeg, is_picture

#: The attributes that have other names in the pickles and snapshots of release 0.1.0.
_RENAMED = {
    "_studio": "_folder",
    "_take": "_episode",
    "_mark": "_state_id",
    "_recorded": "_recorded_id",
}


class RecordEpisodes(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Write each episode to ``folder/env_<index>/episode_<n>/``.

    ``raw.mp4`` holds what ``render()`` gives. ``augmented.mp4`` holds the observation's entry
    ``key``; or else what an `AugmentEpisodes` inside this wrapper gives; or else the observation,
    if it is a uint8 image. ``episode.json`` comes last.

    Simulated steps aren't recorded. An episode that a reset, a close or a restore to another state
    cuts short is "unfinished", and recording starts again at the next reset.
    """

    def __init__(
        self,
        env: gym.Env,
        folder: str | os.PathLike[str],
        index: int = 0,
        *,
        key: str | None = None,
        fps: float | None = None,
        lossless: bool = False,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, folder=os.fspath(folder), index=index, key=key, fps=fps, lossless=lossless
        )
        gym.Wrapper.__init__(self, env)
        ffmpeg()
        rate = (env.metadata.get("render_fps") or 30) if fps is None else fps
        rate = Number(above=0, allowed="a positive number").check("fps", rate)
        self._key = key
        self._augmented = key is None and _can_record(_attribute(env, "augmented_space"))
        space: Any = env.observation_space
        if key is not None and not _can_record(image := image_space(space, key, (2, 3))):
            raise ValueError(f"{key!r} must be grey or RGB, uint8 or from 0 to 1, got {image}")
        self._observed = key is not None or (_can_record(space) and space.dtype == np.uint8)
        if not (self._observed or self._augmented or env.render_mode == "rgb_array"):
            raise ValueError('recording needs render_mode="rgb_array", or an image\'s key')
        names = _attribute(env, "skill_names")
        home = Path(folder).absolute() / f"env_{index}"
        self._folder = RecordingFolder(home, rate, lossless, () if names is None else list(names))
        self._episode: EpisodeRecording | None = None
        #: The ids of the environment's state, and of the last one that was recorded.
        self._state_id: UUID | None = None
        self._recorded_id: UUID | None = None
        #: A step that a restore may yet undo, with the id of the state that it led to.
        self._held: tuple[UUID, RecordedStep] | None = None
        self._may_be_undone = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._finish()
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = EpisodeRecording(self._folder, seed, self._frames(observation))
        self._state_id = self._recorded_id = uuid4()
        self._may_be_undone = False
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._record_held()
        start, self._state_id = self._state_id, uuid4()  # a step that raises ends the recording too
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if self._episode and not self._episode.ended and start == self._recorded_id:
            outcome = "terminated" if terminated else "truncated" if truncated else None
            success = bool(info["is_success"]) if "is_success" in info else None
            step = RecordedStep(self._frames(observation), reward, outcome, success, _skill(info))
            self._held = self._state_id, step
            if not self._may_be_undone:
                self._record_held()
        self._may_be_undone = False
        return result

    def close(self) -> None:
        try:
            self._finish()
        finally:
            super().close()

    def __getstate__(self) -> dict[str, Any]:
        self._may_be_undone = True
        return vars(self) | {"_episode": None, "_held": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {_RENAMED.get(name, name): value for name, value in state.items()}
        if not vars(self):  # a copy, which records from its next reset on
            vars(self).update(state)
        self._state_id, self._may_be_undone = state["_state_id"], True
        if self._held and self._held[0] != self._state_id:
            self._held = None

    def _record_held(self) -> None:
        if self._held and self._episode:
            (self._recorded_id, step), self._held = self._held, None
            self._episode.add(step)

    def _finish(self) -> None:
        self._record_held()
        if self._episode:
            self._episode.finish("unfinished")

    def _frames(self, observation: Any) -> Frames:
        frames = {}
        if self.env.render_mode == "rgb_array":
            raw = frames["raw"] = np.array(self.env.render())
            if raw.dtype != np.uint8 or not is_picture(raw.shape):
                raise ValueError(f"render must give grey or RGB uint8, got {raw.dtype} {raw.shape}")
        if self._augmented:
            frames["augmented"] = _as_uint8(self.env.get_wrapper_attr("augmented_frame"))
        elif self._observed:
            image = observation if self._key is None else observation[self._key]
            frames["augmented"] = _as_uint8(image)
        return frames


def _attribute(env: gym.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _can_record(space: Any) -> bool:
    if not isinstance(space, gym.spaces.Box) or not is_picture(space.shape):
        return False
    fractions = space.low.dtype.kind == "f" and space.low.min() >= 0 and space.high.max() <= 1
    return bool(space.dtype == np.uint8 or fractions)


def _as_uint8(image: Any) -> np.ndarray:
    image = np.asarray(image)
    return ((image.clip(0, 1) * 255).round() if image.dtype.kind == "f" else image).astype(np.uint8)


def _skill(info: dict[str, Any]) -> tuple[int, int] | None:
    """The running skill and the step at which it was chosen, if `Skills` wrote the info."""
    if not {"skill", "length", "length_after_new_action"} <= info.keys():
        return None
    return int(info["skill"]), int(info["length"] - info["length_after_new_action"])
