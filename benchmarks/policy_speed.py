"""Seconds until PPO with 2 sites reaches CartPole's 475, against Stable-Baselines3."""

from __future__ import annotations

import math
import time
from statistics import median
from typing import Any

import torch
from distributed import Client
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.common import show
from benchmarks.page import table
from driftsync.cluster.connection import open_client
from driftsync.coordinator import train_policy

PACKAGES = ("Dask", "Gymnasium", "torch", "Stable-Baselines3")

ENV, TARGET, EVERY = "CartPole-v1", 475, 2048


class Judge(BaseCallback):
    """Evaluates as `train_policy` does, with the clock stopped."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.envs = make_vec_env(ENV, 10, seed=1000 + seed)
        self.began, self.seconds = time.perf_counter(), math.inf

    def _on_step(self) -> bool:
        if self.num_timesteps % EVERY:
            return True
        paused = time.perf_counter()
        if all(evaluate_policy(self.model, self.envs, n)[0] >= TARGET for n in (10, 20)):
            self.seconds = paused - self.began
            return False
        self.began += time.perf_counter() - paused
        return True


def stable_baselines(seed: int) -> float:
    """With the settings that RL Baselines3 Zoo has tuned for CartPole."""
    judge = Judge(seed)
    PPO(
        "MlpPolicy",
        make_vec_env(ENV, 8, seed=seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=seed,
        device="cpu",
    ).learn(100_000, judge)
    return judge.seconds


def driftsync(seed: int, client: Client | None) -> float:
    """Its evaluations share the cores with the sites, and the clock runs on."""
    settings = {"sites": 2, "seed": seed, "eval_every": EVERY, "target_return": TARGET}
    report = train_policy(ENV, steps=200_000, client=client, **settings).report
    assert report
    found = [moment.seconds for moment in report.history if moment.evaluation is not None]
    return found[-1] if report.reached_target else math.inf


def measure(seeds: int = 5) -> dict[str, Any]:
    """The cold side also starts the workers, which then import torch, as the others have."""
    torch.set_num_threads(1)  # with a network this small, a second thread only slows it
    with open_client(n_workers=2) as client:
        sides = {
            "stable_baselines3": stable_baselines,
            "driftsync": lambda seed: driftsync(seed, client),
            "driftsync_cold": lambda seed: driftsync(seed, None),
        }
        stable_baselines(seeds), driftsync(seeds, client)
        turns = [{name: side(seed) for name, side in sides.items()} for seed in range(seeds)]
    figures: dict[str, Any] = {name: [round(turn[name], 2) for turn in turns] for name in sides}
    medians = {name: median(seconds) for name, seconds in figures.items()}
    return figures | {
        "medians": medians,
        "ratio": medians["stable_baselines3"] / medians["driftsync"],
    }


def markdown(figures: dict[str, Any]) -> str:
    def seconds(value: float) -> str:
        return f"{value:.1f} s" if math.isfinite(value) else "never"

    sides = {
        "stable_baselines3": "Stable-Baselines3",
        "driftsync": "driftsync, warm cluster",
        "driftsync_cold": "driftsync, starting its workers",
    }
    medians, rows = figures["medians"], []
    for side, label in sides.items():
        theirs, own = medians["stable_baselines3"], medians[side]
        ratio = f"{theirs / own:.2f}" if math.isfinite(theirs + own) else "–"
        rows.append([label, seconds(own), ratio, ", ".join(map(seconds, figures[side]))])
    return table(["side", "median", "speed-up", "each seed"], rows)


if __name__ == "__main__":
    show(measure())
