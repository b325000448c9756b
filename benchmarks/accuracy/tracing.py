"""Export a PyTorch module to ONNX by tracing it."""

from pathlib import Path

import torch

from benchmarks.accuracy.samples import Feeds

OPSET = 14  # LayerNormalization came with 17, so here the exporter spells each norm out

Axes = dict[str, dict[int, str]]  # the names of the open axes, by input or output


class FirstOutput(torch.nn.Module):
    """The exporter passes inputs by position and wants tensors back, where transformers uses names for both."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def trace(module: torch.nn.Module, feeds: Feeds, outputs: list[str], axes: Axes, path: Path) -> None:
    """Write what the module does with `feeds`, which also name the model's inputs."""
    torch.onnx.export(
        module.eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=OPSET,
        dynamo=False,
    )
