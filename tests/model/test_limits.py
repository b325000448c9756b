"""Past a limit the refusal is clear, and nothing that a file only declares costs memory."""

import subprocess
import sys
from importlib.metadata import version

import onnx
import pytest

from onnxlint.model.errors import MAX_NODES, MAX_SCOPE_DEPTH, MAX_SUBGRAPH_DEPTH
from onnxlint.model.wire import encode_delimited_field, encode_field_header
from tests.model.support import (
    error_of,
    limited,
    linux_only,
    put,
    rules_of,
    with_weights,
    write_external,
    write_sparse_file,
)
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_process, write

LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
TOO_MANY_CALLS = "has function calls that stand for more than"
TOO_DENSE = "has more than one entry for every 8 bytes"


def in_little_memory(*arguments):
    return onnxlint_process(*arguments, **limited("RLIMIT_AS", 400 << 20))


def nested_graphs(depth, padding=0):
    """Built from bytes, since protobuf itself refuses to nest so deep."""
    graph = onnx.GraphProto(doc_string=" " * padding).SerializeToString()
    for _ in range(depth):
        graph = encode_delimited_field(
            1,
            encode_delimited_field(4, b"Op")
            + encode_delimited_field(7, b"custom")
            + encode_delimited_field(5, encode_delimited_field(6, graph)),
        )
    return put("m.onnx", model(CLEAN, imports={"custom": 1}).SerializeToString() + encode_delimited_field(7, graph))


def calls(depth, width=1, last="b = Relu(a)"):
    """Each function calls the next `width` times."""
    text = "g (float[2] x) => (float[2] y) { y = local.F1(x) }"
    for level in range(1, depth):
        body = " ".join(f"{'b' + '_' * copy} = local.F{level + 1}(a)" for copy in range(width))
        text += f"{LOCAL} F{level} (a) => (b) {{ {body} }}"
    return model(f"{text} {LOCAL} F{depth} (a) => (b) {{ {last} }}")


@pytest.mark.parametrize("padding", [0, 2000], ids=["small", "large"])
def test_subgraph_depth(padding):
    assert rules_of(nested_graphs(MAX_SUBGRAPH_DEPTH, padding)) == []
    for depth in (MAX_SUBGRAPH_DEPTH + 1, 36, 3000):
        message = error_of(nested_graphs(depth, padding))
        if depth > 33 and not padding and int(version("protobuf").partition(".")[0]) < 7:  # it may not say why
            assert "deep" in message
        else:
            assert (
                message
                == "nests subgraphs more than 30 deep, which is past onnxlint's limit; skip the file with --exclude"
            )


def test_call_depth():
    deepest = calls(MAX_SCOPE_DEPTH, last="k = Constant<value = double {2}>() b = Mul(a, k)")
    assert rules_of(write("m.onnx", deepest)) == ["folded-float64"]
    assert onnxlint_cli("--show", "m.onnx").status == 0
    for depth in (MAX_SCOPE_DEPTH + 1, 3000):
        assert "function calls and subgraphs more than 100 deep" in error_of(write("m.onnx", calls(depth)))


def test_function_that_calls_itself():
    assert rules_of(write("m.onnx", calls(3, last="b = local.F1(a)"))) == ["invalid-graph"]


@linux_only
def test_calls_that_double_at_each_level():
    outcome = in_little_memory(write("m.onnx", calls(60, width=2)))
    assert outcome.status == 2
    assert TOO_MANY_CALLS in outcome.out


def _many_attributes(proto):
    proto.functions[-1].node[0].attribute.extend(onnx.AttributeProto(name=f"a{n}") for n in range(20_000))


def _long_list(proto):
    constant = onnx.helper.make_node("Constant", [], ["k"], value_floats=[1.0] * 200_000)
    proto.functions[-1].node.append(constant)


def _long_name(proto):
    proto.functions[-1].node[0].output[0] = proto.functions[-1].output[0] = "n" * 1_000_000


def _many_imports(proto):
    proto.opset_import.extend(onnx.helper.make_opsetid(f"d{n}", 1) for n in range(20_000))


def _many_annotations(proto):
    body = onnx.GraphProto(value_info=[onnx.ValueInfoProto(name=f"v{n}") for n in range(20_000)])
    proto.functions[-1].node.append(onnx.helper.make_node("Op", [], [], domain="local", body=body))


@linux_only
@pytest.mark.parametrize("burden", [_many_attributes, _long_list, _long_name, _many_imports, _many_annotations])
def test_heavy_function_that_is_called_often(burden):
    proto = calls(10, width=2)
    assert rules_of(write("m.onnx", proto)) == []
    burden(proto)
    assert TOO_MANY_CALLS in in_little_memory(write("m.onnx", proto)).out


@linux_only
@pytest.mark.parametrize("graphs", [1, 20], ids=["one graph", "a graph given many times"])
def test_node_count(graphs):
    nodes = encode_delimited_field(1, encode_delimited_field(4, b"Relu")) * (
        MAX_NODES + 1 if graphs == 1 else MAX_NODES // 2
    )
    outcome = in_little_memory(
        put("m.onnx", model(CLEAN).SerializeToString() + encode_delimited_field(7, nodes) * graphs)
    )
    assert outcome.status == 2
    assert "has more than 1,000,000 nodes" in outcome.out


@linux_only
@pytest.mark.parametrize("last", ["b = Relu(a)", "k = Constant<value = double {2}>() b = Mul(a, k)"])
def test_a_kilobyte_of_calls_is_answered_or_refused_in_little_memory(last):
    assert in_little_memory(write("m.onnx", calls(11, 2, last))).status == ("double" in last)
    for depth in (13, 18):
        assert TOO_MANY_CALLS in in_little_memory(write("m.onnx", calls(depth, 2, last))).out


def _empty(number, count):
    return encode_delimited_field(number, b"") * count


def _numbered(number, count, lead=b""):
    return (lead + encode_delimited_field(number, b"%x" % index) for index in range(count))


HOLLOW = {
    "initializers": (lambda: _empty(5, 2_000_000), TOO_DENSE),
    "nodes": (lambda: _empty(1, 900_000), TOO_DENSE),
    "inputs": (lambda: _empty(11, 2_000_000), TOO_DENSE),
    "outputs of small nodes": (lambda: encode_delimited_field(1, _empty(2, 500)) * 1000, TOO_DENSE),
    "attributes of small nodes": (lambda: encode_delimited_field(1, _empty(5, 500)) * 1000, TOO_DENSE),
    "subgraphs of small nodes": (
        lambda: encode_delimited_field(1, encode_delimited_field(5, _empty(11, 500))) * 1000,
        TOO_DENSE,
    ),
    "initializers with no data": (
        lambda: b"".join(encode_delimited_field(5, tensor) for tensor in _numbered(8, 100_000, b"\x10\x01")),
        "broken names or initializers",
    ),
    "names that nothing defines": (
        lambda: b"".join(
            encode_delimited_field(1, name) for name in _numbered(1, 30_000, encode_delimited_field(4, b"Relu"))
        ),
        "broken names or initializers",
    ),
}


@linux_only
@pytest.mark.parametrize("kind", HOLLOW)
def test_a_mass_of_hollow_entries_is_refused_in_little_memory(kind):
    entries, cause = HOLLOW[kind]
    outcome = in_little_memory(put("m.onnx", model(CLEAN).SerializeToString() + encode_delimited_field(7, entries())))
    assert (outcome.status, cause in outcome.out) == (2, True), outcome


def _chain(op, length):
    return f"(float[2] v0) => (float[2] v{length}) {{ {' '.join(f'v{n + 1} = {op}(v{n})' for n in range(length))} }}"


@linux_only
@pytest.mark.parametrize("in_calls", [False, True], ids=["written out", "in calls"])
def test_a_real_graph_of_300_000_nodes_passes_in_a_gibibyte(in_calls):
    layers = f"g {_chain('local.F', 300)} {LOCAL} F {_chain('Neg', 1000).replace('float[2] ', '')}"
    path = write("m.onnx", layers if in_calls else f"g {_chain('Neg', 300_000)}")
    assert onnxlint_process(path, **limited("RLIMIT_AS", 1 << 30)) == (0, "Found no faults in 1 model.\n", "")


@pytest.mark.parametrize(("start", "end"), [(b"", b""), (b"\x9b\x06", b"\x9c\x06")], ids=["plain", "in a group"])
def test_field_count(monkeypatch, start, end):
    for module in ("skeleton", "wire"):  # walking the real number takes seconds
        monkeypatch.setattr(f"onnxlint.model.{module}.MAX_FIELDS", 100)
    clean = model(CLEAN).SerializeToString()
    assert rules_of(put("m.onnx", clean + start + b"\x08\x0a" * 90 + end)) == []
    assert "entries in one message" in error_of(put("m.onnx", clean + start + b"\x08\x0a" * 110 + end))


@linux_only
def test_declared_length_is_not_allocated():
    assert (
        "is truncated"
        in in_little_memory(put("m.onnx", b"\x08\x0a" + encode_field_header(7, 2**31 - 20) + b"short")).out
    )


@linux_only
@pytest.mark.parametrize("dims", [[2**40], [2**62] * 1000, [-1]], ids=["huge", "overflowing", "negative"])
def test_declared_dims_are_not_allocated(dims):
    proto = model(FAULTY)
    proto.graph.initializer[0].dims.extend(dims)
    outcome = in_little_memory(write("m.onnx", proto))
    assert outcome.status == 1
    assert "invalid-graph" in outcome.out


def test_fix_does_not_allocate_a_declared_input():
    huge = "float16[1000000, 1000000]"
    body = "w = Cast<to = 1>(x) h = Mul(w, s) y = Cast<to = 10>(h)"
    assert (
        onnxlint_cli("--fix", write("m.onnx", f"g ({huge} x) => ({huge} y) <float s = {{0.25}}> {{ {body} }}")).status
        == 0
    )
    assert [node.op_type for node in onnx.load("m.onnx").graph.node] == ["Mul"]


@linux_only
def test_weights_are_not_loaded():
    write_sparse_file("m.onnx", CLEAN, 2_000_000_000)
    assert in_little_memory("m.onnx").status == 0


@pytest.mark.parametrize("order", [1, -1], ids=["sorted", "reversed"])
def test_long_chain_needs_no_recursion(order):
    length = 3 * sys.getrecursionlimit()
    chain = [f"v{n + 1} = Neg(v{n})" for n in range(length)] + [f"y = Mul(x, v{length})"]
    write("m.onnx", f"g (float[2] x) => (float[2] y) <double v0 = {{2}}> {{ {' '.join(chain[::order])} }}")
    assert rules_of("m.onnx") == ["folded-float64"]
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert onnx.load("m.onnx").graph.initializer[0].data_type == onnx.TensorProto.FLOAT


def test_clean_check_imports_no_heavy_library():
    write("inline.onnx", with_weights(CLEAN, 100_000))
    put("w.bin", write_external("external.onnx", "w.bin"))
    script = """
import sys
from onnxlint import cli
status = cli.run(["--quiet", "--jobs=1", ".", "w.bin"])
print(status, sorted({"onnx", "numpy", "onnxruntime"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "0 []\n"
