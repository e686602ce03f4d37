"""Each failure's traceback, with the warnings that foretold it."""

from collections.abc import Iterator, Sequence

from envbisect.report.pages.model import Document, Part, Section, Verbatim
from envbisect.report.words import count

_MOST = 20  # for one culprit


def how_it_fails(document: Document, names: Sequence[str]) -> Iterator[Section]:
    """`names` are those of the culprits. What none of them accounts for comes last."""
    warned = (document.get("explanation") or {}).get("foretold", ())
    blamed = set()
    for number, (name, culprit) in enumerate(zip(names, document["culprits"], strict=True)):
        failures = culprit.get("failures", ())
        blamed |= {(failure["kind"], failure["name"]) for failure in failures}
        if parts := list(_failures(failures, [found for found in warned if found["culprit"] == number])):
            yield Section(f"How it fails with {name}", parts, in_terminal=False)
    symptoms = filter(None, (own.get("symptom") for own in (document, *document.get("later_rounds", ()))))
    seen = {(failure["kind"], failure["name"]): failure for symptom in symptoms for failure in symptom["failures"]}
    if parts := list(_failures([failure for key, failure in seen.items() if key not in blamed], ())):
        yield Section("Failures with no known cause" if blamed else "How it fails", parts, in_terminal=False)


def _failures(failures: Sequence[Document], warned: Sequence[Document]) -> Iterator[Part]:
    """Of many, first one for each reason."""
    firsts = {_reason(failure): number for number, failure in reversed(list(enumerate(failures)))}
    ranked = sorted(range(len(failures)), key=lambda number: firsts[_reason(failures[number])] != number)
    shown = [failures[number] for number in sorted(ranked[:_MOST])]
    for failure in shown:
        yield failure["text"]
        if failure.get("traceback"):
            yield Verbatim(failure["traceback"])
        for found in (found for found in warned if failure["text"] in found["failures"]):
            where = "The old environment" if found["in_old"] else f"The last good release, {found['release']},"
            yield f"{where} warned of it" + (f", at {found['line']}:" if found["line"] else ":")
            yield Verbatim(f"{found['category']}: {found['message']}")
    if left := len(failures) - len(shown):
        yield f"result.json has the tracebacks of {count(left, 'more failure')}."


def _reason(failure: Document) -> str:
    return str(failure["text"]).removeprefix(failure["name"])
