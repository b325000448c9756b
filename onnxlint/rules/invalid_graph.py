"""The graph is malformed.

That covers undefined or duplicate names, cycles, missing opset imports, unknown standard ops, wrong attributes or
numbers of inputs, and tensor data of the wrong length.

**Why:** graph surgery leaves these behind, and runtimes refuse the model.

**Example:**

```onnx
g (float[2] x) => (float[2] y) { y = Add(x, missing) }
```

**Fix:** duplicate node names get a suffix, and a missing import of `com.microsoft` or `ai.onnx.ml` is added. For
the rest, export again.
"""

from collections.abc import Callable, Iterator
from functools import cache

from onnxlint.analysis.facts.quantized.quantizers import QDQ_ATTRIBUTE_OPSETS, QDQ_OPS
from onnxlint.ir.build import normalize_domain
from onnxlint.ir.constraints import has_bodies_with_matching_arity
from onnxlint.ir.graph import UNDEFINED, Node, Program, Scope
from onnxlint.model import tensors
from onnxlint.model.proto import AttributeProto, field_as_str
from onnxlint.ops import imports, signatures, traits
from onnxlint.ops.signatures import Signature
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

_OPS_WITH_CONTENT_CHECKS = ("Cast", "Constant", *traits.CONTROL_FLOW)  # what their attributes hold is checked too
_ATTRIBUTE_TYPES = {number: name.lower() for name, number in AttributeProto.AttributeType.items()}


def check(context: Context) -> Iterator[Diagnostic]:
    program = context.program
    for message, scope, node, subject, blocks_edits in program.defects:
        yield Diagnostic(message, scope, node, subject=subject, aspect=message, blocks_fixes=blocks_edits)
    for value in program.main.inputs:
        if value.declared == UNDEFINED and not value.stored_type:
            yield Diagnostic(f"the input `{value.name}` has no element type", program.main, origin=value)
    for tensor, stored, node in program.unusual:
        if problem := tensors.describe_length_mismatch(program.model, tensor):
            name = stored.name if stored else field_as_str(tensor.name)
            scope = stored.scope if stored else node.scope if node else program.main
            yield Diagnostic(f"`{name}` {problem}", scope, node, subject=name, aspect="data")
    gapped = {node for node, _ in program.absent.uses}
    import_fix = cache(lambda domain: _missing_opset_import_fix(program, domain))
    for scope in program.scopes:
        yield from _check_duplicate_node_names(scope)
        yield from _check_operators(scope, gapped, import_fix)
        yield from _check_attributes(scope)
    for node in program.nodes_with_op(*_OPS_WITH_CONTENT_CHECKS):
        if problem := _describe_bad_attribute_value(node):
            yield _invalid_node_diagnostic(node, problem)


def _invalid_node_diagnostic(node: Node, message: str) -> Diagnostic:
    subject = node.outputs[0].name if node.outputs else None
    return Diagnostic(
        message, node.scope, node, subject=subject, aspect=node.op, blocks_fixes=node.signature is not None
    )


def _check_duplicate_node_names(scope: Scope) -> Iterator[Diagnostic]:
    names = [name for proto in scope.proto.node if (name := proto.name)]
    if len(set(names)) == len(names):
        return
    first: dict[str, Node] = {}
    for node in scope.nodes:
        # ONNX Runtime makes an initializer of each Constant before it looks at the names.
        if node.name and node.op != "Constant" and first.setdefault(node.name, node) is not node:
            fix = Fix("add a suffix to the name", Change(renames=[node]), unsafe=None)
            note = "the ONNX checker accepts this, but ONNX Runtime does not"
            message = f"more than one node is named `{node.name}`"
            yield Diagnostic(message, scope, node, fix=fix, notes=(note,), aspect=f"name {node.name}")


def _check_operators(scope: Scope, gapped: set[Node], import_fix: Callable[[str], Fix | None]) -> Iterator[Diagnostic]:
    """Report unknown ops, missing opset imports, and wrong numbers of inputs or outputs.

    `gapped` holds the nodes that leave an input empty, each of which has to be checked by itself.
    """
    sound: set[tuple[Signature | None, int, int]] = set()
    for node in scope.nodes:
        shape = (node.signature, len(node.inputs), len(node.outputs))
        if shape in sound and node not in gapped:
            continue
        domain = normalize_domain(node.proto.domain)
        if domain not in scope.opsets:
            message = f"the model has no opset import for `{domain or 'ai.onnx'}`, the domain of {node.op}"
            yield Diagnostic(message, scope, node, fix=import_fix(domain), aspect=f"import {domain}")
        elif node.signature is None or node.signature.deprecated:
            if problem := _describe_unknown_op_or_bad_call(node, domain):
                yield Diagnostic(problem, scope, node, aspect=node.op)
        elif problem := _describe_arity_error(node, node.signature):
            yield _invalid_node_diagnostic(node, problem)
        else:
            sound.add(shape)


def _check_attributes(scope: Scope) -> Iterator[Diagnostic]:
    """Report unknown, missing and wrongly typed attributes.

    For speed, nodes with the same op and the same attribute names and types are checked once.
    """
    forms = {
        index: tuple([(each.name, each.type) for each in attributes[:]])
        for index, proto in enumerate(scope.messages)
        if (attributes := proto.attribute)
    }
    examples = {(node.signature, forms.get(node.index)): node for node in scope.nodes}
    faulty = {form for form, node in examples.items() if any(_attribute_problems(node))}
    for node in scope.nodes if faulty else ():
        if (node.signature, forms.get(node.index)) in faulty:
            for name, problem in _attribute_problems(node):
                yield _invalid_node_diagnostic(node, problem)._replace(aspect=f"attribute {name}", blocks_fixes=False)


def _attribute_problems(node: Node) -> Iterator[tuple[str, str]]:
    """Yield (attribute name, message) for each unknown, wrongly typed or missing attribute of a node."""
    signature = node.signature
    if signature is None or (known := signature.attributes) is None or signature.domain not in node.scope.opsets:
        return
    given = {field_as_str(attribute.name): attribute.type for attribute in node.proto.attribute}
    for name, type_ in given.items():
        if name.startswith("__") or (node.op in QDQ_OPS and name in QDQ_ATTRIBUTE_OPSETS and name not in known):
            continue  # the checker leaves the first kind to tools, and `invalid-quantization` repairs the second
        if name not in known:
            later = [
                v.since
                for v in signatures.standard_op_signatures(signature.domain, signature.op)
                if name in (v.attributes or ())
            ]
            advice = f"; it needs opset {later[0]}" if later and later[0] > signature.since else ""
            yield name, f"{node.op} has no attribute `{name}` at opset {node.scope.opsets[signature.domain]}{advice}"
        elif type_ not in (0, known[name].type):
            found, wanted = map(_ATTRIBUTE_TYPES.get, (type_, known[name].type))
            yield name, f"the attribute `{name}` of {node.op} is of type {found}, and must be of type {wanted}"
    if node.op not in _OPS_WITH_CONTENT_CHECKS:
        missing = (name for name, attribute in known.items() if attribute.is_required and name not in given)
        yield from ((name, f"{node.op} needs the attribute `{name}`") for name in missing)


def _missing_opset_import_fix(program: Program, domain: str) -> Fix | None:
    nodes = [node for node in program.nodes() if node.proto.domain == domain]
    version = imports.infer_opset_version(domain, [node.proto for node in nodes], program.main.opsets.get("", 1))
    return (
        Fix(f"import `{domain}` at version {version}", Change(imports={domain: version}), unsafe=None)
        if version
        else None
    )


def _describe_unknown_op_or_bad_call(node: Node, domain: str) -> str | None:
    op, opset = field_as_str(node.proto.op_type), node.scope.opsets[domain]
    if node.is_call:
        takes = len(next(iter(node.bodies.values())).inputs)
        return f"{op} takes {takes} inputs, but is given {len(node.inputs)}" if len(node.inputs) > takes else None
    if not signatures.is_known_opset(domain, opset):
        return None
    if node.signature:
        return f"{op} was removed in opset {node.signature.since}, and the model uses opset {opset}"
    if versions := signatures.standard_op_signatures(domain, op):
        return f"{op} is not in opset {opset}; it needs opset {versions[0].since}"
    is_plugin = (
        op.endswith(("_TRT", "Plugin")) or node.attribute("plugin_version") or node.attribute("plugin_namespace")
    )
    if is_plugin or op == "ATen" or domain not in ("", "ai.onnx.ml"):
        return None
    return f"{op} is no operator of `{domain or 'ai.onnx'}`; a custom op needs a domain of its own"


def _describe_arity_error(node: Node, signature: Signature) -> str | None:
    if not signature.exact:
        return None
    inputs, outputs = len(node.inputs), len(node.outputs)
    if inputs < signature.min_inputs:
        return f"{node.op} needs {signature.min_inputs} inputs, but is given {inputs}"
    for value, parameter in zip(node.inputs, signature.inputs, strict=False):
        if not value.name and parameter.arity == "one" and signature.standard:
            return f"{node.op} needs its input `{parameter.name}`, which is omitted"
    if not signature.standard:  # ONNX Runtime adds inputs to its own ops without a new version
        return None
    if inputs and not signature.input_parameter(inputs - 1):
        return f"{node.op} takes at most {len(signature.inputs)} inputs, but is given {inputs}"
    if outputs and not signature.output_parameter(outputs - 1):
        return f"{node.op} gives at most {len(signature.outputs)} outputs, but lists {outputs}"
    if lacking := next((each for each in signature.outputs[outputs:] if each.arity == "one"), None):
        return f"{node.op} has to list its output `{lacking.name}`"
    return None


def _describe_bad_attribute_value(node: Node) -> str | None:
    """Say what is wrong with a node's subgraphs, a Constant's value or a Cast's `to`; None if nothing is."""
    if node.op in traits.CONTROL_FLOW:
        by_reference = any(attribute.ref_attr_name for attribute in node.proto.attribute)
        fine = by_reference or has_bodies_with_matching_arity(node)
        return None if fine else f"the inputs or outputs of {node.op} do not match those of its subgraphs"
    if not node.outputs or node.outputs[0].stored_type:
        return None
    if node.op == "Constant":
        return None if node.outputs[0].stored_tensor is not None else "Constant has no value"
    to = node.attribute("to")
    return None if to and (to.i > 0 or to.s) else "Cast has no type in `to`"
