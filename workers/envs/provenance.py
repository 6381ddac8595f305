"""Which code an environment runs: its package's version, and its git commit if it has one."""

from __future__ import annotations

import json
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def provenance(module: str) -> dict[str, str | None]:
    package = module.partition(".")[0]
    version, commit = getattr(sys.modules.get(package), "__version__", None), None
    if names := metadata.packages_distributions().get(package):
        distribution = metadata.distribution(names[0])
        version = distribution.version
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        commit = origin.get("vcs_info", {}).get("commit_id")
    file = getattr(sys.modules.get(module), "__file__", None)
    if commit is None and file and module != "__main__":
        commit = _commit(Path(file).resolve())
    return {"package": package, "version": version and str(version), "commit": commit}


def _commit(file: Path) -> str | None:
    """The file must be tracked: a virtual environment often lies inside some other checkout."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(file.parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        git("ls-files", "--error-unmatch", "--", file.name)
        return git("rev-parse", "HEAD")
    except (OSError, subprocess.CalledProcessError):  # no git, or no repository
        return None
