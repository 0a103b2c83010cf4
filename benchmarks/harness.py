"""What the benchmark scripts share: their flag, their clock and their tables."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence


def arguments(description: str | None, parts: Sequence[str] = ()) -> argparse.Namespace:
    """`.quick`, and `.parts`: those named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="fewer seeds and smaller sizes")
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parsed = parser.parse_args()
    if unknown := set(parsed.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    parsed.parts = parsed.parts or list(parts)
    return parsed


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time that `work` takes in `repeats` calls."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


# A child inherits its parent's peak memory, so it is started by a small process.
_MEASURE = """
import json, resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([used.ru_utime + used.ru_stime, used.ru_maxrss]))
"""


def measured(*words: object) -> tuple[float, int]:
    """The CPU seconds and peak MB of Python, run with these arguments."""
    command = [sys.executable, "-c", _MEASURE, *map(str, words)]
    seconds, peak = json.loads(subprocess.check_output(command))
    return seconds, peak >> (20 if sys.platform == "darwin" else 10)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row as soon as it is known."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
