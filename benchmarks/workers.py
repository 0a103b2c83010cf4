"""The throughput of `rekwire compare` on two workers against one, by the clock on the wall.

Each measure is a new process with an empty Numba cache, so compiling is included. Run it on an
idle machine with two cores.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import harness


def measure(workers: int, seeds: int) -> tuple[float, Any]:
    """The seconds that the command takes, and its results but for their CPU times."""
    arguments = f"FrozenLake8x8-v1 --agents auto,rmax,sarsa --episodes 300 --seeds {seeds} --json"
    command = [sys.executable, "-m", "rekwire", "compare", *arguments.split()]
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        done = subprocess.run(
            [*command, "--workers", str(workers)],
            env=os.environ | {"NUMBA_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            check=True,
        )
        seconds = time.perf_counter() - started
    return seconds, [row | {"cpu_seconds": None} for row in json.loads(done.stdout)["agents"]]


def main() -> None:
    seeds = 2 if harness.arguments(__doc__).quick else 26
    (one, expected), (two, found) = measure(1, seeds), measure(2, seeds)
    if found != expected:
        raise SystemExit("Two workers gave other results than one.")
    rows = [(1, one, 1.0), (2, two, one / two)]
    harness.table(f"3 agents × {seeds} seeds", ("workers", "seconds", "throughput"), rows)


if __name__ == "__main__":
    main()
