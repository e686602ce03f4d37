"""The page of a check, and its JUnit file."""

import re
from xml.etree import ElementTree

from envbisect.errors import printable
from envbisect.experiment.metric import Metric
from envbisect.report.pages.bisection import title_of
from envbisect.report.pages.model import Document, Page, Part, Section, Table, Verbatim, spread_of
from envbisect.report.words import shown_ratio


def check_page(document: Document) -> Page:
    sections, benchmarks = [], document["benchmarks"]
    if sanity := document["sanity"]:
        rows = [[found["name"], found["outcome"]] for found in sanity]
        details = [f"{found['name']}: {found['detail']}" for found in sanity if found["outcome"] == "fail"]
        sections.append(Section("Sanity", [Table(["check", "outcome"], rows), *details]))
    rows = [[b["name"], b["outcome"], *_values(b), shown_ratio(b["ratio"]), f"{b['threshold']:g}x"] for b in benchmarks]
    table = Table(
        ["benchmark", "outcome", "baseline", "candidate", "ratio", "threshold"],
        rows,
        spreads=[spread_of(b["ratio"]) for b in benchmarks],
    )
    details = [f"{b['name']}: {b['detail']}" for b in benchmarks if b["detail"] and document["baseline"]]
    sections.append(
        Section(f"Benchmarks (all intervals together hold at {document['confidence']:.0%})", [table, *details])
    )
    for name, found in [
        ("sanity", document.get("sanity_bisection")),
        *((b["name"], b["bisection"]) for b in benchmarks),
    ]:
        if found:
            parts: list[Part] = [Verbatim(found["summary"]), f"Its own report: {found['folder']}/report.html"]
            sections.append(Section(f"{name}: {title_of(found)}", parts))
    title = f"{document['verdict'].title()}: {document['candidate']}"
    return Page(title, document["summary"], sections, document["footer"])


def _values(benchmark: Document) -> list[str]:
    return [
        Metric(benchmark["metric"]).show(value) if (value := benchmark[side]) else ""
        for side in ("baseline", "candidate")
    ]


def as_junit(document: Document) -> str:
    """JUnit has no word for inconclusive, so that is an error: it must not look like a pass."""
    culprit = (document.get("sanity_bisection") or {}).get("summary", "")
    cases = [("sanity", found, found["detail"], culprit) for found in document["sanity"]]
    for found in document["benchmarks"]:
        figures = (
            f"{shown_ratio(found['ratio'])} of the baseline; the threshold is {found['threshold']:g}x."
            if found["ratio"]
            else ""
        )
        said = (found["detail"], figures) if found["outcome"] == "inconclusive" else (figures, found["detail"])
        cases.append(("benchmark", found, " ".join(said).strip(), (found["bisection"] or {}).get("summary", "")))
    tags = {"fail": "failure", "inconclusive": "error", "skipped": "skipped"}
    outcomes = [found["outcome"] for _, found, _, _ in cases]
    totals = {"tests": len(cases), "failures": outcomes.count("fail"), "errors": outcomes.count("inconclusive")}
    totals |= {"skipped": outcomes.count("skipped"), "time": document["seconds"]}
    root = ElementTree.Element("testsuites", {name: str(number) for name, number in totals.items()})
    suite = ElementTree.SubElement(root, "testsuite", root.attrib, name=_legal(f"envbisect {document['candidate']}"))
    for kind, found, message, text in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=f"envbisect.{kind}", name=_legal(found["name"]))
        if tag := tags.get(found["outcome"]):
            element = ElementTree.SubElement(case, tag, message=_legal(message), type=found["outcome"])
            element.text = _legal(f"{message}\n\n{text}".strip())  # GitLab shows only this
        elif message:
            ElementTree.SubElement(case, "system-out").text = _legal(message)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _legal(text: str) -> str:
    return re.sub(r"[\ud800-\udfff\ufffe\uffff]", "?", printable(text))
