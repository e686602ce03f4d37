"""What a maintainer needs who has only the report: the workload's code, and one command."""

from collections.abc import Iterator, Sequence

from envbisect.report.pages.model import Document, Part, Section, Verbatim


def to_see_it(document: Document, names: Sequence[str]) -> Iterator[Section]:
    """`names` are those of the culprits."""
    quoted: set[tuple[str, str]] = set()
    for bundle in (document.get("explanation") or {}).get("bundles", ()):
        parts: list[Part] = []
        for name, text in bundle.get("files", {}).items():
            if (name, text) not in quoted:
                quoted.add((name, text))
                parts += [f"Save this as {name}:", Verbatim(text.rstrip("\n"))]
        if command := bundle.get("command"):
            needs = "uv" if bundle["installer"] == "uv" else "micromamba"
            shows = "" if document.get("symptom") else ", and prints their times"
            parts += [f"This runs the good side and then the bad one{shows}. It needs only {needs}.", Verbatim(command)]
        if parts:
            yield Section(f"To see it, for {names[bundle['culprit']]}" if names[1:] else "To see it", parts, False)
