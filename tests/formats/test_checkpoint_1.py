"""Every later driftsync must resume this checkpoint. Never write it again: add a newer one."""

import shutil
from pathlib import Path

from driftsync.coordinator import start_run
from tests.learners import Witness, numbered_source

SAMPLE = Path(__file__).parent / "checkpoint_1"


def test_a_checkpoint_of_version_1_is_resumed(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "run")
    sources = [numbered_source(0, 40), numbered_source(40, 80)]
    settings = {"sync": "periodic", "correction": False, "backend": "simulator"}
    run = start_run(Witness(80), sources, checkpoint=folder, resume=True, **settings)
    assert 0 < run.report.rows < 80
    assert run.result().counts().tolist() == [1] * 80
    assert [summary.round for summary in run.report.history] == [*range(1, run.report.rounds + 1)]
