"""Seeded histories from ours 1.0 to 1.1, each with one planted cause."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulation.judge import Mark
from simulation.repositories import MODULES, Generated, Settings

# What is planted, and what takes it back.
IN_PYTHON: Mapping[str, tuple[Settings, Settings]] = {
    "a line of Python": ({"python": 5}, {"python": 1}),
    "a deleted file": ({"has_override": False}, {"has_override": True}),
    "a data file": ({"data": 5}, {"data": 1}),
}
COMPILED: Mapping[str, tuple[Settings, Settings]] = {
    "compiled code": ({"compiled": 5}, {"compiled": 1}),
    "an included file": ({"included": 5}, {"included": 1}),
    "compiled code with a twin": ({"compiled": 5}, {"compiled": 1}),
}
OTHERS = ("a merge itself", "a missing fix", "the packaging")
KINDS = (*IN_PYTHON, *COMPILED, *OTHERS)
_TAGS = ("v{}", "{}", "ours-{}", "release/{}.0", "v{}.00")


@dataclass(frozen=True)
class Planted:
    kind: str
    outcome: str
    sha: str = ""

    def mark(self, package: Mapping[str, Any]) -> Mark:
        """Of a package in an answer. A range that holds the commit is inconclusive."""
        commit, outcome = package["commit"], package["history"]["outcome"]
        if commit and commit["untested"]:
            return "inconclusive" if self.sha in (commit["sha"], *commit["untested"]) else "wrong"
        if outcome not in ("commit", "missing fix", "packaging"):
            return "inconclusive"
        return "right" if (outcome, commit["sha"] if commit else "") == (self.outcome, self.sha) else "wrong"


class _Writer:
    def __init__(self, rng: random.Random, **first: Any) -> None:
        self.rng, self.history = rng, Generated()
        self.main = [self.history.commit(**first)]

    def filler(self) -> Settings:
        rng = self.rng
        name = rng.choice([f"ours/m{rng.randrange(MODULES)}.py", "docs/guide.md", "tests/test_all.py"])
        name = f"ours/extra{rng.randrange(3)}.py" if rng.random() < 0.1 else name
        return {name: "" if "extra" in name and rng.random() < 0.5 else f"NUMBER = {rng.randrange(10**6)}\n"}

    def add(self, changes: Settings) -> int:
        self.main.append(self.history.commit(self.main[-1], **changes))
        return self.main[-1]

    def merge(self, changes: Settings, beside: Settings | None = None, since: int = 0) -> int:
        """A branch with the changes among others. Returns their commit. Main may be merged into it on the way."""
        rng, history = self.rng, self.history
        tip, all_changes = self.main[max(since, len(self.main) - rng.randint(1, 4))], dict[str, Any]()
        steps = [changes, *(self.filler() for _ in range(rng.randint(0, 5)))]
        rng.shuffle(steps)
        own = 0
        for step in steps:
            tip, all_changes = history.commit(tip, **step), {**all_changes, **step}
            own = tip if step is changes else own
            if not beside and rng.random() < 0.15:
                tip = history.commit(tip, self.add(self.filler()), **{**history.settings[self.main[-1]], **all_changes})
        self.add(beside or self.filler())
        self.main.append(history.commit(self.main[-1], tip, subject=f"Merge pull request #{tip}", **all_changes))
        return own

    def fill(self, least: int, most: int) -> None:
        since = len(self.main) - 1  # a branch from before would lack what has been planted
        for _ in range(self.rng.randint(least, most)):
            self.merge(self.filler(), since=since) if self.rng.random() < 0.1 else self.add(self.filler())

    def stretch(self, changes: Settings, undoing: Settings) -> None:
        self.add(changes)
        self.fill(0, 12)
        self.add(undoing)


def generate(seed: int, folder: Path, kind: str = "") -> Planted:
    """Writes repository/ and wheels/ into the folder."""
    rng = random.Random(seed)
    kind = kind or rng.choices(KINDS, [4, 2, 1, 2, 1, 2, 1, 1, 1])[0]
    is_compiled = kind in COMPILED or rng.random() < 0.2
    first = {"root": rng.choice(["", "src/"]), "compiled": 1 if is_compiled else None}
    writer = _Writer(rng, **first, python=5 if kind == "a missing fix" else 1)
    history = writer.history
    writer.fill(0, 3)
    is_on_a_branch = kind == "a missing fix" or rng.random() < 0.3
    if is_on_a_branch:
        good = history.commit(history.commit(writer.main[-1], python=1, **writer.filler()), version="1.0")
    else:
        good = writer.add({"version": "1.0"})

    fault, cure = {**IN_PYTHON, **COMPILED}.get(kind, ({}, {}))
    breaks = "does_not_compile" if kind in COMPILED else "does_not_import"
    events: list[Callable[[], object]] = []
    events += [lambda: writer.stretch({breaks: True}, {breaks: False})] * (rng.random() < 0.4)
    events += [lambda: writer.add({"root": "" if first["root"] else "src/"})] * (rng.random() < 0.3)
    if is_on_a_branch and kind != "a missing fix" and rng.random() < 0.5:
        events.append(lambda: writer.main.append(history.commit(writer.main[-1], good, subject="Merge 1.0")))
    rng.shuffle(events)
    before = rng.randint(0, len(events))
    for event in events[:before]:
        writer.fill(0, 15)
        event()
    if fault and rng.random() < 0.3:  # it lands, is reverted, and lands again
        writer.fill(0, 15)
        writer.stretch(fault, cure)
    writer.fill(0, 30)
    culprit = 0
    if kind == "a merge itself":
        writer.merge({"left": 1}, beside={"right": 1}, since=len(writer.main) - 1)
        culprit = writer.main[-1]
    elif fault:
        culprit = writer.merge(fault, since=len(writer.main) - 1) if rng.random() < 0.35 else writer.add(fault)
    if kind == "compiled code with a twin":  # over the bad release, Python files from before the new name use the twin
        events += [lambda: writer.add({"symbol": "second"}), lambda: writer.add({"twin": 5})][: rng.randint(1, 2)]
    for event in rng.sample(events[before:], len(events[before:])):
        writer.fill(0, 15)
        event()
    writer.fill(0, 30)
    bad = writer.add({"version": "1.1"})
    writer.fill(0, 3)
    tag = rng.choice(_TAGS)
    history.write(folder / "repository", writer.main[-1], {tag.format("1.0"): good, tag.format("1.1"): bad})
    history.release(good, folder / "wheels")
    patched = rng.choice(["python", "data"] + ["compiled"] * is_compiled)
    history.release(bad, folder / "wheels", **({patched: 5} if kind == "the packaging" else {}))
    outcome = {"a missing fix": "missing fix", "the packaging": "packaging"}.get(kind, "commit")
    return Planted(kind, outcome, history.shas.get(culprit, ""))
