"""The hardware and the versions that figures are measured on."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from dask.system import CPU_COUNT


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.processor() or platform.machine()


def describe() -> dict[str, Any]:
    return {
        "cores": CPU_COUNT,
        "processor": _processor(),
        "gib": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "versions": {_key(found.name): found.version for found in metadata.distributions()},
    }


def line(machine: Mapping[str, Any], packages: Iterable[str]) -> str:
    hardware = f"{machine['cores']} cores of {machine['processor']}, {machine['gib']} GiB"
    versions = ", ".join(f"{name} {machine['versions'][_key(name)]}" for name in packages)
    return f"*{hardware}. Python {machine['python']}, {versions}.*"


def _key(package: str) -> str:
    return package.lower().replace("_", "-")
