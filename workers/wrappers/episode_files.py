"""The files of one recorded episode."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.atomic import replacing
from ...common.formats import Format
from .repeat import add_reward
from .video import Video

FORMAT = Format("driftsync-recording", 1)

#: By the name of their video.
Frames = dict[str, np.ndarray]


@dataclass(frozen=True)
class RecordedStep:
    """What a recording keeps of one step."""

    frames: Frames
    reward: Any
    #: None until the episode's last step.
    outcome: str | None
    success: bool | None
    #: The running skill, and the step at which it was chosen.
    skill: tuple[int, int] | None


class RecordingFolder:
    """One environment's folder, and the settings that its episodes share."""

    def __init__(self, folder: Path, fps: float, lossless: bool, names: Sequence[Any]) -> None:
        self.folder, self.fps, self.lossless = folder, fps, lossless
        self.skill_names = {skill: str(name) for skill, name in enumerate(names)}
        self._number = -1

    def new_episode(self) -> Path:
        """Make an episode's folder. That is atomic, so two recorders never get the same one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        while True:
            self._number += 1
            path = self.folder / f"episode_{self._number:06d}"
            try:
                path.mkdir()
            except FileExistsError:
                continue
            return path


class EpisodeRecording:
    """An episode from its reset on. Nothing is written before its first step or after an error."""

    def __init__(self, parent: RecordingFolder, seed: int | None, frames: Frames) -> None:
        self._parent, self._first_frames = parent, frames
        self._seed = None if seed is None else int(seed)
        self._folder: Path | None = None
        self._videos: dict[str, Video] = {}
        self._length, self._return = 0, 0.0
        self._success: bool | None = None
        self._skill: tuple[int, int] | None = None
        self._skills: list[dict[str, Any]] = []
        self.ended = False

    def add(self, step: RecordedStep) -> None:
        parent = self._parent
        with self._discarding_on_error():
            if self._folder is None:
                self._folder = parent.new_episode()
                for name, frame in self._first_frames.items():
                    path = self._folder / f"{name}.mp4"
                    self._videos[name] = Video(path, frame.shape[:2], parent.fps, parent.lossless)
                    self._videos[name].write(frame)
            for name, frame in step.frames.items():
                self._videos[name].write(frame)
        self._length += 1
        self._return = add_reward(self._return, step.reward)
        if step.success is not None:
            self._success = step.success
        if step.skill is not None:
            if step.skill != self._skill:
                self._skill, skill = step.skill, step.skill[0]
                label = parent.skill_names.get(skill)
                self._skills.append({"skill": skill, "name": label, "duration": 0})
            self._skills[-1]["duration"] += 1
        if step.outcome:
            self.finish(step.outcome)

    def finish(self, outcome: str) -> None:
        ended, self.ended = self.ended, True
        if ended or self._folder is None:
            return
        with self._discarding_on_error():
            for video in self._videos.values():
                video.finish()
        total = np.asarray(self._return)
        record = {
            **FORMAT.header,
            "seed": self._seed,
            "outcome": outcome,
            "success": self._success,
            "length": self._length,
            "return": total.tolist() if np.isfinite(total).all() else None,
            "skills": self._skills,
        }
        with replacing(self._folder / "episode.json") as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")

    @contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.ended = True
            for video in self._videos.values():
                video.discard()
            raise
