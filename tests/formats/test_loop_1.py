"""Every later driftsync must open these files. Never write them again: add newer ones."""

import json
import shutil
from pathlib import Path

import torch

from tests.release.command import succeed

SAMPLE = Path(__file__).parent / "loop_1"


def test_a_scripts_run_directory_of_version_1_has_a_report(tmp_path):
    assert "fit.py" in succeed("report", SAMPLE / "run", "--out", "-")


def test_its_checkpoint_goes_on_with_the_same_frozen_layer(cluster, tmp_path):
    run, before = (
        shutil.copytree(SAMPLE / "run", tmp_path / "run"),
        torch.load(SAMPLE / "run/model.pt"),
    )
    steps = json.loads((run / "result.json").read_text())["summary"]["steps"]
    flags = ["--scheduler", cluster.scheduler_address, "--out", run, "--resume", "--json"]
    summary = json.loads(succeed("launch", *flags, SAMPLE / "fit.py", steps, "1"))
    after = torch.load(run / "model.pt")
    assert summary["steps"] == 2 * steps and after["0.weight"].equal(before["0.weight"])
    assert after["1.num_batches_tracked"] > before["1.num_batches_tracked"]
