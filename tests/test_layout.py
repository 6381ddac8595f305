"""The project's own rules: what may import what, what an import drags in, and naming."""

import ast
import configparser
import importlib
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
#: Each imports only those before it.
FOLDERS = ["common", "protocol", "pubsub", "cluster", "workers", "coordinator", "cli"]
SUBJECTS = {
    "workers": [
        *("models", "monitoring", "sites", "loops", "callbacks", "tables"),
        *("envs", "sampling", "wrappers", "examples", "rl"),
    ],
    "coordinator": ["runs", "loops", "estimators", "tables", "envs", "sampling", "rl"],
}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


TREES = {
    path: ast.parse(path.read_text(encoding="utf-8"))
    for folder in FOLDERS
    for path in sorted((ROOT / folder).rglob("*.py*"))
    if path.suffix in (".py", ".pyi")
}
MODULES = {module_of(path) for path in TREES}


def is_exported(module, user):
    """Whether a package offers this module of its own to the other package ``user``."""
    package, _, name = module.rpartition(".")
    stub = ROOT.joinpath(*package.split(".")[1:], "__init__.pyi")
    return user != package and stub.exists() and f'"{name}"' in stub.read_text(encoding="utf-8")


def imported_by(path):
    """The modules that a file imports, inside functions and for types too."""
    package = ".".join(("driftsync", *path.relative_to(ROOT).parts[:-1]))
    for node in ast.walk(TREES[path]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                inner = f"{module}.{alias.name}"
                is_module = inner.removeprefix("driftsync.") in MODULES
                yield inner if is_module and not is_exported(inner, package) else module


#: Pairs of the project's own modules, each as its parts: the importer, and the imported.
IMPORTS = {
    (tuple(module_of(path).split(".")), tuple(name.split(".")[1:]))
    for path in TREES
    for name in imported_by(path)
    if name.startswith("driftsync.")
}


def test_a_folder_imports_only_those_before_it():
    assert [(a, b) for a, b in IMPORTS if FOLDERS.index(b[0]) > FOLDERS.index(a[0])] == []
    assert [(a, b) for a, b in IMPORTS if (a[0], b[0]) == ("pubsub", "protocol")] == []


@pytest.mark.parametrize("folder", SUBJECTS)
def test_a_subject_uses_only_those_before_it_and_through_their_init(folder):
    order = SUBJECTS[folder]
    assert set(order) == {path.parent.name for path in (ROOT / folder).glob("*/__init__.py")}
    crossing = [(a, b) for a, b in IMPORTS if a[0] == b[0] == folder and a[1:2] not in ((), b[1:2])]
    assert crossing
    assert [(a, b) for a, b in crossing if len(b) != 2] == []
    assert [(a, b) for a, b in crossing if order.index(b[1]) > order.index(a[1])] == []


@pytest.mark.parametrize("depth", [2, 3, None])
def test_there_is_no_circle_of_folders_or_of_files(depth):
    graph = defaultdict(set)
    for importer, imported in IMPORTS:
        if importer[:depth] != imported[:depth]:
            graph[importer[:depth]].add(imported[:depth])
    assert len(list(TopologicalSorter(graph).static_order())) > len(FOLDERS)


def test_the_protocol_needs_only_numpy_and_has_no_clock_thread_socket_or_randomness():
    files = [path for path in TREES if path.is_relative_to(ROOT / "protocol")]
    used = {name.split(".")[0] for path in files for name in imported_by(path)}
    assert used - sys.stdlib_module_names <= {"driftsync", "numpy"}
    assert not used & {"time", "datetime", "threading", "asyncio", "socket", "random"}


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module_of(path))
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_only_the_command_line_spells_flags():
    flag = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
    of_other_programs = {"--error-unmatch"}  # git's
    spelt = {
        module_of(path): found
        for path in TREES
        if not path.is_relative_to(ROOT / "cli")
        and (found := set(flag.findall(path.read_text(encoding="utf-8"))) - of_other_programs)
    }
    assert spelt == {}


def test_every_package_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    packages = {f"driftsync.{module_of(path)}" for path in TREES if path.stem == "__init__"}
    assert set(setup["options"]["packages"].split()) == packages


@pytest.mark.parametrize("name", sorted({module_of(p) for p in TREES if p.stem == "__init__"}))
def test_every_public_name_exists(name):
    package = importlib.import_module(f"driftsync.{name}")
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


def test_a_coordinator_imports_no_library_of_models(tmp_path):
    """A run stands still while the worker that takes over from a dead coordinator imports it."""
    script = """
import sys
import driftsync.coordinator.runs.driver.coordinator_task
assert not (found := {"scipy", "sklearn", "numba", "torch"} & sys.modules.keys()), found
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
