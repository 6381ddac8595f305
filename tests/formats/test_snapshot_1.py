"""Every later driftsync must restore this snapshot. Never write it again: add a newer one."""

from pathlib import Path

from driftsync.coordinator import EnvFleet
from tests.coordinator.envs.fleet_envs import Hooked

SAMPLE = Path(__file__).parent / "snapshot_1"


def test_a_snapshot_of_version_1_is_restored():
    """It was saved after a reset with seed 0, and one step with the actions 1 and 2."""
    plain = [Hooked(), Hooked()]
    for index, env in enumerate(plain):
        env.reset(seed=index)
        env.step(index + 1)
    with EnvFleet(Hooked, 2, backend="inline") as fleet:
        assert fleet.restore(SAMPLE).succeeded == {0: True, 1: True}
        assert fleet.observe() == [env.total for env in plain]
        assert fleet.step([3, 3]).observations == [env.step(3)[0] for env in plain]
