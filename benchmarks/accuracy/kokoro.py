"""A hard case, the speech model Kokoro-82M, with `--reference`: `python -m benchmarks.accuracy.kokoro`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16

from benchmarks.accuracy import judge, product
from benchmarks.accuracy.workloads import KOKORO
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
SAMPLE, UNSEEN = "həlˈoʊ wˈɜːld.", "ðə stˈɔːɹm klˈoʊzd ðə hˈɑːɹbɚ."  # noqa: RUF001 (phonemes)
STYLE_DEVIATION = 0.1  # the voice is seeded noise, not one of the published ones


def build() -> None:
    KOKORO.source.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), KOKORO.source)
    vocabulary = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())["model"]["vocab"]
    random = np.random.default_rng(0)
    for path, phonemes in ((KOKORO.sample, SAMPLE), (KOKORO.unseen, UNSEEN)):
        ids = np.array([[0, *(vocabulary[phoneme] for phoneme in phonemes), 0]], np.int64)
        style = STYLE_DEVIATION * random.standard_normal((1, 256), np.float32)
        np.savez(path, input_ids=ids, style=style, speed=np.ones(1, np.float32))
    onnx.save(convert_float_to_float16(onnx.load(KOKORO.source), keep_io_types=True), KOKORO.converted)


def main() -> int:
    """The judge's emulation needs onnx's type inference, which fails on this model's STFT. So it runs on the CPU."""
    if not KOKORO.converted.exists():
        build()
    product.REPAIRED.mkdir(exist_ok=True)
    fixed = product.REPAIRED / f"{KOKORO.name}.measured.onnx"
    report = product.report("--reference", KOKORO.source, "--fix-to", fixed, KOKORO.converted)
    print_head("Findings", "Rule", "Message", "Fixed")
    for finding in report["findings"]:
        print_row(finding["rule"], finding["message"], finding["fixed"])
    feeds = judge.read(KOKORO.unseen)
    right = judge.on_cpu(KOKORO.source, feeds)
    print_head(KOKORO.name, "Model", "Error on the CPU")
    for label, model in (("As converted", KOKORO.converted), ("After `--fix`", fixed)):
        print_row(label, f"{error(judge.on_cpu(model, feeds), right):.2g}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
