"""The command, its batches of files, and the GitHub Action's step."""

import gc
from collections.abc import Sequence


def main() -> int:
    gc.disable()  # before the imports, which are most of a small check and leave no garbage
    from onnxlint.cli import command

    return command.main()


def run(argv: Sequence[str]) -> int:
    from onnxlint.cli import command

    return command.run(argv)
