"""Every later driftsync must open this directory. Never write it again: add a newer one."""

from pathlib import Path

import numpy as np
import pandas as pd

from driftsync.coordinator import load_run

SAMPLE = Path(__file__).parent / "version_1"


def test_a_run_directory_of_version_1_predicts_as_it_did():
    model, expected = load_run(SAMPLE / "run"), pd.read_csv(SAMPLE / "predictions.csv")
    assert model.predict(SAMPLE / "orders.csv").tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(
        model.predict_proba(SAMPLE / "orders.csv"), expected.iloc[:, 1:], 1e-4
    )
    assert (model.report_.rows, model.report_.sites, model.settings["passes"]) == (160, 3, 4)
    assert len(model.report_.history) == model.report_.rounds
