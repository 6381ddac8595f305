"""The report of a policy's training. It reads only the JSON files, so it needs no torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...common.run_directory import RESULT, RUN, RunReader
from ..text import count, size
from .contents import (
    Axis,
    Chart,
    Contents,
    Figure,
    Series,
    as_text,
    columns,
    formatted,
    rate,
    settings_as_text,
)

_METRICS = "metrics.jsonl"
_TOTALS = "seconds", "steps", "updates", "episodes", "rounds", "bytes"
_MEASURES = "steps_per_second", "episode_return", "evaluation", "drift", "policy_lag"
#: Each one's title, meaning and unit. Version 1 of the directory has none of them.
_DIAGNOSTICS = {
    "entropy": ("Entropy", "How much the policy still explores.", "nats"),
    "approx_kl": ("KL divergence", "How far the policy is from the one that played.", "nats"),
    "clip_fraction": ("Clip fraction", "Probability ratios beyond PPO's clip.", "share of steps"),
    "explained_variance": ("Explained variance", "How well values predict returns.", "share"),
}


def read_policy(reader: RunReader) -> Contents:
    result = reader.read_json(RESULT) if reader.has(RESULT) else None
    lines = reader.read_log(_METRICS)
    with reader.reading(_METRICS):
        metrics = columns(
            ({**dict.fromkeys(_DIAGNOSTICS), **line} for line in lines),
            *_TOTALS,
            *_MEASURES,
            *_DIAGNOSTICS,
        )
    with reader.reading(RUN):
        run = reader.run
        algo, version = str(run["settings"]["algo"]).upper(), str(run["driftsync"])
        env = run["env"].get("id") if isinstance(run["env"], dict) else run["env"]
        network = {"network": run["network"], **run["network_kwargs"]}
        settings = {
            "Environment and network": settings_as_text(
                {"env": run["env"], "eval_env": run.get("eval_env"), **network}
            ),
            "Training": settings_as_text(_with_short_schedule(run["settings"])),
        }
    with reader.reading(RESULT):
        sites = faults = None
        subtitle = "Reinforcement learning"
        if result is not None:
            sites = [(site, int(steps)) for site, steps in result["site_steps"].items()]
            faults = [f"Lost site {x['site']}: {as_text(x['cause'])}" for x in result["lost_sites"]]
            subtitle += f" · {count(result['sites'], 'site')}"
            subtitle += " · reached its target" if result["reached_target"] else ""
        return Contents(
            title=f"{algo} on {as_text(env)}" if env else f"Training a policy with {algo}",
            subtitle=subtitle,
            warnings=_warnings(result),
            figures=_figures(result, metrics),
            charts=_charts(metrics),
            work_name="Steps",
            sites=sites,
            faults=faults,
            notices=[],
            settings=settings,
            version=version,
        )


def _with_short_schedule(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    rates = settings.get("learning_rate")
    if not isinstance(rates, list) or len(rates) <= 10:
        return settings
    return {**settings, "learning_rate": f"a schedule from {rates[0]:g} to {rates[-1]:g}"}


def _warnings(result: Mapping[str, Any] | None) -> list[str]:
    if result is None:
        return ["The run is still going, failed or was killed. These are its figures so far."]
    if result["interrupted"]:
        return ["The run was interrupted. These are its figures up to then."]
    return []


def _figures(result: Mapping[str, Any] | None, metrics: Mapping[str, np.ndarray]) -> list[Figure]:
    totals = result or {name: metrics[name].max(initial=0) for name in _TOTALS}
    steps, seconds = int(totals["steps"]), totals["seconds"]
    evaluations = metrics["evaluation"][np.isfinite(metrics["evaluation"])]
    if result and result["score"] is not None:
        score = Figure("Mean return", formatted(result["score"]), "best policy, on fresh episodes")
    elif len(evaluations):
        score = Figure("Best evaluation", formatted(evaluations.max()), "no final score")
    else:
        score = Figure("Mean return", "–", "not scored")
    return [
        score,
        Figure("Steps", f"{steps:,}", count(int(totals["episodes"]), "episode")),
        Figure("Time", formatted(seconds, "seconds"), rate(steps, "steps", seconds)),
        Figure("Updates", formatted(totals["updates"], "count")),
        Figure("Rounds", formatted(totals["rounds"], "count")),
        Figure("Sent", size(totals["bytes"])),
    ]


def _charts(metrics: Mapping[str, np.ndarray]) -> list[Chart]:
    time = Axis("time", "seconds", metrics["seconds"])
    returns = [
        Series("training", metrics["episode_return"]),
        Series("evaluation", metrics["evaluation"], "dots"),
    ]
    always = [
        Chart(
            "Return",
            "The mean of the latest 100 episodes in training, and of each evaluation.",
            Axis("steps", "count", metrics["steps"]),
            returns,
            "reward per episode",
        ),
        Chart(
            "Speed",
            "Steps of all the environments together.",
            time,
            [Series("steps/s", metrics["steps_per_second"], "noisy")],
            "steps a second",
            "count",
        ),
        Chart(
            "Rounds",
            "Averagings of the sites' weights, or publications of the learner's.",
            time,
            [Series("rounds", metrics["rounds"])],
            "rounds so far",
            "count",
        ),
        Chart(
            "Bytes sent",
            "Everything that the run put on its links, headers included.",
            time,
            [Series("sent", metrics["bytes"])],
            "sent so far",
            "bytes",
        ),
    ]
    by_algorithm = [
        Chart(
            "Drift",
            "How far the weights moved in the latest round, as a share of the safe zone's radius.",
            time,
            [Series("drift", metrics["drift"], "noisy")],
            "safe-zone radii",
            may_be_log=True,
        ),
        Chart(
            "Policy lag",
            "How far the actors' weights were behind the learner's, on average.",
            time,
            [Series("lag", metrics["policy_lag"], "noisy")],
            "gradient steps",
        ),
    ]
    steps = Axis("steps", "count", metrics["steps"])
    by_algorithm += [
        Chart(title, meaning, steps, [Series(title.lower(), metrics[name], "noisy")], unit)
        for name, (title, meaning, unit) in _DIAGNOSTICS.items()
    ]
    return always + [c for c in by_algorithm if not np.isnan(c.series[0].values).all()]
