"""``driftsync demo`` as a user runs it: how near it comes to one process, and how long it takes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time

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


def main() -> int:
    figures = measure()
    print(f"accuracy {figures['score']:.4f}")
    print(f"{figures['bytes_saving']:.1f}× fewer bytes than averaging after every minibatch")
    met = True
    for start in "cold", "warm":
        gap, seconds = figures[f"{start}_gap"], figures[f"{start}_seconds"]
        print(
            f"{start} numba cache: {seconds:.1f} s (target: under {MOST_SECONDS}), "
            f"{-gap:+.4f} against one process (target: within {MOST_GAP})"
        )
        met &= abs(gap) <= MOST_GAP and seconds < MOST_SECONDS
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
