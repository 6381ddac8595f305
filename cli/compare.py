"""``driftsync compare``."""

from __future__ import annotations

import copy
import json
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..common.settings import NONE, POSITIVE, Number
from .options import COUNT, ClusterFlags, comma_separated
from .output import check_not_data, open_output
from .read_options import READ_FLAGS
from .text import size
from .train import announce, read_request, train

if TYPE_CHECKING:
    from ..coordinator.tables.trials import Schedule, SiteLink, Trials
    from ..coordinator.tables.verdict import ScheduleResult
    from .display import Display

_WORDS = {"auto": "auto", "none": None}
_PICTURES = (".png", ".svg", ".pdf")
#: The arguments and flags that this command shares with ``train``.
_SHARED = {
    *("data", "target", "features", "test", "holdout", "site_by", "sites", "time_by", "task"),
    *("text", "categorical", "numeric", "date", "ignore", *READ_FLAGS),
    *("model", "parameters", "classes", "metrics", "positive", "as_json", "uploads"),
    *("safe_function", "min_radius", "batch_size", "passes", "shuffle"),
    *("correction", "momentum", "outer_rate", "compression", "density", "max_lag", "random_state"),
}
_OWN_HELP = {
    "metrics": "A scikit-learn scorer's name.  [default: accuracy or r2]",
    "holdout": "Keep this share of the rows to score on.  [default: 0.2, unless --time-by]",
    "sites": "How many sites.  [default: 4, or one per value of --site-by]",
    "time_by": "Train in this order, and score each row before it is trained on.",
    "uploads": "Make a .py or .zip file, or a package's folder, importable. Repeatable.",
}


def _shared_parameters() -> list[click.Parameter]:
    shared: list[Any] = [copy.copy(p) for p in train.params if p.name in _SHARED]
    for parameter in shared:
        if parameter.name in _OWN_HELP:
            parameter.help = _OWN_HELP[parameter.name]
    return shared


def _threshold(text: str) -> float | str | None:
    return _WORDS[text] if text in _WORDS else float(text)


def _list_of(read: Callable[[str], Any], allowed: str) -> Callable[..., Any]:
    def parse(ctx: click.Context, flag: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        with suppress(ValueError, click.BadParameter):
            values = list(dict.fromkeys(map(read, comma_separated(ctx, flag, text))))
            if all(value in _WORDS.values() or 0 < value < math.inf for value in values):
                return values
        raise click.BadParameter(f"expected {allowed}, separated by commas; got {text!r}")

    return parse


@click.command(params=_shared_parameters())
@click.option(
    "--thresholds",
    metavar="A,B",
    default="0.05,0.1,0.2,0.3,0.5,1,auto",
    show_default=True,
    callback=_list_of(_threshold, "numbers above 0, auto or none"),
    help="FGM's thresholds. With none, the zone is sized from the drift; top-k always tries that.",
)
@click.option(
    "--periods",
    metavar="A,B",
    callback=_list_of(int, "whole numbers above 0"),
    help="The fixed periods, in minibatches.  [default: powers of 2, to suit the rows]",
)
@click.option(
    "--seeds",
    type=click.IntRange(min=2),
    default=3,
    metavar="N",
    help="Runs of each schedule; at least 2, to measure the noise.  [default: 3]",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="D",
    help="A score this near the best is as good.  [default: 0.005, or more on few rows]",
)
@click.option(
    "--max-rows",
    type=COUNT,
    default=100_000,
    metavar="N",
    help="Sample larger data down to this.  [default: 100000]",
)
@click.option(
    "--link-rate",
    type=float,
    metavar="MBIT",
    help="Compare times too, with each site behind a link of this many Mbit/s.",
)
@click.option(
    "--link-delay",
    type=float,
    metavar="MS",
    help="Compare times too, with each site a round trip of this many ms away.",
)
@click.option(
    "--step-time",
    type=float,
    metavar="MS",
    help="With a link, a site's time for a minibatch.  [default: as measured here]",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Draw score against bytes, and time, in this .png, .svg or .pdf file.",
)
def compare(
    thresholds: list[float | str | None],
    periods: list[int] | None,
    seeds: int,
    tolerance: float | None,
    max_rows: int,
    link_rate: float | None,
    link_delay: float | None,
    step_time: float | None,
    plot: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train on DATA with FGM and with fixed schedules, and say which to use.

    Every run is simulated in this process, on the same rows with the same model, compression and
    correction. No model is saved.
    """
    from ..coordinator.tables.trials import Schedule, Trials
    from ..coordinator.tables.verdict import default_tolerance, judge
    from .display import Display
    from .findings import Findings

    if tolerance is not None and not math.isfinite(tolerance):
        raise click.UsageError(f"--tolerance must be a finite number, got {tolerance}")
    link = _link(link_rate, link_delay, step_time)
    ClusterFlags.take(flags)  # makes the uploads importable
    metrics = list(flags["metrics"])
    request = read_request(flags | {"metrics": metrics[-1:]})
    spec = request.tables
    with Display() as display:
        if len(set(metrics)) > 1:
            display.notice(f"compare takes one --metric, and uses the last: {metrics[-1]}")
        if plot:
            _check_picture(plot, [*map(str, spec.data), *spec.test])
            if find_spec("matplotlib") is None:
                display.notice("no plot, as matplotlib is missing: pip install 'driftsync[plot]'")
                plot = None
        display.phase("Reading the files")
        trials = Trials(request, max_rows, link)
        if trials.settings.compression == "topk" and None not in thresholds:
            thresholds = [*thresholds, None]
        training = trials.training
        announce(training, display)
        schedules = [
            *(Schedule("fgm", threshold=threshold) for threshold in thresholds),
            *(Schedule("periodic", period=period) for period in periods or trials.periods()),
            Schedule("once"),
        ]
        results = _measure(trials, schedules, range(spec.seed, spec.seed + seeds), display)
        if tolerance is None:
            tolerance = default_tolerance(results, training.metric.name, trials.scored_rows)
        facts = trials.facts() | {"seeds": seeds, "tolerance": tolerance}
        findings = Findings(results, judge(results, tolerance), facts)
    click.echo(json.dumps(findings.to_json()) if as_json else findings.to_text())
    if plot:  # last, so that a full disk doesn't cost the table
        from .chart import draw

        with Display(), open_output(plot) as file:
            draw(findings, file, plot.suffix[1:].lower())


def _link(rate: float | None, delay: float | None, step: float | None) -> SiteLink | None:
    from ..coordinator.tables.trials import SiteLink

    (POSITIVE | NONE).check("link_rate", rate)
    (Number(least=0) | NONE).check("link_delay", delay)
    (POSITIVE | NONE).check("step_time", step)
    if rate is not None or delay is not None:
        return SiteLink(rate or math.inf, delay or 0.0, step)
    if step is not None:
        raise click.UsageError("--step-time needs --link-rate or --link-delay")
    return None


def _check_picture(plot: Path, data: Sequence[str]) -> None:
    from ..workers.tables.finding import find_locations

    if plot.exists():
        files = [location.url.removeprefix("file://") for location in find_locations(data, [])]
        check_not_data("--plot", plot, [*data, *files])
    if not {plot.suffix.lower(), plot.resolve().suffix.lower()} <= set(_PICTURES):
        raise click.UsageError(f"--plot must name a file that ends in {', '.join(_PICTURES)}")
    if not (folder := plot.resolve().parent).is_dir() or not os.access(folder, os.W_OK):
        raise click.UsageError(f"can't write to {plot}: its folder is missing or read-only")


def _measure(
    trials: Trials, schedules: Sequence[Schedule], seeds: range, display: Display
) -> list[ScheduleResult]:
    from ..coordinator.tables.verdict import ScheduleResult
    from .findings import name

    results = []
    for number, schedule in enumerate(schedules, 1):
        step = f"{number} of {len(schedules)}: {name(schedule)}"
        display.phase(step)
        results.append(
            result := ScheduleResult.of(schedule, [trials.run(schedule, s) for s in seeds])
        )
        display.say(f"{step}: {result.score:.4f}, {size(result.bytes)}", "dim")
    return results
