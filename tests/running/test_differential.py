"""Break sound generated networks as exporters do, and hold each repair to the network at sizes that it has not seen."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.conversion.realistic.cases import FAMILIES
from tests.conversion.realistic.net import Net
from tests.running.support import declared, gate, repaired, rules, run_as_shipped, run_check
from tests.support import run

SEEDS = range(3)
# Their batch is open, and each takes its size as a number of rows, tokens or pixels.
WITH_BATCH = ("convolutional", "transformer", "tabular")


class Network:
    def __init__(self, family, seed):
        self.random = np.random.default_rng(seed)
        net = Net(self.random)
        self.design = FAMILIES[family](net)
        self.sound = net.model(self.design)
        self.sample = self.design.draw(self.random, self.design.small)
        self.broken = copy.deepcopy(self.sound)

    def insert(self, *nodes, **constants):
        """Put nodes that lead from `before` to `after` ahead of the first output."""
        graph = self.broken.graph
        last = next(node for node in graph.node if node.output[0] == graph.output[0].name)
        graph.node.remove(last)
        graph.node.append(helper.make_node("Identity", last.input, ["before"]))
        graph.node.extend((*nodes, helper.make_node("Identity", ["after"], last.output)))
        graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items())

    def unseen(self):
        """Five times the sample's batch, at another size."""
        draws = [self.design.draw(self.random, self.design.small + 16) for _ in range(5)]
        return {name: np.concatenate([draw[name] for draw in draws]) for name in self.sample}

    def assert_restored(self, fixed):
        feeds = self.unseen()
        for actual, expected in zip(run_as_shipped(fixed, feeds), run(self.sound, **feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max())


@pytest.fixture(params=[(family, seed) for family in WITH_BATCH for seed in SEEDS], ids=str)
def network(request):
    return Network(*request.param)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_sound_network_passes_with_and_without_its_sample(family, seed):
    network = Network(family, seed)
    for sample in (network.sample, None):
        result = gate(network.sound, inputs=sample)
        assert (result.findings, run_check(result)[0]) == ((), "passed"), str(result)


def test_a_traced_shape_is_opened(network):
    (output,) = run(network.sound, **network.sample)
    network.insert(helper.make_node("Reshape", ["before", "traced"], ["after"]), traced=output.shape)
    assert set(rules(network.broken, inputs=network.sample)) == {"baked-size"}
    network.assert_restored(repaired(network.broken, inputs=network.sample))


def test_the_shapes_of_a_trace_are_corrected(network):
    """As in a model that was exported at one size, and whose inputs were then opened by hand."""
    traced = copy.deepcopy(network.sound)
    for entry in traced.graph.input:
        entry.CopyFrom(
            helper.make_tensor_value_info(
                entry.name, entry.type.tensor_type.elem_type, network.sample[entry.name].shape
            )
        )
    (output,) = run(network.sound, **network.sample)
    traced.graph.output[0].CopyFrom(helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, output.shape))
    network.broken.graph.value_info.extend(onnx.shape_inference.infer_shapes(traced).graph.value_info)
    network.broken.graph.output[0].CopyFrom(traced.graph.output[0])
    assert set(rules(network.broken, inputs=network.sample)) == {"stale-shape"}
    fixed = repaired(network.broken, unsafe=False, inputs=network.sample)
    assert declared(fixed.graph.output[0]) == declared(network.sound.graph.output[0])
    network.assert_restored(fixed)


def test_a_dropout_is_switched_off(network):
    network.insert(helper.make_node("Dropout", ["before", "ratio", "on"], ["after"]), ratio=np.float32(0.3), on=True)
    assert rules(network.broken) == ["training-mode"]
    network.assert_restored(repaired(network.broken))


def test_nan_is_traced_without_a_sample(network):
    steps = [("Abs", ["before"], ["size"]), ("Sub", ["less", "size"], ["low"]), ("Sqrt", ["low"], ["after"])]
    network.insert(*(helper.make_node(*step) for step in steps), less=np.float32(-1e-3))
    found = gate(network.broken).findings
    assert [(finding.rule, finding.origin) for finding in found] == [("non-finite-output", "after")]
