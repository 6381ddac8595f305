"""A video and a JSON file for each episode."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

VERSION = 1


class _Videos(dict[Path, Any]):
    """Running encoders, by file. A snapshot holds none of them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def write(self, path: Path, frame: Any, fps: float, lossless: bool) -> None:
        from imageio_ffmpeg import write_frames

        frame = np.asarray(frame)
        if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,)):
            raise ValueError(f"a frame is grey or RGB uint8, got {frame.dtype} {frame.shape}")
        height, width = frame.shape[:2]
        if path not in self:
            even = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]
            self[path] = write_frames(
                str(path),
                (width, height),
                fps=fps,
                quality=None,
                macro_block_size=1,
                codec="libx264rgb" if lossless else "libx264",
                pix_fmt_out="rgb24" if lossless else "yuv420p",
                output_params=["-qp", "0"] if lossless else even,
            )
            self[path].send(None)
        self[path].send(np.broadcast_to(np.atleast_3d(frame), (height, width, 3)).tobytes())


class RecordEpisodes(gym.Wrapper):
    """Write each episode to ``folder/env_<index>/episode_<n>/``.

    ``raw.mp4`` holds what ``render()`` gives, and ``augmented.mp4`` the observation, or its entry
    ``key``, if that is an image. ``episode.json`` comes last. An episode that a reset or a close
    cuts short is "unfinished". Recording stops at a restore, until the next reset.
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
        super().__init__(env)
        try:
            import imageio_ffmpeg  # noqa: F401
        except ImportError as error:
            raise ImportError("recording needs: pip install 'driftsync[video]'") from error
        space: Any = env.observation_space
        if key is not None:
            if not isinstance(space, gym.spaces.Dict) or key not in space.spaces:
                raise ValueError(f"the observation has no key {key!r}: it is {space}")
            space = space[key]
        self._observed = key is not None or (space.dtype == np.uint8 and len(space.shape) > 1)
        if not self._observed and env.render_mode != "rgb_array":
            raise ValueError('recording needs render_mode="rgb_array", or an image\'s key')
        self._folder, self._key, self._lossless = Path(folder) / f"env_{index}", key, lossless
        self._fps = fps or env.metadata.get("render_fps") or 30
        self._videos, self._episode, self._number = _Videos(), self._folder, -1
        self._record: dict[str, Any] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._finish("unfinished")
        observation, info = self.env.reset(seed=seed, options=options)
        self._record = {"seed": seed and int(seed), "length": 0, "return": 0.0, "skills": []}
        self._waiting = self._frames(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if self._record and not self._record["length"]:
            self._claim()
            self._write(self._waiting)
        if self._videos:
            self._write(self._frames(observation))
            self._record["length"] += 1
            self._record["return"] += float(reward)
            if "is_success" in info:
                self._record["success"] = bool(info["is_success"])
            if info.get("length_after_new_action") == 1:
                self._record["skills"].append({"skill": info["skill"], "duration": 0})
            if self._record["skills"]:
                self._record["skills"][-1]["duration"] += 1
            if terminated or truncated:
                self._finish("terminated" if terminated else "truncated")
        return result

    def close(self) -> None:
        try:
            self._finish("unfinished")
        finally:
            super().close()

    def _frames(self, observation: Any) -> dict[str, Any]:
        frames = {"raw": self.env.render()} if self.env.render_mode == "rgb_array" else {}
        if self._observed:
            frames["augmented"] = observation if self._key is None else observation[self._key]
        return {name: np.array(frame) for name, frame in frames.items()}

    def _write(self, frames: dict[str, Any]) -> None:
        for name, frame in frames.items():
            self._videos.write(self._episode / f"{name}.mp4", frame, self._fps, self._lossless)

    def _claim(self) -> None:
        """Making a folder is atomic, so no two episodes share one."""
        self._folder.mkdir(parents=True, exist_ok=True)
        while True:
            self._number += 1
            self._episode = self._folder / f"episode_{self._number:06d}"
            try:
                return self._episode.mkdir()
            except FileExistsError:
                continue

    def _finish(self, outcome: str) -> None:
        if not self._videos:
            return
        while self._videos:
            self._videos.popitem()[1].close()
        record = {"format": "driftsync-episode", "version": VERSION, "outcome": outcome}
        draft = self._episode / ".episode.json"
        draft.write_text(json.dumps(record | self._record, indent=2) + "\n")
        draft.replace(self._episode / "episode.json")
