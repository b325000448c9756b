"""Tests of a node's attributes and optional inputs, on which ONNX Runtime's support for it can depend."""

from collections.abc import Callable
from typing import NamedTuple

from onnxlint.ir.graph import Node


class NodeCondition(NamedTuple):
    """A test of a node, with the words that describe it in a finding."""

    name: str  # completes "because ..."
    holds: Callable[[Node], bool]


def nonzero_attribute_condition(name: str) -> NodeCondition:
    """The condition that an integer attribute is not zero."""
    return NodeCondition(f"{name} is set", lambda node: bool(node.int_attribute(name)))


def zero_attribute_condition(name: str) -> NodeCondition:
    """The condition that an integer attribute is zero or absent."""
    return NodeCondition(f"{name} is not set", lambda node: not node.int_attribute(name))


def attribute_present_condition(name: str) -> NodeCondition:
    """The condition that the node has this attribute."""
    return NodeCondition(f"{name} is given", lambda node: node.attribute(name) is not None)


def attribute_one_of_condition(name: str, *values: str) -> NodeCondition:
    """The condition that a string attribute has one of these values."""
    encoded = [value.encode() for value in values]

    def attribute_has_listed_value(node: Node) -> bool:
        attribute = node.attribute(name)
        return attribute is not None and attribute.s in encoded

    return NodeCondition(f"{name} is {' or '.join(values)}", attribute_has_listed_value)


def input_present_condition(name: str) -> NodeCondition:
    def node_has_input(node: Node) -> bool:
        parameters = node.signature.inputs if node.signature else ()
        return any(parameter.name == name and node.input(slot) for slot, parameter in enumerate(parameters))

    return NodeCondition(f"it has the input {name}", node_has_input)


def output_present_condition(name: str) -> NodeCondition:
    def node_has_output(node: Node) -> bool:
        parameters = node.signature.outputs if node.signature else ()
        return any(each.name == name and value.name for each, value in zip(parameters, node.outputs, strict=False))

    return NodeCondition(f"it has the output {name}", node_has_output)


def _has_uneven_pads(node: Node) -> bool:
    pads = list(attribute.ints) if (attribute := node.attribute("pads")) else []
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :]


CUBIC = attribute_one_of_condition("mode", "cubic")
PLAIN_CUBIC = NodeCondition(
    "mode is cubic, without antialias", lambda n: CUBIC.holds(n) and not n.int_attribute("antialias")
)
UNEVEN_PADS = NodeCondition("its pads differ between the two ends", _has_uneven_pads)
# Operators whose function body is another one altogether if this holds. A table lists both.
SECOND_BODY_CONDITIONS = {
    "Clip": NodeCondition("it has no bounds", lambda node: not (node.input(1) or node.input(2))),
    "Gelu": attribute_one_of_condition("approximate", "tanh"),
}
