"""The page of a bisection."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rattler import Version
from rattler.exceptions import InvalidVersionError

from envbisect.errors import BadInput
from envbisect.experiment.metric import PHASE, Metric
from envbisect.experiment.protocol import read_protocol
from envbisect.experiment.sample import Sample
from envbisect.measure.journal import read_blocks
from envbisect.measure.run_folder import load_lock, load_names
from envbisect.model.lock import Key, Package
from envbisect.report.answer import Line
from envbisect.report.pages.failures import how_it_fails
from envbisect.report.pages.levels import Levels, plotted
from envbisect.report.pages.model import (
    Document,
    Page,
    Part,
    Rows,
    Section,
    Spread,
    Table,
    Trace,
    Verbatim,
    spread_of,
)
from envbisect.report.pages.profile import finding_parts
from envbisect.report.pages.reproducing import to_see_it
from envbisect.report.pages.setup import all_changes, what_changed, what_was_run
from envbisect.report.words import count, listing, shown_ratio, times

_seconds = Metric().show
_DETAILS = ("Cause", "Proof", "Open", "Where", "Fix", "Note", "Run", "Input", "Search")
_KINDS = {"pin": "pin", "release": "newer release", "build": "other build", "setting": "setting"}


def bisection_page(document: Document, folder: Path) -> Page:
    """A result from before there were reports has no summary, names, journal or explanation."""
    explanation = document.get("explanation") or {}
    answer = [Line(**line) for line in document.get("answer", ())]
    details = sorted((line for line in answer if line.is_detail), key=lambda line: _DETAILS.index(line.label))
    plots = [] if document.get("symptom") else list(_plots(document, folder))
    by_release = [section for section in plots if section.in_markdown]
    names = list(map(_named, document["culprits"]))
    sections = [*to_see_it(document, names), *how_it_fails(document, names), *by_release]
    sections += [*what_changed(document), *what_was_run(document)]
    if document.get("symptom"):
        sections += [*_differences(document), *_explained(explanation, names, is_timed=False)]
    else:
        sections += [*_where(document, explanation), *_explained(explanation, names)]
    sections += all_changes(document)
    sections += [Section("Details", [Rows(details)])] * bool(details)
    sections += [section for section in plots if section not in by_release]
    summary, short = document.get("summary") or _summary(document), [line for line in answer if not line.is_detail]
    return Page(title_of(document) + _standing(document), summary, sections, document.get("footer", ""), short)


def title_of(document: Document) -> str:
    old, new = document["old"]["input"], document["new"]["input"]
    scope = f" in {part}" if (part := document.get("covered", {}).get("part")) else ""
    if document["verdict"] == "no-slowdown":
        return f"No slowdown{scope} from {old} to {new}"
    if document["verdict"] == "not-reproduced":
        return f"Not reproduced{scope}: {new} against {old}"
    if document["verdict"] != "culprit":
        return f"Inconclusive: {new} against {old}"
    names = listing(map(_named, document["culprits"]))
    if document.get("symptom"):
        verb = "fails, unlike" if document["find"] == "failure" else "gives other results than"
        return f"{new} {verb} {old}, because of {names}"
    rests = [document["unexplained"], *(proof["remainder"] for c in document["culprits"] for proof in c["evidence"])]
    is_partly = any(rest and (rest["low"] or 0) > 1 and rest["ratio"] >= document["threshold"] for rest in rests)
    worse = "worse" if document["metric"] == "printed" or document["metric"].endswith("memory") else "slower"
    ratio = shown_ratio(document["slowdown"]).partition(" (")[0]
    return f"{new} is {ratio} {worse} than {old}, {'partly ' * is_partly}because of {names}"


def _standing(document: Document) -> str:
    """Whether there is anything left to mend is what a maintainer asks first."""
    packages = [package for culprit in document["culprits"] for package in culprit["packages"]]
    history = packages[0].get("history") or {} if len(packages) == 1 else {}
    newest, head = history.get("newest") or {}, history.get("head") or {}
    if head.get("state") == "bad" and not head["over"]:
        return f" (still in {head['name']})"
    if newest.get("state") == "good":
        return f" (gone in {newest['name']})"
    if head.get("state") == "good":
        return f" (gone in {head['name']})"
    return f" (still in {newest['name']}, the newest release)" if newest.get("state") == "bad" else ""


def _named(culprit: Document) -> str:
    if culprit["kind"] == "interaction":
        names = (p["package"] + (" (or what is tied to it)" if p.get("tied") else "") for p in culprit["evidence"])
        return " and ".join(names) + " together"
    if culprit["evidence"][0].get("through_python"):
        return f"python, through {culprit['evidence'][0]['package']}"
    leader = culprit["packages"][0]
    if culprit["kind"] == "group":
        return f"{leader['name']} or a package that moves with it"
    if leader["manager"] not in ("conda", "pip") or not (leader["last_fast"] and leader["first_slow"]):
        return str(leader["name"])
    if leader["boundary"] == "build":
        return f"how {leader['name']} was built"
    if (commit := leader.get("commit")) and not (commit["untested"] or commit["is_partial"]):
        return f"{leader['name']} {leader['first_slow']}, commit {commit['sha'][:9]}"
    is_one_release = leader["releases_searched"] and not (culprit["gradual"] or leader["untested"])
    return f"{leader['name']} {'' if is_one_release else leader['last_fast'] + ' -> '}{leader['first_slow']}"


def _summary(document: Document) -> str:
    lines = [f"new against old: {shown_ratio(document['slowdown']) or 'not timed'}, on {document['device']}."]
    for culprit in document["culprits"]:
        for package in culprit["packages"]:
            sides = (
                f"{package[side] or '(absent)'} {package[side + '_build'] or ''}".strip()
                for side in ("last_fast", "first_slow")
            )
            lines.append(f"Culprit: {package['name']} {' -> '.join(sides)}: {shown_ratio(culprit)}")
    if suspects := listing(change["name"] for change in document["suspects"]):
        lines.append(f"Suspects: {suspects}")
    return "\n".join([*lines, *(f"Note: {note}" for note in document["warnings"])])


def _growth_table(what: str, rows: Sequence[Document], in_terminal: int) -> Table:
    details = [_detail(row) for row in rows]
    cells = [
        [row["name"], *(_seconds(row[side]) if row[side] else "-" for side in ("old", "new")), detail]
        for row, detail in zip(rows, details, strict=True)
    ]
    width = 4 if any(details) else 3
    bars = [(row["old"], row["new"]) for row in rows]
    return Table([what, "old", "new", "done by"][:width], [row[:width] for row in cells], bars, in_terminal=in_terminal)


def _detail(row: Document) -> str:
    old, new = (", ".join(row.get(side, ())) for side in ("old_operators", "new_operators"))
    text = f"{old} -> {new}" if old and new and row["new_operators"][0] not in row["old_operators"] else new or old
    return text + (f" ({row['line']})" if row.get("line") else "")


def _where(document: Document, explanation: Document) -> Iterator[Section]:
    if lines := explanation.get("lines"):
        named = [{**row, "name": f"{row['line']}: {row['name'][:70]}", "line": ""} for row in lines]
        yield Section("The script's lines, a step", [_growth_table("line", named, 2)])
    for key, what in (("operators", "call"), ("functions", "function")):
        if explanation.get(key):
            yield Section("Where the time went, a step", [_growth_table(what, explanation[key], 3)])
    old, new = (document[side]["metrics"] for side in ("old", "new"))
    phases = [
        {"name": n.removeprefix(PHASE), "old": old[n], "new": new[n]} for n in old if n.startswith(PHASE) and n in new
    ]
    if phases:
        ranked = sorted(phases, key=lambda row: row["old"] - row["new"])
        yield Section("Phases", [_growth_table("phase", ranked, 0)], in_terminal=False)
    if packages := explanation.get("packages"):
        is_all_there_is = not (explanation["operators"] or explanation["functions"])
        yield Section("Time in each package's machine code", [_growth_table("package", packages, 3)], is_all_there_is)


def _differences(document: Document) -> Iterator[Section]:
    symptoms = filter(None, (own["symptom"] for own in (document, *document.get("later_rounds", ()))))
    rows = [
        (own["where"], own["old"] or "", own["new"] or "") for symptom in symptoms for own in symptom["differences"]
    ]
    if rows := list(dict.fromkeys(rows)):
        yield Section("Where the results differ", [Table(["where", "good", "bad"], rows)], in_terminal=False)


def _explained(explanation: Document, names: Sequence[str], is_timed: bool = True) -> Iterator[Section]:
    if settings := explanation.get("settings"):
        rows = [[row["name"], str(row["old"]), str(row["new"])] for row in settings]
        yield Section("Defaults that differ", [Table(["setting", "old", "new"], rows)])
    if found := explanation.get("findings"):
        yield Section("In the benchmark itself", finding_parts(found))
    if explanation.get("remedies"):
        yield Section(
            "Remedies, as measured" if is_timed else "Remedies, as tried",
            list((_remedies if is_timed else _cures)(explanation)),
        )
    if bundles := explanation.get("bundles") or list(filter(None, [explanation.get("bundle")])):
        title = "The bundle, if it is attached" if all(own.get("command") for own in bundles) else "To reproduce"
        yield Section(title, [part for bundle in bundles for part in _bundle(bundle, names, is_timed)])
    if notes := explanation.get("notes"):
        yield Section("Left open", notes)


def _bundle(bundle: Document, names: Sequence[str], is_timed: bool) -> Iterator[Part]:
    sizes = " and ".join(map(str, dict.fromkeys(bundle["packages"])))
    apart = f"which are {shown_ratio(bundle['ratio'])} apart" if is_timed else "a good and a bad one"
    what = count(len(bundle["tests"]), "test") if bundle.get("tests") else "the benchmark"
    yield (
        (f"For {names[bundle['culprit']]}: " if names[1:] and "culprit" in bundle else "")
        + f"{bundle['folder']}/ has {what} and two environments of {sizes} packages, {apart}. "
        + ("It needs only uv. " if bundle.get("installer") == "uv" else "")
        + "In it, run: bash run.sh"
    )
    if commits := bundle["torch_commits"]:
        yield "In PyTorch's repository, a source bisection starts with:"
        yield Verbatim("git bisect start {1} {0}".format(*commits))


def _remedies(explanation: Document) -> Iterator[Part]:
    remedies = explanation["remedies"]
    rows = [
        [
            ", ".join(r["changes"]),
            _KINDS[r["kind"]],
            r["outcome"],
            shown_ratio(r["to_old"]),
            shown_ratio(r["gain"]) or r["problem"],
        ]
        for r in remedies
    ]
    yield Table(
        ["new with", "kind", "outcome", "time over old's", "gain over new"],
        rows,
        spreads=[spread_of(r["to_old"]) for r in remedies],
    )
    if fixed := explanation["fixed"]:
        measured = f"It takes {shown_ratio(fixed['to_old'])} of old's time"
        measured += ", and was not shown to restore all of the speed." if fixed["outcome"] == "helps" else "."
        yield _fixed(fixed, measured)
    elif not any(remedy["outcome"].endswith("restores") for remedy in remedies):
        yield "None was shown to restore the speed, so there is no fixed.yml."


def _cures(explanation: Document) -> Iterator[Part]:
    words = {
        "restores": "good",
        "helps": "better, but not shown to pass",
        "little or no gain": "still bad",
        "fails": "fails otherwise",
    }
    rows = [
        [", ".join(r["changes"]), _KINDS[r["kind"]], f"{words.get(r['outcome'], r['outcome'])} {r['problem']}".strip()]
        for r in explanation["remedies"]
    ]
    yield Table(["new with", "kind", "outcome"], rows)
    fixed = explanation["fixed"]
    yield (
        _fixed(fixed, f"It is {words.get(fixed['outcome'], 'good')}.")
        if fixed
        else "None is good, so there is no fixed.yml."
    )


def _fixed(fixed: Document, outcome: str) -> str:
    moved = f" It also moves {listing(fixed['also_moved'], 5)}." if fixed["also_moved"] else ""
    removed = f" It removes {listing(fixed['removed'], 1000)}." if fixed["removed"] else ""
    return f"{fixed['file']} is the new environment with {', '.join(fixed['pins'])}. {outcome}{moved}{removed}"


def _plots(document: Document, folder: Path) -> Iterator[Section]:
    protocol = read_protocol(document.get("protocol", {}))
    blocks = [block for block in _blocks(document, folder) if block[0].protocol == protocol]
    metric = Metric(document["metric"], document.get("higher_is_better", False))
    found = plotted(blocks, metric, document["old"]["lock"], document["confidence"])
    if not found.points:
        return
    names = document.get("environments") or {lock: name for name, lock in reversed(load_names(folder).items())}
    halfway = max(document["threshold"], math.sqrt(document["slowdown"]["ratio"] or 1))
    points = [(block, ratio, names.get(lock, lock)) for block, ratio, lock in found.points]
    legend = "Each dot is one process, as a ratio to old. The drift that the processes of one round share is taken out."
    yield Section("The search", [legend, Trace(points, halfway)], False, False)
    yield from _by_release(document, folder, found)
    rows = [
        [names.get(lock, lock), shown_ratio({"ratio": s.mean, **asdict(s)}), str(len(s.samples))]
        for lock, s in found.by_lock.items()
    ]
    table = Table(["environment", "time over old's", "samples"], rows, spreads=list(found.by_lock.values()))
    legend = f"The band is a {document['confidence']:.0%} interval, from the samples that steered the search too."
    yield Section("Every sample", [legend, table], False, False)


def _blocks(document: Document, folder: Path) -> list[list[Sample]]:
    if "journal" in document:
        files = [folder / "journals" / Path(document["journal"]).name] if document["journal"] else []
    else:
        files = sorted((folder / "journals").glob("*.jsonl"), key=lambda file: (-file.stat().st_mtime, file.name))
    # A matrix over the same two environments has a journal of the same name.
    proofs = (
        proof["boundary"] or proof["near_old"] for culprit in document["culprits"] for proof in culprit["evidence"]
    )
    wanted = {document[side]["lock"] for side in ("old", "new")}.union(*(proof["locks"] for proof in proofs))
    journals = (read_blocks(file) for file in files if file.is_file())
    return next((blocks for blocks in journals if wanted <= {sample.lock for block in blocks for sample in block}), [])


def _by_release(document: Document, folder: Path, found: Levels) -> Iterator[Section]:
    remedies = (document.get("explanation") or {}).get("remedies", ())
    remedied = {remedy["lock"] for remedy in remedies if remedy["kind"] in ("build", "setting")}
    leaders = (culprit["packages"][0] for culprit in document["culprits"])
    for key in (Key(leader["manager"], leader["name"]) for leader in leaders):
        builds: dict[Package, list[Spread]] = {}
        for lock, spread in (item for item in found.by_lock.items() if item[0] not in remedied):
            with suppress(BadInput):
                own = load_lock(folder, lock)
                if (package := own.packages.get(key)) and not own.managed_by("source"):
                    builds.setdefault(package, []).append(spread)
        if len(builds) > 1:
            yield Section(f"Time by release of {key.name}", _release_parts(builds), in_terminal=False)


def _release_parts(builds: Mapping[Package, Sequence[Spread]]) -> list[Part]:
    ordered = sorted(builds, key=lambda package: package.build)
    with suppress(InvalidVersionError):
        ordered = sorted(ordered, key=lambda package: Version(package.version))
    rows, spreads = [], []
    for package in ordered:
        means = sorted(spread.mean for spread in builds[package])
        shown = "-".join(dict.fromkeys(map(times, (means[0], means[-1]))))
        shown = "at least " * any(spread.at_least for spread in builds[package]) + shown
        rows.append([f"{package.version} {package.build}".strip(), f"{shown}x", count(len(means), "environment")])
        spreads.append(
            Spread([ratio for spread in builds[package] for ratio in spread.samples], means[len(means) // 2])
        )
    legend = "Each row is one build, as a ratio to the old environment. Other packages differ between these too."
    return [legend, Table(["release and build", "time over old's", "in"], rows, spreads=spreads)]
