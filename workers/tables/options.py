"""What a user says of how files are written. Whatever is left as None is guessed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from ...common.errors import InputError
from ...common.parameters import parameter
from ...common.settings import OneOf, whole_number

#: The ``separator`` of columns that are aligned with spaces, and the ``quote`` of a file with none.
SPACES, NO_CHARACTER = " ", "none"
ON_BAD_ROWS = OneOf("error", "skip")


@dataclass(frozen=True)
class ReadOptions:
    """They are stored with a model, so that it reads new files as it read those it trained on."""

    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    #: What starts a line that is no row.
    comment: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    #: A workbook's sheet, by its name or its number from 1.
    sheet: str | None = None
    #: The cells that are missing, beside empty ones.
    missing: tuple[str, ...] | None = None
    on_bad_rows: str = "error"
    #: If the training files had no header: their number of columns, and the target's from 1.
    unnamed: tuple[int, int] | None = None
    #: False if the training files had no row of units, so that no new row is taken for one.
    units: bool | None = None

    @classmethod
    def picked_from(cls, values: Mapping[str, Any]) -> Self:
        """From those of ``values`` that are options and not None. JSON has lists for tuples."""
        given = {field.name: values.get(field.name) for field in fields(cls)}
        given = {name: tuple(v) if isinstance(v, list) else v for name, v in given.items()}
        return cls(**{name: value for name, value in given.items() if value is not None})

    def overruled_by(self, values: Mapping[str, Any]) -> Self:
        return self.picked_from(vars(self) | {k: v for k, v in values.items() if v is not None})

    @property
    def skips(self) -> bool:
        return self.on_bad_rows == "skip"

    def __post_init__(self) -> None:
        ON_BAD_ROWS.check("on_bad_rows", self.on_bad_rows)
        whole_number("skip_lines", self.skip_lines or 0, least=0)
        try:
            b"a".decode(self.encoding or "utf-8", "replace")
        except (LookupError, UnicodeError):
            raise InputError(
                f"{parameter('encoding', self.encoding)} isn't known: try utf-8, cp1252 or cp1251"
            ) from None
        for name in "separator", "quote", "escape", "comment":
            mark = getattr(self, name)
            if mark is None or (mark == NO_CHARACTER and name != "separator"):
                continue
            if len(mark) != 1 or not mark.isascii() or mark in "\r\n\0":
                raise InputError(f"{parameter(name)} must be one ASCII character, got {mark!r}")
        if self.separator and self.separator in (self.quote or '"', self.escape):
            raise InputError(f"{parameter('separator', self.separator)} can't quote or escape too")
