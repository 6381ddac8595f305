"""A run's last commit on disk. docs/checkpoints.md describes the format."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from ....common.atomic import DRAFT, replacing, sync_folder
from ....common.errors import InputError
from ....common.folder_lock import run_lock
from ....common.formats import Format, NewerFormatError, open_arrays, revive
from ....protocol.drift_scale import DriftScale
from ....protocol.messages import Mark
from ....protocol.roster import Commit
from ....protocol.stopping import PassLosses
from ....protocol.tallies import SiteTally
from ....protocol.tuning import Tuning
from .journal import RunSnapshot, Totals
from .report import HISTORY, LostSite, RoundSummary, read_summary

FORMAT = Format("driftsync-checkpoint", 2)
CHECKPOINT_FILE = "checkpoint.npz"
_ATTACHMENT, _TALLY = "attachment/", "tally/"
_PARTIAL = f"{DRAFT}checkpoint-"


class CheckpointError(InputError):
    """A checkpoint can't be read, resumed or kept where it was asked for."""


@dataclass(frozen=True)
class CheckpointHeader:
    """What stays the same in all of a run's checkpoints. All values are plain."""

    run_id: str
    seed: int
    #: What a run must have in common with this one to resume it, by the names that errors use.
    identity: Mapping[str, Any]
    #: Whatever else the run's starter needs in order to resume it.
    notes: Mapping[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    heading: CheckpointHeader
    snapshot: RunSnapshot
    history: Sequence[RoundSummary]
    #: `Run.about` as JSON, which is left for whoever needs it to parse. Empty if there is none.
    about: bytes = b""

    @property
    def sites(self) -> int:
        return len(self.snapshot.commit.marks)

    @property
    def finished(self) -> bool:
        commit = self.snapshot.commit
        return commit.marks.keys() <= commit.finished | commit.left


@dataclass(frozen=True)
class Checkpointer:
    """Saves one run's snapshots. It pickles, since a detached run's coordinator does the saving."""

    folder: Path
    heading: CheckpointHeader
    about: bytes = b""
    #: How often a run saves, at most.
    seconds: ClassVar[float] = 2.0

    def save(self, snapshot: RunSnapshot, history: Sequence[RoundSummary]) -> None:
        """Replace the checkpoint atomically, or raise OSError and leave it as it was.

        Nothing is saved until E has some rows, so an earlier run's checkpoint stays until then.
        """
        commit = snapshot.commit
        if commit.estimate is None or not commit.rows:
            return
        text = json.dumps(_header(self.heading, snapshot, history), default=np.generic.item)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / CHECKPOINT_FILE, _PARTIAL) as file:
                header, about = (
                    np.frombuffer(one, np.uint8) for one in (text.encode(), self.about)
                )
                np.savez(file, header=header, about=about, **_arrays(snapshot))
        except OSError as error:
            raise OSError(
                error.errno,
                f"can't save a checkpoint in {self.folder}: {error.strerror or error}. "
                "The last one that was saved stays",
            ) from error
        sync_folder(self.folder)


@contextmanager
def held_folder(folder: Path, joining: bool, holder: str | None = None) -> Iterator[None]:
    """Make a checkpoint's folder and keep other runs out, or raise `InputError`. See `run_lock`."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(run_lock(folder, joining, holder))
            with tempfile.TemporaryFile(dir=folder, prefix=DRAFT, buffering=0) as probe:
                probe.write(b"\0")
        except OSError as error:
            cause = "it is a file" if folder.is_file() else error.strerror
            raise CheckpointError(f"can't keep a checkpoint in {folder}: {cause}") from error
        yield


def clear_partial_saves(folder: Path) -> None:
    for partial in folder.glob(f"{_PARTIAL}*"):
        partial.unlink(missing_ok=True)


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """The folder's checkpoint, if it has one. Nothing is unpickled."""
    path = folder / CHECKPOINT_FILE
    try:
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise CheckpointError(f"can't read {path}: {error.strerror}") from error
    try:
        with file:
            return _read(file, path)
    except NewerFormatError as error:
        raise CheckpointError(str(error)) from None
    except Exception as error:  # a wrong byte can make zipfile raise nearly anything
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{path} is damaged or cut off: {cause}") from error


def _arrays(snapshot: RunSnapshot) -> dict[str, Any]:
    commit = snapshot.commit
    arrays = {"estimate": commit.estimate, "best": commit.passes.best if commit.passes else None}
    for name, data in snapshot.attachments.items():
        arrays[_ATTACHMENT + name] = np.frombuffer(data, np.uint8)
    for site, tally in commit.tallies.items():
        arrays[f"{_TALLY}{site}"] = np.array([tally.overall, *tally.buckets])
    return {name: array for name, array in arrays.items() if array is not None}


def _header(
    heading: CheckpointHeader, snapshot: RunSnapshot, history: Sequence[RoundSummary]
) -> Any:
    commit = snapshot.commit
    rounds = [summary for summary in history if summary.round <= commit.round]
    return {
        **FORMAT.header,
        **vars(heading),
        "round": commit.round,
        "weights": commit.weights,
        "marks": [{"site": site, **mark._asdict()} for site, mark in commit.marks.items()],
        "finished": sorted(commit.finished),
        "left": sorted(commit.left),
        "tuning": commit.tuning and vars(commit.tuning),
        "scale": commit.scale and vars(commit.scale),
        "passes": commit.passes and {k: v for k, v in vars(commit.passes).items() if k != "best"},
        "tallies": {site: tally.grew_at for site, tally in commit.tallies.items()},
        "totals": vars(snapshot.totals),
        "lost_sites": [vars(lost) for lost in snapshot.lost_sites],
        "history": [summary.as_dict() for summary in rounds[-HISTORY:]],
    }


def _read(file: IO[bytes], path: Path) -> Checkpoint:
    with open_arrays(file) as arrays:
        if member := arrays.zip.testzip():
            raise ValueError(f"the checksum of {member} is wrong")
        header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
        if not FORMAT.matches(header, path):
            raise ValueError("it has no header of driftsync's")
        estimate, best = arrays["estimate"], arrays.get("best")
        names = [name for name in arrays if name.startswith(_ATTACHMENT)]
        attachments = {name.removeprefix(_ATTACHMENT): arrays[name].tobytes() for name in names}
        about = arrays["about"].tobytes() if "about" in arrays else b""
        tallies = {}
        for site, grew_at in header.get("tallies", {}).items():
            overall, *buckets = arrays[_TALLY + site]
            tallies[int(site)] = SiteTally(overall, tuple(buckets), grew_at)
    marks = {m["site"]: Mark(tuple(m["position"]), m["steps"], m["rows"]) for m in header["marks"]}
    finished, left = frozenset(header["finished"]), frozenset(header["left"])
    tuning = revive(Tuning, header["tuning"]) if header.get("tuning") else None
    scale = revive(DriftScale, header["scale"]) if header.get("scale") else None
    if passes := header.get("passes"):
        passes = revive(PassLosses, passes | {"losses": tuple(passes["losses"]), "best": best})
    committed = marks, finished, left, tuning, passes, scale, header.get("weights"), tallies
    snapshot = RunSnapshot(
        Commit(header["round"], estimate, *committed),
        revive(Totals, header["totals"]),
        tuple(revive(LostSite, lost) for lost in header["lost_sites"]),
        attachments,
    )
    history = list(map(read_summary, header["history"]))
    return Checkpoint(revive(CheckpointHeader, header), snapshot, history, about)
