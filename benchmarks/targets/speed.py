"""What placing adds to a plain check: `python -m benchmarks.targets.speed [MODEL ...]`."""

import statistics
import subprocess
import sys

from benchmarks.timing import build, print_head, print_row, python
from onnxlint.targets.registry import NAMES

MOST_ADDED = 0.25
REPEATS = 5
# One process for each figure, so that imports and tables count. It prints processor time, which other work on the
# machine disturbs least.
_TIMED = """
import gc, sys, time
from onnxlint import cli
cli.run([sys.argv[1]])
plain = time.process_time()
gc.disable()
from onnxlint.ir.build import build
from onnxlint.model.model import open_model
from onnxlint.typecheck.checker import typecheck
with open_model(sys.argv[1]) as model:
    typing = typecheck(build(model))
    typing.program.by_op
    started = time.process_time()
    from onnxlint.targets import placement, registry
    placement.place(typing, registry.load(sys.argv[2]))
    print(plain, time.process_time() - started)
"""


def times(path: str, target: str) -> tuple[float, float]:
    """Medians of the plain check, and of what the target adds."""
    runs = (subprocess.run(python(_TIMED, path, target), check=True, capture_output=True) for _ in range(REPEATS))
    plain, added = zip(*(map(float, run.stdout.split()[-2:]) for run in runs), strict=True)
    return statistics.median(plain), statistics.median(added)


def main(paths: list[str]) -> int:
    calls = ("from_hub('minilm.onnx')", "cached('nodes-100000.onnx', lambda: many_nodes(100_000))")
    print_head("Added by a target", "Model", "Plain check", *NAMES)
    shares = []
    for path in paths or [str(build(call)) for call in calls]:
        results = [times(path, target) for target in NAMES]
        shares += [added / plain for plain, added in results]
        cells = (f"{added * 1000:.0f} ms, {added / plain:.0%}" for plain, added in results)
        print_row(path.rpartition("/")[2], f"{statistics.median(plain for plain, _ in results):.2f} s", *cells)
    return int(max(shares) > MOST_ADDED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
