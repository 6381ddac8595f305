import dataclasses
import json

import numpy as np
import pytest

from driftsync.common.errors import InputError
from driftsync.coordinator import ApexSettings, ImpalaSettings, PPOSettings
from driftsync.coordinator.rl.configuration import given_values, settings_from

VALUES = {"algo": "apex", "steps": 2e5, "hidden": [8, 4], "steps_per_update": None, "gamma": 1}
WANTED = ApexSettings(steps=200_000, hidden=(8, 4), steps_per_update=None, gamma=1.0)
TOML = (
    'algo = "apex"\nsteps = 200_000  # γ\nhidden = [8, 4]\nsteps_per_update = "none"\ngamma = 1\n'
)


def read(given, **keywords):
    return settings_from(given_values(given, keywords))


def test_settings_come_from_a_dataclass_a_dict_or_keywords_and_keywords_win():
    assert read(WANTED) == read(VALUES) == read(None, **VALUES) == WANTED
    assert read(WANTED, gamma=0.5) == dataclasses.replace(WANTED, gamma=0.5)
    assert read(None) == PPOSettings()
    assert type(read(VALUES).steps) is type(read(None, steps=np.int64(5)).steps) is int


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.toml", TOML), ("a.JSON", json.dumps(VALUES)), ("a", json.dumps(VALUES))]
)
def test_settings_come_from_toml_or_json(name, text, encoding, tmp_path):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert read(tmp_path / name) == read(str(tmp_path / name)) == WANTED


def test_a_file_is_found_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.toml").write_text(TOML, "utf-8")
    assert read("~/a.toml") == WANTED


@pytest.mark.parametrize("kind", [PPOSettings, ImpalaSettings, ApexSettings])
def test_settings_survive_json(kind):
    assert read(json.loads(json.dumps(given_values(kind(), {})))) == kind()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning-rate": 1}, "no setting 'learning-rate'; did you mean learning_rate"),
        ({"Gama": 1}, "did you mean gamma"),
        ({"lstm": 8}, "ppo has no setting 'lstm': it belongs to impala"),
        ({"algo": "dqn"}, "one of ppo, impala, apex, sac; got 'dqn'"),
        ({"algo": ["ppo"]}, "algo must be one of"),
        ({"steps": 0}, "steps must be a whole number, at least 1; got 0"),
        ({"steps": 1.5}, "whole number"),
        ({"steps": True}, "whole number"),
        ({"steps": "100"}, "got '100'"),
        ({"steps": None}, "got None"),
        ({"gamma": 1.01}, "gamma must be a number, at least 0 and at most 1"),
        ({"learning_rate": 0}, "above 0"),
        ({"threshold": float("nan")}, "threshold must be a number"),
        ({"anneal": "false"}, "true or false"),
        ({"hidden": 64}, "hidden must be a list"),
        ({"hidden": [8, 0]}, "each a whole number, at least 1"),
        ({"sync": "once"}, "one of 'fgm', 'periodic'"),
        ({"period": 3}, 'only with sync="periodic"'),
        ({"n_envs": 1, "unroll": 3, "minibatches": 2}, "minibatches=2 is too many"),
        ({"central": True, "compression": "int8"}, "leave out sync and compression"),
        ({"algo": "impala", "batch_unrolls": 3, "queue_size": 2}, "at least batch_unrolls"),
        ({"algo": "apex", "capacity": 5, "learning_starts": 6}, "can't exceed capacity"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(InputError, match=message):
        read(values)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", None, "can't read the settings in .*a.toml: No such file"),
        ("a.yaml", "steps: 5", "isn't valid TOML or JSON: .*line 1"),
        ("a.json", '{"steps": 5,}', "isn't valid TOML or JSON: .*line 1"),
        ("a.json", "[5]", "holds a list"),
        ("a.json", '{"steps": 5, "steps": 6}', "'steps' is set twice"),
        ("a.toml", "steps = 5\nsteps = 6", "line 2|end of document"),
    ],
)
def test_a_bad_file_is_named(name, text, message, tmp_path):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_settings_of_another_algorithm_or_kind_are_refused():
    with pytest.raises(InputError, match="are for 'apex', not 'ppo'"):
        read(WANTED, algo="ppo")
    with pytest.raises(TypeError, match="a dict or a file"):
        read(PPOSettings)
