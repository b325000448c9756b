"""A linter with autofix for the element types of ONNX models. Only the names here are public."""

from onnxlint.api import FixResult, Result, check, fix
from onnxlint.model.errors import ModelError
from onnxlint.report.results import Finding
from onnxlint.version import VERSION

__all__ = ["Finding", "FixResult", "ModelError", "Result", "__version__", "check", "fix"]
__version__ = VERSION
