"""Repair what the real tools break."""

import warnings

import numpy as np
import onnx
import onnx_graphsurgeon
import pytest
from onnxconverter_common.float16 import convert_float_to_float16

from tests.oracles import graphs
from tests.repair.checks import fixed, outline
from tests.support import model, onnxlint_process, run, session, write

UNFOLDED = "g (float[3] x) => (float[3] y) { c = Constant<value_float = 0.1>()  r = Sqrt(c)  y = Add(x, r) }"
FOLDED = "g (float[3] x) => (float[3] y) <double r = {0.3162277683729184}> { y = Add(x, r) }"


def assert_fix_restores_the_outputs(path):
    with pytest.raises(Exception, match="bound to different types"):
        session(path)
    assert onnxlint_process("--fix", path).status == 0
    np.testing.assert_allclose(run(path, x=[1, 2, 3])[0], run(model(UNFOLDED), x=[1, 2, 3])[0], rtol=1e-7)


def test_a_value_float_folded_by_graphsurgeon():
    folded = onnx_graphsurgeon.export_onnx(onnx_graphsurgeon.import_onnx(model(UNFOLDED)).fold_constants().cleanup())
    if all(tensor.data_type != onnx.TensorProto.DOUBLE for tensor in folded.graph.initializer):
        pytest.skip("this onnx-graphsurgeon folds value_float correctly")
    folded.ir_version = 10
    assert_fix_restores_the_outputs(write("folded.onnx", folded))


def test_the_stored_result_of_that_folding():
    assert_fix_restores_the_outputs(write("folded.onnx", FOLDED))


@pytest.mark.parametrize(
    "options", [{}, {"keep_io_types": True}, {"disable_shape_infer": True}, {"op_block_list": ["Softmax"]}]
)
def test_attention_after_onnxconverter_common(options):
    original = graphs.build("attention", onnx.TensorProto.FLOAT, annotated=False)
    for index, node in enumerate(original.graph.node):
        node.name = f"node{index}"
    expected = run(original, **graphs.FEEDS)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        converted = convert_float_to_float16(original, **options)
    with pytest.raises(Exception, match="Type"):
        session(converted)
    proto = fixed(converted)
    assert outline(proto).count("MatMul:float16") == 2
    np.testing.assert_allclose(run(proto, **graphs.FEEDS)[0], expected, atol=5e-3)
