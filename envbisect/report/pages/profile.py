"""The page of one environment's profile."""

from collections.abc import Iterator, Sequence

from envbisect.experiment.metric import Metric
from envbisect.report.pages.model import Document, Page, Part, Section, Table, Verbatim

_seconds = Metric().show
_IN_TERMINAL = 5


def profile_page(document: Document) -> Page:
    title = f"Where the time goes in {document['input']}"
    return Page(title, document["summary"], list(_sections(document)), document["footer"])


def finding_parts(findings: Sequence[Document]) -> list[Part]:
    parts: list[Part] = []
    for found in findings:
        parts.append(f"{found['title']}. {found['evidence']}")
        parts += [Verbatim(f"{found['line']}: {found['code']}".rstrip(": "))] if found["line"] else []
        parts.append(f"Remedy, not measured: {found['remedy']}")
    return parts


def _timed(title: str, header: Sequence[str], rows: Sequence[Document], *fields: str) -> Iterator[Section]:
    if rows:
        cells = [[row["name"], _seconds(row["seconds"]), *(_cell(row[name]) for name in fields)] for row in rows]
        yield Section(title, [Table(header, cells, [[row["seconds"]] for row in rows], in_terminal=_IN_TERMINAL)])


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(str(shape).replace(" ", "") for shape in value[:3])
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)


def _sections(document: Document) -> Iterator[Section]:
    if document["findings"]:
        yield Section("What is wrong", finding_parts(document["findings"]))
    yield from _timed("Phases", ["phase", "time"], [{"name": n, "seconds": s} for n, s in document["phases"].items()])
    yield from _timed("The script's lines", ["line", "time", "code"], document.get("lines", ()), "code")
    graph = document["graph"]
    yield from _timed(
        f"The autograd graph: {graph['nodes']:,} nodes", ["type", "time", "nodes"], graph["types"], "count"
    )
    header = ["node", "time", "nodes", "made at", "by"]
    yield from _timed("Backward, by the line that made it", header, graph["lines"], "count", "line", "code")
    header = ["name", "time", "calls", "largest inputs", "backward of"]
    yield from _timed("Operators", header, document["operators"], "calls", "shapes", "line")
    yield from _timed("Kernels", header, document["kernels"], "calls", "shapes", "line")
    yield from _timed("Python functions", ["function", "time"], document["functions"])
    yield from _timed("Time in each package's machine code", ["package", "time"], document["packages"])
