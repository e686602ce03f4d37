"""The page of a check, and its JUnit file."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from envbisect.errors import listing, printable
from envbisect.experiment.metric import Metric
from envbisect.report.pages.bisection import title_of
from envbisect.report.pages.model import Document, Page, Part, Section, Table, Verbatim, spread_of
from envbisect.report.words import shown_ratio

_MOST_TRACEBACKS, _PATCH_LINES, _WIDTH = 10, 400, 160


def check_page(document: Document) -> Page:
    sections, benchmarks = [], document["benchmarks"]
    if sanity := document["sanity"]:
        rows = [[found["name"], found["outcome"]] for found in sanity]
        details = [f"{found['name']}: {found['detail']}" for found in sanity if found["outcome"] == "fail"]
        sections.append(Section("Sanity", [Table(["check", "outcome"], rows), *details]))
    if timed := list(filter(_is_timed, benchmarks)):
        sections.append(_benchmarks(timed, document))
    for name, own in [
        ("sanity", filter(None, [document.get("sanity_bisection")])),
        *((_title(b), _bisections(b)) for b in benchmarks),
    ]:
        for found in own:
            parts: list[Part] = [Verbatim(found["summary"]), f"Its own report: {found['folder']}/report.html"]
            sections.append(Section(f"{name}: {title_of(found)}", parts))
    if failures := [failure for b in benchmarks for failure in b.get("failures", ())]:
        parts = [Verbatim(f"{f['text']}\n\n{f['traceback']}".strip()) for f in failures[:_MOST_TRACEBACKS]]
        parts += [Verbatim("\n".join(f["text"] for f in rest)) for rest in [failures[_MOST_TRACEBACKS:]] if rest]
        sections.append(Section("Failures", parts, in_terminal=False))
    if (fix := document.get("fix")) and fix["patch"]:
        lines = fix["patch"].splitlines()
        cut = f" These are its first {_PATCH_LINES} lines." if lines[_PATCH_LINES:] else ""
        parts = [f"For git apply: {fix['folder']}/fix.patch.{cut}", Verbatim("\n".join(lines[:_PATCH_LINES]))]
        sections.append(Section("The fix", parts, in_terminal=False))
    title = f"{document['verdict'].title()}: {document['candidate']}"
    return Page(title, document["summary"], sections, document["footer"])


def parting_lines(difference: Document) -> Iterator[str]:
    yield f"in {difference['where']}"
    old, new = (difference[side] for side in ("old", "new"))
    alike = next((n for n, (a, b) in enumerate(zip(old or "", new or "", strict=False)) if a != b), 0)
    start = alike - _WIDTH // 2 if alike > _WIDTH // 2 else 0
    for side, line in (("baseline:", old), ("candidate:", new)):
        yield f"  {side:<11}{'(no such line)' if line is None else line[start : start + _WIDTH]}"


def _is_timed(benchmark: Document) -> bool:
    return bool(benchmark.get("find", "slowdown") == "slowdown")


def _title(benchmark: Document) -> str:
    return str(benchmark["name"]) if _is_timed(benchmark) else f"{benchmark['name']} ({benchmark['find']})"


def _bisections(benchmark: Document) -> list[Document]:
    return list(filter(None, [benchmark["bisection"], *benchmark.get("later_bisections", ())]))


def _benchmarks(timed: Sequence[Document], document: Document) -> Section:
    names = [b["name"] + (", with the fix" if b.get("with_the_fix") else "") for b in timed]
    rows = [
        [name, b["outcome"], *_values(b), shown_ratio(b["ratio"]), f"{b['threshold']:g}x"]
        for name, b in zip(names, timed, strict=True)
    ]
    header = ["benchmark", "outcome", "baseline", "candidate", "ratio", "threshold"]
    table = Table(header, rows, spreads=[spread_of(b["ratio"]) for b in timed])
    details = [f"{b['name']}: {b['detail']}" for b in timed if b["detail"] and document["baseline"]]
    return Section(f"Benchmarks (all intervals together hold at {document['confidence']:.0%})", [table, *details])


def _values(benchmark: Document) -> list[str]:
    return [
        Metric(benchmark["metric"]).show(value) if (value := benchmark[side]) else ""
        for side in ("baseline", "candidate")
    ]


class _Case(NamedTuple):
    group: str
    name: str
    outcome: str
    message: str
    text: str = ""


def _cases(document: Document) -> Iterator[_Case]:
    culprit = (document.get("sanity_bisection") or {}).get("summary", "")
    yield from (_Case("sanity", own["name"], own["outcome"], own["detail"], culprit) for own in document["sanity"])
    for found in document["benchmarks"]:
        group = "benchmark" if _is_timed(found) else found["find"]
        tests = list(_broken_tests(found, group))
        if not tests or found["outcome"] != "fail":
            yield _whole(found, group)
        yield from tests
        for name in found.get("tests_failing_in_both", ()):
            yield _Case(f"{group}.{found['name']}", name, "skipped", "It fails in the baseline too.")


def _whole(found: Document, group: str) -> _Case:
    said = [found["detail"], *(failure["text"] for failure in found.get("failures", ())[:1])]
    if found["ratio"]:
        figures = f"{shown_ratio(found['ratio'])} of the baseline; the threshold is {found['threshold']:g}x."
        said.insert(1 if found["outcome"] == "inconclusive" else 0, figures)
    if found.get("with_the_fix"):
        said.insert(0, "With the fix:")
    details = [failure["traceback"] for failure in found.get("failures", ()) if failure["kind"] != "test"]
    details += ["\n".join(parting_lines(difference)) for difference in found.get("differences", ())]
    details += [bisection["summary"] for bisection in _bisections(found)]
    message = " ".join(filter(None, said)) or ("The results differ." if found.get("differences") else "")
    return _Case(group, found["name"], found["outcome"], message, "\n\n".join(filter(None, details)))


def _broken_tests(found: Document, group: str) -> Iterator[_Case]:
    """Also those that another failure had hidden, and that the bisection has come upon."""
    bisections = _bisections(found)
    culprits = [culprit for bisection in bisections for culprit in bisection["culprits"]]
    failures = [*(f for culprit in culprits for f in culprit.get("failures", ())), *found.get("failures", ())]
    for name, failure in {f["name"]: f for f in failures if f["kind"] == "test"}.items():
        own = [c for c in culprits if any(f["name"] == name for f in c.get("failures", ()))]
        cause = f"Cause: {causes(own)}." if own else ""
        if culprits and not own:  # the search has followed other tests
            cause = f"The causes of the other failures: {causes(culprits)}."
        details = [
            failure.get("traceback"),
            *(f"The report: {bisection['folder']}/report.html" for bisection in bisections),
        ]
        message = "\n".join(filter(None, [failure["text"].removeprefix(f"{name} - "), cause]))
        yield _Case(f"{group}.{found['name']}", name, found["outcome"], message, "\n\n".join(filter(None, details)))


def causes(culprits: Sequence[Document]) -> str:
    def named(package: Document) -> str:
        good, bad = package["last_good"] or package["old"], package["first_bad"] or package["new"]
        return f"{package['name']} {good or 'absent'} -> {bad or 'absent'}"

    return "; ".join(listing(map(named, culprit["packages"])) for culprit in culprits)


def as_junit(document: Document) -> str:
    """JUnit has no word for inconclusive, so that is an error: it must not look like a pass."""
    cases, tags = list(_cases(document)), {"fail": "failure", "inconclusive": "error", "skipped": "skipped"}
    outcomes = [case.outcome for case in cases]
    totals = {"tests": len(cases), "failures": outcomes.count("fail"), "errors": outcomes.count("inconclusive")}
    totals |= {"skipped": outcomes.count("skipped"), "time": document["seconds"]}
    root = ElementTree.Element("testsuites", {name: str(number) for name, number in totals.items()})
    suite = ElementTree.SubElement(root, "testsuite", root.attrib, name=_legal(f"envbisect {document['candidate']}"))
    for group, name, outcome, message, text in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=_legal(f"envbisect.{group}"), name=_legal(name))
        if tag := tags.get(outcome):
            element = ElementTree.SubElement(case, tag, message=_legal(message), type=outcome)
            element.text = _legal(f"{message}\n\n{text}".strip())  # GitLab shows only this
        elif message:
            ElementTree.SubElement(case, "system-out").text = _legal(message)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _legal(text: str) -> str:
    return re.sub(r"[\ud800-\udfff\ufffe\uffff]", "?", printable(text))
