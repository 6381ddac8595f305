"""A task's work in a process of its own, for code that expects to have one.

The process joins the cluster as a client, and takes the task's place on its topics. The task only
starts it, passes on what it prints, and ends it.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from typing import IO, Any

from ..common.children import die_with_parent, how_it_ended, kill_group, start_python
from ..pubsub import Pub, Sub
from .member import LinkLost, Member, over_link, topic
from .task import PrintedLine

#: How often the task asks whether its process is still wanted.
_CHECK_SECONDS = 0.5
_LONGEST_LINE = 2**16


def run_in_process(
    member: Member, output: str, topics: Iterable[str], work: Callable[..., None], *arguments: Any
) -> None:
    """Call ``work(member, *arguments)`` in a new process, with a member that hears ``topics``.

    Each `PrintedLine` goes to the topic ``output``. If the process dies, the task is lost.
    """
    import dask.config

    task, worker = member.task, member.sub.worker
    variables = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    pub = member.publisher(output, lossy=True)
    process = start_python(serve, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdin is not None
    readers = [
        threading.Thread(target=_pass_on, args=(stream, pub, task.name, is_error), daemon=True)
        for stream, is_error in ((process.stdout, False), (process.stderr, True))
    ]
    for reader in readers:
        reader.start()
    try:
        cluster = dask.config.config, worker.scheduler.address, worker.security
        job = task, member.start_data, topics, work, arguments
        with suppress(BrokenPipeError):  # it has died, which is reported below
            pickle.dump((cluster, job), process.stdin)
            process.stdin.flush()
        while process.poll() is None and member.ask("current", task.key, task.incarnation):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_CHECK_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_CHECK_SECONDS)  # it may be running a user's `finally`
    finally:
        kill_group(process)
        for reader in readers:
            reader.join(_CHECK_SECONDS)  # a process that has left the group may hold the pipes
    if process.returncode:
        raise LinkLost(f"its process died ({how_it_ended(process)})")


def _pass_on(stream: IO[bytes], pub: Pub, who: str, is_error: bool) -> None:
    with stream, suppress(LinkLost):
        while line := stream.readline(_LONGEST_LINE):
            # A progress bar redraws its line after a carriage return.
            text = line.decode(errors="replace").rstrip("\r\n").rpartition("\r")[2]
            over_link(pub.put, PrintedLine(who, text, is_error))


def serve() -> None:
    """The process's side. It reports the work's errors itself, and then ends with status 0."""
    import dask.config
    from distributed import Client

    (config, address, security), job = pickle.load(sys.stdin.buffer)
    task, start_data, topics, work, arguments = job
    die_with_parent()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # a local worker's threads block Ctrl-C
    dask.config.update(dask.config.config, config)
    with ExitStack() as stack:
        # Under this name Dask presents the worker's certificate, the only one that it may have.
        client = Client(address, security=security, name="worker", set_as_default=False)
        stack.callback(client.close)
        sub = Sub([topic(task.group, name) for name in topics], client=client)
        with closing(sub):
            member = Member(task, start_data, sub, stack)
            if member.ask("current", task.key, task.incarnation):  # its Stop may have come already
                member.run(work, *arguments)
