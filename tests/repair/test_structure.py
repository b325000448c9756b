"""Repairs among shared constants, subgraphs, functions and awkward names."""

import numpy as np
import onnx
import pytest

import onnxlint
from tests.repair.checks import fixed, name_of, outline
from tests.support import FAULTY, model, onnxlint_process, run, write

FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def stored(proto):
    return {tensor.name: name_of(tensor.data_type) for tensor in proto.graph.initializer}


def test_a_shared_constant_is_split():
    proto = fixed("g (float a, double b) => (float y, double z) <double c = {0.1}> { y = Mul(a, c) z = Mul(b, c) }")
    assert stored(proto) == {"c": "double", "c_float32": "float"}
    assert run(proto, a=1, b=1) == [np.float32(0.1), 0.1]


def test_a_cast_keeps_the_digits_of_a_constant_that_others_want_narrower():
    proto = fixed(
        "g (float16[1] x) => (float16[1] y, double z) <float c = {0.1}> { y = Mul(x, c) z = Cast<to = 11>(c) }"
    )
    assert run(proto, x=[1])[1] == np.float32(0.1)


def test_a_function_is_split_only_for_the_call_that_needs_it():
    proto = fixed(f"""g (float a, float16[1] h) => (float y, float16[1] z) {{ y = local.Half(a)  z = local.Half(h) }}
        {FUNCTION} Half (v) => (r) {{ c = Constant<value_float = 0.5>()  r = Mul(v, c) }}""")
    assert [function.name for function in proto.functions] == ["Half", "Half_2"]
    assert [node.op_type for node in proto.graph.node] == ["Half", "Half_2"]
    assert [output.tolist() for output in run(proto, a=3, h=[5])] == [1.5, [2.5]]


def test_a_function_that_is_wrong_for_every_call_is_one_finding_and_mended_in_place():
    source = model(f"""g (float a) => (float y) {{ t = local.Outer(a)  y = local.Outer(t) }}
        {FUNCTION} Outer (v) => (r) {{ r = local.Half(v) }}
        {FUNCTION} Half (v) => (r) {{ c = Constant<value = double {{0.5}}>()  r = Mul(v, c) }}""")
    assert len(onnxlint.check(source).findings) == 1
    proto = fixed(source)
    assert [function.name for function in proto.functions] == ["Outer", "Half"]
    assert run(proto, a=8) == [2]


def test_a_constant_that_arrives_by_reference_is_replaced_for_that_call_alone():
    proto = fixed(f"""g (float a) => (float y) {{ t = local.Scale<by = double {{3}}>(a)  y = local.Scale<by = float {{2}}>(t) }}
        {FUNCTION} Scale <by> (v) => (r) {{ c = Constant<value: tensor = @by>()  r = Mul(v, c) }}""")
    assert run(proto, a=1) == [6]


def test_a_new_initializer_is_listed_as_an_input_before_ir_4():
    text = "g (float a, double b, double c = {0.5}) => (float y, double z) { y = Mul(a, c) z = Mul(b, c) }"
    proto = fixed(model(text, 8, ir=3))
    assert [value.name for value in proto.graph.input] == ["a", "b", "c", "c_float32"]
    assert run(proto, a=4, b=2) == [2, 1]


def test_an_overridable_initializer_keeps_its_type():
    proto = fixed("g (float a, double c = {0.5}) => (float y) { y = Mul(a, c) }")
    assert (stored(proto), outline(proto)) == ({"c": "double"}, ">float Mul:float")
    assert run(proto, a=4, c=np.float64(3)) == [12]


def test_a_default_follows_the_type_that_its_input_declares():
    source = model("g (float a, float c = {0.5}) => (float y) { y = Mul(a, c) }")
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float16(0.5), "c"))
    assert stored(fixed(source)) == {"c": "float"}


def test_a_cast_before_opset_6_names_its_type():
    result = onnxlint.fix(model("g (float[1] a, float16[1] b) => (float[1] y) { y = Add(a, b) }", 5, ir=3))
    assert result.ok and result.model.graph.node[0].attribute[0].s == b"FLOAT"


def test_a_model_without_the_default_domain_imports_it_for_a_cast():
    source = model(
        "g (float[1, 1] x) => (double[1, 1] y) { y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x) }",
        imports={"ai.onnx.ml": 1},
    )
    del source.opset_import[0]
    assert run(fixed(source), x=[[3]])[0].tolist() == [[4]]


def test_new_names_avoid_those_of_values_and_of_leftover_annotations():
    proto = fixed("""g (float16[1] a, float[1] b) => (float[1] y) <int8[1] a_float32_2> {
        a_float32 = Neg(b)  y = Add(a, a_float32) }""")
    assert [node.output[0] for node in proto.graph.node] == ["a_float32", "a_float32_3", "y"]


def test_a_value_is_not_redirected_to_a_name_that_a_loop_hides():
    proto = fixed("""g (float16[1] x, float16[1] start) => (float16[1] y) <int64 n = {2}, float16[1] w> {
        w = Cast<to = 1>(x)
        y = Loop(n, "", start) <body = b (int64 i, bool c, float16[1] x) => (bool more, float16[1] t) {
            more = Identity(c)  t = Add(x, w) }> }""")
    assert run(proto, x=[1], start=[10])[0].tolist() == [12]


def test_an_output_that_other_nodes_read_keeps_its_name_and_them_their_value():
    proto = fixed("g (float[1] x) => (float16[1] y, float[1] z) { y = Exp(x)  z = Sub(y, x) }")
    y, z = run(proto, x=[1])
    assert (y.tolist(), z.tolist()) == ([np.float16(np.e)], [pytest.approx(np.e - 1)])


def test_casts_and_constants_that_a_repair_orphans_are_removed_and_no_others():
    proto = fixed("""g (float16[1] x) => (float16[1] y) <float s = {0.5}, float unused = {1}, float[1] w> {
        idle = Cast<to = 1>(x)  w = Cast<to = 1>(x)  t = Mul(w, s)  y = Cast<to = 10>(t) }""")
    assert [node.output[0] for node in proto.graph.node] == ["idle", "y"]
    assert (stored(proto), list(proto.graph.value_info)) == ({"s": "float16", "unused": "float"}, [])


def test_a_fix_sorts_the_nodes():
    proto = fixed("g (float[1] x) => (float[1] y) <double c = {2}> { y = Mul(t, c)  t = Neg(x) }")
    assert outline(proto) == "Neg:float Mul:float"


def test_safe_fixes_apply_where_other_faults_remain():
    source = model("g (float[1] x, int64[1] i) => (float[1] y) <double c = {2}> { t = Mul(x, i)  y = Mul(t, c) }")
    result = onnxlint.fix(source)
    assert [(finding.origin, finding.fixed) for finding in result.findings] == [("i", False), ("c", True)]
    assert not result.ok and outline(fixed(result.model, unsafe=True)) == ">float Mul:float Mul:float"


def test_an_ignored_fault_is_left():
    source = model("g (float[1] x, float16[1] h) => (float[1] y) <double c = {2}> { t = Mul(x, c)  y = Add(t, h) }")
    result = onnxlint.fix(source, ignore="folded-float64")
    assert [finding.origin for finding in onnxlint.check(result.model).findings] == ["c"]


def test_a_repair_does_not_hide_a_clamped_constant():
    source = model("g (float[1] x) => (float[1] y) <float16 c = {28898}> { y = Mul(x, c) }")
    assert [finding.rule for finding in onnxlint.check(onnxlint.fix(source).model).findings] == ["clamped-constant"]


def test_a_model_with_a_training_section_is_not_edited():
    source = model(FAULTY)
    source.training_info.add()
    assert [finding.fix for finding in onnxlint.check(source).findings] == [None]


def test_the_bytes_do_not_depend_on_the_hash_seed(monkeypatch):
    chain = " ".join(f"t{i + 1} = Add(t{i}, {'abc'[i % 3]})" for i in range(12))
    source = write(
        "m.onnx", f"g (float[1] t0, float16[1] a, int32 b) => (float16[1] t12) <double c = {{2}}> {{ {chain} }}"
    )
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    assert onnxlint_process("--fix-to", "out.onnx", source).status == 0
    assert source.with_name("out.onnx").read_bytes() == onnxlint.fix(source).data
