"""Export published models, and convert them to fp16 as a user would: `python -m benchmarks.accuracy.export [NAME ...]`.

A model whose converted file exists is skipped.
"""

import shutil
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import transformers
from onnxruntime.transformers.float16 import convert_float_to_float16

from benchmarks.accuracy import decoders, listeners, samples, voices, workloads
from benchmarks.accuracy.samples import Feeds
from benchmarks.accuracy.tracing import FirstOutput, trace
from benchmarks.accuracy.workloads import Workload
from benchmarks.published import from_hub, from_wheel

# Writes the float32 model to a path, and returns the sample and then each set of unseen inputs.
Recipe = Callable[[Path], list[Feeds]]


def traced(architecture: type, repository: str, inputs: Callable[[str], list[Feeds]], path: Path) -> list[Feeds]:
    model = architecture.from_pretrained(repository, attn_implementation="eager").eval()
    model.config.use_cache = False
    sample, unseen = inputs(repository)
    axes = {name: {0: "batch"} | ({1: _length_axis(name)} if a.ndim == 2 else {}) for name, a in unseen.items()}
    # With the padded batch, or the trace may leave the mask out.
    trace(FirstOutput(model, list(unseen)), unseen, ["output"], axes, path)
    return [sample, unseen]


def _length_axis(name: str) -> str:
    return "answer_length" if name.startswith("decoder") else "length"


def magika(path: Path) -> list[Feeds]:
    shutil.copyfile(from_wheel("magika")[0], path)
    return samples.files()


def minilm(path: Path) -> list[Feeds]:
    shutil.copyfile(from_hub("minilm.onnx"), path)
    return samples.texts("sentence-transformers/all-MiniLM-L6-v2", ("input_ids", "attention_mask", "token_type_ids"))


def _photographs(_repository: str) -> list[Feeds]:
    return samples.photographs()


def _photographs_for_vit(_repository: str) -> list[Feeds]:
    """ViT takes pixels from -1 to 1."""
    return samples.photographs(mean=np.full(3, 0.5), deviation=np.full(3, 0.5))


RECIPES: dict[Workload, Recipe] = {
    workloads.MAGIKA: magika,
    workloads.MINILM: minilm,
    workloads.T5_SMALL: partial(traced, transformers.T5EncoderModel, "google-t5/t5-small", samples.texts),
    workloads.FLAN_T5_SMALL: partial(
        traced, transformers.T5ForConditionalGeneration, "google/flan-t5-small", samples.texts_with_answers
    ),
    workloads.DISTILGPT2: partial(traced, transformers.GPT2LMHeadModel, "distilbert/distilgpt2", samples.texts),
    workloads.DISTILBERT: partial(traced, transformers.AutoModel, "distilbert/distilbert-base-uncased", samples.texts),
    workloads.E5: partial(traced, transformers.AutoModel, "intfloat/e5-small-v2", samples.texts),
    workloads.MINILM_L12: partial(
        traced, transformers.AutoModel, "sentence-transformers/all-MiniLM-L12-v2", samples.texts
    ),
    workloads.RERANKER: partial(traced, transformers.AutoModel, "cross-encoder/ms-marco-MiniLM-L6-v2", samples.texts),
    workloads.MPNET: partial(traced, transformers.AutoModel, "sentence-transformers/all-mpnet-base-v2", samples.texts),
    workloads.RESNET: partial(
        traced, transformers.AutoModelForImageClassification, "microsoft/resnet-50", _photographs
    ),
    workloads.DINOV2: partial(traced, transformers.AutoModel, "facebook/dinov2-small", _photographs),
    workloads.FLAN_T5_BASE: partial(traced, transformers.T5EncoderModel, "google/flan-t5-base", samples.texts),
    workloads.VIT: partial(
        traced, transformers.AutoModelForImageClassification, "google/vit-base-patch16-224", _photographs_for_vit
    ),
    workloads.WHISPER_ENCODER: listeners.whisper_encoder,
    workloads.WHISPER_DECODER: listeners.whisper_decoder,
    workloads.WAV2VEC2: listeners.wav2vec2,
    workloads.SILERO: listeners.silero,
    workloads.GPT2_WITH_CACHE: partial(decoders.with_cache, "openai-community/gpt2"),
    workloads.SMOLLM2_WITH_CACHE: partial(decoders.with_cache, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    workloads.PIPER: voices.piper,
    workloads.KOKORO: voices.kokoro,
}


def build(workload: Workload) -> None:
    """Write the source, its inputs and its fp16 conversion."""
    workloads.FOLDER.mkdir(parents=True, exist_ok=True)
    inputs = RECIPES[workload](workload.source)
    for path, feeds in zip((workload.sample, *workload.all_unseen), inputs, strict=True):
        np.savez(path, **feeds)
    converted = convert_float_to_float16(onnx.load(workload.source), keep_io_types=True)
    # Last, and by a rename, since this file is what says that the workload is complete.
    unfinished = workload.converted.with_suffix(".partial")
    unfinished.write_bytes(converted.SerializeToString())
    unfinished.rename(workload.converted)


def main(names: list[str]) -> None:
    if unknown := set(names) - {workload.name for workload in RECIPES}:
        raise SystemExit(f"no such model: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    for workload in RECIPES:
        if (workload.name in names or not names) and not workload.converted.exists():
            build(workload)
            print(f"{workload.name}: {workload.converted.stat().st_size / 2**20:.0f} MiB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
