"""One run of `policy_control`, in a process of its own: ``control_sides TASK SIDE SEED BEGAN``.

It prints the steps and the seconds from ``BEGAN`` until the target was reached, as JSON. Each
side imports its library only once the clock runs.
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any, NamedTuple

#: A run that is still short of its target is given up after this long.
MOST_SECONDS = 600


class Task(NamedTuple):
    env: str
    algo: str
    target: float
    steps: int
    eval_every: int
    #: What differs from driftsync's defaults.
    settings: dict[str, Any]


TASKS = {
    "hopper": Task(
        "Hopper-v5",
        "ppo",
        2000,
        1_000_000,
        20_480,
        {"n_envs": 4, "unroll": 256, "minibatches": 4, "learning_rate": 2e-3}
        | {"gamma": 0.995, "gae_lambda": 0.98, "initial_std": 1.0},
    ),
    "pendulum": Task("Pendulum-v1", "sac", -200, 30_000, 1_000, {}),
}

Reached = tuple[int, float] | None


def driftsync(task: Task, seed: int, began: float) -> Reached:
    """It starts two workers. Its evaluations share the cores, and the clock runs on."""
    from driftsync.coordinator import Metrics, TrainingInterrupted, train_policy

    evaluations = []

    def note(metrics: Metrics) -> None:
        if metrics.evaluation is not None:
            evaluations.append((metrics.steps, time.time() - began))
        if time.time() > began + MOST_SECONDS:
            raise KeyboardInterrupt

    options = {"seed": seed, "eval_every": task.eval_every, "target_return": task.target}
    try:
        policy = train_policy(
            task.env, task.algo, task.steps, on_metrics=note, **options, **task.settings
        )
    except TrainingInterrupted:
        return None
    return evaluations[-1] if policy.report and policy.report.reached_target else None


def _peer_settings(task: Task, alike: bool) -> tuple[int, dict[str, Any]]:
    """Environments and arguments: RL Baselines3 Zoo's for the task, or the like of driftsync's."""
    from torch import nn

    if task.algo == "sac" and alike:
        network = {"policy_kwargs": {"net_arch": [128, 128]}, "ent_coef": "auto_0.05"}
        replay = {"n_steps": 3, "learning_starts": 1000, "train_freq": 2}
        return 1, {"learning_rate": 1e-3, "tau": 0.01, **network, **replay}
    if task.algo == "sac":
        return 1, {"learning_rate": 1e-3}
    if alike:
        batches = {"n_steps": 256, "batch_size": 256, "learning_rate": lambda left: 2e-3 * left}
        return 8, {"gamma": 0.995, "gae_lambda": 0.98, **batches}
    network = {"log_std_init": -2, "ortho_init": False, "activation_fn": nn.ReLU}
    return 1, {
        "n_steps": 512,
        "batch_size": 32,
        "n_epochs": 5,
        "gamma": 0.999,
        "gae_lambda": 0.99,
        "learning_rate": 9.80828e-05,
        "ent_coef": 0.00229519,
        "vf_coef": 0.835671,
        "max_grad_norm": 0.7,
        "policy_kwargs": {"net_arch": [256, 256], **network},
    }


def stable_baselines(task: Task, seed: int, began: float, alike: bool) -> Reached:
    """It is judged as `train_policy` judges, with the clock stopped."""
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    is_ppo, (n_envs, arguments) = task.algo == "ppo", _peer_settings(task, alike)
    torch.set_num_threads(1 if is_ppo else 2)  # whichever is faster at these batch sizes
    envs, judged = make_vec_env(task.env, n_envs, seed), make_vec_env(task.env, 10, 1000 + seed)
    if is_ppo:
        envs = VecNormalize(envs, gamma=arguments["gamma"])
        judged = VecNormalize(judged, training=False, norm_reward=False)
        judged.obs_rms = envs.obs_rms
    model = (sb3.PPO if is_ppo else sb3.SAC)("MlpPolicy", envs, seed=seed, **arguments)
    reached: Reached = None

    def goes_on(*scopes: Any) -> bool:
        nonlocal began, reached
        if model.num_timesteps % task.eval_every:
            return True
        seconds = time.time() - began
        if all(evaluate_policy(model, judged, n)[0] >= task.target for n in (10, 20)):
            reached = model.num_timesteps, seconds
        began = time.time() - seconds
        return not reached and seconds < MOST_SECONDS

    model.learn(task.steps, goes_on)
    return reached


if __name__ == "__main__":
    name, side, seed, began = sys.argv[1:]
    run = TASKS[name], int(seed), float(began)
    result = driftsync(*run) if side == "driftsync" else stable_baselines(*run, side == "alike")
    print(json.dumps(result))
