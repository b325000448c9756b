"""The output formats. Each is a module with `render(report) -> str`, imported only when asked for."""

from importlib import import_module

from onnxlint.report.results import Report

FORMATS = ("full", "concise", "json", "github", "sarif", "gitlab", "junit", "markdown", "html")
FOR_TERMINALS = ("full", "concise")
WITH_OVERVIEW = ("markdown", "html")  # these show each model's precision unasked


def render(name: str, report: Report) -> str:
    """Write a report in the format of this name."""
    return str(import_module(f"{__name__}.{name}").render(report))
