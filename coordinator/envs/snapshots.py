"""The saved states of environments, in memory and in a folder for each."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...common.atomic import replacing
from ...common.formats import Format

FORMAT = Format("driftsync-snapshot", 1)


@dataclass
class Snapshot:
    """What was saved or restored, by the environment's index. It is true if all succeeded."""

    states: dict[int, bytes] = field(default_factory=dict, repr=False)
    errors: dict[int, Exception] = field(default_factory=dict)

    @property
    def succeeded(self) -> dict[int, bool]:
        return {i: i not in self.errors for i in sorted(self.states.keys() | self.errors.keys())}

    def __bool__(self) -> bool:
        return not self.errors


def write(snapshot: Snapshot, folder: Path) -> None:
    """Write each state after a line of JSON. A failure is added to the snapshot's errors."""
    for index, state in snapshot.states.items():
        header = {**FORMAT.header, "crc32": zlib.crc32(state)}
        path = _path(folder, index)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(json.dumps(header).encode() + b"\n" + state)
        except OSError as error:
            snapshot.errors[index] = error


def read(folder: Path, indices: Iterable[int]) -> Snapshot:
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder of snapshots at {str(folder)!r}")
    snapshot = Snapshot()
    for index in indices:
        try:
            snapshot.states[index] = _state(_path(folder, index))
        except (OSError, ValueError) as error:
            snapshot.errors[index] = error
    return snapshot


def _path(folder: Path, index: int) -> Path:
    return folder / f"env_{index}" / "snapshot.bin"


def _state(path: Path) -> bytes:
    line, _, state = path.read_bytes().partition(b"\n")
    try:
        header = json.loads(line)
    except ValueError:
        header = None
    if not FORMAT.matches(header, path):
        raise ValueError(f"{path} isn't a snapshot of driftsync's")
    if header.get("crc32") != zlib.crc32(state):
        raise ValueError(f"{path} is cut off or damaged")
    return state
