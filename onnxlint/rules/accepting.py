"""The advice that the rules of `--against` share."""

import json
import os
import re

from onnxlint.rules.base import Context


def how_to_accept(context: Context, rule: str, origin: str | None = None) -> str:
    path = context.program.model.path
    fields = {"rule": rule, "path": path and os.path.basename(path), "origin": origin}
    entry = ", ".join(f"{key}: {_as_yaml(value)}" for key, value in fields.items() if value)
    return f"if it is meant, add `{{{entry}}}` to the config's `allow` list"


def _as_yaml(text: str) -> str:
    return text if re.fullmatch(r"\w[\w.-]*", text) else json.dumps(text, ensure_ascii=False)
