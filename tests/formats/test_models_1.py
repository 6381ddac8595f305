"""Every later driftsync must open these directories. Never write them again: add newer ones."""

from pathlib import Path

import pytest

from driftsync.coordinator import load_run
from tests.release.formats import RUNS, TABLES, assert_close, expected

SAMPLES = Path(__file__).parent / "models_1"


@pytest.mark.parametrize("name", RUNS)
def test_each_kind_of_model_of_version_1_predicts_as_it_did(name):
    predicted = load_run(SAMPLES / name).predict(TABLES / RUNS[name][0])
    assert_close(predicted.tolist(), expected(SAMPLES / name))
