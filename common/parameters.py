"""Parameters named in messages, so that each front end can spell them its own way.

The library writes ``f"{parameter('holdout')} leaves no rows"``. A Python caller reads "holdout",
and the command line shows its flag.
"""

from __future__ import annotations

import re
from collections.abc import Callable

# Unicode sets these code points aside for a program's own use, so text from files has none.
_OPEN, _VALUE, _CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
_MARKED = re.compile(f"{_OPEN}([^{_VALUE}{_CLOSE}]+)(?:{_VALUE}([^{_CLOSE}]*))?{_CLOSE}")

#: Spells a parameter, from its name and the ``repr`` of the value that was named with it, if any.
Speller = Callable[[str, str | None], str]


def parameter(name: str, value: object = ...) -> str:
    """A parameter's name, or its name and a value, marked for `spell`."""
    return f"{_OPEN}{name}{_CLOSE}" if value is ... else f"{_OPEN}{name}{_VALUE}{value!r}{_CLOSE}"


def as_keyword(name: str, value: str | None) -> str:
    return name if value is None else f"{name}={value}"


def spell(message: str, speller: Speller = as_keyword) -> str:
    """The message with each marked parameter spelt out.

    >>> spell(f"{parameter('period')} needs {parameter('sync', 'periodic')}")
    "period needs sync='periodic'"
    """
    return _MARKED.sub(lambda found: speller(found[1], found[2]), message)
