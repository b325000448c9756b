"""The command, its batches of files, and the GitHub Action's step."""

from onnxlint.cli.command import as_process, main, run

__all__ = ["as_process", "main", "run"]
