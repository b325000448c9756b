"""Real inputs: sentences, photographs and files. Each function gives the sample, then the unseen inputs."""

import json
import logging
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image
from transformers import AutoTokenizer

Feeds = dict[str, np.ndarray]

# The unseen texts differ in length, so that their batch is padded and the attention mask matters.
PROMPTS = (
    ["translate English to German: The house is wonderful."],
    [
        "summarize: The storm closed the harbour for three days, and by Friday the shops on the island had run out of "
        "bread, milk and batteries. The ferry company says that it will add two crossings on Sunday, weather allowing.",
        "Answer the question. What is the boiling point of water in degrees Celsius?",
        "Is this review positive or negative? I waited an hour, and the soup was cold!",
    ],
)
ANSWERS = (
    ["Das Haus ist wunderbar."],
    ["The island ran out of supplies after a storm.", "100 degrees", "negative"],
)
PICTURES = Path(skimage.data.__file__).parent  # scikit-image ships a few freely licensed photographs
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
MAGIKA_END = 1024  # magika reads this many bytes from each end of a file


def texts(repository: str, names: tuple[str, ...] = ("input_ids", "attention_mask")) -> list[Feeds]:
    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none
    batches = [tokenizer(prompts, padding=True, return_tensors="np") for prompts in PROMPTS]
    return [{name: batch[name].astype(np.int64) for name in names} for batch in batches]


def texts_with_answers(repository: str) -> list[Feeds]:
    """For an encoder with its decoder. T5's decoder starts from the padding token."""
    tokenizer = AutoTokenizer.from_pretrained(repository)
    batches = texts(repository)
    for feeds, answers in zip(batches, ANSWERS, strict=True):
        started = [tokenizer.pad_token + answer for answer in answers]
        feeds["decoder_input_ids"] = tokenizer(started, padding=True, return_tensors="np")["input_ids"].astype(np.int64)
    return batches


def photographs(mean: np.ndarray = IMAGENET_MEAN, deviation: np.ndarray = IMAGENET_DEVIATION) -> list[Feeds]:
    batches = (["chelsea.png"], ["astronaut.png", "coffee.png"])
    return [{"pixel_values": np.stack([_normalised(name, mean, deviation) for name in batch])} for batch in batches]


def _normalised(name: str, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    pixels = np.asarray(Image.open(PICTURES / name).convert("RGB").resize((224, 224))) / 255
    return ((pixels - mean) / deviation).transpose(2, 0, 1).astype(np.float32)


def files() -> list[Feeds]:
    """Python source; then a JPEG, a PNG and more source."""
    batches = ([Path(logging.__file__)], [PICTURES / "rocket.jpg", PICTURES / "coins.png", Path(json.__file__)])
    return [{"bytes": np.stack([_both_ends(path) for path in batch])} for batch in batches]


def _both_ends(path: Path) -> np.ndarray:
    data = path.read_bytes().strip()
    return np.frombuffer(data[:MAGIKA_END] + data[-MAGIKA_END:], np.uint8).astype(np.int32)
