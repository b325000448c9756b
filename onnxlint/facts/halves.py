"""Whether a model's numbers depend on 16-bit arithmetic."""

from onnxlint.ir.graph import Node, Program
from onnxlint.ir.types import Types
from onnxlint.model.dtypes import HALVES
from onnxlint.ops import traits

_NEVER_ROUND = traits.having("moves", "measures", "control flow")


def computes_in_16_bits(program: Program, types: Types) -> bool:
    """Whether any op rounds to 16 bits. Weights that are only stored so, and cast up to be used, do not count."""

    def rounds(node: Node) -> bool:
        if node.op in _NEVER_ROUND or node.is_call or node.stored_type:
            return False
        values = node.outputs if node.op in traits.CASTS else (*node.inputs, *node.outputs)
        return any(types.intended(value) in HALVES for value in values)

    return not HALVES.isdisjoint(types.table.values()) and any(map(rounds, program.nodes()))
