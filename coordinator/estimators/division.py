"""The arithmetic of dividing rows among sites, and sites among workers."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from ...workers.sites.columns import pack_groups

_MOST_GROUPS = 1000
#: How much of its data a site may hold at once, to shuffle it.
_WINDOW_BYTES = 2**30


def limit_sites(n_sites: int | None, default: int, available: int, unit: str) -> int:
    """How many sites to use. None is left without rows, as its zero drift would hold E back."""
    if n_sites is not None and n_sites > available:
        warnings.warn(
            f"n_sites is {n_sites}, but there are only {available} {unit}: using as many sites",
            stacklevel=2,
        )
    return min(n_sites or default, available)


def even_ranges(rows: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(rows * i // count for i in range(count + 1)))


def group(counts: Counter[Any], n_sites: int | None) -> tuple[dict[Any, int], list[str | None]]:
    """Each label's site, and each site's name."""
    if n_sites is None and len(counts) > _MOST_GROUPS:
        raise ValueError(
            f"sites has {len(counts)} different labels, and each would be a site: "
            f"set n_sites to share them out, or give at most {_MOST_GROUPS}"
        )
    try:
        labels = sorted(counts)
    except TypeError as error:
        raise ValueError(f"sites must hold labels of one type: {error}") from None
    n_sites = limit_sites(n_sites, len(labels), len(labels), "different labels in sites")
    if n_sites == len(labels):
        return {label: i for i, label in enumerate(labels)}, list(map(str, labels))
    packed = enumerate(pack_groups(counts, n_sites))
    site_of = {label: site for site, members in packed for label in members}
    return site_of, [None] * n_sites


def place(sizes: Sequence[int], choices: Sequence[Sequence[str]]) -> list[str]:
    """For each item the emptiest worker among its choices. Those with fewest choose first."""
    loads: Counter[str] = Counter()
    chosen = [""] * len(sizes)
    for item in sorted(range(len(sizes)), key=lambda item: len(choices[item])):
        chosen[item] = min(choices[item], key=loads.__getitem__)
        loads[chosen[item]] += sizes[item]
    return chosen


def apportion(rows: Mapping[str, int], n_sites: int) -> dict[str, int]:
    """How many sites each worker runs: one, and then more wherever sites are largest."""
    sites = dict.fromkeys(rows, 1)
    for _ in range(n_sites - len(rows)):
        sites[max(sites, key=lambda worker: rows[worker] / sites[worker])] += 1
    return sites


def window(sizes: Sequence[int], row_bytes: int) -> int:
    """How many parts of these sizes a shuffle may mix."""
    mean_bytes = max(1, sum(sizes) * row_bytes // len(sizes))
    return max(1, min(len(sizes), _WINDOW_BYTES // mean_bytes))
