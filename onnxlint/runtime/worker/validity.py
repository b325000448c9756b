"""In the worker: the ONNX checker."""

import onnx


def check(model: bytes) -> tuple[str | None, str | None]:
    """Run `onnx.checker`, and return its error messages without and with `full_check`; None where it passes."""
    full = _checker_error_message(model, full_check=True)
    return full and _checker_error_message(model, full_check=False), full


def _checker_error_message(model: bytes, *, full_check: bool) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=full_check)
    except Exception as error:  # also for messages that are not UTF-8
        return " ".join(str(error).split())[:400] or type(error).__name__
    return None
