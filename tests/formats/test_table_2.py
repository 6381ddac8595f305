"""Every later driftsync must open these files. Never write them again: add newer ones.

A resumed run fits its features again, so the killed run also holds how those are chosen.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from driftsync.coordinator import load_run
from tests.release.command import succeed

SAMPLE = Path(__file__).parent / "table_2"
EXPECTED = pd.read_csv(SAMPLE / "predictions.csv")


def test_a_run_directory_of_version_2_predicts_as_it_did():
    model = load_run(SAMPLE / "run")
    np.testing.assert_allclose(model.predict(SAMPLE / "new.csv"), EXPECTED.hours, atol=1e-4)
    assert (model.report_.best_pass, len(model.report_.pass_losses)) == (10, 15)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_table_classifier_predicts_as_it_did():
    model = pickle.loads((SAMPLE / "classifier.pickle").read_bytes())
    chances = model.predict_proba(pd.read_csv(SAMPLE / "new.csv"))
    np.testing.assert_allclose(chances[:, 1], EXPECTED.west, atol=1e-4)


def test_a_checkpoint_of_version_2_goes_on_as_if_it_had_not_been_killed(tmp_path):
    run = shutil.copytree(SAMPLE / "killed", tmp_path / "run")
    flags = ["--target", "hours", "--text", "note", "--date", "sent", "--param", "bins=2"]
    output = succeed("train", SAMPLE / "orders.csv", *flags, "--out", run, "--resume", "--json")
    assert json.loads(output)["score"] > 0.99
    resumed, whole = (load_run(folder).report_.pass_losses for folder in (run, SAMPLE / "run"))
    assert resumed[:4] == pytest.approx(whole[:4], rel=0.01)
