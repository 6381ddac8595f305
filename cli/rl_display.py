"""A policy's training as people read it: while it goes, and at its end."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..coordinator.rl.monitor import SCORE_EPISODES
from .rollout_steps import RolloutDisplay
from .text import count, one_line, size

if TYPE_CHECKING:
    from ..coordinator import Metrics, PolicyReport


class MetricsDisplay(RolloutDisplay):
    """Shows the latest metrics, and keeps a line for each evaluation."""

    total_steps = 1
    _latest: Metrics | None = None

    def show(self, metrics: Metrics) -> None:
        self._latest = metrics
        if metrics.evaluation is not None:
            line = f"Evaluation at {count(metrics.steps, 'step')}: "
            line += f"mean return {metrics.evaluation:,.5g}"
            line += _by_actions(metrics.greedy_evaluation, metrics.sampled_evaluation)
            if metrics.cut_off:
                line += f"; {count(metrics.cut_off, 'episode')} cut off"
            self.say(line)

    def phase(self, text: str) -> None:
        super().phase(text)
        self._latest = None

    def _figures(self) -> list[tuple[float | None, str]]:
        if (now := self._latest) is None:
            return []
        episodes = count(now.episodes, "episode")
        if now.episode_return is not None:
            episodes += f", recent return {now.episode_return:,.5g}"
            episodes += f" and length {now.episode_length:,.0f}"
        traffic = f"{count(now.rounds, 'round')}, {size(now.bytes)} sent"
        if now.policy_lag is not None:
            traffic += f", policy lag {now.policy_lag:.1f}"
        return [
            (now.steps / self.total_steps, f"{now.steps:,} of {count(self.total_steps, 'step')}"),
            (None, f"{now.steps_per_second:,.0f} steps/s, {now.updates_per_second:,.0f} updates/s"),
            (None, episodes),
            (None, f"{traffic}, {now.seconds:.0f} s"),
        ]


def _by_actions(greedy: float | None, sampled: float | None) -> str:
    if sampled is None:
        return ""
    return " (sampled)" if greedy is None else f" (greedy {greedy:,.5g}, sampled {sampled:,.5g})"


def describe(report: PolicyReport, out: Path | None) -> str:
    """The lines that sum a run up."""
    lines = []
    if report.score is not None:
        lines.append(
            f"mean return {report.score:,.5g} in {SCORE_EPISODES} fresh episodes, "
            f"by the policy at {count(report.best_steps or 0, 'step')}"
            + _by_actions(report.greedy_score, report.sampled_score)
        )
    role = "site" if report.weight_bytes is None else "actor"
    lines.append(
        f"Trained for {count(report.steps, 'step')} in {report.seconds:.1f} s: "
        f"{count(report.sites, role)}, {count(report.updates, 'update')}, "
        f"{count(report.rounds, 'round')}, {size(report.bytes)} sent"
    )
    if report.weight_bytes is not None and report.policy_lag is not None:
        lines.append(
            f"{size(report.weight_bytes)} of that was weights; the policy lag was "
            f"{report.policy_lag:.1f} updates on average, and at most {report.max_policy_lag}"
        )
    if report.evaluation_bytes:
        lines.append(f"The sites sent another {size(report.evaluation_bytes)} to be evaluated")
    if report.reached_target:
        lines.append("Reached the target return")
    if lost := report.lost_sites:
        lines.append(f"Lost {count(len(lost), role)}; the last: {lost[-1].cause}")
    if out:
        lines.append(f"Saved to {out}")
    return "\n".join(map(one_line, lines))
