"""Every later driftsync must restore these snapshots. Never write them again: add newer ones.

They hold the attributes of driftsync's own wrappers and environments, and name private modules.
"""

from pathlib import Path

import pytest

from driftsync.coordinator import EnvFleet
from tests.release.formats import ENVS, assert_close, expected, fleet_answers, plain

SAMPLES = Path(__file__).parent / "wrapped_snapshot_1"


@pytest.mark.parametrize("name", ENVS)
def test_a_snapshot_of_version_1_goes_on_as_it_did(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the recorder's folder is relative
    make, action = ENVS[name]
    with EnvFleet(make, 1, backend="inline") as fleet:
        assert fleet.restore(SAMPLES / name).succeeded == {0: True}
        assert_close(plain(fleet_answers(fleet, action)), expected(SAMPLES / name))
