import sys

import pytest

from tests.cli.helpers import orders


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, with a table to classify and one for regression."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # --upload adds to it
    orders().drop(columns="minutes").to_csv("late.csv", index=False)
    orders().drop(columns="late").to_csv("minutes.csv", index=False)
    return tmp_path
