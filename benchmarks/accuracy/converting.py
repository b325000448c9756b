"""Is `--convert` right the first time? `python -m benchmarks.accuracy.converting [--no-sample] [NAME ...]`.

It converts for `ort-cuda`, which leaves the most in 16 bits. `webgpu.py` has the conversions with no target.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.accuracy import judge, product
from benchmarks.accuracy.workloads import BROKEN, FOLDER, SOUND, TEXT_TO_SPEECH, Workload, chosen
from benchmarks.timing import print_head, print_row
from tests.differential import true_half

MOST_ERROR = {True: 0.01, False: 0.02}  # by whether there is a sample
LEAST_NARROW, MOST_SIZE = 0.95, 1.03  # the size is over half of the source's
# Speech keeps all that goes into its durations and phases, so it is judged by multiply-adds and may be larger.
SPEECH_ERROR, SPEECH_NARROW, SPEECH_SIZE = 0.02, 0.9, 1.5


def converted(workload: Workload, *, has_sample: bool, target: str | None = None) -> Path | None:
    """None if onnxlint wrote nothing. The source goes by another name, or the sample beside it might be found."""
    product.REPAIRED.mkdir(exist_ok=True)
    label = "converted" + ("" if has_sample else "-without-sample") + (f"-for-{target}" if target else "")
    path = product.REPAIRED / f"{workload.name}.{label}.onnx"
    path.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER.parent) as folder:
        os.link(workload.source, alone := Path(folder, "model.onnx"))
        sample = ("--inputs", workload.sample) if has_sample else ()
        product.report(
            "--convert", "float16", *sample, *(("--target", target) if target else ()), "--fix-to", path, alone
        )
    return path if path.exists() else None


def row(workload: Workload, *, has_sample: bool) -> bool:
    started = time.monotonic()
    path = converted(workload, has_sample=has_sample, target="ort-cuda")
    seconds = f"{time.monotonic() - started:.0f} s"
    if path is None:
        print_row(workload.name, "nothing written", "", "", seconds)
        return False
    judge.load_as_users_do(path)
    run, unseen = judge.true_fp16_runner(path), list(map(judge.read, workload.all_unseen))
    error = max(true_half.error(run(feeds), judge.on_cpu(workload.source, feeds)) for feeds in unseen)
    size = 2 * path.stat().st_size / workload.source.stat().st_size
    if workload in TEXT_TO_SPEECH:
        share = judge.narrow_share_of_work(path, unseen[0])
        print_row(workload.name, f"{error:.2g}", f"{share:.0%} of multiply-adds", f"{size:.2f}", seconds)
        return error <= SPEECH_ERROR and share >= SPEECH_NARROW and size <= SPEECH_SIZE
    narrow, heavy = judge.heavy_ops(path)
    print_row(workload.name, f"{error:.2g}", f"{narrow} of {heavy}", f"{size:.3f}", seconds)
    return error <= MOST_ERROR[has_sample] and narrow >= LEAST_NARROW * heavy and size <= MOST_SIZE


def main(arguments: list[str]) -> int:
    names, has_sample = [name for name in arguments if name != "--no-sample"], "--no-sample" not in arguments
    title = f"Converting with {'one sample' if has_sample else 'none'}"
    print_head(title, "Model", "Error", "fp16 heavy ops", "File, over half of the source's", "Time")
    passed = [row(workload, has_sample=has_sample) for workload in chosen(names, (*BROKEN, *SOUND, *TEXT_TO_SPEECH))]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
