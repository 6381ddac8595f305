"""The flags that commands share: where to run, and the library's settings."""

from __future__ import annotations

import ast
import pkgutil
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import click

COUNT = click.IntRange(min=1)


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def comma_separated(ctx: click.Context, flag: click.Parameter, text: str | None) -> Any:
    """``A,B`` as a list. An item that holds a comma is quoted, as in a CSV file."""
    import csv

    if text is None:
        return None
    items = [item.strip() for row in csv.reader([text], skipinitialspace=True) for item in row]
    if not items or not all(items):
        raise click.BadParameter(f"expected names separated by commas, got {text!r}")
    return items


def key_values(ctx: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> dict[str, Any]:
    """Repeated ``KEY=VALUE`` as a dict. A value is a Python literal, or else text."""
    values: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = (piece.strip() for piece in pair.partition("="))
        if not key or not equals:
            raise click.BadParameter(f"expected {flag.metavar}, got {pair!r}")
        constant = text.lower() in ("true", "false", "none")
        try:
            values[key] = ast.literal_eval(text.capitalize() if constant else text)
        except (ValueError, SyntaxError, TypeError):
            values[key] = text
    return values


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)


def placement_options(about_workers: str, about_resources: str) -> Callable[[Any], Any]:
    """``--on-workers`` and ``--resources``, with each command's own help."""
    return _together(
        click.option(
            "--on-workers", "workers", metavar="A,B", callback=comma_separated, help=about_workers
        ),
        click.option(
            "--resources",
            multiple=True,
            metavar="NAME=AMOUNT",
            callback=key_values,
            help=about_resources,
        ),
    )


scheduler_options = _together(
    click.option("--scheduler", "address", metavar="ADDRESS", help="Use this Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="Use the scheduler that wrote FILE."),
)

cluster_options = _together(
    click.option(
        "--workers",
        "n_workers",
        type=COUNT,
        metavar="N",
        help="Start a local cluster of N processes.  [default: one per core]",
    ),
    scheduler_options,
    click.option(
        "--wait-for-workers", type=COUNT, metavar="N", help="Wait until N workers have joined."
    ),
    click.option(
        "--upload",
        "uploads",
        multiple=True,
        type=click.Path(exists=True, path_type=Path, resolve_path=True),
        help="Send a .py or .zip file, or a package's folder, to the cluster. Repeatable.",
    ),
)


@dataclass(frozen=True)
class ClusterFlags:
    """The values of `cluster_options`."""

    n_workers: int | None = None
    address: str | None = None
    scheduler_file: str | None = None
    wait_for_workers: int | None = None
    uploads: Sequence[Path] = ()
    simulated: bool = False
    #: The flag or command, if any, that needs a cluster which outlives this process.
    needed_by: str | None = None

    @classmethod
    def take(cls, flags: dict[str, Any]) -> Self:
        """Remove these flags from a command's keywords, and check them."""
        given = {field.name: flags.pop(field.name) for field in fields(cls) if field.name in flags}
        simulated = flags.get("backend") == "simulator"
        return cls(
            **given, simulated=simulated, needed_by="--detach" if flags.get("detach") else None
        )

    def __post_init__(self) -> None:
        places = {
            "--workers": self.n_workers,
            "--scheduler": self.address,
            "--scheduler-file": self.scheduler_file,
            "--backend simulator": self.simulated,
        }
        if len(named := [flag for flag, value in places.items() if value]) > 1:
            raise click.UsageError(f"{' and '.join(named)} each say where to run: give only one")
        if self.needed_by and not (self.address or self.scheduler_file):
            import dask.config

            configured = any(
                dask.config.get(f"scheduler-{key}", None) for key in ("address", "file")
            )
            if named or not configured:
                raise click.UsageError(
                    f"{self.needed_by} needs a cluster that is already running: give --scheduler "
                    f"or --scheduler-file{f', not {named[0]}' if named else ''}"
                )
        for path in self.uploads:
            if not path.is_dir() and path.suffix not in (".py", ".zip"):
                raise click.UsageError(f"--upload takes a .py or .zip file or a folder, not {path}")
            sys.path.append(str(path if path.suffix == ".zip" else path.parent))

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """A Dask client whose cluster has the uploads, or None for the simulator."""
        if self.simulated:
            yield None
            return
        from ..cluster.connection import open_client

        with open_client(
            n_workers=self.n_workers,
            address=self.address,
            scheduler_file=self.scheduler_file,
            wait_for_workers=self.wait_for_workers,
        ) as client:
            for path in self.uploads:
                _upload(client, path)
            yield client

    @property
    def phase(self) -> str:
        """What `connect` is doing, for the display."""
        if self.wait_for_workers:
            return f"Waiting until the cluster has {self.wait_for_workers} workers"
        return (
            "Connecting"
            if self.address or self.scheduler_file or self.needed_by
            else "Starting the workers"
        )


def _upload(client: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = str(path)
        if path.is_dir():
            file = shutil.make_archive(f"{folder}/{path.name}", "zip", path.parent, path.name)
        try:
            client.upload_file(file)
        except Exception as error:  # the cluster imports it, so this is whatever the module raises
            raise click.UsageError(f"can't upload {path}: {error!r}") from error


def _threshold(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise click.BadParameter(f"expected a number or auto, got {text!r}") from None


# These have no defaults of their own: a flag that isn't given leaves the library's in force.
settings_options = _together(
    click.option(
        "--threshold",
        type=_threshold,
        metavar="T",
        help="The safe zone's radius, relative to the model's norm, or auto.  [default: 0.2]",
    ),
    click.option(
        "--budget",
        type=float,
        metavar="BYTES",
        help="Steer the threshold to send about this many bytes a row.",
    ),
    click.option(
        "--safe-function",
        metavar="NAME",
        help="ball, variance, norm, or MODULE:FUNCTION for your own.  [default: ball]",
    ),
    click.option(
        "--min-radius", type=float, metavar="R", help="The least radius.  [default: 0.001]"
    ),
    click.option(
        "--sync",
        type=click.Choice(["fgm", "periodic", "once"]),
        help="When sites average their models.  [default: fgm]",
    ),
    click.option(
        "--period",
        type=COUNT,
        metavar="N",
        help="Minibatches between averages, with --sync periodic.  [default: 1]",
    ),
    click.option("--batch-size", type=COUNT, metavar="N", help="Rows a minibatch.  [default: 32]"),
    click.option(
        "--passes",
        type=COUNT,
        metavar="N",
        help="Passes over the rows.  [default: 1, or more for a small table]",
    ),
    click.option(
        "--shuffle/--no-shuffle",
        default=None,
        help="Shuffle each site's rows.  [default: yes, unless --time-by]",
    ),
    click.option(
        "--correction",
        type=click.Choice(["auto", "on", "off"]),
        help="Undo each site's pull toward its own data.  [default: auto]",
    ),
    click.option(
        "--momentum",
        type=float,
        metavar="BETA",
        help="Push the shared model on along its recent changes.  [default: 0]",
    ),
    click.option("--compression", metavar="NAME", help="How models travel.  [default: none]"),
    click.option(
        "--max-round-seconds",
        type=float,
        metavar="S",
        help="End a round after this long; inf for never.  [default: 5]",
    ),
    click.option(
        "--site-timeout",
        type=float,
        metavar="S",
        help="Replace a site or the coordinator after this much silence.  [default: 60]",
    ),
    click.option(
        "--max-restarts",
        type=click.IntRange(min=0),
        metavar="N",
        help="Fail after this many restarts in a row without progress.  [default: 3]",
    ),
    click.option(
        "--publish-estimate",
        is_flag=True,
        default=None,
        help="Add the model to each round's summary on the run's results topic.",
    ),
    click.option(
        "--backend",
        type=click.Choice(["dask", "simulator"]),
        help="The simulator runs in this process, reproducibly.  [default: dask]",
    ),
    click.option(
        "--seed",
        "--random-state",
        "random_state",
        type=click.IntRange(0, 2**32 - 1),
        default=0,
        metavar="N",
        help="Seeds the holdout and the order of rows.  [default: 0]",
    ),
    placement_options(
        "Use only the workers with these names, addresses or hosts.",
        "Use only workers that offer this Dask resource. Repeatable.",
    ),
)

#: How flags spell the values that aren't text in the library.
_SPELLINGS: dict[str, dict[Any, Any]] = {
    "correction": {"on": True, "off": False},
    "compression": {"none": None},
    "max_round_seconds": {float("inf"): None},
}


def read_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The library's keywords, from the values of `settings_options`."""
    settings = {name: value for name, value in flags.items() if value not in (None, {})}
    for name in settings.keys() & _SPELLINGS:
        settings[name] = _SPELLINGS[name].get(settings[name], settings[name])
    if "period" in settings and settings.get("sync") != "periodic":
        raise click.UsageError("--period has no effect without --sync periodic")
    for name, amount in settings.get("resources", {}).items():
        if not isinstance(amount, int | float):
            raise click.UsageError(f"--resources {name} must be a number, got {amount!r}")
    if ":" in (name := settings.get("safe_function", "")):
        try:
            settings["safe_function"] = pkgutil.resolve_name(name)
        except Exception as error:  # whatever the user's module raises
            raise click.UsageError(
                f"can't import --safe-function {name} ({error!r}): --upload makes a module known"
            ) from error
    return settings
