"""JUnit XML: a suite for each file, and a failed case for each finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import sentence
from onnxlint.report.table import as_sentence
from onnxlint.report.text import plain


def render(report: Report) -> str:
    root = Element("testsuites", name="onnxlint")
    root.extend([_suite(file) for file in report.files])
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(file: FileReport) -> Element:
    path = plain(file.path)
    suite = Element("testsuite", name=path)
    for finding in file.remaining:
        name = plain(f"{finding.rule}: {finding.origin or finding._details.place}")
        case = SubElement(suite, "testcase", classname=path, name=name)
        failure = SubElement(case, "failure", type=finding.severity, message=plain(finding.message))
        failure.text = plain(sentence(file, finding))
    if file.error or not file.remaining:
        case = SubElement(suite, "testcase", classname=path, name="onnxlint")
        if why := file.error or file.skipped:
            SubElement(case, "error" if file.error else "skipped", message=plain(why))
    if line := as_sentence(file):
        SubElement(suite, "system-out").text = plain(f"measured: {line}")
    _count(suite)
    return suite


def _count(element: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(name, str(len(element.findall(f".//{tag}"))))
