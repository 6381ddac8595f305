"""``driftsync evaluate`` for a model of a table."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ..common.errors import InputError, describe_error
from ..common.parameters import spell
from .flags import flag_speller
from .text import repairs, score_lines, scored_rows
from .train import train


def print_scores(
    run_dir: Path,
    data: Sequence[str],
    metrics: Sequence[str],
    positive: str | None,
    as_json: bool,
    read: dict[str, Any],
) -> None:
    from ..coordinator.tables.evaluation import evaluate_run
    from .display import Display

    with Display() as display:
        display.phase("Scoring")
        try:
            summary = evaluate_run(
                run_dir,
                data,
                metrics,
                positive,
                lambda text: display.notice(spell(text, _as_flag)),
                read,
            )
        except InputError as error:
            raise click.UsageError(describe_error(error, _as_flag)) from None
    lines = score_lines(summary) or [f"No score on {scored_rows(summary)}"]
    click.echo(json.dumps(summary) if as_json else "\n".join([*lines, *repairs(summary)]))


def _as_flag(name: str, value: str | None) -> str:
    """Advice may name flags of ``train``, whose ``--test`` is this command's DATA."""
    return "DATA" if name == "test" else flag_speller(train)(name, value)
