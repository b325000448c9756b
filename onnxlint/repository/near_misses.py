"""Notice settings that look meant for onnxlint, and that it does not read.

They get a warning. Reading them would change the results of a team that passes such a file to `--config` in one job.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

_MISNAMED_CONFIG_FILES = (
    "onnxlint.yaml", "onnxlint.yml", "onnxlint.toml", ".onnxlint.toml", ".onnxlint", ".onnxlint.yaml.txt",
    ".onnx-lint.yaml", ".onnx-lint.yml", "onnx-lint.yaml", ".onnx_lint.yaml",
)  # fmt: skip
_TABLE_HEADER_PATTERN = r"""(?im)^[ \t]*\[+[ \t]*((?:tools?\.)?["']?onnx[-_ ]?lint(?:er)?["']?)[ \t]*[].]"""


def unread_config_warnings(folder: str, found: str | None) -> Iterator[str]:
    """Yield a warning for each misnamed or overridden config in a folder, which onnxlint will not read.

    `found` is the config file that is read there, if any.
    """
    project = os.path.join(folder, "pyproject.toml")
    if found is None:
        yield from misnamed_table_warnings(project)
        for path in filter(os.path.isfile, (os.path.join(folder, name) for name in _MISNAMED_CONFIG_FILES)):
            flag = "pass it to --config"
            remedy = "move its settings to [tool.onnxlint] in pyproject.toml" if path.endswith(".toml") else None
            yield f"{path} is not read; {remedy or 'rename it to .onnxlint.yaml'}, or {flag}"
    elif found != project and (table := _find_onnxlint_like_table(project)):
        yield f"{project}: [{table}] is not read, since {os.path.basename(found)} takes its place"


def misnamed_table_warnings(project: str) -> Iterator[str]:
    """A warning if a `pyproject.toml` has a table with a name like onnxlint's.

    Call it only for a file that has no settings under the right name.
    """
    if table := _find_onnxlint_like_table(project):
        yield f"{project}: [{table}] is not read; rename it to [tool.onnxlint]"


def _find_onnxlint_like_table(project: str) -> str | None:
    """The name of the first table in a `pyproject.toml` that looks meant for onnxlint, or None.

    The file is not parsed, so that a fault in another tool's settings does not matter.
    """
    if os.path.isfile(project):
        with suppress(OSError), open(project, encoding="utf-8-sig", errors="replace") as file:
            if match := re.search(_TABLE_HEADER_PATTERN, file.read()):
                return match[1]
    return None
