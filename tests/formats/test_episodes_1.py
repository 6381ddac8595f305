"""Every later driftsync must load these episodes. Never write them again: add newer ones."""

from pathlib import Path

from driftsync.coordinator import Episodes

SAMPLE = Path(__file__).parent / "episodes_1" / "episodes.npz"


def test_episodes_of_version_1_are_loaded():
    """A player who always moves 5 met one who always moves 2, and one who echoes."""
    episodes = Episodes.load(SAMPLE)
    assert episodes.observations.T.tolist() == [[0, 2, 2], [0, 1, 5]]
    assert episodes.actions.T.tolist() == [[5, 5, 5]] * 2
    assert episodes.returns.T.tolist() == [[5.25, 4.5, 3], [4, 0, 0]]
    assert episodes.side_observations.T.tolist() == [[3, 2, 1]] * 2
    assert episodes.final_observations.tolist() == [2, 5]
    assert episodes.tasks == [{"opponent": "low"}, {"opponent": "echo"}]
    assert episodes.terminated.all()
