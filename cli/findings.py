"""What ``driftsync compare`` found, as a table, an answer and a JSON object."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import Any

from ..coordinator.tables.trials import Schedule
from ..coordinator.tables.verdict import WORTHWHILE, ScheduleResult, Verdict
from .text import size

_ROWS = {"served": "rows, each scored before it was trained on", "holdout": "held-out rows"}


def name(schedule: Schedule) -> str:
    if schedule.sync == "fgm":
        return f"FGM, threshold {_threshold(schedule)}"
    return f"period {schedule.period}" if schedule.sync == "periodic" else "one average"


def _threshold(schedule: Schedule) -> str:
    return str(schedule.threshold or "none")


def _duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"


@dataclass(frozen=True)
class Findings:
    results: list[ScheduleResult]
    verdict: Verdict
    #: The settings and sizes that all results share. These are keys of the JSON object.
    facts: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        verdict, has_link = self.verdict, self._has_link
        return self.facts | {
            "results": [
                result.schedule._asdict()
                | {key: getattr(result, key) for key in ("score", "error", "bytes", "rounds")}
                | {"seconds": result.seconds if has_link else None, "good": result in verdict.good}
                for result in self.results
            ],
            "answer": verdict.answer,
            "choice": verdict.choice.schedule._asdict(),
            "saving": verdict.saving,
            "flags": self._flags(verdict.choice.schedule),
            "quickest": verdict.quickest.schedule._asdict() if has_link else None,
        }

    def to_text(self) -> str:
        facts = self.facts
        rows = [["", facts["metric"], "±", "sent", *["time"] * self._has_link, "rounds", ""]]
        for result in self.results:
            figures = [f"{result.score:.4f}", f"{result.error:.4f}", size(result.bytes)]
            figures += [_duration(result.seconds)] * self._has_link
            mark = "*" if result in self.verdict.good else " "
            mark += " <- use this" if result is self.verdict.choice else ""
            rows.append([name(result.schedule), *figures, f"{result.rounds:,.0f}", mark])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join([first.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), mark]).rstrip()
            for first, *figures, mark in rows
        ]
        legend = (
            f"Means of {facts['seeds']} seeds ± their standard error, on {facts['scored_rows']:,} "
            f"{_ROWS.get(facts['scored_on'], 'test rows')}. * is within {facts['tolerance']:g} of "
            f"the best score. A period is in minibatches. All ran on {facts['sites']} sites, "
            f"with correction {'on' if facts['correction'] else 'off'} and "
            f"{facts['compression'] or 'no'} compression."
        )
        if facts.get("positive") is not None:
            legend += f" The positive class is {facts['positive']!r}."
        answer = textwrap.fill(f"Is FGM worth it here? {self._answer()}", 80)
        ending = f"{answer}\nTrain with: {' '.join(self._flags(self.verdict.choice.schedule))}"
        if self._has_link:
            legend += f" {self._link()}"
            ending += f"\n\n{textwrap.fill(self._quickest(), 80, break_on_hyphens=False)}"
        return "\n\n".join(["\n".join(["", *table]), textwrap.fill(legend, 80), ending])

    @property
    def _has_link(self) -> bool:
        return self.facts.get("link") is not None

    def _link(self) -> str:
        link = self.facts["link"]
        rate = f"{link['mbit_per_second']:g} Mbit/s" if link["mbit_per_second"] else "no rate limit"
        return (
            f"Times are simulated, for links with {rate} and a round trip of "
            f"{link['round_trip_ms']:g} ms, and for {link['step_ms']:.3g} ms a minibatch."
        )

    def _quickest(self) -> str:
        choice, quickest = self.verdict.choice, self.verdict.quickest
        if quickest is choice:
            return f"That takes {_duration(choice.seconds)}, and nothing as good is quicker."
        return (
            f"That takes {_duration(choice.seconds)}. The quickest that is as good takes "
            f"{_duration(quickest.seconds)} for {size(quickest.bytes)}: "
            f"{' '.join(self._flags(quickest.schedule))}"
        )

    def _answer(self) -> str:
        verdict = self.verdict
        choice, fgm, saving = verdict.choice, verdict.fgm, verdict.saving
        does = f"scores {choice.score:.4f} for {size(choice.bytes)}"
        if verdict.answer == "once":
            return f"No. One average at the end is as good: it {does}."
        if verdict.answer == "periodic":
            period = f"A fixed period of {choice.schedule.period} {does}"
            if fgm is None or saving is None:
                return f"No. {period}, and no threshold that was tried is as good."
            rival = (
                f"FGM does as well with {size(fgm.bytes)} at threshold {_threshold(fgm.schedule)}"
            )
            if fgm.bytes >= choice.bytes:
                return f"No. {period}. {rival}, which is no less."
            return (
                f"Hardly. {period}. {rival}, but the saving is under {WORTHWHILE} times once "
                "noise and the periods in between are allowed for."
            )
        threshold = f"At threshold {_threshold(choice.schedule)} it {does}"
        if verdict.answer == "unclear":
            untried = "shorter" if saving is None else "longer"
            return f"Unclear. {threshold}, but {untried} --periods might do as well for no more."
        if saving is None:
            return f"Yes. {threshold}, and no fixed schedule that was tried is as good."
        return f"Yes. {threshold}. A fixed period needs about {saving:.1f} times that to match it."

    def _flags(self, schedule: Schedule) -> list[str]:
        """What to add to the same flags of ``driftsync train``."""
        if schedule.sync == "fgm":
            return ["--threshold", _threshold(schedule)]
        period = ["--period", str(schedule.period)] if schedule.period else []
        correction = ["--correction", "on"] if period and self.facts["correction"] else []
        return ["--sync", schedule.sync, *period, *correction]
