"""The project's own rules: which folder may import which, and what an import drags in."""

import ast
import importlib
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "protocol": set(),
    "pubsub": set(),
    "workers": {"protocol", "pubsub"},
    "coordinator": {"workers", "protocol", "pubsub"},
    "cli": {"coordinator", "workers", "protocol", "pubsub"},
}


def imports(folder):
    """Every absolute module name that a folder's code imports."""
    names = set()
    for path in (ROOT / folder).rglob("*.py"):
        package = ".".join(("driftsync", *path.relative_to(ROOT).parts[:-1]))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                names.update(f"{module}.{alias.name}" for alias in node.names)
    assert names
    return names


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    used = {name.split(".")[1] for name in imports(folder) if name.startswith("driftsync.")}
    assert used - {folder} <= MAY_IMPORT[folder]


def test_the_protocol_needs_only_numpy_and_has_no_clock_thread_socket_or_randomness():
    used = {name.split(".")[0] for name in imports("protocol")}
    assert used - sys.stdlib_module_names <= {"driftsync", "numpy"}
    assert not used & {"time", "datetime", "threading", "asyncio", "socket", "random"}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_every_public_name_exists(folder):
    package = importlib.import_module(f"driftsync.{folder}")
    assert all(hasattr(package, name) for name in getattr(package, "__all__", ()))


def test_linear_training_imports_neither_torch_nor_gymnasium(tmp_path):
    script = """
import sys
import driftsync.coordinator
assert not {"sklearn", "distributed", "numba"} & sys.modules.keys()
from sklearn.linear_model import SGDClassifier
driftsync.coordinator.FGMClassifier(SGDClassifier(), backend="simulator").fit([[0], [1]], [0, 1])
assert not {"torch", "gymnasium"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
