"""A web server on loopback that counts what it sends, and can be made to misbehave."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


class FileServer(ThreadingHTTPServer):
    has_ranges = has_lengths = True

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _FileHandler)
        self.folder, self.url = Path(folder), f"http://127.0.0.1:{self.server_port}"
        #: The bytes of each answer's body.
        self.sent: list[int] = []
        #: What the next requests get: a status, "cut" for half of the body, or None for no fault.
        self.faults: list[int | str | None] = []


class _FileHandler(BaseHTTPRequestHandler):
    server: FileServer

    def do_GET(self) -> None:
        server, path = self.server, self.server.folder / self.path[1:].partition("?")[0]
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault or 404)
        span = whole = range(path.stat().st_size)
        asked = server.has_ranges and re.fullmatch(
            r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""
        )
        self.send_response(206 if asked else 200)
        if asked:
            span = whole[int(asked[1]) : int(asked[2]) + 1]
            self.send_header("Content-Range", f"bytes {span.start}-{span.stop - 1}/{len(whole)}")
        if server.has_lengths:
            self.send_header("Content-Length", str(len(span)))
        self.end_headers()
        left = (self.command == "GET") * len(span) // (2 if fault == "cut" else 1)
        place = len(server.sent)
        server.sent.append(0)
        with path.open("rb") as file, suppress(ConnectionError):
            file.seek(span.start)
            while data := file.read(min(left, 2**16)):
                server.sent[place] += len(data)
                left -= self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *arguments: Any) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[FileServer]:
    with FileServer(folder) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
