"""JSON that is safe to print in a CI log."""

import json
import re


def dump(document: object) -> str:
    # A runner obeys `##[command]` anywhere in a line, and `#` only occurs inside strings.
    return re.sub(r"#(?=#\w*\[)", r"\\u0023", json.dumps(document, indent=2)) + "\n"
