"""What the benchmark scripts share: their flag, their clock and their tables."""

import argparse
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


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row as soon as it is known."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
