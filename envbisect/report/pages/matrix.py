"""The page of a matrix."""

from envbisect.report.pages.model import Document, HeatMap, Page, Section, Table, spread_of
from envbisect.report.words import shown_ratio, times


def matrix_page(document: Document) -> Page:
    *others, last = document["axes"]
    rows: dict[str, list[tuple[str, float | None]]] = {}
    for cell in document["cells"]:
        ratio = (cell["ratio"] or {}).get("ratio") or (1.0 if cell["value"] else None)
        title = ", ".join(cell["values"][axis] or "(unset)" for axis in others)
        shown = f"{'over ' * (cell['status'] == 'timed-out')}{times(ratio)}x" if ratio else cell["status"]
        rows.setdefault(title, []).append((shown, ratio))
    heat_map = HeatMap(", ".join(others), [f"{last} {value or '(unset)'}" for value in document["axes"][last]], rows)
    cells = [[", ".join(c["values"].values()), shown_ratio(c["ratio"]), c["reason"] or ""] for c in document["cells"]]
    table = Table(
        [", ".join(document["axes"]), "ratio", ""], cells, spreads=[spread_of(c["ratio"]) for c in document["cells"]]
    )
    summary = document.get("summary", "")  # a matrix from before there were reports has none
    sections = [
        Section("Ratio to the reference", [heat_map], in_terminal=False, in_markdown=False),
        Section("Each cell with its interval", [table], in_terminal=not summary, in_markdown=not summary),
    ]
    return Page(
        f"{' and '.join(document['axes'])} on {document['base']}", summary or f"On {document['device']}.", sections
    )
