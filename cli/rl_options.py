"""A flag for each setting of the RL algorithms, made from their declarations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import click

from ..common.settings import Declaration
from .flags import SettingOption

#: Other commands have these shorter spellings.
_FLAGS = {"n_envs": ["--n-envs", "--envs"]}


def algorithm_options() -> Iterator[click.Option]:
    from ..workers.rl.settings import ALGORITHMS, DEFAULT_ALGO

    algos = list(ALGORITHMS)
    yield click.Option(["--algo"], type=click.Choice(algos), help=f"[default: {DEFAULT_ALGO}]")
    declared: dict[str, dict[str, Declaration]] = defaultdict(dict)
    for algo, row in ALGORITHMS.items():
        for name, declaration in row.settings.declarations().items():
            declared[name][algo] = declaration
    for name, by_algo in declared.items():
        yield SettingOption(name, by_algo, variants=algos, flags=_FLAGS.get(name, ()))
