"""Is the gate quick enough on a sound float32 model? `python -m benchmarks.running [--processor-time]`.

The rival loads each model in ONNX Runtime and runs its sample once. The large ones are the accuracy benchmarks'.
"""

import sys
from pathlib import Path

from benchmarks.accuracy.workloads import MPNET, VIT, chosen
from benchmarks.timing import ONNXLINT, Method, alternate, build, print_head, print_row, python

MOST_RATIO = 3
_RUN_ONCE = """import sys, numpy, onnxruntime
session, sample = onnxruntime.InferenceSession(sys.argv[1]), numpy.load(sys.argv[2])
session.run(None, {each.name: sample[each.name] for each in session.get_inputs()})"""


def _models() -> dict[str, tuple[Path, Path]]:
    """Each with its sample."""
    small = build("small_convolutional()")
    large = {each.name: (each.source, each.sample) for each in chosen([], (VIT, MPNET))}
    return large | {"a small convolutional model": (small, small.with_suffix(".inputs.npz"))}


def main(arguments: list[str]) -> int:
    method, holds = Method(7, 30, by_processor="--processor-time" in arguments), True
    print_head("The gate on a sound float32 model", "Workload", "onnxlint", "Load and run once", "Ratio", "At most")
    for name, (model, sample) in _models().items():
        gate = [*ONNXLINT, "--isolated", "--measure", "--runtime", "--inputs", sample, model]
        own, rival = alternate({"own": gate, "rival": python(_RUN_ONCE, model, sample)}, method).values()
        ratio = own.seconds / rival.seconds
        print_row(name, own, rival, f"{ratio:.1f}", MOST_RATIO)
        holds &= ratio <= MOST_RATIO
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
