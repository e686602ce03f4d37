"""A page for the terminal, and for a forum or a tracker."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from envbisect.errors import printable
from envbisect.report.pages.model import Page, Part, Table, Verbatim

_WIDTH = 118
_CELL_WIDTH = 70
# What Markdown, or a tracker on top of it, would make something of: markup, links, mentions, formulas and emoji.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|~&@#$]|:\S|www\.")


def public(text: str) -> str:
    """As it may be posted."""
    home = str(Path.home())
    return printable(re.sub(rf"(?<![\w/]){re.escape(home)}(?=/)", "~", text) if len(home) > 1 else text)


def as_terminal(page: Page) -> str:
    blocks = [page.summary]
    for section in (section for section in page.sections if section.in_terminal):
        body = "\n".join(filter(None, map(_plain, section.parts)))
        blocks.append(f"{section.title}\n{textwrap.indent(body, '  ')}")
    return "\n\n".join(filter(None, [*blocks, page.footer]))


def _plain(part: Part) -> str:
    if isinstance(part, Table):
        rows = [[_cut(cell) for cell in row] for row in part.rows[: part.in_terminal]]
        return tabulate(rows, part.header, "plain", disable_numparse=True)
    if isinstance(part, str):
        return textwrap.fill(part, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent(part.text, "  ") if isinstance(part, Verbatim) else ""


def _cut(cell: str) -> str:
    cell = " ".join(cell.split())
    return cell if len(cell) <= _CELL_WIDTH else cell[: _CELL_WIDTH - 3] + "..."


def as_markdown(page: Page) -> str:
    blocks = [f"## {_inert(page.title)}", _fenced(page.summary)]
    for section in (section for section in page.sections if section.in_markdown):
        blocks += [f"### {_inert(section.title)}", *(block for part in section.parts for block in _markdown(part))]
    return "\n\n".join(filter(None, [*blocks, _inert(page.footer)])) + "\n"


def _markdown(part: Part) -> Iterator[str]:
    if isinstance(part, Table):
        rows = [[_inert(cell).replace("|", "\\|") for cell in row] for row in (part.header, *part.rows)]
        rows.insert(1, ["---"] * len(part.header))
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    elif isinstance(part, Verbatim):
        yield _fenced(part.text)
    elif isinstance(part, str):
        yield _inert(part)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str) -> str:
    return f"{_ticks(text, 3)}text\n{public(text)}\n{_ticks(text, 3)}"


def _inert(text: str) -> str:
    """Backslashes do not stop a tracker's mentions and links. Code spans do."""

    def word(raw: str) -> str:
        core = raw.rstrip(".,;:")
        if not _ACTIVE.search(core):
            return raw
        padded = f" {core} " if "`" in core else core
        return f"{_ticks(core, 1)}{padded}{_ticks(core, 1)}{raw[len(core) :]}"

    return " ".join(map(word, public(text).split()))
