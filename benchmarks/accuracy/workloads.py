"""The models of these benchmarks, and where their files lie."""

import os
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(os.environ.get("ONNXLINT_WORKLOADS") or Path(__file__).parents[1] / "workloads") / "fp16"


@dataclass(frozen=True)
class Workload:
    name: str
    unseen_count: int = 1  # more for a model whose inputs cannot share a batch

    @property
    def converted(self) -> Path:
        """The model after ONNX Runtime's fp16 converter."""
        return FOLDER / f"{self.name}.onnx"

    @property
    def source(self) -> Path:
        """The float32 model, whose outputs count as right."""
        return FOLDER / f"{self.name}.source.onnx"

    @property
    def sample(self) -> Path:
        """The one input that a repair may see."""
        return FOLDER / f"{self.name}.inputs.npz"

    @property
    def unseen(self) -> Path:
        """The inputs on which a repair is judged."""
        return FOLDER / f"{self.name}.other.npz"

    @property
    def all_unseen(self) -> list[Path]:
        """Every file of unseen inputs, starting with `unseen`."""
        return [self.unseen, *(FOLDER / f"{self.name}.other{n}.npz" for n in range(2, self.unseen_count + 1))]


MAGIKA = Workload("magika")
T5_SMALL = Workload("t5-small-encoder")
FLAN_T5_SMALL = Workload("flan-t5-small")
DISTILGPT2 = Workload("distilgpt2")
MINILM = Workload("minilm")
DISTILBERT = Workload("distilbert")
E5 = Workload("e5-small")
MINILM_L12 = Workload("minilm-l12")
RERANKER = Workload("minilm-reranker")
MPNET = Workload("mpnet")
RESNET = Workload("resnet-50")
DINOV2 = Workload("dinov2-small")
FLAN_T5_BASE = Workload("flan-t5-base-encoder")
VIT = Workload("vit-base")
WHISPER_ENCODER = Workload("whisper-tiny-encoder")
WHISPER_DECODER = Workload("whisper-tiny-decoder")
WAV2VEC2 = Workload("wav2vec2-base")
SILERO = Workload("silero-vad")
GPT2_WITH_CACHE = Workload("gpt2-with-cache")
SMOLLM2_WITH_CACHE = Workload("smollm2-with-cache")
PIPER = Workload("piper", unseen_count=10)
KOKORO = Workload("kokoro")

BROKEN = (
    *(MAGIKA, T5_SMALL, FLAN_T5_SMALL, DISTILGPT2, DISTILBERT, E5, MINILM_L12),
    *(VIT, WHISPER_ENCODER, WAV2VEC2, GPT2_WITH_CACHE, SMOLLM2_WITH_CACHE),
)
SOUND = (MINILM, RERANKER, RESNET, DINOV2, WHISPER_DECODER, SILERO)
# Only their norms overflow. flan-t5's residual stream does too, which nothing but a run can show.
MENDABLE_WITHOUT_DATA = (MAGIKA, T5_SMALL, DISTILGPT2, DISTILBERT, E5, MINILM_L12)

# By kind of model, whether or not fp16 harms it.
VISION = (RESNET, DINOV2, VIT)
SPEECH_TO_TEXT = (WHISPER_ENCODER, WHISPER_DECODER, WAV2VEC2)
TEXT_TO_SPEECH = (PIPER, KOKORO)
# The sample is a later step, and the unseen inputs are a first step: with an empty cache, or a state of zeros.
WITH_CACHE = (GPT2_WITH_CACHE, SMOLLM2_WITH_CACHE)
WITH_STATE = (SILERO,)


def chosen(names: list[str], among: tuple[Workload, ...]) -> list[Workload]:
    """Those that a command line names, or else all."""
    if unknown := set(names) - {workload.name for workload in among}:
        raise SystemExit(f"no such model: {', '.join(sorted(unknown))}")
    picked = [workload for workload in among if workload.name in names or not names]
    if missing := [workload.name for workload in picked if not workload.converted.exists()]:
        raise SystemExit(f"first run: python -m benchmarks.accuracy.export {' '.join(missing)}")
    return picked
