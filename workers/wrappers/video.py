"""One video file, which an ffmpeg process encodes as the frames come."""

from __future__ import annotations

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

_LOSSLESS = "-c:v libx264rgb -qp 0 -pix_fmt rgb24"
#: Players want yuv420p, which has only even sizes.
_LOSSY = "-c:v libx264 -pix_fmt yuv420p -vf pad=ceil(iw/2)*2:ceil(ih/2)*2"


def ffmpeg() -> str:
    try:
        from imageio_ffmpeg import get_ffmpeg_exe
    except ImportError as error:
        raise ImportError("recording needs: pip install 'driftsync[video]'") from error
    return str(get_ffmpeg_exe())


def is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and shape[2:] in ((), (1,), (3,))


class Video:
    """An MP4 file, which gets its name once it is whole.

    It starts ffmpeg itself, since imageio's writer ignores the exit status.
    """

    def __init__(self, path: Path, size: tuple[int, ...], fps: float, lossless: bool) -> None:
        self._path, self._draft, self._size = path, path.with_name(f".{path.name}"), size
        source = f"-v error -y -f rawvideo -pix_fmt rgb24 -s {size[1]}x{size[0]} -r {fps} -i -"
        options = f"{source} -threads 1 {_LOSSLESS if lossless else _LOSSY}".split()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (a pipe could fill, and block it)
        self._process = subprocess.Popen(
            [ffmpeg(), *options, f"file:{self._draft}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C mustn't reach it: it ends when its input does
        )
        assert self._process.stdin
        self._input = self._process.stdin

    def write(self, frame: np.ndarray) -> None:
        if frame.shape[:2] != self._size:
            raise ValueError(f"{self._path} has frames of {self._size}, got {frame.shape[:2]}")
        try:
            self._input.write(np.broadcast_to(np.atleast_3d(frame), (*self._size, 3)).tobytes())
        except OSError as error:
            raise self._failure() from error

    def finish(self) -> None:
        if self._wait():
            raise self._failure()
        self._log.close()
        self._draft.replace(self._path)

    def discard(self) -> None:
        self._process.kill()
        self._wait()
        self._log.close()
        self._draft.unlink(missing_ok=True)

    def _wait(self) -> int:
        with suppress(OSError):  # it has ended, and its status says how
            self._input.close()
        return self._process.wait()

    def _failure(self) -> OSError:
        status = self._wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip()[-1000:]
        return OSError(f"ffmpeg ended with status {status} on {self._path}: {said or 'no message'}")
