"""Place models that are written in ONNX text syntax, and reach the real runtimes."""

import os
from pathlib import Path

import pytest

from benchmarks.targets.operators import placement_of
from onnxlint.analysis.targets import registry
from onnxlint.analysis.targets.placement import place_model
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import model_from_bytes
from scripts.targets.oracle import Oracle
from tests.support import model


def placed(target, text, opset=18, **options):
    """The placement, and the model's nodes by the name of their first output."""
    typing = typecheck(build_program(model_from_bytes(model(text, opset, **options).SerializeToString())))
    return place_model(typing, registry.load(target)), {node.outputs[0].name: node for node in typing.program.nodes()}


def node_placements(target, text, opset=18):
    """Of the nodes that are not native."""
    decisions = placement_of(model(text, opset), target).decisions
    return {node.outputs[0].name: decision.where.value for node, decision in decisions.items()}


def decision(target, text, opset=18):
    """On the node that gives `y`."""
    placement, nodes = placed(target, text, opset)
    return placement.decision_for_node(nodes["y"])


def real_runtime(target):
    """Skips the test unless the very version that the table describes is at hand."""
    folder = os.environ.get("ONNXLINT_ORACLES")
    if target != "ort-cpu" and not folder:
        pytest.skip("needs ONNXLINT_ORACLES")
    oracle = Oracle(target, Path(folder) if folder else None)
    if (version := oracle.describe()["version"]) != registry.load(target).version:
        oracle.close()
        pytest.skip(f"the table does not describe {version}")
    return oracle
