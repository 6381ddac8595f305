"""From a user's keywords to what a run watches for, and from its alarms back to the user."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any

from ....common.errors import InputError
from ....common.parameters import parameter
from ....common.settings import NONE, OneOf, Satisfies
from ....workers.models.trainer import Trainer
from ....workers.monitoring import Monitoring, Scoring
from .live import Alarm

_AUTO = OneOf("auto", True, False)
ON_ALARM = NONE | Satisfies(
    "a plain function that takes an alarm",
    lambda given: callable(given) and not inspect.iscoroutinefunction(given),
)

logger = logging.getLogger("driftsync")


def metric_names(given: Any) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else given
    names = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{parameter('metrics')} must be names such as 'accuracy', got {given!r}")
    return names


def plan_monitoring(
    trainer: Trainer, names: list[str], positive: Any, alarms: Any, on_alarm: Any
) -> Monitoring:
    """Check the keywords of `start_run`. Only a compiled model has alarms unasked."""
    alarms = _AUTO.check("alarms", alarms)
    ON_ALARM.check("on_alarm", on_alarm)
    if on_alarm and not alarms:
        raise InputError(
            f"{parameter('on_alarm')} is never called with {parameter('alarms', False)}"
        )
    if positive is not None and not names:
        raise InputError(f"{parameter('positive')} has no effect without {parameter('metrics')}")
    scoring = Scoring.of(names, trainer.output_kind(), positive) if names else None
    if alarms == "auto":
        alarms = bool(on_alarm or scoring or trainer.path == "kernel")
    return Monitoring(scoring, bool(alarms))


def should_adapt(trainer: Trainer, adapt: Any, by_default: bool) -> bool:
    """Adapting harms a run on sorted rows, so one that shows no interest in changes doesn't."""
    if (adapt := _AUTO.check("adapt", adapt)) == "auto":
        return by_default
    if adapt and not trainer.can_adapt:
        raise InputError(
            f"{parameter('adapt', True)} is for the table model; give others a constant rate"
        )
    return bool(adapt)


def sound(on_alarm: Callable[[Alarm], Any], alarms: Iterable[Alarm]) -> None:
    """An exception in the user's function is logged: a broken pager mustn't end the training."""
    for alarm in alarms:
        try:
            on_alarm(alarm)
        except Exception:
            logger.exception("on_alarm failed, and the run goes on. The alarm: %s", alarm)
