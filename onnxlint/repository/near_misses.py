"""Notice settings that look meant for onnxlint, and that it does not read.

They get a warning. Reading them would change the results of a team that passes such a file to `--config` in one job.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

_FILES = (
    "onnxlint.yaml", "onnxlint.yml", "onnxlint.toml", ".onnxlint.toml", ".onnxlint", ".onnxlint.yaml.txt",
    ".onnx-lint.yaml", ".onnx-lint.yml", "onnx-lint.yaml", ".onnx_lint.yaml",
)  # fmt: skip
_HEADER = r"""(?im)^[ \t]*\[+[ \t]*((?:tools?\.)?["']?onnx[-_ ]?lint(?:er)?["']?)[ \t]*[].]"""


def unread(folder: str, found: str | None) -> Iterator[str]:
    """The warnings for a folder. `found` is its config file, if it has one."""
    project = os.path.join(folder, "pyproject.toml")
    if found is None:
        yield from misnamed_table(project)
        for path in filter(os.path.isfile, (os.path.join(folder, name) for name in _FILES)):
            flag = "pass it to --config"
            remedy = "move its settings to [tool.onnxlint] in pyproject.toml" if path.endswith(".toml") else None
            yield f"{path} is not read; {remedy or 'rename it to .onnxlint.yaml'}, or {flag}"
    elif found != project and (table := _table(project)):
        yield f"{project}: [{table}] is not read, since {os.path.basename(found)} takes its place"


def misnamed_table(project: str) -> Iterator[str]:
    """Ask only about a `pyproject.toml` that has no settings under the right name."""
    if table := _table(project):
        yield f"{project}: [{table}] is not read; rename it to [tool.onnxlint]"


def _table(project: str) -> str | None:
    """Found without parsing: a fault in another tool's settings is none of ours."""
    if os.path.isfile(project):
        with suppress(OSError), open(project, encoding="utf-8-sig", errors="replace") as file:
            if match := re.search(_HEADER, file.read()):
                return match[1]
    return None
