"""A Delta table's current files. Its folder also holds those of its earlier versions."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq

from ...common.errors import InputError

LOG = "_delta_log"


def current_files(filesystem: Any, table: str, shown: str) -> set[str]:
    """The paths that the log's latest checkpoint and the commits after it leave in the table."""
    files: dict[str, Any] = {}
    mapping = "none"
    for action in _actions(filesystem, table, shown):
        if added := action.get("add"):
            files[added["path"]] = added
        elif removed := action.get("remove"):
            # A commit that deletes rows adds the same path again, before or after this.
            if files.get(removed["path"], {}).get("deletionVector") == removed.get(
                "deletionVector"
            ):
                files.pop(removed["path"], None)
        elif about := action.get("metaData"):
            mapping = dict(about.get("configuration") or {}).get("delta.columnMapping.mode", "none")
    if mapping != "none" or any(added.get("deletionVector") for added in files.values()):
        raise _refusal(shown, "has deletion vectors or column mapping")
    paths = {f"{table}/{unquote(path)}" for path in files}
    if not paths <= set(filesystem.find(table)):
        raise _refusal(shown, "names files that aren't in its folder")
    return paths


def _actions(filesystem: Any, table: str, shown: str) -> Iterator[dict[str, Any]]:
    commits, checkpoints = {}, {}
    for path in filesystem.ls(f"{table}/{LOG}", detail=False):
        if found := re.search(r"/(\d{20})\.json$", path):
            commits[int(found[1])] = path
        elif found := re.search(r"/(\d{20})\.checkpoint\.parquet$", path):
            checkpoints[int(found[1])] = path
    first = max(checkpoints, default=-1)
    later = range(first + 1, max([first, *commits]) + 1)
    if not commits.keys() >= set(later) or not (later or checkpoints):
        raise _refusal(shown, "has a log that can't be followed from its start or a checkpoint")
    if checkpoints:
        with filesystem.open(checkpoints[first]) as file:
            saved = pq.read_table(file).to_pylist()
        if any(action.get("sidecar") for action in saved):
            raise _refusal(shown, "has a checkpoint in several files")
        yield from saved
    for version in later:
        yield from map(json.loads, filter(None, filesystem.cat_file(commits[version]).splitlines()))


def _refusal(shown: str, reason: str) -> InputError:
    return InputError(f"{shown} is a Delta table that {reason}: export it as plain Parquet")
