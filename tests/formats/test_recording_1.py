"""Others' programs read these files, so version 1 must stay as it is. Never write them again."""

from pathlib import Path

from driftsync.workers import RecordEpisodes, Skills
from tests.workers.wrappers.helpers import blocks, play, record_of

SAMPLE = Path(__file__).parent / "recording_1"


def test_an_episode_is_written_as_in_version_1(tmp_path):
    """The hand takes a block and puts it back, and then two scripts build a tower of three."""
    with RecordEpisodes(Skills(blocks(n_blocks=3), lengths=2), tmp_path, key="image") as env:
        play(env, [(0, 1)] * 2 + [(1, 0)] * 4, seed=7)
    assert record_of(tmp_path / "env_0" / "episode_000000") == record_of(SAMPLE)
