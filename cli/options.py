"""The flags that commands share, above all those that say where to run."""

from __future__ import annotations

import ast
import csv
import logging
import math
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import click

from .flags import take_settings

COUNT = click.IntRange(min=1)
SEED = click.IntRange(0, 2**32 - 1)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def comma_separated(ctx: click.Context, flag: click.Parameter, text: str | None) -> Any:
    """``A,B`` as a list. An item that holds a comma is quoted, as in a CSV file."""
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


def resource_amounts(ctx: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> Any:
    """Repeated ``NAME=AMOUNT`` as a dict of Dask resources."""
    amounts = key_values(ctx, flag, pairs)
    for name, amount in amounts.items():
        if not isinstance(amount, int | float):
            raise click.UsageError(f"{flag.opts[0]} {name} must be a number, got {amount!r}")
    return amounts


def take_fields(kind: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the fields of a dataclass from a command's keywords, and return them."""
    return {field.name: flags.pop(field.name) for field in fields(kind) if field.name in flags}


def given_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The rest of a command's keywords, without those that keep the library's default."""
    typed = take_settings(flags)  # these may be None on purpose
    return typed | {name: value for name, value in flags.items() if value not in (None, {})}


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)


def placement_options(
    about_workers: str = "Use only the workers with these names, addresses or hosts.",
    about_resources: str = "Use only workers that offer this Dask resource. Repeatable.",
) -> Callable[[Any], Any]:
    """``--on-workers`` and ``--resources``."""
    return together(
        click.option(
            "--on-workers", "workers", metavar="A,B", callback=comma_separated, help=about_workers
        ),
        click.option(
            "--resources",
            multiple=True,
            metavar="NAME=AMOUNT",
            callback=resource_amounts,
            help=about_resources,
        ),
    )


scheduler_options = together(
    click.option("--scheduler", "address", metavar="ADDRESS", help="Use this Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="Use the scheduler that wrote FILE."),
)

cluster_options = together(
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


class SchedulerLost(click.ClickException):
    """The scheduler has died, leaving so many ``workers``. If ``is_final``, it hasn't returned."""

    def __init__(self, message: str, workers: int = 0, is_final: bool = False) -> None:
        super().__init__(message)
        self.workers, self.is_final = workers, is_final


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
    #: After a scheduler has died: how long it is waited for, and how many workers it had.
    patience: float = 0.0
    former_workers: int = 0

    @classmethod
    def take(cls, flags: dict[str, Any]) -> Self:
        """Remove these flags from a command's keywords, and check them."""
        simulated = flags.get("backend") == "simulator"
        needed_by = "--detach" if flags.get("detach") else None
        return cls(**take_fields(cls, flags), simulated=simulated, needed_by=needed_by)

    def __post_init__(self) -> None:
        places = {
            "--workers": self.n_workers,
            "--scheduler": self.address,
            "--scheduler-file": self.scheduler_file,
            "--backend simulator": self.simulated,
        }
        if len(named := [flag for flag, value in places.items() if value]) > 1:
            raise click.UsageError(f"{' and '.join(named)} each say where to run: give only one")
        if self.needed_by and (self.simulated or self.is_local):
            raise click.UsageError(
                f"{self.needed_by} needs a cluster that is already running: give --scheduler "
                f"or --scheduler-file{f', not {named[0]}' if named else ''}"
            )
        for path in self.uploads:
            if not path.is_dir() and path.suffix not in (".py", ".zip"):
                raise click.UsageError(f"--upload takes a .py or .zip file or a folder, not {path}")
            sys.path.append(str(path if path.suffix == ".zip" else path.parent))

    @property
    def is_local(self) -> bool:
        """Whether the workers will be started here, and so have this process's packages."""
        import dask.config

        configured = any(dask.config.get(f"scheduler-{key}", None) for key in ("address", "file"))
        return bool(self.n_workers) or not (self.address or self.scheduler_file or configured)

    @contextmanager
    def connect(self, needs_workers: bool = True) -> Iterator[Any]:
        """A Dask client whose cluster has the uploads, or None for the simulator.

        Whatever error the scheduler's death leads to becomes `SchedulerLost`.
        """
        if self.simulated:
            yield None
            return
        from ..cluster import checks

        with self._open() as client:
            lost = f"lost the Dask scheduler at {client.scheduler.address}"
            workers = self.former_workers
            try:
                if self.wait_for_workers and not self.is_local:
                    checks.await_workers(client, self.wait_for_workers, math.inf)
                elif self.patience:
                    checks.await_returning_workers(client, max(1, workers))
                if needs_workers:
                    workers = checks.check_some_worker(client)
                for path in self.uploads:
                    _upload(client, path)
                yield client
            except Exception:
                if self.is_local or not checks.has_lost_scheduler(client):
                    raise
                raise SchedulerLost(lost, workers) from None

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from ..cluster.connection import open_client
        from ..cluster.errors import ClusterError

        with ExitStack() as stack:
            stack.enter_context(_quiet_dask())
            try:
                client = stack.enter_context(
                    open_client(
                        n_workers=self.n_workers,
                        address=self.address,
                        scheduler_file=self.scheduler_file,
                        wait_for_workers=self.wait_for_workers if self.is_local else None,
                        needs_workers=False,
                        patience=self.patience,
                    )
                )
            except ClusterError as error:
                if not self.patience:
                    raise
                message = f"the Dask scheduler didn't return in {self.patience:g} s ({error})"
                raise SchedulerLost(message, is_final=True) from None
            yield client

    @property
    def phase(self) -> str:
        """What `connect` is doing, for the display."""
        if self.patience:
            return "Waiting for the scheduler and its workers"
        if self.wait_for_workers:
            return f"Waiting until the cluster has {self.wait_for_workers} workers"
        is_running = self.address or self.scheduler_file or self.needed_by
        return "Connecting" if is_running else "Starting the workers"


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Keep Dask from adding its tracebacks to an error's one line."""
    import distributed  # it sets its loggers' levels, so it comes first

    with ExitStack() as undo:
        for name in distributed.__name__, "distributed.client":
            log = logging.getLogger(name)
            undo.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL + 1)
        yield


def _upload(client: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = str(path)
        if path.is_dir():
            file = shutil.make_archive(f"{folder}/{path.name}", "zip", path.parent, path.name)
        try:
            client.upload_file(file)
        except Exception as error:  # the cluster imports it, so this is whatever the module raises
            raise click.UsageError(f"can't upload {path}: {error!r}") from error
