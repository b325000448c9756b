"""Quantise the exported models as a user would: `python -m benchmarks.quantized.variants`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from benchmarks.accuracy import judge
from benchmarks.published import FOLDER

TRANSFORMERS = ("minilm", "distilbert", "t5-small-encoder", "flan-t5-small")


@dataclass(frozen=True)
class Variant:
    name: str
    mode: str

    @property
    def source(self) -> Path:
        return FOLDER / "fp16" / f"{self.name}.source.onnx"

    @property
    def sample(self) -> Path:
        """The one input that calibration and a repair may see."""
        return FOLDER / "fp16" / f"{self.name}.inputs.npz"

    @property
    def unseen(self) -> Path:
        return FOLDER / "fp16" / f"{self.name}.other.npz"

    @property
    def path(self) -> Path:
        """The quantised model, which is made on first use."""
        path = FOLDER / "quantized" / f"{self.name}.{self.mode}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            MODES[self.mode](self, unfinished := path.with_suffix(".partial"))
            unfinished.rename(path)
        return path


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, *samples: judge.Feeds) -> None:
        self.left = list(samples)

    def get_next(self) -> judge.Feeds | None:
        return self.left.pop() if self.left else None


def _dynamic(variant: Variant, path: Path, **options: bool) -> None:
    quantization.quantize_dynamic(variant.source, path, **options)


def _static(variant: Variant, path: Path) -> None:
    quantization.quantize_static(variant.source, path, _Samples(judge.read(variant.sample)))


def _static_with_padding(variant: Variant, path: Path) -> None:
    """Calibration then meets the attention mask's huge number."""
    sample = judge.read(variant.sample)
    padded = {name: np.pad(array, ((0, 0), (0, 6))) for name, array in sample.items()}
    quantization.quantize_static(variant.source, path, _Samples(sample, padded))


def _four_bits(variant: Variant, path: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(variant.source), block_size=32, is_symmetric=True)
    quantizer.process()
    path.write_bytes(quantizer.model.model.SerializeToString())


MODES: dict[str, Callable[[Variant, Path], None]] = {
    "static": _static,
    "static-padded": _static_with_padding,
    "dynamic": _dynamic,
    "dynamic-per-channel": partial(_dynamic, per_channel=True),
    "4-bit": _four_bits,
}


def main() -> None:
    logging.disable(logging.WARNING)
    variants = [Variant(name, mode) for name in TRANSFORMERS for mode in ("static", "dynamic", "4-bit")]
    for variant in (*variants, Variant("distilbert", "dynamic-per-channel"), Variant("minilm", "static-padded")):
        print(f"{variant.path.name}: {variant.path.stat().st_size / 2**20:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
