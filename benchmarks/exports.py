"""Run the gate on real exports by both of PyTorch's exporters, sound and faulty: `python -m benchmarks.exports`.

PyTorch itself says whether an export is sound, and whether a repair is right, at sizes that onnxlint has not seen.
"""

import contextlib
import copy
import io
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

import onnxlint
from benchmarks.published import FOLDER
from benchmarks.timing import print_head, print_row


class Step(nn.Module):
    def __init__(self, function: Callable, *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def convolutional(flatten: Callable) -> nn.Module:
    features = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=0), nn.ReLU(), nn.MaxPool2d(2)  # a trace trains nothing
    return nn.Sequential(*features, Step(flatten), nn.Dropout(0.5), nn.Linear(36, 5))


def _shuffled_channels(x):
    batch, channels, height, width = map(int, x.shape)
    return x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(batch, channels, height, width)


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of one item of the batch, as it is traced
    open_axes: tuple[int, ...] = (0,)


NETWORKS = {
    "MLP": Network(lambda: nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 3)), (6,)),
    "CNN": Network(lambda: convolutional(lambda x: x.view(x.size(0), -1)), (3, 8, 8)),
    "CNN with len(x)": Network(lambda: convolutional(lambda x: x.view(len(x), -1)), (3, 8, 8)),
    "LSTM": Network(lambda: Step(lambda x, rnn: rnn(x)[0][:, -1], nn.LSTM(4, 6, batch_first=True)), (5, 4)),
    "attention": Network(
        lambda: Step(lambda x, heads: heads(x, x, x)[0], nn.MultiheadAttention(8, 2, batch_first=True)), (5, 8), (0, 1)
    ),
    "encoder": Network(
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2), (5, 8), (0, 1)
    ),
    "pixel shuffle": Network(lambda: nn.Sequential(nn.Conv2d(3, 12, 1), nn.PixelShuffle(2)), (3, 6, 8), (0, 2, 3)),
    "group norm": Network(lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.GroupNorm(2, 4)), (3, 6, 8), (0, 2, 3)),
    "channel shuffle": Network(lambda: nn.Sequential(nn.Conv2d(3, 4, 1), Step(_shuffled_channels)), (3, 6, 8)),
}
WAYS = ("open axes", "opened by hand", "training mode")


def export(module: nn.Module, network: Network, way: str, path: Path, *, dynamo: bool) -> None:
    names = {axis: f"size{axis}" for axis in network.open_axes}
    options = {"dynamic_shapes": (names,)} if dynamo else {"dynamic_axes": {"x": names, "y": {0: "size0"}}}
    if way == "opened by hand":
        options = {}
    elif way == "training mode" and not dynamo:
        options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    example = torch.randn(1 if way == "opened by hand" else 2, *network.shape)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        torch.onnx.export(
            module,
            (example,),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamo=dynamo,
            external_data=False,
            **options,
        )
    if way == "opened by hand":
        model = onnx.load(path)
        for port in (*model.graph.input, *model.graph.output):
            port.type.tensor_type.shape.dim[0].dim_param = "batch"
        onnx.save(model, path)


def agrees(path: Path, module: nn.Module, network: Network) -> bool:
    """Whether the file gives what PyTorch does, at other sizes of each axis that it declares open."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if module.training:  # the optimiser would remove a Dropout that other runtimes keep
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    declared = session.get_inputs()[0].shape
    for extra in (4, 9):
        traced = (1, *network.shape)
        x = torch.randn(
            [dim if isinstance(dim, int) else size + extra for dim, size in zip(declared, traced, strict=True)]
        )
        try:
            (actual, *_) = session.run(None, {"x": x.numpy()})
        except Exception:  # its error types share no base
            return False
        expected = copy.deepcopy(module).eval()(x).detach().numpy()
        if actual.shape != expected.shape or not np.allclose(actual, expected, atol=1e-4):
            return False
    return True


def outcome(path: Path, module: nn.Module, network: Network) -> tuple[str, str]:
    """What became of the file, and the rules that fired. An output's declaration may be stale in a file that works."""
    rules = sorted({finding.rule for finding in onnxlint.check(path, measure=True, runtime=True).findings})
    is_sound = agrees(path, module, network)
    if not rules:
        return "sound" if is_sound else "MISSED", ""
    if is_sound and rules != ["stale-shape"]:
        return "FALSE ALARM", ", ".join(rules)
    repaired = path.with_suffix(".fixed.onnx")
    onnx.save(onnxlint.fix(path, measure=True, unsafe=True).model, repaired)
    if onnxlint.check(repaired, measure=True).findings:
        return "found", ", ".join(rules)
    return "repaired" if agrees(repaired, module, network) else "WRONG REPAIR", ", ".join(rules)


def main() -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    (folder := FOLDER / "exports").mkdir(parents=True, exist_ok=True)
    tally = Counter[str]()
    print_head("Exports", "Network", "Exporter", "Way", "Outcome", "Rules")
    for name, network in NETWORKS.items():
        for exporter in ("TorchScript", "dynamo"):
            for way in WAYS:
                torch.manual_seed(0)
                module, path = (
                    network.build().train(way == "training mode"),
                    folder / f"{name} {exporter} {way}.onnx".replace(" ", "-"),
                )
                if way == "training mode" and not any(isinstance(each, nn.Dropout) for each in module.modules()):
                    continue
                if not path.exists():
                    try:
                        export(copy.deepcopy(module), network, way, path, dynamo=exporter == "dynamo")
                    except torch.onnx.OnnxExporterError:  # as dynamo does for some baked sizes
                        print_row(name, exporter, way, "not exported", "")
                        continue
                result, rules = outcome(path, module, network)
                tally[result] += 1
                print_row(name, exporter, way, result, rules)
    print(f"\n{', '.join(f'{count} {result}' for result, count in tally.items())}")
    return int(any(result.isupper() for result in tally))


if __name__ == "__main__":
    sys.exit(main())
