"""Random networks, quantised by ONNX Runtime's own quantisers in a random mode. The seed settles both."""

import logging
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

TOKENS, SIDE = 12, 8


class Network:
    def __init__(self, random):
        self.random, self.nodes, self.weights = random, [], []
        self.opset = self.pick(11, 12, 13, 17, 18, 21)
        self.masked = []  # attention weights, which are outputs too, since later layers may hide their ruin
        self.gain = self.pick(1, 1, 1, 300)  # of the input; it gives steps above 1, and would make attention chaotic
        self.width = self.pick(3, 8, 16, 32)
        is_image = self.pick(True, False)
        self.shape = (2, self.width, SIDE, SIDE) if is_image else (2, TOKENS, self.width)
        value = "x"
        for _ in range(self.pick(1, 2, 3, 4)):
            layers = (
                (self.conv, self.conv, self.branches, self.pool)
                if is_image
                else (self.dense, self.attention)[: 1 + (self.gain == 1)]
            )
            value = self.pick(*layers)(value)
        value = self.classify(value) if is_image else self.dense(value)
        self.nodes[-1].output[0] = "y"

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def op(self, op, *inputs, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], f"node_{name}", **attributes))
        return name

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array, np.float32), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def learned(self, *shape, channel=0):
        """Channels differ in size, and now and then one is pruned."""
        sizes = np.exp(self.random.normal(0, 0.4, shape[channel]))
        sizes[0] *= self.pick(0, 1, 1, 1)
        sizes = np.expand_dims(sizes, [axis for axis in range(len(shape)) if axis != channel])
        return self.constant(self.random.normal(0, 1, shape) * sizes / np.sqrt(np.prod(shape) / shape[channel]))

    def activate(self, value):
        op = self.pick("Relu", "Relu", "Clip", "Sigmoid", "LeakyRelu", "Tanh", "Identity")
        bounds = map(self.constant, self.pick((0, 6), (0, 1), (-1, 1))) if op == "Clip" else ()
        return self.op(op, value, *bounds)

    def dense(self, value):
        before, self.width = self.width, self.pick(8, 16, 33)
        value = self.op("MatMul", value, self.learned(before, self.width, channel=1))
        return self.activate(self.op("Add", value, self.learned(self.width)) if self.pick(True, False) else value)

    def attention(self, value):
        query, key = (self.op("MatMul", value, self.learned(self.width, 8, channel=1)) for _ in range(2))
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 2, 1]))
        scores = self.op("Mul", scores, self.constant(0.3))
        if is_masked := self.pick(True, False, False):
            padding = self.op("Sub", self.constant(1), "mask")
            scores = self.op("Add", scores, self.op("Mul", padding, self.constant(self.pick(-1e4, -3.4e38))))
        weights = self.op("Softmax", scores, axis=2)
        self.masked += [weights] * is_masked
        return self.op("Add", value, self.op("MatMul", weights, value))

    def conv(self, value, width=None):
        before, kernel = self.width, self.pick(1, 3)
        group = 1 if width else self.pick(1, 1, before, 2 - before % 2)
        self.width = width or (before if group > 2 else self.pick(4, 8, 16))
        bias = [self.learned(self.width)] if self.pick(True, True, False) else []
        weights = self.learned(self.width, before // group, kernel, kernel)
        return self.activate(self.op("Conv", value, weights, *bias, group=group, pads=[kernel // 2] * 4))

    def branches(self, value):
        other = self.conv(value, self.width)
        if self.pick(True, False):
            return self.activate(self.op(self.pick("Add", "Mul"), value, other))
        self.width *= 2
        return self.op("Concat", value, other, axis=1)

    def pool(self, value):
        return self.op(self.pick("MaxPool", "AveragePool"), value, kernel_shape=[2, 2])

    def classify(self, value):
        flat, transposed = self.op("Flatten", self.op("GlobalAveragePool", value)), self.pick(0, 1)
        weights = self.learned(10, self.width) if transposed else self.learned(self.width, 10, channel=1)
        return self.op("Gemm", flat, weights, self.learned(10), transB=transposed)

    def feeds(self):
        mask = np.arange(TOKENS) < np.array([TOKENS, TOKENS // 2])[:, None, None]
        x = self.random.normal(0, self.gain, self.shape).astype(np.float32)
        return {"x": x} | ({"mask": mask.astype(np.float32)} if self.masked else {})

    def model(self):
        inputs = [helper.make_tensor_value_info(name, 1, array.shape) for name, array in self.feeds().items()]
        outputs = [helper.make_tensor_value_info(name, 1, None) for name in ("y", *self.masked)]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = list(feeds)

    def get_next(self):
        return self.left.pop() if self.left else None


class Case(NamedTuple):
    source: onnx.ModelProto
    model: onnx.ModelProto
    mode: str
    feeds: dict  # which calibration has not seen
    unseen: dict  # nor a repair


def make(seed):
    """None if the quantiser refuses this mode for this network."""
    network = Network(np.random.default_rng(seed))
    source = network.model()
    logging.disable(logging.CRITICAL)
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            onnx.save(source, path := Path(folder, "model.onnx"))
            mode = network.pick(_static, _static, _static, _dynamic, _weights_only)(network, path)
            return Case(source, onnx.load(path), mode, network.feeds(), network.feeds())
    except (ValueError, AssertionError, RuntimeError, NotImplementedError, TypeError):
        return None
    finally:
        logging.disable(logging.NOTSET)


def _common(network):
    return {"per_channel": network.pick(True, False), "reduce_range": network.pick(True, False, False, False)}


def _static(network, path):
    signed, unsigned = QuantType.QInt8, QuantType.QUInt8
    form = network.pick(QuantFormat.QDQ, QuantFormat.QDQ, QuantFormat.QOperator)
    types = [(signed, signed), (unsigned, signed), (unsigned, unsigned)] * 2
    types += [(QuantType.QUInt16, signed), (signed, QuantType.QInt4)] if form == QuantFormat.QDQ else []
    flags = (
        "ActivationSymmetric",
        "AddQDQPairToWeight",
        "DedicatedQDQPair",
        "UseQDQContribOps",
        "ForceQuantizeNoInputCheck",
    )
    options = _common(network) | dict(zip(("activation_type", "weight_type"), network.pick(*types), strict=True))
    options |= {
        "quant_format": form,
        "extra_options": {flag: True for flag in flags if not network.pick(0, 1, 2, 3, 4)},
    }
    options["op_types_to_quantize"] = network.pick(None, None, ["MatMul", "Gemm", "Conv"])
    quantization.quantize_static(path, path, Samples(network.feeds() for _ in range(6)), **options)
    return f"static {options}"


def _dynamic(network, path):
    options = _common(network) | {
        "weight_type": network.pick(QuantType.QInt8, QuantType.QInt8, QuantType.QUInt8, QuantType.QInt4)
    }
    quantization.quantize_dynamic(path, path, **options)
    return f"dynamic {options}"


def _weights_only(network, path):
    options = {
        "block_size": network.pick(16, 32),
        "is_symmetric": network.pick(True, False),
        "bits": network.pick(4, 4, 8),
    }
    options["quant_format"] = network.pick(QuantFormat.QOperator, QuantFormat.QDQ)
    quantizer = MatMulNBitsQuantizer(onnx.load(path), **options)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return f"weights only {options}"


def run(model, feeds, *, optimized):
    """The outputs, or None if ONNX Runtime refuses the model or fails to run it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except Exception:  # its error types share no base
        return None


def error(got, wanted):
    """The relative RMS error of the worst output."""
    if got is None or not all(np.isfinite(array).all() for array in got):
        return np.inf
    pairs = zip(got, wanted, strict=True)
    return max(float(np.linalg.norm(a.astype(np.float64) - b) / max(np.linalg.norm(b), 1e-30)) for a, b in pairs)


def errors(model, source, feeds):
    """Against the source, without ONNX Runtime's optimisations and with them."""
    wanted = run(source, feeds, optimized=False)
    return [error(run(model, feeds, optimized=optimized), wanted) for optimized in (False, True)]
