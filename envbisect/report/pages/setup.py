"""What a bisection ran, and where, for a reader who has only the report."""

import re
from collections.abc import Iterator

from envbisect.report.answer import Line
from envbisect.report.pages.model import Document, Rows, Section, Table
from envbisect.report.words import count, listing
from envbisect.store.origins import Link

_METRICS = {
    "step": "The time of one step, after warm-up.",
    "first-step": "The time of the first step.",
    "startup": "The time from the start of the process to its first step.",
    "memory": "The peak memory of the process.",
    "held-memory": "The memory that the process holds between its steps.",
    "device-memory": "The peak memory on the GPU.",
    "printed": "A number that the workload prints.",
}
_PLAIN_URL = re.compile(r"https://[\w.-]+(/[\w./~%+=?#&-]*)?", re.ASCII)


def what_was_run(document: Document) -> Iterator[Section]:
    if lines := [Line(label, text) for label, text in _facts(document)]:
        yield Section("What was run", [Rows(lines)], in_terminal=False)


def what_changed(document: Document) -> Iterator[Section]:
    """The addresses come from packages, so only plain ones are taken."""
    if links := [Link(**link) for link in document.get("links", ()) if _PLAIN_URL.fullmatch(link["url"])]:
        yield Section("What changed in it", links)


def all_changes(document: Document) -> Iterator[Section]:
    """The culprits come first."""
    blamed = {(own["manager"], own["name"]) for culprit in document["culprits"] for own in culprit["packages"]}
    rows = [
        [
            change["name"],
            change["manager"],
            *_sides(change),
            "to blame" if (change["manager"], change["name"]) in blamed else "",
        ]
        for change in document.get("changes", ())
    ]
    if rows:
        table = Table(["package", "kind", "old", "new", ""], sorted(rows, key=lambda row: (not row[-1], row[0])))
        yield Section(f"All that differs: {count(len(rows), 'change')}", [table], in_terminal=False)


def _sides(change: Document) -> Iterator[str]:
    for side in ("old", "new"):
        build = change[f"{side}_build"] if change["old"] == change["new"] else None
        yield "(absent)" if change[side] is None else f"{change[side]} {build or ''}".strip()


def _facts(document: Document) -> Iterator[tuple[str, str]]:
    if not (workload := document.get("workload")):
        return
    kind = {"bench": "benchmark", "stmt": "statement"}.get(workload["kind"], workload["kind"])
    params = listing(f"{name}={value}" for name, value in workload.get("params", {}).items())
    yield "Workload", f"The {kind} {workload['text']}" + f", with {params}" * bool(params)
    if ranks := workload.get("ranks"):
        yield "Workload", f"In {ranks} rank(s) on one node. A step lasts as long as the slowest takes."
    if workload.get("setup"):
        yield "Workload", f"After the setup: {workload['setup']}"
    if step := workload.get("step"):
        yield "Workload", f"A step is {step['description']}."
    if not document.get("symptom"):
        metric = document["metric"]
        is_a_run = (metric, kind) == ("step", "command")
        yield "Metric", "The time of a whole run." if is_a_run else _METRICS.get(metric, f"The time of {metric}.")
        yield "Metric", f"Less than {document['threshold']:g}x is ignored."
        yield "Metric", f"Intervals are at {document['confidence'] * 100:g}% confidence."
    if machine := (document["old"]["facts"] or {}).get("hardware"):
        gpus = f"; {listing(machine['gpus'])}" * bool(machine["gpus"])
        runtime = "" if document["runtime"] == "local" else f"; in {document['runtime']}"
        yield "Hardware", f"{count(machine['cores'], 'core')} of {machine['processor']}{gpus}{runtime}"
    for side in ("old", "new"):
        versions = listing(f"{name} {version}" for name, version in document[side].get("versions", {}).items())
        yield side.capitalize(), document[side]["input"] + f": {versions}" * bool(versions)
