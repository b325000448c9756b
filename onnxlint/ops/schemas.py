"""Build the signature table from the operator schemas of the installed onnx and ONNX Runtime.

The table is stored as `signatures.json`, so this module runs only to regenerate it, or for an opset that is newer than
it.
"""

import os
import re
from typing import Any

from onnxlint.model.dtypes import type_from_onnx_name

_ARITY = {"Single": "one", "Optional": "optional", "Variadic": "many"}
# A runtime's private layouts, whose signatures change without a new version.
_PRIVATE_DOMAINS = ("com.ms.internal.nhwc",)


def build_signature_table(*, with_runtime: bool = True) -> dict[str, Any]:
    """The contents of `signatures.json`, read from the installed onnx and, optionally, ONNX Runtime."""
    import onnx

    schemas = {(s.domain, s.name, s.since_version): s for s in onnx.defs.get_all_schemas_with_history()}
    standard = set(schemas)
    versions = {"onnx": onnx.__version__}
    if with_runtime:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        versions["onnxruntime"] = onnxruntime.__version__
        for schema in onnxruntime.capi._pybind_state.get_all_operator_schema():
            if schema.domain not in _PRIVATE_DOMAINS:
                schemas.setdefault((schema.domain, schema.name, schema.since_version), schema)
    type_sets: dict[str, int] = {}
    operators: dict[str, list[Any]] = {}
    for key, schema in sorted(schemas.items(), key=lambda item: item[0]):
        operators.setdefault(f"{key[0]}::{key[1]}", []).append(_pack_schema(schema, key in standard, type_sets))
    latest = {domain: newest for domain, (_, newest) in sorted(onnx.defs.C.schema_version_map().items())}
    return {"versions": versions, "latest": latest, "type_sets": list(type_sets), "operators": operators}


def _pack_schema(schema: Any, standard: bool, type_sets: dict[str, int]) -> list[Any]:
    """Convert the schema of one version of an op to the compact list that `signatures.json` stores."""
    constraints = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    allowed: dict[str, int] = {}

    def pack_parameter(formal: Any) -> str:
        # ONNX Runtime's binding spells these two in camel case.
        variable = formal.type_str if standard else formal.typeStr
        homogeneous = formal.is_homogeneous if standard else formal.isHomogeneous
        types = "|".join(sorted(map(_normalize_type_string, constraints.get(variable, [variable]))))
        allowed[variable] = type_sets.setdefault(types, len(type_sets))
        arity = _ARITY[formal.option.name]
        return f"{formal.name}:{variable}:{'mixed' if arity == 'many' and not homogeneous else arity}"

    inputs, outputs = "|".join(map(pack_parameter, schema.inputs)), "|".join(map(pack_parameter, schema.outputs))
    holders = {a.type.name for a in schema.attributes.values()} & {"GRAPH", "GRAPHS", "TENSOR", "TENSORS"}
    flags = [("standard", standard), ("deprecated", schema.deprecated), ("nested", holders)]
    return [
        schema.since_version,
        inputs,
        outputs,
        allowed,
        schema.min_input,
        [name for name, on in flags if on],
        _pack_attributes(schema) if standard and _rejects_unknown_attributes(schema) else None,
    ]


def _pack_attributes(schema: Any) -> str:
    """The op's attributes as `name:type`, with a `!` after each that is required."""
    attributes = sorted(schema.attributes.items())
    return "|".join(f"{name}:{int(each.type)}{'!' * each.required}" for name, each in attributes)


def _rejects_unknown_attributes(schema: Any) -> bool:
    """Whether onnx's checker rejects an unknown attribute on this op.

    The schema does not say, so this runs the checker on a node with a made-up attribute.
    """
    import onnx

    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {schema.domain: schema.since_version}
    inputs, outputs = ["x"] * schema.min_input, ["y"] * max(schema.min_output, 1)
    try:
        onnx.checker.check_node(
            onnx.helper.make_node(schema.name, inputs, outputs, domain=schema.domain, no=1), context
        )
    except onnx.checker.ValidationError as error:
        return "Unrecognized attribute" in str(error)
    return False


def _normalize_type_string(type_: str) -> str:
    """An ONNX type string such as `seq(tensor(float))` in onnxlint's spelling, `seq(float32)`."""
    type_ = re.sub(r"\btensor\((\w+)\)", r"\1", re.sub(r", *", ", ", type_))
    return re.sub(r"\w+", lambda word: type_from_onnx_name(word[0]), type_)
