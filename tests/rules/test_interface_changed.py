import onnx
import pytest

import onnxlint
from tests.rules.cases import found, table
from tests.samples import write_text
from tests.support import model, onnxlint_cli, session, write

X, M, Y, Z = "float[n, 4] x", "int64[n] m", "float[n, 4] y", "float[n] z"


def net(inputs=f"{X}, {M}", outputs=f"{Y}, {Z}", stored="", **options):
    """Only its interface matters."""
    proto = model(f"g ({inputs}) => ({outputs}) {stored} {{ }}", **options)
    for output in proto.graph.output:
        zero = onnx.helper.make_tensor("", output.type.tensor_type.elem_type, [], [0])
        proto.graph.node.append(onnx.helper.make_node("Constant", [], [output.name], value=zero))
    return proto


FIRES = {
    "retyped": (net(f"{X}, int32[n] m"), ["the input `m` has another type: it was int64[n], and is now int32[n]"]),
    "a renamed input": (net(f"{X}, int64[b] mask"), ["the input `m` is renamed to `mask`"]),
    "a renamed output": (net(outputs=f"float[n, 4] out, {Z}"), ["the output `y` is renamed to `out`"]),
    "a fixed axis": (net(f"float[1, 4] x, {M}"), ["the input `x` has its open axis 0 fixed: it was float32[n, 4], and is now float32[1, 4]"]),
    "another size": (net(outputs=f"float[n, 5] y, {Z}"), ["the output `y` has another size on axis 1: it was float32[n, 4], and is now float32[n, 5]"]),
    "another rank": (net(f"{X}, int64[n, 1] m"), ["the input `m` has another rank: it was int64[n], and is now int64[n, 1]"]),
    "an input is gone": (net(M), ["the input `x` is gone; it was float32[n, 4]"]),
    "an output is gone": (net(outputs=Z), ["the output `y` is gone; it was float32[n, 4]"]),
    "an output is replaced": (net(outputs=f"int64 k, {Z}"), ["the output `y` is gone; it was float32[n, 4], and the new output is `k`, int64[]"]),
    "a required input": (net(f"{X}, float[1] t, {M}"), ["the input `t` is new and has no default; it is float32[1]"]),
    "reordered inputs": (net(f"{M}, {X}"), ["the inputs were in the order `x`, `m`, and are now `m`, `x`"]),
    "reordered outputs": (net(outputs=f"{Z}, {Y}"), ["the outputs were in the order `y`, `z`, and are now `z`, `y`"]),
    "an output in front": (net(outputs=f"float k, {Y}, {Z}"), ["the outputs were in the order `y`, `z`, and are now `k`, `y`, `z`"]),
}  # fmt: skip
QUIET = {
    "the same": net(),
    "a renamed axis": net(f"float[batch, 4] x, {M}"),
    "an opened axis": net(f"float[n, width] x, {M}", f"float[n, ?] y, {Z}"),
    "an output's axis is now known": net(outputs=f"{Y}, float[1] z"),
    "an output at the end": net(outputs=f"{Y}, {Z}, float k"),
    "an input with a default": net(f"float t, {X}, {M}", stored="<float t = {1}>"),
    "an optional input": net(f"{X}, {M}, optional(float[1]) t"),
}


def messages(new, old):
    return [finding.message for finding in onnxlint.check(new, against=old, select=()).findings]


@table(FIRES)
def test_fires(case):
    assert messages(case[0], net()) == case[1]


@table(QUIET)
def test_stays_quiet(case):
    assert messages(case, net()) == []


def test_a_runtime_does_not_count_an_input_with_a_default():
    assert [each.name for each in session(QUIET["an input with a default"]).get_inputs()] == ["x", "m"]


def test_a_default_that_is_lost_or_gone():
    old = net(f"{X}, float t", stored="<float t = {1}>")
    assert messages(net(f"{X}, float t"), old) == ["the input `t` had a default, and now has to be given"]
    assert messages(net(X), old) == ["the input `t` is gone; it was float32[]"]


@pytest.mark.parametrize("ir", [3, 8])
def test_weights_that_an_exporter_lists_as_inputs_are_no_interface(ir):
    old = net(f"{X}, float[1, 1] w, float[1] b", stored="<float[1, 1] w = {1}, float[1] b = {1}>", ir=ir)
    assert messages(net(X, ir=ir), old) == []


def test_it_is_off_until_asked_for():
    assert found(FIRES["retyped"][0], select="all") == []
    with pytest.raises(ValueError, match="needs against="):
        onnxlint.check(net(), select="interface-changed")


def test_an_allow_entry_accepts_the_change():
    write("old.onnx", net())
    write("m.onnx", FIRES["retyped"][0])
    write_text(".onnxlint.yaml", "allow: [{rule: interface-changed, path: m.onnx, origin: m}]")
    assert onnxlint_cli("--against", "old.onnx", "m.onnx").status == 0


def test_a_baseline_accepts_one_change_and_not_the_next():
    flags = ["--against", write("old.onnx", net()), write("m.onnx", FIRES["retyped"][0])]
    onnxlint_cli(*flags, "--write-baseline", "known.json")
    assert onnxlint_cli(*flags, "--baseline", "known.json").status == 0
    write("m.onnx", net(f"{X}, uint8[n] m"))
    assert onnxlint_cli(*flags, "--baseline", "known.json").status == 1


def test_a_fix_that_retypes_an_output_is_made_and_reported():
    text = "g (float16[2] x) => (float[2] y) <float s = {0.5}> { w = Cast<to = 1>(x) y = Mul(w, s) }"
    result = onnxlint.fix(model(text), against=model(text, producer=("other", "")), retype_outputs=True, unsafe=True)
    assert {finding.rule: finding.fixed for finding in result.findings} == {
        "scalar-upcast": True,
        "interface-changed": False,
    }
    assert result.changes["after"]["outputs"][0]["type"] == "float16"
