"""Where a run starts from, and where it keeps its checkpoint."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from ....common.parameters import parameter
from .checkpoint import (
    CHECKPOINT_FILE,
    Checkpoint,
    Checkpointer,
    CheckpointError,
    CheckpointHeader,
    clear_partial_saves,
    held_folder,
    read_checkpoint,
)
from .feeder import Feeder
from .identity import differences, plain, stored_name
from .plan import Launch
from .settings import RunSettings

#: The settings that a resumed run may change, since they say only where and how patiently it runs.
_MAY_CHANGE = {
    *("max_round_seconds", "publish_estimate", "site_timeout", "max_restarts", "max_lag"),
    *("checkpoint", "resume", "detach", "backend", "workers", "resources"),
}
_MOST_DIFFERENCES = 6
_FORMER_THRESHOLD = 0.2
_TALLIES = "tallies"


@dataclass(frozen=True)
class Origin:
    """A run's checkpoint folder and the checkpoint that it resumes. By default it has neither."""

    folder: Path | None = None
    #: The checkpoint to resume.
    saved: Checkpoint | None = None
    #: These go into the `CheckpointHeader`. Names in the identity may mark parameters.
    identity: Mapping[str, Any] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    #: Whether the run's directory writer holds the folder already.
    is_held: bool = False

    @classmethod
    def find(cls, settings: RunSettings, overwrite: bool = False, is_held: bool = False) -> Origin:
        """The origin that the settings name. A folder that won't do raises `CheckpointError`.

        With ``overwrite``, a new run may replace an unfinished one.
        """
        if settings.checkpoint is None:
            return cls()
        folder = Path(settings.checkpoint).expanduser().absolute()
        # This refuses a folder that is in use at once. The run holds it only from its start, so
        # that no error before that leaves it locked.
        is_moot = settings.resume and not folder.is_dir()
        with nullcontext() if is_moot else held_folder(folder, joining=is_held):
            try:
                saved = read_checkpoint(folder)
            except CheckpointError as error:
                raise CheckpointError(f"{error}. To start again, move it away") from error
            clear_partial_saves(folder)
        if settings.resume and saved is None:
            raise CheckpointError(
                f"there is no checkpoint to resume in {folder}: a run saves its first one after "
                "a round. Start it again without resuming"
            )
        if saved and not (settings.resume or overwrite or saved.finished):
            raise CheckpointError(
                f"{folder} holds an unfinished run of {saved.snapshot.commit.rows:,} rows: pass "
                f"{parameter('resume', True)} to go on with it, or delete its {CHECKPOINT_FILE} to "
                "start again"
            )
        return cls(folder, saved if settings.resume else None, is_held=is_held)

    def seeded(self, settings: RunSettings) -> RunSettings:
        """Settings that draw the same seed every time, which a checkpoint can then keep."""
        if self.folder is None or isinstance(settings.random_state, Integral):
            return settings
        seed = self.saved.heading.seed if self.saved else settings.draw_seed()
        return replace(settings, random_state=seed)

    def continued(self, settings: RunSettings) -> RunSettings:
        """Settings under which a resumed run sizes its zone as it did before.

        No threshold and 0.2 once meant the same, so each resumes a run that had the other.
        """
        either = None, _FORMER_THRESHOLD
        if self.saved and settings.threshold in either:
            was = self.saved.heading.identity.get("threshold", settings.threshold)
            return replace(settings, threshold=was) if was in either else settings
        return settings

    def sites(self, asked: int | None) -> int | None:
        """The number of sites: as asked, or else as in the checkpoint that is resumed."""
        return self.saved.sites if self.saved and asked is None else asked

    def with_identity(self, identity: Mapping[str, Any], **notes: Any) -> Origin:
        """This origin with more of the run's identity, which must agree with the checkpoint's."""
        identity = plain(identity)
        if self.saved:
            self._refuse(differences(self.saved.heading.identity, identity))
        return replace(self, identity={**self.identity, **identity}, notes={**self.notes, **notes})

    def with_settings(self, settings: RunSettings) -> Origin:
        left_out = {*_MAY_CHANGE, "random_state"}  # `apply` adds the seed that is drawn from it
        settings = self.continued(settings)
        values = vars(settings) | {"momentum": settings.momentum or 0.0}
        return self.with_identity({k: v for k, v in values.items() if k not in left_out})

    def check_sites(self, count: int) -> None:
        if self.saved and count != self.saved.sites:
            self._refuse([f"the number of sites was {self.saved.sites} and is {count}"])

    def apply(self, launch: Launch) -> Launch:
        """The launch of a new run, changed to keep checkpoints and to start from the saved one."""
        if self.folder is None:
            return launch
        plan = launch.plan
        known = self.with_settings(launch.settings).with_identity({"random_state": plan.seed})
        identity = {stored_name(name): value for name, value in known.identity.items()}
        notes = {**known.notes, _TALLIES: _layout_of_tallies(launch)}
        heading = CheckpointHeader(plan.id, plan.seed, identity, notes)
        about = json.dumps(plan.about).encode() if plan.about else b""
        plan = replace(plan, checkpointer=Checkpointer(self.folder, heading, about))
        launch = replace(launch, plan=plan, is_folder_held=self.is_held)
        return self._resumed(launch, self.saved) if self.saved else launch

    def _resumed(self, launch: Launch, saved: Checkpoint) -> Launch:
        start, commit = saved.snapshot, saved.snapshot.commit
        if saved.heading.notes.get(_TALLIES) != _layout_of_tallies(launch):
            commit = replace(commit, tallies={})  # other metrics are counted from here on
            start = replace(start, commit=commit)
        was, now = commit.estimate, launch.start.commit.estimate
        if was is not None and now is not None and (len(was), was.dtype) != (len(now), now.dtype):
            self._refuse([f"the state was {len(was)} {was.dtype} and is {len(now)} {now.dtype}"])
        if isinstance(launch.data, Feeder):  # its sites ran out only because it was stopped
            start = replace(start, commit=replace(commit, finished=commit.left))
        else:
            self.check_sites(len(launch.data))
            for spec in launch.data:
                under_way = commit.marks[spec.site].steps and spec.site not in commit.finished
                if under_way and not spec.feed.replayable:
                    raise CheckpointError(
                        f"can't resume from {self.folder}: the source of {spec} had not finished, "
                        "and takes no start=, so it can't go on from where it was"
                    )
        return replace(launch, start=start, history=saved.history)

    def _refuse(self, found: list[str]) -> None:
        if found:
            shown, more = found[:_MOST_DIFFERENCES], len(found) - _MOST_DIFFERENCES
            raise CheckpointError(
                f"can't resume from {self.folder}, which is of another run: {'; '.join(shown)}"
                + (f"; and {more} more" if more > 0 else "")
            )


def _layout_of_tallies(launch: Launch) -> list[Any] | None:
    scoring = launch.plan.monitoring.scoring
    return scoring.layout if scoring else None
