"""Tests of a node's attributes and optional inputs, on which ONNX Runtime's support for it can depend."""

from collections.abc import Callable
from typing import NamedTuple

from onnxlint.ir.graph import Node


class Condition(NamedTuple):
    """A test of a node, with the words that describe it in a finding."""

    name: str  # completes "because ..."
    holds: Callable[[Node], bool]


def is_set(name: str) -> Condition:
    """The condition that an integer attribute is not zero."""
    return Condition(f"{name} is set", lambda node: bool(node.integer(name)))


def is_unset(name: str) -> Condition:
    """The condition that an integer attribute is zero or absent."""
    return Condition(f"{name} is not set", lambda node: not node.integer(name))


def is_given(name: str) -> Condition:
    """The condition that the node has this attribute."""
    return Condition(f"{name} is given", lambda node: node.attribute(name) is not None)


def is_one_of(name: str, *values: str) -> Condition:
    """The condition that a string attribute has one of these values."""
    encoded = [value.encode() for value in values]

    def holds(node: Node) -> bool:
        attribute = node.attribute(name)
        return attribute is not None and attribute.s in encoded

    return Condition(f"{name} is {' or '.join(values)}", holds)


def has_input(name: str) -> Condition:
    def holds(node: Node) -> bool:
        parameters = node.signature.inputs if node.signature else ()
        return any(parameter.name == name and node.input(slot) for slot, parameter in enumerate(parameters))

    return Condition(f"it has the input {name}", holds)


def has_output(name: str) -> Condition:
    def holds(node: Node) -> bool:
        parameters = node.signature.outputs if node.signature else ()
        return any(each.name == name and value.name for each, value in zip(parameters, node.outputs, strict=False))

    return Condition(f"it has the output {name}", holds)


def _has_uneven_pads(node: Node) -> bool:
    pads = list(attribute.ints) if (attribute := node.attribute("pads")) else []
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :]


CUBIC = is_one_of("mode", "cubic")
PLAIN_CUBIC = Condition("mode is cubic, without antialias", lambda n: CUBIC.holds(n) and not n.integer("antialias"))
UNEVEN_PADS = Condition("its pads differ between the two ends", _has_uneven_pads)
# Operators whose function body is another one altogether if this holds. A table lists both.
SECOND_BODY_CONDITIONS = {
    "Clip": Condition("it has no bounds", lambda node: not (node.input(1) or node.input(2))),
    "Gelu": is_one_of("approximate", "tanh"),
}
