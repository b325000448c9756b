"""Put a model to the gate, and repair it."""

import numpy as np
import onnxruntime

import onnxlint
from tests.rules.cases import as_model
from tests.support import model

FUNCTION = '<domain: "local", opset_import: ["": 18]>'


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def ml_model(text):
    return model(text, imports={"ai.onnx.ml": 3})


def gate(source, **options):
    return onnxlint.check(as_model(source), measure=True, runtime=True, **options)


def rules(source, **options):
    return [finding.rule for finding in gate(source, **options).findings]


def run_check(result):
    """The status of the `run` check, and the reason for it."""
    return next((check["status"], check["reason"]) for check in result.checks if check["name"] == "run")


def repaired(source, *, unsafe=True, **options):
    """The model after its fixes, which must leave nothing for a second run."""
    result = onnxlint.fix(as_model(source), measure=True, unsafe=unsafe, **options)
    assert result.ok and result.changed, str(result)
    assert rules(result.model, **options) == []
    return result.model


def run_as_shipped(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def declared(entry):
    return [dim.dim_param or dim.dim_value or None for dim in entry.type.tensor_type.shape.dim]
