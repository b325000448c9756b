import os

import numpy as np
import onnx
import pytest

from onnxlint.evaluate import regions
from onnxlint.evaluate.pairing import find_changed_nodes
from onnxlint.evaluate.regions import graph_slice_around_changes, input_specs_of_graph_cut
from onnxlint.model.model import open_model
from onnxlint.runtime.emulation.cuts import GraphSlice
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.ports import UNBOUNDED, ValueBounds
from tests.evaluate.support import graph
from tests.runtime.support import typed, with_weights
from tests.support import write

LOOP = "Loop(k, , x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] r) { d = Identity(c) r = Neg(s) }>"


def cut_between(old, new, with_producers=True):
    cut = graph_slice_around_changes(old, new, find_changed_nodes(old, new), with_producers=with_producers)
    return " ".join(cut.inputs), " ".join(cut.outputs)


def region(body, old="u = Abs(t)", new="u = Relu(t)", *, with_producers=True, declared="", **constants):
    """The inputs and the outputs of the region, if `@` in the body is changed from `old` to `new`."""
    text = f"g (float[2] x, float[2] z) => (float[2] y) {declared} {{ {body} }}"
    return cut_between(*(graph(text.replace("@", each), k=2, **constants) for each in (old, new)), with_producers)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("u = Abs(t)", "u = Relu(t)", ("t", "u")),
        ("u = Abs(t)", "u = Add(t, z)", ("t z", "u")),
        ("u = Add(t, z)", "u = Abs(t)", ("t z", "u")),
        ("u = Abs(t)", "u = Add(t, c)", ("t", "u")),
        ("a = Abs(t) u = Neg(a)", "u = Relu(t)", ("t", "u")),
        ("u = Abs(t)", "a = Relu(t) u = Neg(a)", ("t", "u")),
        ("a = Abs(t) u = Neg(a)", "a = Relu(t) u = Abs(a)", ("t", "u")),
        ("a = Abs(t) u = Neg(a)", "a = Relu(t) u = Neg(a)", ("t", "a")),
        ("a = Abs(t) b = Neg(a) u = Abs(b)", "a = Relu(t) b = Neg(a) u = Relu(b)", ("b t", "a u")),
    ],
)
def test_a_region_goes_from_what_the_changed_nodes_read_to_what_others_read_of_them(old, new, expected):
    assert region("t = Neg(x) @ y = Neg(u)", old, new, with_producers=False, c=1.0) == expected


def test_what_only_one_version_has_is_no_part_of_the_border():
    old, new = (
        "a = Neg(x) u = Abs(a) gone = Abs(z) c = custom.Op(gone)",
        "k = Constant<value_float = 1.0>() u = Add(x, k)",
    )
    assert region("@ y = Neg(u)", old, new, with_producers=False) == ("x z", "u")
    assert region("@ y = Neg(u)", "c = custom.Op(x) u = Add(z, c)", "u = Abs(z)") == ("z", "u")


def test_a_producer_that_has_changed_itself_is_not_fed():
    assert (
        region("@ y = Neg(u)", "a = Neg(x) u = Abs(a)", "a = custom.Op(x) u = Relu(a)", with_producers=False)[0] == "x"
    )


def test_unchanged_nodes_between_changed_ones_carry_the_change_on():
    old, new = "a = Abs(x) b = Add(a, z) u = Abs(b)", "a = Relu(x) b = Add(a, z) u = Relu(b)"
    assert region("@ y = Add(u, b)", old, new) == ("x z", "b u")


def test_a_result_that_is_left_out_is_no_output():
    assert region('@ y = Clip(u, "", "")', 'u, "" = Dropout(x)', "u = Relu(x)") == ("x", "u")


def test_a_changed_constant_that_is_an_output_is_compared():
    text = "g (float[2] x) => (float[2] y, float c, float same) { y = Neg(x) }"
    assert cut_between(graph(text, c=1.0, same=1.0), graph(text, c=2.0, same=1.0)) == ("", "c")


def test_no_change_has_no_region():
    with pytest.raises(RunError, match="no computation changed"):
        region("t = Neg(x) @ y = Neg(u)", new="u = Abs(t)")


@pytest.mark.parametrize(
    ("producer", "inputs"),
    [
        ("s = Neg(x) t = Add(s, c)", "x"),
        ("n = Shape(x) t = ConstantOfShape(n)", "x"),
        ("t = Constant<value_floats = [1.0, 2.0]>()", ""),
        (f"t = {LOOP}", "t"),
        ("t = custom.Op(x)", "t"),
        ("s = custom.Op(x) t = Add(s, x)", "t"),
        (
            "t = If(yes) <then_branch = a () => (float[2] p) { p = custom.Op(x) }, else_branch = b () => (float[2] q) { q = Neg(x) }>",
            "t",
        ),
    ],
)
def test_producers_are_run_too_if_they_are_sure_to_run(producer, inputs):
    assert region(f"{producer} @ y = Add(u, t)", declared="<float[2] t>", c=1.0, yes=True) == (inputs, "u")


def test_a_constant_of_a_computed_shape_has_to_be_fed():
    assert region("n = Shape(x) t = ConstantOfShape(n) @ y = Neg(u)", with_producers=False) == ("t", "u")


@pytest.mark.parametrize(("type_", "steps", "first"), [("float", 2001, "v1"), ("int64", 4001, "v1")])
def test_producers_are_limited_in_number_and_those_of_integers_less_so(type_, steps, first):
    chain = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(steps))
    text = f"g ({type_}[2] v0) => ({type_}[2] y) {{ {chain} y = @(v{steps}) }}"
    assert cut_between(graph(text.replace("@", "Abs")), graph(text.replace("@", "Neg"))) == (first, "y")


@pytest.mark.parametrize(("mebibytes", "inputs"), [(31, "x"), (33, "t")])
def test_a_producer_may_have_some_dozen_megabytes_of_weights(mebibytes, inputs):
    text = "g (int64[1] x) => (uint8[1] y) { t = Gather(table, x) y = @(t) }"
    old, new = (with_weights(text.replace("@", op)) for op in ("Abs", "Neg"))
    with open("data", "wb") as file:
        file.truncate(mebibytes << 20)
    for name, proto in (("old.onnx", old), ("new.onnx", new)):
        table = proto.graph.initializer.add(
            name="table", data_type=onnx.TensorProto.UINT8, dims=[mebibytes << 20], data_location=1
        )
        table.external_data.add(key="location", value="data")
        write(name, proto)
    with open_model("old.onnx") as old, open_model("new.onnx") as new:
        assert cut_between(typed(old), typed(new)) == (inputs, "y")


@pytest.mark.parametrize(("most", "inputs"), [(7, "t"), (8, "r"), (15, "r"), (16, "x")])
def test_producers_are_limited_by_their_weights_of_which_each_counts_once(monkeypatch, most, inputs):
    monkeypatch.setattr(regions, "PRODUCER_BYTES", most)
    assert region("r = Add(x, v) s = Add(r, w) t = Add(s, w) @ y = Neg(u)", v=[1.0, 2.0], w=[1.0, 2.0]) == (inputs, "u")


def test_a_weight_whose_file_is_missing_is_fed_and_its_reader_is_no_producer():
    for name, op in (("old", "Add"), ("new", "Sub")):
        text = f"g (float[300] x) => (float[300] y) {{ t = Sum(x, v, c) y = {op}(t, w) }}"
        proto = with_weights(text, v=np.ones(300, "f4"), w=np.ones(300, "f4"), c=np.ones(1, "f4"))
        onnx.save(proto, f"{name}.onnx", save_as_external_data=True, location="gone")
        os.remove("gone")
    with open_model("old.onnx") as old, open_model("new.onnx") as new:
        assert cut_between(typed(old), typed(new)) == ("t w", "y")


class TestPorts:
    TEXT = """g (float[n, 3] x) => (float[] y) <float[7] c, float[5] stale> { wide = MatMul(x, large)  r = Reshape(x, target)
        stale = Neg(x)  c = custom.Op(x)  unknown = custom.Op(x)  y = Neg(x) }"""

    def ports(self, *names):
        typing = graph(self.TEXT, large=np.ones((3, 2000), "f4"), target=[-1, 1, 3])
        return input_specs_of_graph_cut(typing, GraphSlice(names, ("y",)), lambda value: ValueBounds(0, 1, False))

    @pytest.mark.parametrize(
        ("name", "dims"),
        [("x", (3,)), ("large", (2000,)), ("wide", (2000,)), ("r", (1, 3)), ("stale", (3,)), ("c", ())],
    )
    def test_a_shape_is_stored_or_inferred_or_else_declared(self, name, dims):
        assert self.ports(name)[0].dims[1:] == dims

    def test_only_what_is_computed_has_the_bounds_of_its_producer(self):
        assert [port.bounds == UNBOUNDED for port in self.ports("x", "large", "wide")] == [True, True, False]

    def test_a_shape_is_inferred_without_reading_a_large_weight(self):
        text = "g (float[n, 3] x) => (float[] y) { h = MatMul(x, large) y = Neg(h) }"
        onnx.save(
            with_weights(text, large=np.ones((3, 2000), "f4")), "m.onnx", save_as_external_data=True, location="gone"
        )
        os.remove("gone")
        with open_model("m.onnx") as opened:
            assert input_specs_of_graph_cut(typed(opened), GraphSlice(("h",), ("y",)))[0].dims[1:] == (2000,)

    def test_a_shape_is_inferred_past_a_branch_with_weights_of_its_own(self):
        proto = with_weights(
            """g (float[n, 3] x, bool c) => (float[] y) { h = If(c) <then_branch = a () => (float[] p) { p = MatMul(x, large) },
            else_branch = b () => (float[?, 2000] q) { k = Constant<value_float = 1.0>() q = Add(x, k) }> r = Reshape(h, t) y = Neg(r) }""",
            t=np.array([7, 5]),
        )
        proto.graph.node[0].attribute[0].g.initializer.append(
            onnx.numpy_helper.from_array(np.ones((3, 2000), "f4"), "large")
        )
        assert input_specs_of_graph_cut(typed(proto), GraphSlice(("r",), ("y",)))[0].dims == (7, 5)

    def test_a_declared_shape_is_used_where_none_is_inferred(self):
        typing = graph("g (float[] x) => (float[] y) <float[7] h> { h = Neg(x) y = Neg(h) }")
        assert input_specs_of_graph_cut(typing, GraphSlice(("h",), ("y",)))[0].dims == (7,)

    def test_a_value_of_unknown_type_cannot_be_fed(self):
        with pytest.raises(RunError, match="the type of `unknown` is unknown"):
            self.ports("unknown")
