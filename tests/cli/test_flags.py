"""Flags that are made from settings, and parameters that are shown as flags."""

import json
import subprocess
import sys
import warnings
from dataclasses import dataclass

import click
import pytest
from click.testing import CliRunner

from driftsync.cli.display import Display
from driftsync.cli.exits import Commands
from driftsync.cli.flags import SettingOption, SettingsCommand, flag_speller, take_settings
from driftsync.cli.train import train
from driftsync.common.errors import InputError, ParameterError
from driftsync.common.parameters import parameter, spell
from driftsync.common.settings import (
    BOOLEAN,
    COUNT,
    NONE,
    POSITIVE,
    ListOf,
    Number,
    OneOf,
    Settings,
    setting,
)
from driftsync.coordinator.runs import read_checkpoint
from driftsync.coordinator.tables.plan import plan_tables
from driftsync.coordinator.tables.spec import TableSpec
from tests.cli.helpers import COMMAND, SIMULATED, error_of, invoke, orders


@dataclass(frozen=True)
class Walk(Settings):
    n_steps: int = setting(100, Number(whole=True, least=1), "How far.")
    pace: float | str = setting(0.5, POSITIVE | OneOf("auto"), "How fast.")
    stops: tuple[int, ...] | None = setting((2, 4), ListOf(COUNT) | NONE, "Where to rest.")
    hat: str | bool | None = setting(None, OneOf("auto", True, False) | NONE, "What to wear.")
    sing: bool = setting(True, BOOLEAN, f"Best with {parameter('pace', 'auto')}.")


@dataclass(frozen=True)
class Jog(Walk):
    pace: float | str = Walk.with_default("pace", 2)
    laps: int = setting(1, COUNT, "How often.")


def options():
    for name, declared in Walk.declarations().items():
        yield SettingOption(name, declared, flags=["--steps", "-n"] if name == "n_steps" else [])


@click.command(cls=SettingsCommand, settings=options)
def walk(**flags):
    given = take_settings(flags)
    assert flags == {}
    Walk(**given)
    click.echo(json.dumps(given))


def run(command, arguments=""):
    return CliRunner().invoke(Commands(commands=[command]), [command.name, *arguments.split()])


@pytest.mark.parametrize(
    ("arguments", "given"),
    [
        ("", {}),
        ("--steps 1e6 --pace 1", {"n_steps": 1_000_000, "pace": 1.0}),
        ("-n 100 --pace auto", {"n_steps": 100, "pace": "auto"}),
        ("--stops 8,4 --hat off", {"stops": [8, 4], "hat": False}),
        ("--stops None --hat none", {"stops": None, "hat": None}),
        ("--stops= --no-sing", {"stops": [], "sing": False}),
    ],
)
def test_only_what_was_typed_is_passed_on(arguments, given):
    assert run(walk, arguments).stdout.strip() == json.dumps(given)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-n 0.5", "--steps must be a whole number, at least 1; got 0.5"),
        ("--pace fast", "'--pace': expected a number or auto, got 'fast'"),
        ("--stops 1,x", "'--stops': expected a number, got 'x'"),
        ("--hat cap", "not one of 'auto', 'on', 'off', 'none'"),
    ],
)
def test_a_bad_value_is_named_by_its_flag(arguments, cause):
    assert cause in error_of(run(walk, arguments))


def test_the_help_has_each_declaration():
    text = " ".join(run(walk, "--help").stdout.split())
    assert "--stops N,N Where to rest. [default: 2,4]" in text
    assert "--hat [auto|on|off|none] What to wear. --sing / --no-sing" in text
    assert "Best with --pace auto. [default: yes] --help" in text


def test_the_help_says_how_variants_differ():
    walking, jogging, both = Walk.declarations(), Jog.declarations(), ["walk", "jog"]
    pace = SettingOption("pace", {"walk": walking["pace"], "jog": jogging["pace"]}, variants=both)
    laps = SettingOption("laps", {"jog": jogging["laps"]}, variants=both)
    assert pace.help == "How fast.  [default: 0.5 (walk); 2 (jog)]"
    assert laps.help == "(jog) How often.  [default: 1]"


@pytest.mark.parametrize(
    ("marked", "shown"),
    [
        (parameter("site_by"), "--site-by"),
        (parameter("workers"), "--on-workers"),
        (parameter("seed"), "--seed"),
        (parameter("sync", "periodic"), "--sync periodic"),
        (parameter("holdout", float("nan")), "--holdout nan"),
        (parameter("shuffle", False), "--no-shuffle"),
        (parameter("follow", True), "--follow"),
        (parameter("Client.wait_for_workers"), "--wait-for-workers"),
        (parameter("Client.upload_file"), "--upload"),
        (parameter("env_vars", "a"), "env_vars='a'"),
    ],
)
def test_a_parameter_is_shown_as_the_flag_of_the_command_if_it_has_one(marked, shown):
    assert spell(marked, flag_speller(train)) == shown


def test_notices_warnings_and_quoted_errors_show_flags():
    class Advice(ParameterError, UserWarning): ...

    @click.command(cls=SettingsCommand, settings=options)
    def stumble(**flags):
        with Display() as display:
            warnings.simplefilter("always")
            display.notice(f"see {parameter('n_steps')}")
            warnings.warn(Advice(f"try {parameter('sing', False)}"), stacklevel=1)
        try:
            raise InputError(f"{parameter('pace')} is odd")
        except InputError as error:
            raise click.UsageError(f"can't go: {error}") from error

    lines = run(stumble).stderr.splitlines()
    assert lines == ["Note: see --steps", "Note: try --no-sing", "Error: can't go: --pace is odd"]


def test_a_workers_error_names_flags_in_a_command_and_parameters_in_python(client, folder):
    (folder / "gap.csv").write_text("at,x,y\n1,1,a\n,2,b\n3,3,a\n")
    data = str(folder / "gap.csv")
    flags = ["--target", "y", "--time-by", "at", "--scheduler", client.scheduler.address]
    assert "missing, and --time-by needs one" in error_of(invoke("train", data, *flags))
    with pytest.raises(InputError, match="missing, and time_by needs one"):
        plan_tables(TableSpec((data,), "y", time_by="at"), client, [])


def test_no_mark_is_printed_or_saved(folder):
    orders(60).assign(id=range(60)).to_csv("ids.csv", index=False)
    result = invoke("train", "ids.csv", "--target", "late", *SIMULATED, "--out", "run")
    (notice,) = json.loads((folder / "run/run.json").read_text())["notices"]
    assert notice.endswith("Name it in --features to keep it.")
    assert f"Note: {notice}" in result.stderr
    identity = read_checkpoint(folder / "run").heading.identity
    assert {"--site-by", "--param bins"} <= identity.keys()
    assert "".join(identity).isascii()


def test_the_list_of_commands_imports_none_of_them():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Train a model on files." in result.stdout
    assert "driftsync.cli.options" not in result.stderr
