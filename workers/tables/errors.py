"""The error that a user's mistake raises."""

from __future__ import annotations


class InputError(ValueError):
    """A mistake in a file or an argument. Its one line names the place and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))
