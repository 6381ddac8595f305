"""A GPT of two layers, the text that it learns, and its training loop."""

from __future__ import annotations

import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

SITES, STEPS, BATCH, RATE = 4, 1200, 8, 3e-3
TOP_K: dict[str, Any] = {"compression": "topk", "sync": "periodic", "period": 20, "density": 0.22}
TOP_K |= {"momentum": 0, "outer_rate": 1.8}
_SYMBOLS, _CONTEXT, _WIDTH = 128, 64, 64
_HELD_OUT = 1024


class GPT(nn.Module):
    """Given rows of characters, it returns its loss in predicting each from those before."""

    def __init__(self) -> None:
        super().__init__()
        self.symbols = nn.Embedding(_SYMBOLS, _WIDTH)
        nn.init.normal_(self.symbols.weight, std=0.05)
        self.places = nn.Parameter(torch.zeros(_CONTEXT, _WIDTH))
        shape = _WIDTH, 4, 4 * _WIDTH, 0.0
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(*shape, batch_first=True, norm_first=True) for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _SYMBOLS))
        self.mask = nn.Transformer.generate_square_subsequent_mask(_CONTEXT)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        hidden = self.symbols(rows[:, :-1]) + self.places
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), rows[:, 1:].flatten())


@cache
def text() -> torch.Tensor:
    """The source of Python's standard library, cut into rows and shuffled."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    symbols = np.frombuffer(b"".join(file.read_bytes() for file in files), np.uint8) % _SYMBOLS
    rows = symbols[: len(symbols) - len(symbols) % (_CONTEXT + 1)].reshape(-1, _CONTEXT + 1)
    return torch.tensor(np.random.default_rng(0).permutation(rows)).long()


def held_out_loss(state_dict: dict[str, torch.Tensor]) -> float:
    model = GPT()
    model.load_state_dict(state_dict)
    with torch.no_grad():
        return model(text()[:_HELD_OUT]).item()


def fit(
    model: nn.Module,
    sites: range,
    seed: int,
    steps: int,
    rate: float,
    before: Callable[[Any], None] = lambda optimizer: None,
    first_step: int = 0,
) -> None:
    """Train on the batches of these sites at once. The rate warms up, and in the end falls to 0."""
    optimizer = torch.optim.AdamW(model.parameters(), rate, (0.9, 0.95), fused=True)
    before(optimizer)
    draws = np.random.default_rng(seed).integers(_HELD_OUT, len(text()), (steps, SITES, BATCH))
    for step in range(first_step, steps):
        share = min(1, (step + 1) / 30, (steps - step) / (0.3 * steps))
        optimizer.param_groups[0]["lr"] = rate * share
        optimizer.zero_grad()
        model(text()[draws[step, sites].ravel()]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


def warm_up() -> None:
    """Read the text, and import what a first step does."""
    fit(GPT(), range(1), 0, 1, RATE)


def train(site: Any, seed: int, steps: int = STEPS, rate: float = RATE) -> None:
    torch.manual_seed(seed)
    model, own = GPT(), range(site.index, site.index + 1)
    fit(model, own, seed, steps, rate, lambda optimizer: site.share(model, optimizer), site.steps)
