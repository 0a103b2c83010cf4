"""What a long log costs: reading a historian's export, and learning a finite problem from one."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa
from pyarrow import csv

COLUMNS = "--observations level,flow --actions valve --reward profit --episode batch --time stamp"
READ = """
import sys
from rekwire.agents.logs import spaces, steps
log = steps.read_log(
    sys.argv[1], None, observations=["level", "flow"], actions=["valve"], reward="profit",
    episode="batch", time="stamp",
)
task = spaces.logged_task(log, {})
"""
STEPS = f"{READ}for step in steps.LoggedSteps(log, task): pass"


def write(path: Path, rows: int, finite: bool) -> Path:
    """Batches of 100 rows, 10 s apart and last row first. One level in 1,000 is missing."""
    rng, places = np.random.default_rng(0), np.arange(rows)
    valve = rng.integers(3, size=rows) if finite else rng.random(rows).round(4)
    level = np.cumsum(np.roll(valve, 1) - 1) % 10
    flow = rng.integers(5, size=rows) if finite else rng.normal(size=rows).round(4)
    columns = {
        "stamp": np.datetime64("2024-01-01T00:00:00") + 10 * places,
        "batch": np.char.add("B", (places // 100).astype(str)),
        "level": pa.array(level.round(4), mask=rng.random(rows) < 0.001),
        "flow": flow,
        "valve": valve,
        "profit": -np.abs(level - 5).round(4),
    }
    csv.write_csv(pa.table(columns).take(places[::-1]), path)
    return path


def costs(scratch: Path, rows: int) -> Iterator[tuple[object, ...]]:
    def learn(count: int) -> tuple[float, int]:
        log, out = write(scratch / "finite.csv", count, True), scratch / str(count)
        return harness.measured("-m", "rekwire", "learn", log, *COLUMNS.split(), "--out", out)

    real = write(scratch / "real.csv", rows, False)
    yield "real numbers: read, sort and cut", *harness.measured("-c", READ, real)
    yield "the same, and check and make every step", *harness.measured("-c", STEPS, real)
    learn(2000)  # compiles
    yield "50 states: all of `rekwire learn`", *learn(rows)


if __name__ == "__main__":
    size = 10**5 if harness.arguments(__doc__).quick else 10**6
    with tempfile.TemporaryDirectory() as folder:
        harness.table(f"A CSV of {size:,} rows", ("work", "CPU s", "MB"), costs(Path(folder), size))
