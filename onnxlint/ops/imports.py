"""Infer the opset version of a domain from its nodes, for a model that does not import it."""

from onnxlint.model.proto import NodeProto, field_as_str
from onnxlint.ops import signatures

# The first standard opset that was released with each version of ai.onnx.ml.
_ML_RELEASES = {1: 1, 2: 11, 3: 16, 4: 19, 5: 21}
# The version that brought these attributes, by how their names end.
_ML_ATTRIBUTES = ((4, ("keys_tensor", "values_tensor", "default_tensor")), (3, ("_as_tensor",)))


def infer_opset_version(domain: str, nodes: list[NodeProto], opset: int) -> int | None:
    """The opset version of `domain` that these nodes need imported, or None if it cannot be inferred.

    `opset` is the model's standard opset. Only `com.microsoft` and `ai.onnx.ml` are known.
    """
    if domain == "com.microsoft":
        return 1  # it has no other
    if domain != "ai.onnx.ml":
        return None
    fitting = [version for version in _ML_RELEASES if all(_is_valid_in_ml_opset(node, version) for node in nodes)]
    # A runtime that is as old as the model knows the versions up to the model's release.
    known = [version for version in fitting if _ML_RELEASES[version] <= opset]
    return max(known) if known else min(fitting, default=None)


def _is_valid_in_ml_opset(node: NodeProto, version: int) -> bool:
    signature = signatures.find_signature("ai.onnx.ml", field_as_str(node.op_type), version)
    names = [field_as_str(attribute.name) for attribute in node.attribute]
    if signature is None or signature.deprecated:
        return False
    if node.op_type == "LabelEncoder" and ("classes_strings" in names) != (version == 1):  # version 2 replaced it
        return False
    return all(version >= since for since, endings in _ML_ATTRIBUTES if any(n.endswith(endings) for n in names))
