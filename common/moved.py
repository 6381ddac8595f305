"""Where released modules, classes and functions are now.

A pickle names the module that defined its class, so users' files name private modules. When one
that a release could have pickled moves or is renamed, it gets a row here, and its old path goes
on importing.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Old and new paths within driftsync: of a whole module, or of a ``module:name``.
MOVED = {
    "coordinator.arrays.estimators": "coordinator.estimators.estimators",
    "coordinator.causes": "common.errors",
    "coordinator.cluster:ClusterError": "cluster.errors:ClusterError",
    "coordinator.cluster:open_client": "cluster.connection:open_client",
    "coordinator.learning.checkpoint": "coordinator.runs.base.checkpoint",
    "coordinator.learning.errors": "coordinator.runs.base.errors",
    "coordinator.learning.report": "coordinator.runs.base.report",
    "coordinator.learning.sources": "coordinator.runs.base.sources",
    "workers.sampling.policies:Caller": "workers.sampling.policies:CheckedPolicy",
    "workers.rl.networks:_OneHot": "workers.rl.networks:_OneHotLayer",
    "workers.tables.errors": "common.errors",
    "workers.wrappers.atari": "workers.envs.atari_preprocessing",
    "workers.wrappers.takes:Studio": "workers.wrappers.episode_files:RecordingFolder",
}

_OLD_MODULES = {"driftsync." + path.partition(":")[0] for path in MOVED}
_OLD_PACKAGES = {name.rpartition(".")[0] for name in _OLD_MODULES}


def keep_old_paths() -> None:
    """Make the old paths importable. The packages that had them call this when they load."""
    if not any(isinstance(finder, _OldPathFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OldPathFinder())


class _OldPathFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _OLD_MODULES and name not in _OLD_PACKAGES:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is None or spec.loader is None:  # it is gone, though its bytecode may be left
            spec = ModuleSpec(name, None, is_package=name in _OLD_PACKAGES)
        elif name not in _OLD_MODULES:
            return None
        loader: Any = _ForwardingLoader(spec.loader)
        spec.loader = loader
        return spec


class _ForwardingLoader:
    """Loads what is left of a module, if anything, and has it look up the rest in `MOVED`."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = partial(_find, module.__name__)
        if self._loader:
            module.__loader__ = module.__spec__.loader = self._loader
            self._loader.exec_module(module)


def _find(module: str, name: str) -> Any:
    old = module.removeprefix("driftsync.")
    if new := MOVED.get(f"{old}:{name}"):
        return pkgutil.resolve_name(f"driftsync.{new}")
    if old in MOVED and not name.startswith("__"):
        return pkgutil.resolve_name(f"driftsync.{MOVED[old]}:{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
