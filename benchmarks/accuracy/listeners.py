"""Models that take speech. Each recipe writes the float32 model, and returns the sample and the unseen inputs."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

from benchmarks.accuracy.samples import Feeds
from benchmarks.accuracy.sentences import SENTENCES
from benchmarks.accuracy.tracing import FirstOutput, trace
from benchmarks.accuracy.voices import SAMPLE_RATE, speech
from benchmarks.published import from_wheel

WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
SPOKEN = (SENTENCES[0], SENTENCES[2])  # the sample, and a longer sentence that is unseen
SILERO_HOP, SILERO_CONTEXT = 512, 64  # each step takes this many new samples, after that many of the last step's
SILERO_EARLIER_STEPS = 20  # before the sample, which is then in the middle of the sentence


class WhisperDecoder(torch.nn.Module):
    """The decoder with the layer that gives its scores, and without a cache."""

    def __init__(self, whisper: torch.nn.Module) -> None:
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, input_ids: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
        # Without a mask, transformers looks for packed sequences with an op that the exporter does not have.
        mask = torch.ones_like(input_ids)
        states = self.decoder(input_ids, attention_mask=mask, encoder_hidden_states=encoded, use_cache=False)
        return self.head(states[0])


def whisper_encoder(path: Path) -> list[Feeds]:
    sample, unseen = _features(WHISPER, "input_features")
    axes = {"input_features": {0: "batch"}, "last_hidden_state": {0: "batch"}}
    trace(FirstOutput(_whisper().model.encoder, list(sample)), sample, ["last_hidden_state"], axes, path)
    return [sample, unseen]


def whisper_decoder(path: Path) -> list[Feeds]:
    """Its inputs are a sentence's tokens, and what the float32 encoder makes of its sound."""
    whisper = _whisper()
    tokenizer = transformers.AutoTokenizer.from_pretrained(WHISPER)
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    inputs = []
    for sentence, feeds in zip(SPOKEN, _features(WHISPER, "input_features"), strict=True):
        ids = tokenizer.convert_tokens_to_ids(start) + tokenizer.encode(f" {sentence.text}", add_special_tokens=False)
        with torch.no_grad():
            encoded = whisper.model.encoder(torch.from_numpy(feeds["input_features"]))[0].numpy()
        inputs.append({"input_ids": np.array([ids], np.int64), "encoder_hidden_states": encoded})
    tokens = {0: "batch", 1: "length"}
    axes = {"input_ids": tokens, "encoder_hidden_states": {0: "batch"}, "logits": tokens}
    trace(WhisperDecoder(whisper), inputs[0], ["logits"], axes, path)
    return inputs


def wav2vec2(path: Path) -> list[Feeds]:
    model = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2, attn_implementation="eager")
    sample, unseen = _features(WAV2VEC2, "input_values")
    axes = {"input_values": {0: "batch", 1: "length"}, "logits": {0: "batch", 1: "frames"}}
    trace(FirstOutput(model, list(sample)), sample, ["logits"], axes, path)
    return [sample, unseen]


def silero(path: Path) -> list[Feeds]:
    """The sample is a step with the state that the earlier ones left. Unseen is a batch of first steps."""
    shutil.copyfile(next(file for file in from_wheel("silero") if file.name == "silero_vad.onnx"), path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    heard, unheard = (_windows(speech(sentence)) for sentence in SPOKEN)
    rate, state = np.array(SAMPLE_RATE, np.int64), np.zeros((2, 1, 128), np.float32)
    for window in heard[:SILERO_EARLIER_STEPS]:
        _, state = session.run(None, {"input": window[None], "state": state, "sr": rate})
    return [
        {"input": heard[SILERO_EARLIER_STEPS][None], "state": state, "sr": rate},
        {"input": unheard, "state": np.zeros((2, len(unheard), 128), np.float32), "sr": rate},
    ]


def _windows(sound: np.ndarray) -> np.ndarray:
    """The input of each of silero's steps."""
    padded = np.pad(sound, (SILERO_CONTEXT, 0))
    return np.lib.stride_tricks.sliding_window_view(padded, SILERO_CONTEXT + SILERO_HOP)[::SILERO_HOP].copy()


def _whisper() -> torch.nn.Module:
    return transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER, attn_implementation="eager").eval()


def _features(repository: str, name: str) -> list[Feeds]:
    """The spoken sentences, as the model's own feature extractor prepares them."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    batches = (extractor(speech(sentence), sampling_rate=SAMPLE_RATE, return_tensors="np") for sentence in SPOKEN)
    return [{name: batch[name].astype(np.float32)} for batch in batches]
