"""Every later driftsync must open this checkpoint with live scores. Never write it again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from driftsync.coordinator import Scores, load_run
from driftsync.coordinator.runs import read_checkpoint
from driftsync.workers.models import OutputKind
from driftsync.workers.monitoring import Scoring

SAMPLE = Path(__file__).parent / "live_2"


def test_a_checkpoint_alone_predicts_as_it_did():
    expected = pd.read_csv(SAMPLE / "predictions.csv")
    chances = load_run(SAMPLE).predict_proba(expected)[:, 1]
    np.testing.assert_allclose(chances, expected.proba_yes, atol=1e-5)


def test_its_tallies_still_give_its_scores_and_its_alarm_is_there():
    saved, scoring = read_checkpoint(SAMPLE), Scoring.of(["roc_auc"], OutputKind(np.arange(2)))
    scores = Scores.of(saved.snapshot.commit.tallies, scoring)
    assert scores.recent == pytest.approx(saved.history[-1].scores.recent)
    (alarm,) = (alarm for summary in saved.history for alarm in summary.alarms)
    assert (scores.rows, alarm.row) == (1200, pytest.approx(600, abs=30))
