"""What the commands cost: starting up, keeping a run folder, and the report."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import harness

MAIN_JOB = "train FrozenLake8x8-v1"
LONG_RUN = "train rekwire/ContCombLock-v0 --agent sarsa"


def cost(arguments: str, **variables: str) -> tuple[float, float]:
    """The CPU seconds and the peak MiB of one command, in a new process."""
    command = [sys.executable, "-m", "rekwire", *arguments.split()]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | variables)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"rekwire {arguments} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def start(scratch: str, repeats: int) -> Iterator[tuple[str, float]]:
    cache = {"NUMBA_CACHE_DIR": f"{scratch}/cache"}
    yield "rekwire --help", min(cost("--help")[0] for _ in range(repeats))
    yield f"rekwire {MAIN_JOB}, on first use", cost(MAIN_JOB, **cache)[0]
    yield "the same, once compiled", min(cost(MAIN_JOB, **cache)[0] for _ in range(repeats))
    kept = (cost(f"{MAIN_JOB} --out {scratch}/{k}", **cache)[0] for k in range(repeats))
    yield "the same with --out", min(kept)
    yield "rekwire report on that", cost(f"report {scratch}/0", **cache)[0]


def scale(scratch: str, sizes: tuple[int, ...]) -> Iterator[tuple[object, ...]]:
    cost(f"{LONG_RUN} --episodes 1 --out {scratch}/compiling")
    cost(f"report {scratch}/compiling")
    for episodes in sizes:
        folders = [Path(scratch, f"long-{episodes}-{k}") for k in range(2)]
        line, folder = f"{LONG_RUN} --episodes {episodes}", folders[0]
        unkept = min(cost(line)[0] for _ in folders)
        costs = *min(cost(f"{line} --out {out}") for out in folders), *cost(f"report {folder}")
        yield f"{episodes:,}", unkept, *costs, (folder / "report.html").stat().st_size / 1e6


def main() -> None:
    arguments = harness.arguments(__doc__, ("start", "scale"))
    with tempfile.TemporaryDirectory() as scratch:
        if "start" in arguments.parts:
            rows = start(scratch, 1 if arguments.quick else 3)
            harness.table("Whole commands", ("command", "CPU s"), rows)
        if "scale" in arguments.parts:
            header = "episodes", "train s", "with --out", "MiB", "report s", "MiB", "page MB"
            sizes = (10**4,) if arguments.quick else (10**5, 10**6)
            harness.table(f"rekwire {LONG_RUN}", header, scale(scratch, sizes))


if __name__ == "__main__":
    main()
