"""Reads an answer word for word, and holds each sentence against what was planted and against the log of processes.

It takes the text, and knows nothing of the search or of the product's own check. An environment is what its row says
it is: "new.yml with the old numpy" is new with that one package changed. A sentence about a cause, a proof or a fix
that it cannot read counts as false. It also reads the wording of release 0b8cf64, on which it has to fail.

"Its first slow release. The last fast one is 1.2" is read as: every release after 1.2 is slow, 1.2 is not, and the log
has no slow one before it. An interval may miss at its stated rate, so those are counted apart.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

from envbisect.model.lock import Key, Lock
from simulation.answers import Answered
from simulation.scenarios import Scenario
from simulation.truth import Truth

THRESHOLD = 1.05
_TRIALS = 4
_RELEASE = r"([\w.!+]+?)(?: [\w.]+)?"  # with its build, where the variant changes
_HELD = r"([\w.:-]+) (\d[\w.!+]*)(?![\w.!+]| changes)"
_SLOW, _FAST = "(?:slow|bad)", "(?:fast|good)"
_HAS = rf"(?:; new\.yml has {_RELEASE})?"
# These tell what was done, or are hedged estimates.
_NO_CLAIM = re.compile(
    r"It accounts for|It causes:| |They are tied together|Not cleared:|It includes|In the closest pair|\[\d+\] |"
    r"Inconclusive: no change could|Nothing else could change|The closest two also|In new\.yml, .* already been|"
    r"These steps were not tried|None was found|The search for remedies|They are |That is |\S+x \("
)
Rule = Callable[..., Iterator[str]]  # takes the reader and the groups of its pattern, and gives why they are false
_RULES: list[tuple[str, re.Pattern[str], Rule]] = []


class Falsehood(NamedTuple):
    about: str  # the verdict, the cause, the boundary, the proof or the fix
    sentence: str
    why: str


@dataclass
class Reading:
    sentences: int = 0
    false: list[Falsehood] = field(default_factory=list)
    intervals: int = 0
    missed: int = 0


def read(scenario: Scenario, answered: Answered) -> Reading:
    return _Reader(Truth(scenario), answered).read()


def _rule(about: str, pattern: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        _RULES.append((about, re.compile(pattern), rule))
        return rule

    return add


class _Reader:
    def __init__(self, truth: Truth, answered: Answered) -> None:
        self.truth, self.log, self.document, self.found = truth, answered.log, answered.document, Reading()
        self.rows: Sequence[Mapping[str, Any]] = self.document["answer"]
        self.keys = {key.name: key for lock in (truth.old, truth.new, *self.log) for key in lock.packages}
        notes = (re.fullmatch(r"\[(\d+)\] (.*)\.", row["text"]) for row in self.rows)
        self.footnotes = {note[1]: note[2].split(", ") for note in notes if note}
        self.first, self.later = truth, iter(self.document.get("later_rounds", ()))
        self.causes = iter(self._causes())
        self.named: Sequence[Mapping[str, Any]] = ()  # the packages of the culprit that is being read
        self.leader, self.is_hedged, self.value = Key("conda", ""), False, ""
        self.pins: dict[Key, str | None] = {}

    def _causes(self) -> Iterator[tuple[str, Sequence[Mapping[str, Any]]]]:
        for culprit in self.document["culprits"]:
            yield from ((proof["package"].rpartition(":")[2], culprit["packages"]) for proof in culprit["evidence"])

    def read(self) -> Reading:
        for row in self.rows:
            sentence, self.value = f"{row['label']}: {row['text']}", row["value"]
            rules = ((about, rule, found) for about, pattern, rule in _RULES if (found := pattern.fullmatch(sentence)))
            if chosen := next(rules, None):
                about, rule, found = chosen
                self._note(about, f"{sentence}   {self.value}".strip(), rule(self, *found.groups()))
            elif row["label"] in ("Cause", "Proof", "Fix") and not _NO_CLAIM.match(row["text"]):
                self._note(row["label"].lower(), sentence, iter(["it cannot be read"]))
        self.truth = self.first
        for package in (package for culprit in self.document["culprits"] for package in culprit["packages"]):
            sentence = "JSON: {name} {last_fast} -> {first_slow}, untested {untested}".format(**package)
            self._note("boundary", sentence, self._in_json(package))
        return self.found

    def _note(self, about: str, sentence: str, reasons: Iterator[str]) -> None:
        self.found.sentences += 1
        self.found.false += [Falsehood(about, sentence, why) for why in list(reasons)[:1]]

    def _key(self, name: str) -> Key:
        return self.keys[name.rpartition(":")[2]]

    # The verdict.

    @_rule("verdict", r": new\.yml (?:is .* slower than|fails, and|gives other results than) old\.yml.*")
    def _is_worse(self) -> Iterator[str]:
        if not self.truth.is_worse(self.truth.old, self.truth.new):
            yield "new is no worse"

    @_rule("verdict", r": (?:No slowdown|Not reproduced).*")
    def _all_clear(self) -> Iterator[str]:
        if self.truth.faults or self.truth.scenario.flaky:
            yield "new is worse"

    @_rule("proof", r"Proof: new\.yml takes .* the time of old\.yml .*")
    def _is_faster(self) -> Iterator[str]:
        if not (self.truth.is_worse(self.truth.new, self.truth.old) or self.truth.scenario.course.shape == "chunks"):
            yield "new is no faster"

    @_rule("verdict", r"Then: With (.*), new\.yml (?:still fails|still gives other results|is still).*")
    def _is_still_worse(self, held: str) -> Iterator[str]:
        lock = self._next_round()
        if (
            self.first.works(lock)
            and not self.first.scenario.crash_rate
            and not self.first.is_worse(self.first.old, lock)
        ):
            yield "it is as old"
        if any(
            _release_in(lock, self._key(name)) != release for name, release in re.findall(r"(\S+) (\d[^\s,]*)", held)
        ):
            yield "it holds other releases"

    def _next_round(self) -> Lock:
        told = next(self.later)
        failures = told["symptom"]["failures"] if told["symptom"] else []
        self.truth = self.first.about(failures[0]["text"]) if failures else self.first
        return next(lock for lock in self.log if lock.id == told["lock"])

    # The cause.

    @_rule("cause", r"Cause: (.*) together\. Undoing (?:either|any one) is enough\.")
    def _together(self, names: str) -> Iterator[str]:
        group_of = self.truth.scenario.pair.group_of
        meant = [
            group_of[self._key(name.split()[0])] if "tied" in name else {self._key(name)}
            for name in names.split(" and ")
        ]
        if not any(set(keys) in self.truth.together for keys in product(*meant)):
            yield "those were not planted together"

    @_rule("cause", r"Cause: Inconclusive: no one change (?:causes it|could be confirmed)\..*")
    def _is_spread(self) -> Iterator[str]:
        if len(self.truth.faults) < 2:
            yield "one change causes it"

    @_rule("cause", r"Cause: One of \d+ packages that could not be separated\. The likeliest: .*")
    def _one_of(self) -> Iterator[str]:
        self._begin_a_cause(is_hedged=True)
        if not any(map(self._holds_a_step, self.named)):
            yield "none of them has a fault between those releases"

    def _begin_a_cause(self, is_hedged: bool = False) -> None:
        name, self.named = next(self.causes)
        self.leader, self.is_hedged = self._key(name), is_hedged

    def _holds_a_step(self, package: Mapping[str, Any]) -> bool:
        before, after = (
            self.truth.extent(self._key(package["name"]), package[side], package[f"{side}_build"] or "")
            for side in ("last_fast", "first_slow")
        )
        return before < after

    @_rule(
        "boundary", rf"Cause: (\S+) {_RELEASE}, its first {_SLOW} release\. The last {_FAST} one is {_RELEASE}{_HAS}\."
    )
    def _first_and_last(self, name: str, slow: str, fast: str, has: str | None) -> Iterator[str]:
        yield from self._first_after(name, slow, fast, has)
        yield from self._last_and_first(fast, slow)

    @_rule("boundary", rf"Cause: Last {_FAST} {_RELEASE}, first {_SLOW} {_RELEASE}\.")
    def _last_and_first(self, fast: str, slow: str) -> Iterator[str]:
        key, truth = self.leader, self.truth
        releases = truth.releases(key)
        if fast not in releases or slow not in releases:
            yield "that is not between the ends"
        elif not self.is_hedged and fast != slow:
            at = releases.index(fast)
            if truth.extent(key, fast) or not truth.extent(key, slow) or releases[at + 1] != slow:
                yield "the fault begins in another release"
            if not all(truth.extent(key, release) for release in releases[at + 1 :]):
                yield "a later release is fast"
            ran = {lock.packages[key].version for lock in self.log if key in lock.packages and self._ran(lock)}
            if any(truth.extent(key, release) for release in releases[:at] if release in ran):
                yield "the log has an earlier release that is slow"

    @_rule("boundary", rf"Cause: (\S+) {_RELEASE}, its first {_SLOW} release after {_RELEASE}{_HAS}\.")
    def _first_after(self, name: str, slow: str, fast: str, has: str | None) -> Iterator[str]:
        yield from self._stretch(name, fast, slow, has)
        releases = self.truth.releases(self._key(name))
        if fast in releases and releases[releases.index(fast) + 1 :][:1] != [slow]:
            yield "there are releases between them"

    @_rule("boundary", rf"Cause: (\S+), over several releases\. The largest step.* is {_RELEASE} -> {_RELEASE}\.")
    def _gradual(self, name: str, fast: str, slow: str) -> Iterator[str]:
        yield from self._stretch(name, fast, slow, None)
        if not self.truth.faults.get(self.leader, None) or not self.truth.faults[self.leader].releases[1:]:
            yield "it comes in one release"

    @_rule("cause", r"Cause: The build of (\S+), not its version: (\S+) is .* built as (.*), and .* built as (.*)\.")
    def _build(self, name: str, release: str, fast: str, slow: str) -> Iterator[str]:
        self._begin_a_cause()
        before, after = (self.truth.extent(self._key(name), release, build.strip("'")) for build in (fast, slow))
        if before >= after:
            yield "those builds are alike"

    @_rule("cause", r"Cause: (?:The variable (\S+), .*|(\S+) \S+, which old\.yml does not have\.)")
    def _added(self, *names: str | None) -> Iterator[str]:
        self._begin_a_cause()
        key = self._key(next(filter(None, names)))
        if key not in self.truth.faults or key in self.truth.old.packages:
            yield "it is innocent, or old has it"

    @_rule("boundary", rf"Cause: (\S+) {_RELEASE} -> {_RELEASE}{_HAS}\.(?: [A-Z].*)?")
    def _stretch(self, name: str, fast: str, slow: str, has: str | None) -> Iterator[str]:
        self._begin_a_cause()
        key = self._key(name)
        if not {fast, slow} <= set(self.truth.releases(key)):
            yield "that is not between the ends"
        if not any(self._holds_a_step({**p, "last_fast": fast, "first_slow": slow}) for p in self._listed(key)):
            yield "it has no fault between those releases"
        if has and has != self.truth.new.packages[key].version:
            yield "new has another release"

    def _listed(self, key: Key) -> list[Mapping[str, Any]]:
        return [package for package in self.named if package["name"] == key.name]

    @_rule("boundary", rf"Cause: Another step, {_RELEASE} -> {_RELEASE}: .*")
    def _another_step(self, fast: str, slow: str) -> Iterator[str]:
        if not self.is_hedged and self.truth.extent(self.leader, fast) >= self.truth.extent(self.leader, slow):
            yield "there is no step"

    @_rule("boundary", r"Cause: (?:It may have begun in a release|These later releases were not run).*: (.*)\.")
    def _untested(self, listed: str) -> Iterator[str]:
        key, releases = self.leader, re.sub(r" and \d+ more", "", listed).split(", ")
        if not set(releases) <= set(self.truth.releases(key)[1:-1]):
            yield "one is an end, or lies beyond the ends"
        if any(
            key in lock.packages and lock.packages[key].version in releases and self._ran(lock) for lock in self.log
        ):
            yield "the log has one of them"

    @_rule("boundary", r"Cause: Between the two environments: (\S+) (\S+).* -> (\S+).*\.")
    def _at_the_ends(self, name: str, *shown: str) -> Iterator[str]:
        for end, release in zip((self.truth.old, self.truth.new), shown, strict=True):
            package = end.packages.get(self._key(name))
            if release.strip("'") not in ([package.version] if package else ["(absent)", "(unset)"]):
                yield "an end has another release"

    def _in_json(self, package: Mapping[str, Any]) -> Iterator[str]:
        key = self._key(package["name"])
        if package["old"] and package["new"]:
            named = {package["last_fast"], package["first_slow"], *package["untested"]} - {None}
            is_own = key.name in (proof["package"] for c in self.document["culprits"] for proof in c["evidence"])
            if not (named if is_own else named - set(package["untested"])) <= set(self.truth.releases(key)):
                yield "that is not between the ends"

    @_rule("cause", r"Proof: These move with it, and were cleared .*: (.*)\.")
    def _cleared(self, _: str) -> Iterator[str]:
        proofs = (proof for culprit in self.document["culprits"] for proof in culprit["evidence"])
        own = (proof for proof in proofs if self._key(proof["package"]) == self.leader)
        if any(self._key(name) in self.truth.faults for proof in own for name in proof["cleared"]):
            yield "one of them is guilty"

    @_rule("cause", r"Note: Another culprit causes .* too, so undoing only one of them gains nothing\.")
    def _masked(self) -> Iterator[str]:
        if self.truth.is_worse(self.truth.new.taking([self.leader], self.truth.old), self.truth.new):
            yield "it gains something"

    @_rule("cause", r"Search:   (?:With t|T)he change to (\S+) (?:needs the change|and without the one) to (\S+), .*")
    def _need(self, one: str, other: str) -> Iterator[str]:
        if not self.truth.needs(self._key(one), self._key(other)):
            yield "no such need was planted"

    # The proof.

    @_rule("proof", r"Proof: (old|new)\.yml (with.*?)(?:, given (.*))?")
    def _from_an_end(self, side: str, changed: str, given: str | None) -> Iterator[str]:
        end, other = (self.truth.old, self.truth.new) if side == "old" else (self.truth.new, self.truth.old)
        if again := re.search(r" \(in place of (.*)\)", changed):
            changed, given = changed.replace(again[0], ""), f"{again[1]}, {given or ''}"
        if given == "the rest":
            given = ", ".join(p["name"] for p in self.named if p["name"] not in changed.split())
        meant = [(a, b) for a in self._made(end, given or "", other) for b in self._made(a, changed, other)]
        before, after = next(
            (pair for pair in meant if all(lock in self.log for lock in pair)), (meant or [(end, end)])[0]
        )
        pair = (before, after) if side == "old" else (after, before)
        if "works in" in self.value.partition(";")[0] and not self.truth.works(after):
            yield "that environment fails"
        yield from self._compared(*pair, is_undone=side == "new")
        if re.search(r"(no slower than|as fast as) old", self.value) and self.truth.ratio(other, after) > THRESHOLD:
            yield "it is slower than old"

    def _made(self, lock: Lock, phrase: str, other: Lock) -> list[Lock]:
        """A package that is named with a release may be any build of that."""
        phrase = re.sub(r"\d+ (?:more changes|others) \[(\d+)\]", lambda m: ", ".join(self.footnotes[m[1]]), phrase)
        held = {self._key(name): release for name, release in re.findall(_HELD, phrase)}
        base = lock.taking(self._names(re.sub(_HELD, "", phrase)), other)
        having = (own for own in self.log if all(_release_in(own, key) == held[key] for key in held))
        return list(dict.fromkeys(base.taking(held, own) for own in having)) if held else [base]

    def _names(self, phrase: str) -> list[Key]:
        if re.fullmatch(r"with these \d+ changes|without them", phrase):
            return [self._key(package["name"]) for package in self.named]
        words = phrase.replace(",", " ").split()
        return [
            self._key(word) for word in words if word not in ("with", "without", "the", "old", "new", "and", "or", "no")
        ]

    @_rule(
        "proof", r"Proof: (?:only )?(?:the build of )?(\S+) (?:changed|(\S+) in place of (\S+))(?:, and .* \[(\d+)\])?"
    )
    def _across(self, name: str, slow: str | None, fast: str | None, footnote: str | None) -> Iterator[str]:
        keys = {self._key(p["name"]) for p in self.named} if name == "these" else {self._key(name)}
        keys |= {self._key(change.split()[0]) for change in self.footnotes.get(footnote or "", ())}

        def holding(release: str | None) -> list[Lock]:
            return [lock for lock in self.log if not release or _release_in(lock, self._key(name)) == release]

        pairs = (pair for pair in product(holding(fast), holding(slow)) if _differing(*pair) == keys)
        reasons = [list(self._compared(*pair, counts=False)) for pair in pairs]
        yield from min(reasons, key=len, default=["no two environments that ran differ in just that"])

    def _compared(self, fast: Lock, slow: Lock, is_undone: bool = False, counts: bool = True) -> Iterator[str]:
        if not self.truth.is_worse(fast, slow):
            yield "that change makes no such difference"
        if fast not in self.log or slow not in self.log:
            yield "no such environment ran"
            return
        tallies = re.findall(r"([a-z ]+) in (\d+) of (\d+) runs?", self.value)
        for lock, (word, some, of) in zip((fast, slow) if is_undone else (slow, fast), tallies, strict=False):
            if self.truth.find == "failure" and not self._has_counted(lock, word.strip(), int(some), int(of)):
                yield "the log has other counts"
            if word.strip() == "old results" and self.truth.culprits_in(lock):
                yield "its results are not old's"
            if word.strip() == "new results" and self.truth.culprits_in(lock) != self.truth.culprits_in(self.truth.new):
                yield "its results are not new's"
        if counts:
            self._interval(self.value, self.truth.ratio(fast, slow))

    def _has_counted(self, lock: Lock, word: str, some: int, of: int) -> bool:
        """Some of an end's first runs only choose how far the others go, and may be left out."""
        problems = [sample.problem for sample in self.log[lock]]
        runs = [
            not own if word == "works" else bool(own) and (self.truth.error in own) == (word == "fails")
            for own in problems
        ]
        runs = [self.truth.error not in own for own in problems] if word.startswith("is free") else runs
        ends = {self.truth.old.id, self.truth.new.id, *(own["lock"] for own in self.document.get("later_rounds", ()))}
        is_the_fix = any(own["lock"] == lock.id for own in (self.document["explanation"] or {}).get("remedies", ())[:1])
        trials = runs[:_TRIALS] if lock.id in ends or is_the_fix else []
        return of <= len(runs) and any(sum(runs) - sum(out) == some for out in combinations(trials, len(runs) - of))

    def _interval(self, text: str, true: float) -> None:
        """Only where the planted ratio is that of every step."""
        scenario = self.truth.scenario
        found = re.search(r"\((?:at least ([\d.]+)x|(?:95% interval )?([\d.]+)-([\d.]+))", text)
        if found and scenario.course.shape == "steady" and not scenario.warm_up:
            self.found.intervals += 1
            if not float(found[1] or found[2]) - 0.005 <= true <= float(found[3] or "inf") + 0.005:
                self.found.missed += 1

    def _ran(self, lock: Lock) -> bool:
        return any(sample.outcome != "broken" or self.truth.error in sample.problem for sample in self.log[lock])

    # The fix.

    @_rule("fix", r"Fix: (?:Run|Before you run it|In new\.yml, .*|Remove this package.*|Make the environment with):")
    def _step(self) -> Iterator[str]:
        found = re.fullmatch(
            r"(?:- |\w+ install '?|export |unset )?(?:\S+/)?([\w.-]+?)(?:==?|: \"|-(?=\d)| @ .*|$)([\w.!+]*).*",
            self.value,
        )
        if found is None:
            yield "it cannot be read"
        else:
            self.pins[self._key(found[1])] = found[2] or None

    @_rule("fix", r"Fix: (?:Tested|Measured)(?: with (\d+) more changes?)?: (.*?)\.(?: It keeps (.*)\.)?")
    def _tried(self, more: str | None, outcome: str, keeps: str | None) -> Iterator[str]:
        self.truth = self.first
        new, pins = self.truth.new, self.pins
        stated = (
            row["text"] for row in self.rows if row["label"] == "Fix" and re.match("They are|That is", row["text"])
        )
        named = {self._key(name) for text in stated for name in re.findall(r"(?:are|is|,) (\S+) [^,]*->", text)}

        def is_meant(lock: Lock) -> bool:
            others = _differing(new, lock) - pins.keys()
            is_pinned = all(release in (None, _release_in(lock, key)) for key, release in pins.items())
            return lock != new and is_pinned and named <= others and len(others) == int(more or 0)

        printed = new.taking(pins, None)
        meant = list(filter(is_meant, self.log))
        reasons = [list(self._cures(lock, outcome, keeps)) for lock in meant]
        for lock in meant[:1]:
            self._interval(outcome, self.truth.ratio(self.truth.old, lock))
        if not reasons and outcome == "it works" and not more and self.truth.scenario.hidden_in(printed):
            yield "as printed, it fails"
        yield from min(reasons, key=len, default=["no such environment ran"])

    def _cures(self, lock: Lock, outcome: str, keeps: str | None) -> Iterator[str]:
        truth = self.truth
        if not truth.is_worse(lock, truth.new):
            yield "it gains nothing"
        if outcome.startswith(("it works", "the results are those")) and not truth.works(lock):
            yield "it is not as old"
        if outcome == "it works" and any(sample.outcome != "ok" for sample in self.log[lock]):
            yield "the log has a failure of it"
        if outcome.startswith("only a part") and not truth.culprits_in(lock):
            yield "all of it is gone"
        if "and no slower than old" in outcome and truth.ratio(truth.old, lock) > THRESHOLD:
            yield "it is slower than old"
        if "and still" in outcome and truth.ratio(truth.old, lock) <= 1:
            yield "it is no slower than old"
        if share := re.match(r"(\d+) of the (\d+) changes(?:, among them )?", keeps or ""):
            upgrade, keeps = _differing(truth.old, truth.new), (keeps or "")[share.end() :]
            as_new, as_old = upgrade - _differing(lock, truth.new), upgrade - _differing(lock, truth.old)
            if int(share[2]) != len(upgrade) or not len(as_new) <= int(share[1]) <= len(upgrade - as_old):
                yield "it keeps another number of changes"
        kept = re.findall(r"([\w.-]+) ([\w.!+]+)(?:,|$)", keeps or "")
        if any(_release_in(lock, self._key(name)) != release for name, release in kept):
            yield "it does not keep that"


def _release_in(lock: Lock, key: Key) -> str | None:
    return lock.packages[key].version if key in lock.packages else None


def _differing(one: Lock, other: Lock) -> set[Key]:
    ids = [{(key, package.id) for key, package in lock.packages.items()} for lock in (one, other)]
    return {key for key, _ in ids[0] ^ ids[1]}
