"""JUnit XML: one suite for the cases, and one for what sets the exit code."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edgeserve.printable import printable
from edgeserve.verify.reports.report import Report, answer, corrections, expectation
from edgeserve.verify.verdict import Outcome, Verdict


def as_junit(report: Report) -> str:
    root = Element("testsuites", name="edgeserve verify")
    SubElement(root, "testsuite", name="cases").extend(map(_case, report.verdicts))
    checks = SubElement(root, "testsuite", name="checks")
    for threshold in report.thresholds:
        test = SubElement(checks, "testcase", classname="thresholds", name=str(threshold))
        if shortfall := threshold.shortfall(report.scores):
            SubElement(test, "failure", message=shortfall)
    for line in map(printable, report.bad_lines):
        SubElement(SubElement(checks, "testcase", classname="bad lines", name=line), "error", message=line)

    for group in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            group.set(count, str(len(group.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(verdict: Verdict) -> Element:
    """XML has no way to write most control characters, so texts are made printable."""
    result, case = verdict.result, verdict.result.case
    names = {"classname": printable(case.category or "cases"), "name": printable(case.name)}
    test = Element("testcase", names, time=str(result.duration_ms / 1000))
    if not verdict.passed:
        tag = "error" if verdict.outcome is Outcome.FAILED else "failure"
        fault = SubElement(test, tag, type=str(verdict.outcome), message=printable(verdict.reason))
        wanted = f"Expected:\n{expected}\n" if (expected := expectation(case)) else ""
        fault.text = "\n".join(map(printable, f"{wanted}Got:\n{answer(result)}".split("\n")))
    if corrected := corrections(result):
        SubElement(test, "system-out").text = "\n".join(map(printable, corrected))
    return test
