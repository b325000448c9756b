"""Export a deep, narrow Llama with PyTorch's dynamo exporter: `python benchmarks/dynamo.py PATH`.

The weights are random. Each node has its stack trace, and each value its annotation.
"""

import sys
from pathlib import Path

import torch
import transformers

LAYERS = 32


def export(path: Path) -> None:
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=LAYERS, vocab_size=1000, use_cache=False, **sizes)
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(1000, (2, 16))
    program = torch.onnx.export(model, (ids,), dynamic_shapes=[{0: "batch", 1: "length"}], dynamo=True, verbose=False)
    partial = path.with_name(f"partial-{path.name}")
    program.save(partial, external_data=False)
    partial.rename(path)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
