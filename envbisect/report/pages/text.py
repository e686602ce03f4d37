"""A page for the terminal, and for a forum or a tracker."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from tabulate import tabulate

from envbisect import __version__
from envbisect.errors import printable
from envbisect.report.answer import Line, as_text, by_label
from envbisect.report.pages.model import Page, Part, Rows, Table, Verbatim
from envbisect.store.origins import Link

_WIDTH = 118
_CELL_WIDTH = 70
# What Markdown, or a tracker on top of it, would make something of: markup, links, mentions, formulas and emoji.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|~&@#$]|:\S|www\.")


def public(text: str) -> str:
    """As it may be posted."""
    home = str(Path.home())
    return printable(re.sub(rf"(?<![\w/]){re.escape(home)}(?=/)", "~", text) if len(home) > 1 else text)


def as_terminal(page: Page, verbose: bool = False) -> str:
    """Where the page has a short answer, the sections are left to `verbose`."""
    blocks = [page.summary]
    for section in (section for section in page.sections if section.in_terminal and (verbose or not page.answer)):
        body = "\n".join(filter(None, map(_plain, section.parts)))
        blocks.append(f"{section.title}\n{textwrap.indent(body, '  ')}")
    return "\n\n".join(filter(None, [*blocks, page.footer]))


def _plain(part: Part) -> str:
    if isinstance(part, Table):
        rows = [[_cut(cell) for cell in row] for row in part.rows[: part.in_terminal]]
        return tabulate(rows, part.header, "plain", disable_numparse=True)
    if isinstance(part, Rows):
        return as_text(part.lines)
    if isinstance(part, Link):
        return f"{part.text}: {part.url}"
    if isinstance(part, str):
        return textwrap.fill(part, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent(part.text, "  ") if isinstance(part, Verbatim) else ""


def _cut(cell: str) -> str:
    cell = " ".join(cell.split())
    return cell if len(cell) <= _CELL_WIDTH else cell[: _CELL_WIDTH - 3] + "..."


def as_markdown(page: Page) -> str:
    blocks = [f"## {_inert(page.title)}", *_markdown(Rows(page.answer) if page.answer else Verbatim(page.summary))]
    for section in (section for section in page.sections if section.in_markdown):
        blocks += [f"### {_inert(section.title)}", *(block for part in section.parts for block in _markdown(part))]
    return "\n\n".join(filter(None, [*blocks, _inert(page.footer), f"Written by envbisect {__version__}."])) + "\n"


def _markdown(part: Part) -> Iterator[str]:
    if isinstance(part, Table):
        rows = [[_inert(cell).replace("|", "\\|") for cell in row] for row in (part.header, *part.rows)]
        rows.insert(1, ["---"] * len(part.header))
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    elif isinstance(part, Verbatim):
        yield _fenced(part.text)
    elif isinstance(part, Rows):
        yield from _rows(part.lines)
    elif isinstance(part, Link):
        yield f"[{_inert(part.text)}]({part.url})"
    elif isinstance(part, str):
        yield _inert(part)


def _rows(lines: Sequence[Line]) -> Iterator[str]:
    items = []
    for label, same in by_label(lines):
        if not label:
            # An indented line quotes the workload.
            for is_quoted, run in groupby((line.text for line in same), lambda text: text.startswith(" ")):
                text = "\n".join(run)
                yield from [_fenced(textwrap.dedent(text))] if is_quoted else map(_inert, text.splitlines())
            continue
        texts = [_inert(line.text) + _value(line) for line in same]
        items.append(
            f"- **{_inert(label)}**" + ("".join(f"\n  - {text}" for text in texts) if texts[1:] else f": {texts[0]}")
        )
    yield "\n".join(items)


def _value(line: Line) -> str:
    shown = _code if line.label == "Fix" or line.value.startswith("git ") else _inert
    colon = "" if line.text.endswith(":") else ":"
    return f"{colon} {', then '.join(map(shown, line.value.splitlines()))}" if line.value else ""


def _code(text: str) -> str:
    text = " ".join(public(text).split())
    return "{0}{1}{2}{1}{0}".format(_ticks(text, 1), " " * ("`" in text), text)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str) -> str:
    return f"{_ticks(text, 3)}text\n{public(text)}\n{_ticks(text, 3)}"


def _inert(text: str) -> str:
    """Backslashes do not stop a tracker's mentions and links. Code spans do."""

    def word(raw: str) -> str:
        core = raw.rstrip(".,;:")
        if core == "->" or not _ACTIVE.search(core):
            return raw
        return _code(core) + raw[len(core) :]

    return " ".join(map(word, public(text).split()))
