"""The files of one recorded episode."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .repeat import add_reward
from .video import Video

VERSION = 1

#: By the name of their video.
Frames = dict[str, np.ndarray]


@dataclass(frozen=True)
class Moment:
    """What a recording keeps of one step."""

    frames: Frames
    reward: Any
    #: None until the episode's last step.
    outcome: str | None
    success: bool | None
    #: The running skill, and the step at which it was chosen.
    skill: tuple[int, int] | None


class Studio:
    """One environment's folder, and the settings that its episodes share."""

    def __init__(self, folder: Path, fps: float, lossless: bool, names: Sequence[Any]) -> None:
        self.folder, self.fps, self.lossless = folder, fps, lossless
        self.skill_names = {skill: str(name) for skill, name in enumerate(names)}
        self._number = -1

    def claim(self) -> Path:
        """A new folder. Making one is atomic, so no two episodes share it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        while True:
            self._number += 1
            path = self.folder / f"episode_{self._number:06d}"
            try:
                path.mkdir()
            except FileExistsError:
                continue
            return path


class Take:
    """An episode from its reset on. Nothing is written before its first step or after an error."""

    def __init__(self, studio: Studio, seed: int | None, frames: Frames) -> None:
        self._studio, self._first = studio, frames
        self._seed = None if seed is None else int(seed)
        self._folder: Path | None = None
        self._videos: dict[str, Video] = {}
        self._length, self._return = 0, 0.0
        self._success: bool | None = None
        self._skill: tuple[int, int] | None = None
        self._skills: list[dict[str, Any]] = []
        self.ended = False

    def add(self, moment: Moment) -> None:
        with self._or_discard():
            if self._folder is None:
                self._folder = self._studio.claim()
                for name, frame in self._first.items():
                    path, studio = self._folder / f"{name}.mp4", self._studio
                    self._videos[name] = Video(path, frame.shape[:2], studio.fps, studio.lossless)
                    self._videos[name].write(frame)
            for name, frame in moment.frames.items():
                self._videos[name].write(frame)
        self._length += 1
        self._return = add_reward(self._return, moment.reward)
        if moment.success is not None:
            self._success = moment.success
        if moment.skill is not None:
            if moment.skill != self._skill:
                self._skill, skill = moment.skill, moment.skill[0]
                label = self._studio.skill_names.get(skill)
                self._skills.append({"skill": skill, "name": label, "duration": 0})
            self._skills[-1]["duration"] += 1
        if moment.outcome:
            self.finish(moment.outcome)

    def finish(self, outcome: str) -> None:
        ended, self.ended = self.ended, True
        if ended or self._folder is None:
            return
        with self._or_discard():
            for video in self._videos.values():
                video.finish()
        total: Any = self._return
        record = {
            "format": "driftsync-recording",
            "version": VERSION,
            "seed": self._seed,
            "outcome": outcome,
            "success": self._success,
            "length": self._length,
            "return": np.asarray(total).tolist() if np.isfinite(total).all() else None,
            "skills": self._skills,
        }
        draft = self._folder / ".episode.json"
        draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        draft.replace(self._folder / "episode.json")

    @contextmanager
    def _or_discard(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.ended = True
            for video in self._videos.values():
                video.discard()
            raise
