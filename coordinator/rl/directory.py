"""The run directory of a policy. Each file is replaced atomically, but for the appended metrics."""

from __future__ import annotations

import dataclasses
import json
import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from ...common.errors import InputError
from ...common.folder_lock import lasting_names
from ...common.parameters import parameter
from ...common.run_directory import POLICY_RUN, REPORT, RESULT, RUN, DirectoryWriter, RunReader
from ...workers.rl.agent import Design
from ...workers.rl.messages import Counts, SavedState
from ...workers.rl.settings import PolicySettings
from ..runs import CHECKPOINT_FILE, CheckpointError, read_checkpoint
from .configuration import as_values, settings_from
from .descriptions import describe_space, import_path, space_from
from .designs import DEFAULT_NETWORKS
from .report import Metrics, PolicyReport

BEST, LAST, METRICS, TENSORBOARD = "best.npz", "last.npz", "metrics.jsonl", "tensorboard"
#: Fields of `Design`.
_SINCE_VERSION_2 = "masked", "obeys_masks", "inherited_steps"


class Best(NamedTuple):
    state: np.ndarray
    steps: int
    evaluation: float


class PolicyReader(RunReader):
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        super().__init__(Path(directory).expanduser(), [POLICY_RUN])

    def settings(self) -> PolicySettings:
        with self.reading(RUN):
            values = dict(self.run["settings"])
            if self.run["version"] == 1:  # it had no masks, and PPO's sites had no lag
                values["action_masks"] = False
                if "compression" in values:
                    values["max_lag"] = 0
            return settings_from(values)

    def design(self, network: Callable[..., Any] | None = None) -> Design:
        settings = self.settings()
        with self.reading(RUN):
            path, kwargs = self.run["network"], dict(self.run["network_kwargs"])
            if not isinstance(path, str | None):
                raise TypeError(f"its network is {path!r}")
            observations = space_from(self.run["observation_space"])
            actions = space_from(self.run["action_space"])
            later = {name: self.run[name] for name in _SINCE_VERSION_2 if name in self.run}
        network = network or _network_at(path)
        algo, normalize, seed = settings.algo, settings.normalize_observations, settings.seed
        return Design(algo, observations, actions, network, kwargs, normalize, seed, **later)

    def design_to_resume(
        self, network: Callable[..., Any] | None, network_kwargs: Mapping[str, Any] | None
    ) -> Design:
        """A user's network may have moved, so one that is given stands in for its path."""
        design = self.design(network)
        if DEFAULT_NETWORKS.get(self.run["network"], design.network) is not design.network:
            raise InputError("can't resume with another network: the run has the default one")
        stored = design.network_kwargs
        given = json.loads(json.dumps(dict(network_kwargs or {}), default=repr))
        if {**stored, **given} != stored:
            raise InputError(f"can't resume with other network_kwargs: they were {stored}")
        return design

    def check_checkpoint(self) -> None:
        """Refuse to resume sites with no checkpoint, since they would start from scratch."""
        try:
            saved = read_checkpoint(self.directory)
        except CheckpointError as error:
            raise InputError(f"can't resume: {error}") from error
        if saved is None and self.has(LAST):
            raise InputError(f"can't resume: {self.directory} has no {CHECKPOINT_FILE}")

    def best(self) -> Best | None:
        if not self.has(BEST):
            return None
        arrays = self.read_arrays(BEST)
        with self.reading(BEST):
            return Best(arrays["state"], int(arrays["steps"]), float(arrays["evaluation"]))

    def last(self) -> SavedState | None:
        if not self.has(LAST):
            return None
        arrays = self.read_arrays(LAST)
        with self.reading(LAST):
            counts = Counts(**json.loads(arrays.pop("counts").tobytes()))
            counts.site_steps = {int(site): n for site, n in counts.site_steps.items()}
            return SavedState(counts, arrays.pop("state"), arrays.pop("moments", None), arrays)

    def history(self) -> tuple[Metrics, ...]:
        lines = self.read_log(METRICS)
        with self.reading(METRICS):
            return tuple(Metrics(**line) for line in lines)

    def report(self) -> PolicyReport | None:
        """None if the run is still going, or was killed."""
        if not self.has(RESULT):
            return None
        plain = self.read_json(RESULT)
        with self.reading(RESULT):
            return PolicyReport._from_dict(plain, self.history())


class PolicyWriter(DirectoryWriter):
    def __init__(self, directory: str | os.PathLike[str], resume: bool) -> None:
        super().__init__(Path(directory).expanduser().absolute())
        self.earlier = PolicyReader(self.directory) if resume else None

    def _open(self) -> None:
        super()._open()
        directory, resume = self.directory, self.earlier is not None
        names = lasting_names(directory)
        if not resume and names & {BEST, LAST, CHECKPOINT_FILE}:
            raise InputError(f"{directory} holds a run: resume it, or name a new or empty folder")
        if not resume and names:
            try:
                PolicyReader(self.directory)  # one that failed before it had learnt anything
            except InputError:
                raise InputError(
                    f"{directory} isn't empty: name a new folder for the run"
                ) from None

    def begin(
        self,
        settings: PolicySettings,
        design: Design,
        entries: Mapping[str, Any],
        history: Iterable[Metrics],
    ) -> None:
        """``entries`` describe the environments, and say where TensorBoard's logs go."""
        default = {kind: name for name, kind in DEFAULT_NETWORKS.items()}.get(design.network)
        description = {
            **POLICY_RUN.header,
            "driftsync": metadata.version("driftsync"),
            **entries,
            "settings": as_values(settings),
            "network": default or import_path(design.network),
            "network_kwargs": dict(design.network_kwargs),
            "observation_space": describe_space(design.observation_space),
            "action_space": describe_space(design.action_space),
            **{name: getattr(design, name) for name in _SINCE_VERSION_2},
        }
        try:
            json.dumps(description)
        except TypeError as error:
            raise InputError(f"network_kwargs must be plain data to be saved: {error}") from error
        self.write_json(RUN, description)
        self.write_lines(METRICS, map(vars, history))
        for stale in RESULT, REPORT:
            (self.directory / stale).unlink(missing_ok=True)

    def add(self, metrics: Metrics) -> None:
        self.append_line(METRICS, vars(metrics))

    def save_best(self, best: Best) -> None:
        self.write_arrays(BEST, best._asdict())

    def save_last(self, saved: SavedState) -> None:
        counts = json.dumps(dataclasses.asdict(saved.counts)).encode()
        arrays = {"state": saved.state, "counts": np.frombuffer(counts, np.uint8)}
        moments = {} if saved.moments is None else {"moments": saved.moments}
        self.write_arrays(LAST, arrays | moments | (saved.extras or {}))

    def end(self, report: PolicyReport) -> None:
        self.write_json(RESULT, report.as_dict())
        (self.directory / REPORT).unlink(missing_ok=True)  # one of the run so far


def _network_at(path: str | None) -> Callable[..., Any]:
    """Import a network's class. Only a torch module will do, so a file can't name any function."""
    if path in DEFAULT_NETWORKS:
        return DEFAULT_NETWORKS[path]
    pass_it = f"pass it as {parameter('network')}="
    if path is None:
        raise InputError(f"the run's network has no import path: {pass_it}")
    advice = f"make its module importable, or {pass_it}"
    if path.startswith("__main__:"):
        advice = f"it was defined in the script that trained it, so {pass_it}"
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"can't import the run's network {path} ({error}): {advice}") from error
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{path} isn't a class of torch module: if it is meant, {pass_it}")
    return found
