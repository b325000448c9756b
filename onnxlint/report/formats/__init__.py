"""The output formats. Each is a module with `render(report) -> str`, imported only when asked for."""

from importlib import import_module

from onnxlint.report.results import Report

FORMATS = ("full", "concise", "json", "github", "sarif", "gitlab", "junit", "markdown", "html")
TERMINAL_FORMATS = ("full", "concise")
FORMATS_WITH_OVERVIEW = ("markdown", "html")  # these show each model's precision unasked


def render(name: str, report: Report) -> str:
    """Return a report as text in the format of this name."""
    return str(import_module(f"{__name__}.{name}").render(report))
