"""Every later driftsync must load these policies. Never write them again: add newer ones."""

import shutil
from pathlib import Path

import pytest

from driftsync.coordinator import load_policy, train_policy
from tests.release.formats import ON_DASK, POLICIES_2, assert_close, expected, plain, policy_answers

SAMPLES = Path(__file__).parent / "policy_2"


@pytest.mark.parametrize("name", POLICIES_2)
def test_a_policy_of_version_2_acts_as_it_did_and_is_resumed(name, tmp_path, request):
    run = shutil.copytree(SAMPLES / name, tmp_path / "run")
    policy = load_policy(run)
    assert policy.masked == (name == "masked")
    assert_close(plain(policy_answers(policy)), expected(SAMPLES / name))
    earlier, on_dask = policy.report, name in ON_DASK
    place = {"client": request.getfixturevalue("client")} if on_dask else {"backend": "simulator"}
    report = train_policy(
        policy.env, steps=earlier.steps + 64, out=run, resume=True, **place
    ).report
    assert report.updates > earlier.updates
    assert report.history[: len(earlier.history)] == earlier.history
