"""JUnit XML: a suite for each file, and a failed case for each finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import finding_as_one_line
from onnxlint.report.table import measurement_as_one_line
from onnxlint.report.text import sanitize_text


def render(report: Report) -> str:
    root = Element("testsuites", name="onnxlint")
    root.extend([_test_suite_element(file) for file in report.files])
    _set_test_count_attributes(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test_suite_element(file: FileReport) -> Element:
    path = sanitize_text(file.path)
    suite = Element("testsuite", name=path)
    for finding in file.unfixed_findings:
        name = sanitize_text(f"{finding.rule}: {finding.origin or finding._details.place}")
        case = SubElement(suite, "testcase", classname=path, name=name)
        failure = SubElement(case, "failure", type=finding.severity, message=sanitize_text(finding.message))
        failure.text = sanitize_text(finding_as_one_line(file, finding))
    if file.error or not file.unfixed_findings:
        case = SubElement(suite, "testcase", classname=path, name="onnxlint")
        if why := file.error or file.skipped:
            SubElement(case, "error" if file.error else "skipped", message=sanitize_text(why))
    if line := measurement_as_one_line(file):
        SubElement(suite, "system-out").text = sanitize_text(f"measured: {line}")
    _set_test_count_attributes(suite)
    return suite


def _set_test_count_attributes(element: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(name, str(len(element.findall(f".//{tag}"))))
