"""Which driftsync this process has loaded. An upgrade may since have changed what is on its disk.

Each package that runs on a cluster imports this module before anything else of its own.
"""

from __future__ import annotations

import os
import zlib
from importlib import metadata
from pathlib import Path

_PACKAGES = ("common", "protocol", "pubsub", "cluster", "workers", "coordinator")


def _version() -> str:
    try:
        return metadata.version("driftsync")
    except metadata.PackageNotFoundError:
        return "(unknown version)"


def _checksum() -> str:
    """Tells apart two commits that have one version number."""
    root, checksum = Path(__file__).parent.parent, 0
    for package in _PACKAGES:
        for folder, folders, names in os.walk(root / package):
            folders[:] = sorted(name for name in folders if name[0].isalpha())
            for name in sorted(names):
                if name.endswith(".py") and name[:-3].isidentifier():
                    with open(os.path.join(folder, name), "rb", buffering=0) as file:
                        checksum = zlib.crc32(file.read().replace(b"\r", b""), checksum)
    return f"{checksum:08x}"


VERSION, CHECKSUM = _version(), _checksum()
