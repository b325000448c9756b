"""Is `--measure` quick enough for a hook? `python -m benchmarks.accuracy.speed [--processor-time]`.

The models are the right ones that `--convert` makes. The rival loads each in ONNX Runtime and runs its sample once.
"""

import sys

from benchmarks.accuracy.converting import converted
from benchmarks.accuracy.workloads import MAGIKA, VIT, WHISPER_ENCODER, chosen
from benchmarks.timing import ONNXLINT, Method, alternate, print_head, print_row, python

# The model, whether it has a sample, and the highest ratio
ROWS = ((VIT, True, 4), (WHISPER_ENCODER, True, 4), (WHISPER_ENCODER, False, 10), (MAGIKA, False, 10))
_RUN_ONCE = """import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))"""


def main(arguments: list[str]) -> int:
    method = Method(3, 30, by_processor="--processor-time" in arguments)
    models = {workload: converted(workload, has_sample=True) for workload in chosen([], (VIT, WHISPER_ENCODER, MAGIKA))}
    print_head("Measuring a sound model", "Workload", "onnxlint", "Load and run once", "Ratio", "At most")
    holds = True
    for workload, has_sample, most in ROWS:
        model, flags = models[workload], ("--inputs", workload.sample) if has_sample else ("--measure",)
        commands = {"own": [*ONNXLINT, *flags, model], "rival": python(_RUN_ONCE, model, workload.sample)}
        own, rival = alternate(commands, method).values()
        ratio = own.seconds / rival.seconds
        print_row(f"{workload.name}, {'one sample' if has_sample else 'no sample'}", own, rival, f"{ratio:.1f}", most)
        holds &= ratio <= most
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
