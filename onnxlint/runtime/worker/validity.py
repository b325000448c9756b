"""In the worker: the ONNX checker."""

import onnx


def check(model: bytes) -> tuple[str | None, str | None]:
    full = _complaint(model, full_check=True)
    return full and _complaint(model, full_check=False), full


def _complaint(model: bytes, *, full_check: bool) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=full_check)
    except Exception as error:  # also for messages that are not UTF-8
        return " ".join(str(error).split())[:400] or type(error).__name__
    return None
