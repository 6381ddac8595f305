"""``driftsync demo`` as a user runs it: how near it comes to one process, and how long it takes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time

from benchmarks.common import show

MOST_GAP, MOST_SECONDS = 0.005, 30


def measure() -> dict[str, float]:
    """Run the demo twice with a numba cache of its own: first cold, then warm."""
    figures = {}
    with tempfile.TemporaryDirectory() as cache:
        for start in "cold", "warm":
            began = time.monotonic()
            output = subprocess.check_output(
                [sys.executable, "-m", "driftsync.cli", "demo", "--json"],
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            figures[f"{start}_seconds"] = time.monotonic() - began
            fgm = json.loads(output)
            figures[f"{start}_gap"] = fgm["baselines"]["one_process"]["score"] - fgm["score"]
    periodic = fgm["baselines"]["periodic"]
    return figures | {"score": fgm["score"], "bytes_saving": periodic["bytes"] / fgm["bytes"]}


def markdown(figures: dict[str, float]) -> str:
    gap = figures["warm_gap"]
    return (
        f"`driftsync demo` scores {figures['score']:.3f}, which is {abs(gap):.3f} "
        f"{'above' if gap < 0 else 'below'} one process, in {figures['bytes_saving']:.0f} times "
        "fewer bytes than averaging after every minibatch. The whole command takes "
        f"{figures['warm_seconds']:.0f} s, or {figures['cold_seconds']:.0f} s when it first "
        "compiles the kernel."
    )


def main() -> str | None:
    """Returns the target that it misses."""
    show(figures := measure())
    for start in "cold", "warm":
        if abs(figures[f"{start}_gap"]) > MOST_GAP:
            return f"the {start} run isn't within {MOST_GAP} of one process"
        if figures[f"{start}_seconds"] >= MOST_SECONDS:
            return f"the {start} run isn't under {MOST_SECONDS} s"
    return None


if __name__ == "__main__":
    sys.exit(main())
