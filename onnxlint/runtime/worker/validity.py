"""In the worker: the ONNX checker."""

import onnx


def check(model: bytes) -> tuple[str | None, str | None]:
    """Run `onnx.checker`. Returns the error message of the plain check and that of the full one, or None for each."""
    full = _checker_error_message(model, full_check=True)
    return full and _checker_error_message(model, full_check=False), full


def _checker_error_message(model: bytes, *, full_check: bool) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=full_check)
    except Exception as error:  # also for messages that are not UTF-8
        return " ".join(str(error).split())[:400] or type(error).__name__
    return None
