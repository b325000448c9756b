"""Language models with a KV cache, whose inputs and outputs have the names that optimum gives them."""

from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.accuracy.samples import PROMPTS, Feeds
from benchmarks.accuracy.tracing import Axes, trace


class Step(torch.nn.Module):
    """One step of a language model, with the cache as a flat list of tensors: each layer's keys, then its values."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
            # `update` appends to an empty tensor, which would leave a Concat in the graph.
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def with_cache(repository: str, path: Path) -> list[Feeds]:
    """Write the float32 model. The sample is a later step of one token, and unseen is another prompt's first step."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        repository, attn_implementation="eager", dtype=torch.float32
    )
    step, tokenizer = Step(model).eval(), transformers.AutoTokenizer.from_pretrained(repository)
    seen, unseen = (_tokens(tokenizer, prompts[0]) for prompts in PROMPTS)
    # Several tokens after a cache, so that the trace takes no short cut for one token or for an empty cache.
    general = _later_step(step, seen, new=3)
    outputs = ["logits", *_cache_names("present", model.config)]
    trace(step, general, outputs, _axes(model.config), path)
    return [_later_step(step, seen, new=1), _first_step(model.config, unseen)]


def _tokens(tokenizer: transformers.PreTrainedTokenizerBase, prompt: str) -> list[int]:
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(prompt)


def _first_step(config: transformers.PretrainedConfig, tokens: list[int]) -> Feeds:
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    empty = np.zeros((1, heads, 0, config.hidden_size // config.num_attention_heads), np.float32)
    return _text_feeds(tokens, cached=0) | dict.fromkeys(_cache_names("past_key_values", config), empty)


def _later_step(step: Step, tokens: list[int], new: int) -> Feeds:
    """The inputs for the last `new` tokens, with the cache that the model gave for those before."""
    config = step.model.config
    with torch.no_grad():
        _, *cache = step(*map(torch.from_numpy, _first_step(config, tokens[:-new]).values()))
    past = dict(zip(_cache_names("past_key_values", config), (tensor.numpy() for tensor in cache), strict=True))
    return _text_feeds(tokens, cached=len(tokens) - new) | past


def _text_feeds(tokens: list[int], cached: int) -> Feeds:
    return {
        "input_ids": np.array([tokens[cached:]], np.int64),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(cached, len(tokens), dtype=np.int64)[None],
    }


def _cache_names(prefix: str, config: transformers.PretrainedConfig) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]


def _axes(config: transformers.PretrainedConfig) -> Axes:
    batch, new, past = "batch_size", "sequence_length", "past_sequence_length"
    total = f"{past} + {new}"
    return {
        **{name: {0: batch, 1: new} for name in ("input_ids", "position_ids", "logits")},
        "attention_mask": {0: batch, 1: total},
        **{name: {0: batch, 2: past} for name in _cache_names("past_key_values", config)},
        **{name: {0: batch, 2: total} for name in _cache_names("present", config)},
    }
