"""The flags that say how a model of a table is scored."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click


def score_options(default_metric: str, default_positive: str) -> Callable[[Any], Any]:
    """``--metric`` and ``--positive``, with these defaults in their help."""
    metric = click.option(
        "--metric",
        "metrics",
        multiple=True,
        metavar="NAME",
        help=f"A scikit-learn scorer's name. Repeatable.  [default: {default_metric}]",
    )
    positive = click.option(
        "--positive",
        metavar="LABEL",
        help=f"The class that f1, recall and the like are about.  [default: {default_positive}]",
    )
    return lambda command: metric(positive(command))
