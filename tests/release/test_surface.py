"""Code that was written for a release runs on every later one."""

import ast
import json
import subprocess
import sys
from typing import NamedTuple

import click
import pytest

from driftsync.coordinator import RoundSummary, load_run, start_run
from driftsync.pubsub import Sub
from tests.release import HERE, RELEASES
from tests.release.command import entry_point, succeed
from tests.release.surface import breaks, describe, describe_class, describe_command, signature
from tests.release.user_code import Mean, ones

TRAIN = ["train", HERE.parent / "formats/version_1/orders.csv", "--target", "late"]
#: Defaults that were fixed, and that now follow the job. The released values are still accepted,
#: and mean what they did.
NOW_CHOSEN = {"threshold": 0.2, "momentum": 0.0}
CHOSEN_FLAGS = ["--threshold", "--momentum", "--backend"]
#: PPO's defaults for what travels, as they are and as released. A stored run keeps its own.
RETUNED = {"threshold=0.2": "threshold=0.1", "compression='auto'": "compression=None"}
#: SAC has other defaults for these. The dataclasses' signatures hold those of the rest.
BY_ALGORITHM = ["--anneal", "--no-anneal", "--capacity", "--learning-starts", "--steps-per-update"]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def released(request):
    return json.loads((request.param / "surface.json").read_text(encoding="utf-8"))


@pytest.fixture
def defaults(released):
    return {
        name.removeprefix("setting "): ast.literal_eval(facts["default"])
        for name, facts in released.items()
        if name.startswith("setting ")
    }


def test_the_surface_is_compatible_with_the_release(released):
    now = describe(inherited=True)
    for name, default in NOW_CHOSEN.items():
        now[f"setting {name}"]["default"] = repr(default)
        for estimator in "coordinator.FGMClassifier", "coordinator.FGMRegressor":
            facts = now[estimator]
            facts["signature"] = facts["signature"].replace(f"{name}=None", f"{name}={default}")
    facts = now["coordinator.PPOSettings"]
    for current, was in RETUNED.items():
        facts["signature"] = facts["signature"].replace(current, was)
    flags = [f"train {flag}" for flag in CHOSEN_FLAGS] + [f"rl {flag}" for flag in BY_ALGORITHM]
    for flag in [*flags, "compare --momentum"]:
        now[f"driftsync {flag}"]["default"] = released[f"driftsync {flag}"]["default"]
    assert breaks(released, now) == []


def test_start_run_takes_every_released_setting_with_its_default(defaults, tmp_path):
    """A run refuses to resume with other settings, so spelling out the defaults changes none."""
    place = {"backend": "simulator", "checkpoint": tmp_path}
    first = start_run(Mean(), [ones], **place).result()
    again = start_run(Mean(), [ones], **defaults | place | {"resume": True})
    assert again.result().get_state() == first.get_state() > 0


def test_train_uses_the_released_defaults(defaults, tmp_path):
    succeed(*TRAIN, "--backend", "simulator", "--passes", 1, "--out", tmp_path)
    expected = defaults | {"backend": "simulator", "checkpoint": str(tmp_path)}
    expected |= dict.fromkeys(NOW_CHOSEN)
    assert expected.items() <= load_run(tmp_path).settings.items()


def test_train_takes_the_released_spellings_of_values(tmp_path):
    flags = "--correction off --compression none --max-round-seconds inf --threshold auto"
    succeed(*TRAIN, "--backend", "simulator", "--passes", 1, "--out", tmp_path, *flags.split())
    expected = {
        "correction": False,
        "compression": None,
        "max_round_seconds": None,
        "threshold": "auto",
    }
    assert expected.items() <= load_run(tmp_path).settings.items()


def test_the_command_has_its_three_names(tmp_path):
    assert entry_point("dask_cli") is entry_point("console_scripts")
    module = [sys.executable, "-m", "driftsync.cli", "--version"]
    assert subprocess.check_output(module, text=True, cwd=tmp_path) == succeed("--version")


def test_a_runs_summaries_are_on_its_results_topic(client):
    with start_run(Mean(), n_sites=1, client=client) as run, Sub(f"{run.id}/results") as sub:
        run.feed([[1.0]])
        run.sync()
        assert isinstance(sub.get(timeout=30), RoundSummary)


def function_breaks(was, now):
    return breaks({"f": {"signature": signature(was)}}, {"f": {"signature": signature(now)}})


@pytest.mark.parametrize(
    ("now", "is_compatible"),
    [
        (lambda a, b=1, *, c=None, **more: 0, True),
        (lambda a, b=1, new=2, *, newer=3, c=None, **more: 0, True),
        (lambda a=0, b=1.0, c=None, **others: 0, True),
        (lambda b=1, a=0, *, c=None, **more: 0, False),
        (lambda a, new=2, b=1, *, c=None, **more: 0, False),
        (lambda renamed, b=1, *, c=None, **more: 0, False),
        (lambda a, b=2, *, c=None, **more: 0, False),
        (lambda a, b=True, *, c=None, **more: 0, False),
        (lambda a, b, *, c=None, **more: 0, False),
        (lambda a, *, b=1, c=None, **more: 0, False),
        (lambda a, /, b=1, *, c=None, **more: 0, False),
        (lambda a, b=1, **more: 0, False),
        (lambda a, b=1, *, c=None: 0, False),
        (lambda a, b=1, *, c=None, needed, **more: 0, False),
    ],
    ids=lambda value: signature(value) if callable(value) else None,
)
def test_a_signature_may_only_grow(now, is_compatible):
    assert (function_breaks(lambda a, b=1, *, c=None, **more: 0, now) == []) == is_compatible


def test_a_class_may_only_grow():
    class Released(ValueError):
        def __init__(self):
            self.site = 0

        def retry(self): ...

    class Grown(Released):
        def cancel(self): ...

    class Shrunk(Exception):
        def __init__(self):
            self.worker = 0

    released = describe_class("Error", Released)
    assert breaks(released, describe_class("Error", Grown, inherited=True)) == []
    bases, attributes, method = breaks(released, describe_class("Error", Shrunk, inherited=True))
    assert "ValueError" in bases
    assert "site" in attributes
    assert method == "Error.retry is gone"


def test_a_named_tuple_may_not_grow_since_it_is_unpacked():
    pair = NamedTuple("Pair", [("x", int), ("y", int)])  # noqa: UP014

    class Triple(NamedTuple):
        x: int
        y: int
        z: int = 0

    (found,) = breaks(describe_class("Point", pair), describe_class("Point", Triple))
    assert found.startswith("Point: fields was")


def command(*more, spellings=("--sync", "-s"), choices="ab", **settings):
    settings = {"help": "[default: a]", "multiple": False} | settings
    option = click.Option(spellings, type=click.Choice(list(choices)), **settings)
    return describe_command("go", click.Command("go", params=[option, *more]))


@pytest.mark.parametrize(
    ("now", "is_compatible"),
    [
        (command(click.Option(["--new"]), click.Argument(["file"], required=False)), True),
        (command(spellings=("--sync", "-s", "--when", "destination"), choices="abc"), True),
        (command(default="a", help="Other words."), True),
        (command(spellings=["--sync"]), False),
        (command(choices="ac"), False),
        (command(help="[default: b]"), False),
        (command(is_flag=True), False),
        (command(required=True), False),
        (command(click.Argument(["file"])), False),
    ],
)
def test_a_command_may_only_grow(now, is_compatible):
    assert (breaks(command(), now) == []) == is_compatible
