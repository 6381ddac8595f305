"""``driftsync serve``."""

from __future__ import annotations

import ipaddress
import socket
from importlib.util import find_spec
from pathlib import Path

import click

from ..text import one_line


@click.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Listen on this address. Any but loopback needs a token.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="Listen on this port; 0 picks a free one.",
)
@click.option(
    "--token",
    envvar="DRIFTSYNC_TOKEN",
    show_envvar=True,
    help="Requests must have the header Authorization: Bearer TOKEN.",
)
def serve(run_dir: Path, host: str, port: int, token: str | None) -> None:
    """Answer POST /predict with the model in RUN_DIR, until Ctrl-C.

    If its run is still going, each new model takes the last one's place. /health and /metrics
    tell which is in use.
    """
    if not (find_spec("aiohttp") and find_spec("prometheus_client")):
        raise click.UsageError("serve needs its web server: pip install 'driftsync[serve]'")
    if token is not None and not (token and token.isascii() and token.isprintable()):
        raise click.UsageError("--token must be printable ASCII, and not empty")
    from ...coordinator.tables.served import FollowedRun
    from ..display import Display
    from .server import serve_until_interrupted

    with _bound(host, port, has_token=token is not None) as listener:
        with Display() as display:
            display.phase("Loading the model")
            run = FollowedRun(run_dir)
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        what = f"round {run.model.report.rounds:,}" if run.model else "the first model"
        line = one_line(f"Serving {what} of {run_dir} at {url}")
        serve_until_interrupted(run, listener, token, lambda: click.echo(line))


def _bound(host: str, port: int, has_token: bool) -> socket.socket:
    """A socket on the first address of the host. That very address is checked."""
    try:
        found = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        if not (has_token or ipaddress.ip_address(address[0]).is_loopback):
            raise click.UsageError(
                f"--host {host} can be reached from other machines, so it needs a token: set "
                "DRIFTSYNC_TOKEN, or give --token"
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise click.UsageError(f"can't listen on {host} at port {port}: {error}") from error
