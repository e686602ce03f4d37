"""The answers in a run folder, and the reports that are made from them."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from envbisect.errors import BadInput
from envbisect.masking import masked
from envbisect.report.pages.bisection import bisection_page
from envbisect.report.pages.check import as_junit, check_page
from envbisect.report.pages.html import as_html
from envbisect.report.pages.matrix import matrix_page
from envbisect.report.pages.model import Document, Page
from envbisect.report.pages.profile import profile_page
from envbisect.report.pages.text import as_markdown
from envbisect.report.words import SCHEMA, as_json
from envbisect.store.cache import write_atomically

# By the stem of the JSON file: the stem of its reports, and what makes their page.
_ANSWERS: dict[str, tuple[str, Callable[[Document, Path], Page]]] = {
    "result": ("report", bisection_page),
    "matrix": ("matrix", lambda document, _: matrix_page(document)),
    "profile": ("profile", lambda document, _: profile_page(document)),
    "check": ("check", lambda document, _: check_page(document)),
}


def save(folder: Path, answer: str, document: Document) -> Page:
    """Writes the JSON first, from which the rest can be made again."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / f"{answer}.json", as_json(document).encode())
    return _render(folder, answer, masked(document))


def render_again(folder: Path) -> Iterator[tuple[Page, Path]]:
    """Each page, and its HTML file."""
    found = [answer for answer in _ANSWERS if (folder / f"{answer}.json").is_file()]
    if not found:
        raise BadInput(f"There is no finished run in {folder}.", "Name the --out folder of a run.")
    for answer in found:
        file = folder / f"{answer}.json"
        try:
            document = json.loads(file.read_bytes())
            if document["schema"] != SCHEMA:
                raise BadInput(f"{file} was written by a newer envbisect.", "Upgrade envbisect.")
            page = _render(folder, answer, document)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise BadInput(f"{file} is damaged.", "Run the command that wrote it again.") from None
        yield page, folder / f"{_ANSWERS[answer][0]}.html"


def _render(folder: Path, answer: str, document: Document) -> Page:
    stem, make_page = _ANSWERS[answer]
    page = make_page(document, folder)
    for suffix, render in (("md", as_markdown), ("html", as_html)):
        write_atomically(folder / f"{stem}.{suffix}", render(page).encode(errors="replace"))
    if answer == "check":
        write_atomically(folder / "junit.xml", as_junit(document).encode())
    return page
