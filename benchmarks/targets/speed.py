"""What a target adds to the time of a whole plain check: `python -m benchmarks.targets.speed [MODEL ...]`."""

import os
import subprocess
import sys

from benchmarks.timing import build, print_head, print_row
from onnxlint.analysis.targets.registry import NAMES

MOST_ADDED = 0.25
REPEATS = 9


def seconds(*arguments: str) -> float:
    """Processor time of the whole command, which other work on the machine disturbs least."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-m", "onnxlint", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        raise SystemExit(f"exit status {process.returncode} from {command}")
    return usage.ru_utime + usage.ru_stime


def main(paths: list[str]) -> int:
    calls = ("from_hub('minilm.onnx')", "cached('nodes-100000.onnx', lambda: many_nodes(100_000))")
    print_head("Added by a target", "Model", "Plain check", *NAMES)
    shares = []
    for path in paths or [str(build(call)) for call in calls]:
        rounds = [[seconds(path), *(seconds("--target", name, path) for name in NAMES)] for _ in range(REPEATS)]
        plain, *with_targets = map(min, zip(*rounds, strict=True))
        shares += (added := [each / plain - 1 for each in with_targets])
        print_row(os.path.basename(path), f"{plain:.2f} s", *(f"{share:.0%}" for share in added))
    return int(max(shares) > MOST_ADDED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
