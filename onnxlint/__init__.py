"""A linter with autofix for the element types of ONNX models. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from onnxlint.model.errors import ModelError
from onnxlint.version import VERSION

__all__ = ["Finding", "FixResult", "ModelError", "Result", "__version__", "check", "convert", "fix"]
__version__ = VERSION

if TYPE_CHECKING:
    from onnxlint.api import FixResult, Result, check, convert, fix
    from onnxlint.report.finding import Finding
else:
    # The API is imported on first use, since the command line starts here too and does not need it.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'onnxlint' has no attribute {name!r}")
        return getattr(import_module("onnxlint.api"), name)

    def __dir__():
        return __all__
