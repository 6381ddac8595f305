"""What IMPALA's actors send for each step of Pong, with four stacked frames."""

from __future__ import annotations

from typing import Any

from benchmarks.common import show, two_workers
from driftsync.coordinator import train_policy

PACKAGES = ("Dask", "Gymnasium", "ale-py", "torch")

PONG = {"id": "ALE/Pong-v5", "atari": {"frame_stack": 4}}
FRAME_BYTES = 84 * 84


def measure(steps: int = 12_800) -> dict[str, Any]:
    evaluation = {"eval_every": steps, "eval_episodes": 1, "eval_max_steps": 10}
    with two_workers() as client:
        policy = train_policy(
            PONG, "impala", steps, client=client, learning_rate=3e-4, **evaluation
        )
    report = policy.report
    assert report
    weights = (report.weight_bytes or 0) / report.steps
    return {"experience": report.bytes / report.steps - weights, "weights": weights}


def markdown(figures: dict[str, Any]) -> str:
    experience, weights = figures["experience"], figures["weights"]
    return (
        f"Experience takes {experience / 1e3:.1f} kB a step, or {experience / FRAME_BYTES:.2f} "
        f"frames. The weights that go back take {weights / 1e3:.1f} kB."
    )


if __name__ == "__main__":
    show(measure())
