"""The generated files are up to date, and cover every operator."""

import json
from pathlib import Path

import onnx
import onnxruntime
import pytest

from onnxlint.model.dtypes import NAMES, type_from_onnx_name
from onnxlint.model.proto import DESCRIPTOR_PATH
from onnxlint.ops import results, signatures
from onnxlint.ops.traits import CONTROL_FLOW
from scripts import generate

TABLE = json.loads(Path(signatures.TABLE_PATH).read_text("utf-8"))
same_versions = pytest.mark.skipif(
    TABLE["versions"] != {"onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__},
    reason="the tables were generated from other versions",
)


@same_versions
def test_the_stored_tables_are_what_the_script_generates():
    assert Path(signatures.TABLE_PATH).read_text("utf-8") == generate.signatures()
    assert Path(DESCRIPTOR_PATH).read_bytes() == generate.descriptor()


def test_element_types_have_their_onnx_codes():
    installed = {code: type_from_onnx_name(name) for name, code in onnx.TensorProto.DataType.items() if code in NAMES}
    assert len(installed) >= 23 and installed.items() <= NAMES.items()


def test_every_standard_output_gets_a_type():
    open_ended = set()
    for key in TABLE["operators"]:
        for signature in signatures.standard_op_signatures(*key.split("::")):
            bound = {
                parameter.variable for parameter in signature.inputs if signature.must_match_type_variable(parameter)
            }
            free = [p for p in signature.outputs if p.variable not in bound and len(signature.allowed[p.variable]) > 1]
            if free and not results.output_type_rule_for(signature):
                open_ended.add(signature.op)
    assert open_ended - CONTROL_FLOW == set()


def test_a_newer_opset_is_looked_up_in_the_installed_onnx(monkeypatch):
    older = {**TABLE, "latest": {"": 19}, "operators": {}}
    monkeypatch.setattr(signatures, "_bundled_signature_table", lambda: older)
    signature = signatures.find_signature.__wrapped__("", "Gelu", 20)
    assert signature.exact and "float16" in signature.allowed["T"]
