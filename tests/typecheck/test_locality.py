"""A few faults cost what they touch. The work is counted in the nodes whose constraints had to be derived."""

import pytest

from tests.support import model, typing_of

LAYERS = 200


def residual_chain(*, annotated, last="y = Identity(h{last})", output="float"):
    """A stray float64 scalar in the middle of many layers."""
    scales = [f"{'double' if i == LAYERS // 2 else 'float'} s{i} = {{0.5}}" for i in range(LAYERS)]
    annotations = [f"float[4] {name}{i + 1}" for i in range(LAYERS) for name in "mh"] if annotated else []
    nodes = [f"m{i + 1} = Mul(h{i}, s{i}) h{i + 1} = Add(h{i}, m{i + 1})" for i in range(LAYERS)]
    body = " ".join([*nodes, last.format(last=LAYERS)])
    return model(f"g (float[4] h0) => ({output}[4] y) <{', '.join(scales + annotations)}> {{ {body} }}")


@pytest.mark.parametrize("annotated", [True, False])
def test_a_stray_scalar_is_settled_without_the_nodes_downstream(annotated):
    typing = typing_of(residual_chain(annotated=annotated))
    (conflict,) = typing.conflicts
    assert (conflict.origin.name, conflict.target) == (f"s{LAYERS // 2}", "float32")
    assert conflict.affected == LAYERS
    assert sum(node.constraints is not None for node in typing.program.main.nodes[LAYERS:]) < 10


def test_a_wider_output_is_still_heard_from_afar():
    typing = typing_of(residual_chain(annotated=False, output="double"))
    assert all(node.constraints is not None for node in typing.program.main.nodes[LAYERS:])


def test_the_last_annotation_of_a_value_is_its_declaration():
    proto = model("g (float[2] x) => (float[2] y) <float[7] h, float[2] h, float[9] y> { h = Relu(x) y = Relu(h) }")
    values = typing_of(proto).program.main.values
    assert [values[name].declaration.type.tensor_type.shape.dim[0].dim_value for name in "xhy"] == [2, 2, 2]
