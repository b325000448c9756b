"""What a plain check says of quantised models, and how long it takes: `python -m benchmarks.quantized.checking`."""

import sys

import onnxlint
from benchmarks import timing
from benchmarks.published import from_hub
from benchmarks.quantized.variants import TRANSFORMERS, Variant
from benchmarks.speed import LOAD_EACH

MOST_RATIO = 0.6  # of ONNX Runtime's load


def main() -> int:
    holds, published = True, from_hub("minilm-quantized.onnx")
    timing.print_head("Findings", "Model", "Static", "Dynamic", "4-bit")
    for name in TRANSFORMERS:
        counts = [len(onnxlint.check(Variant(name, mode).path).findings) for mode in ("static", "dynamic", "4-bit")]
        holds &= counts[0] > 0 and not any(counts[1:])
        timing.print_row(name, *counts)
    commands = {"onnxlint": [*timing.ONNXLINT, published], "load": timing.python(LOAD_EACH, published)}
    own, load = timing.alternate(commands, timing.Method(by_processor=True).patient(5)).values()  # it has to exit 0
    print(f"\nThe published MiniLM: clean, in {own.seconds / load.seconds:.2f} of the time of ONNX Runtime's load")
    return int(not holds or own.seconds > MOST_RATIO * load.seconds)


if __name__ == "__main__":
    sys.exit(main())
