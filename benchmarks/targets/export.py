"""Export small models of common architectures, with random weights: `python benchmarks/targets/export.py FOLDER`.

Needs torch, transformers and onnxscript, and nothing of the project.
"""

import sys
import warnings
from pathlib import Path

import onnx
import torch
import transformers
from torch import nn

TEXT = {"vocab_size": 128, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
VISION = {**TEXT, "image_size": 32, "patch_size": 8}
# The model's class in transformers, and its configuration.
TEXT_MODELS = {
    "bert": ("BertModel", TEXT),
    "gpt2": ("GPT2Model", {"vocab_size": 128, "n_embd": 32, "n_layer": 1, "n_head": 2, "use_cache": False}),
    "llama": ("LlamaForCausalLM", {**TEXT, "num_key_value_heads": 1, "use_cache": False}),
    "t5": ("T5EncoderModel", {"vocab_size": 128, "d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1}),
}
VISION_MODELS = {
    "vit": ("ViTModel", VISION),
    "resnet": ("ResNetModel", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "convnext": ("ConvNextModel", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "mobilenet": ("MobileNetV2Model", {"depth_multiplier": 0.25, "image_size": 32}),
}
# Architecture, exporter, type, opset.
EXPORTS = """
bert trace float32 14, bert dynamo float16 18, bert dynamo float64 18, bert dynamo float32 23,
gpt2 trace float32 17, gpt2 dynamo float16 20, llama trace float32 17, llama dynamo float16 23,
llama dynamo bfloat16 18, llama dynamo float32 21, t5 trace float16 14, t5 trace float32 17,
vit dynamo bfloat16 22, vit dynamo float16 22, resnet trace float32 11, resnet dynamo float32 22,
resnet trace float64 13, convnext dynamo float16 18, mobilenet trace float16 13,
unet trace float16 17, unet dynamo float32 21, unet functions float32 16, lstm trace float32 14, lstm trace float16 14
"""


class FirstOutput(nn.Module):
    def __init__(self, name: str, settings: dict) -> None:
        super().__init__()
        model = getattr(transformers, name)
        self.model = model(model.config_class(**settings))

    def forward(self, data, mask=None):
        return (self.model(data) if mask is None else self.model(data, attention_mask=mask))[0]


class Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU())


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down, self.middle, self.up = Block(3, 8), Block(8, 8), Block(16, 4)

    def forward(self, data):
        skip = self.down(data)
        low = self.middle(nn.functional.max_pool2d(skip, 2))
        return self.up(torch.cat([skip, nn.functional.interpolate(low, size=skip.shape[2:], mode="bilinear")], 1))


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(128, 16), nn.LSTM(16, 16, batch_first=True, bidirectional=True)

    def forward(self, data, mask):
        return self.lstm(self.embedding(data))[0].log_softmax(-1).argmax(-1) * mask


def export(path: Path, architecture: str, exporter: str, dtype: torch.dtype, opset: int) -> None:
    described = (TEXT_MODELS | VISION_MODELS).get(architecture)
    model = FirstOutput(*described) if described else {"unet": UNet, "lstm": Tagger}[architecture]()
    if architecture in (*TEXT_MODELS, "lstm"):
        inputs, free = {"data": torch.randint(128, (2, 8)), "mask": torch.ones(2, 8, dtype=torch.int64)}, (0, 1)
    else:
        inputs, free = {"data": torch.randn(2, 3, 32, 32, dtype=dtype)}, (0,)
    if exporter == "dynamo":
        options = {"dynamic_shapes": {name: dict.fromkeys(free, torch.export.Dim.AUTO) for name in inputs}}
    else:
        options = {"dynamic_axes": {name: {axis: f"axis{axis}" for axis in free} for name in inputs}}
        options["export_modules_as_functions"] = exporter == "functions" and {Block}
    options |= {"input_names": list(inputs), "opset_version": opset, "external_data": False, "verbose": False}
    torch.onnx.export(model.to(dtype).eval(), tuple(inputs.values()), path, dynamo=exporter == "dynamo", **options)
    onnx.checker.check_model(path)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    for architecture, exporter, dtype, opset in map(str.split, EXPORTS.split(",")):
        path = folder / f"{architecture}-{exporter}-{dtype}-{opset}.onnx"
        if not path.exists():
            try:
                export(path, architecture, exporter, getattr(torch, dtype), int(opset))
            except Exception as error:  # each exporter has its own error types
                print(f"{path.name} could not be exported: {str(error)[:200]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
