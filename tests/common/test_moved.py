import pkgutil
import subprocess
import sys

import pytest

from driftsync.common.moved import MOVED, keep_old_paths


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_leads_to_the_same_objects_as_the_new_one(old):
    keep_old_paths()
    was, now = (pkgutil.resolve_name(f"driftsync.{path}") for path in (old, MOVED[old]))
    if ":" in old:
        assert was is now
    else:
        names = [name for name in vars(now) if not name.startswith("__")]
        assert names and all(getattr(was, name) is getattr(now, name) for name in names)


def test_a_name_that_an_old_module_never_had_is_still_missing():
    keep_old_paths()
    with pytest.raises(ImportError, match="nothing"):
        from driftsync.coordinator.causes import nothing  # noqa: F401


@pytest.mark.parametrize("first", ["workers", "coordinator"])
def test_packages_that_lost_a_module_are_whole_whichever_loads_first(first, tmp_path):
    script = f"""
import driftsync.{first}
from driftsync.coordinator import Tasks
from driftsync.workers import Learner
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
