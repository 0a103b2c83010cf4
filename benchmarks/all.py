"""Run every benchmark script, or those named, each in its own process."""

import subprocess
import sys
from pathlib import Path

from harness import arguments

SCRIPTS = (
    "finite", "certificates", "certify", "promises", "scaling", "control", "lock", "ridge",
    "models", "structure", "planning", "learners", "regression", "scoring", "runs", "workers",
    "kills", "logs", "advice_finite", "advice", "safety_finite", "safety", "fuzz",
)  # fmt: skip

if __name__ == "__main__":
    options, failed = arguments(__doc__, SCRIPTS), []
    for name in options.parts:
        print(f"\n## {name}", flush=True)
        command = [sys.executable, Path(__file__).with_name(f"{name}.py")]
        if subprocess.run(command + ["--quick"] * options.quick, check=False).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
