"""Quantise with NNCF's accuracy control: `python -m benchmarks.quantized.peer SOURCE SAMPLE TOLERANCE RESULT`.

It needs `nncf`, and nothing of onnxlint. It starts from the float source, and has the one sample that a repair has.
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks.quantized import judge


def main(source: str, sample: str, tolerance: str, result: str) -> None:
    os.environ["NNCF_CI"] = "1"  # turns its telemetry off, if set before the import
    import nncf

    feeds = dict(np.load(sample))
    wanted = judge.session(Path(source)).run(None, feeds)[0]

    def accuracy(model: onnx.ModelProto, _samples: object) -> tuple[float, None]:
        return 1 - judge.relative_error(judge.session(model.SerializeToString()).run(None, feeds)[0], wanted), None

    # SmoothQuant, its default, makes MiniLM worse with one sample. The overflow fix is its remedy for saturation.
    options = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.ENABLE, smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(-1, -1)
    )
    data = nncf.Dataset([feeds])
    quantized = nncf.quantize_with_accuracy_control(
        onnx.load(source),
        data,
        data,
        accuracy,
        max_drop=float(tolerance),
        subset_size=1,
        model_type=nncf.ModelType.TRANSFORMER,
        advanced_quantization_parameters=options,
    )
    onnx.save(quantized, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
