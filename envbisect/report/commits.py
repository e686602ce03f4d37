"""A culprit's commit, for people and for programs."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from envbisect.commands.bisect.run import Result
from envbisect.experiment.sorting import Sorting
from envbisect.explain.commits.run import has_commits
from envbisect.explain.commits.traced import Later, Traced
from envbisect.model.changes import changes_between
from envbisect.model.commits import Commit, is_compiled
from envbisect.report.answer import Line
from envbisect.report.proof import Proof
from envbisect.report.words import count, estimate_json, listing
from envbisect.search.commits import Found
from envbisect.search.verdict import Cause, Culprit
from envbisect.store.origins import Link, comparison

_SHORT = 9  # digits of a commit
_LONGEST_SUBJECT = 200
_PULL_REQUEST = re.compile(r"\(#(\d+)\)\s*$|\AMerge pull request #(\d+)")
_RESOLVED = re.compile(r"(?m)^Pull[ -]Request(?: resolved|-resolved)?: \S+/pull/(\d+)")


def traced_json(traced: Traced | None) -> dict[str, Any]:
    if traced is None:
        return {"commit": None, "history": None}
    found = traced.found
    history = {
        "outcome": traced.outcome,
        "why": traced.why or None,
        "repository": traced.web or None,
        **{side: asdict(traced.ends[at]) if traced.ends else None for at, side in enumerate(("good", "bad"))},
        "commits": max(0, len(traced.row) - 1),
        "merge_base": found.commit.sha if found and found.is_a_fork else None,
        "seconds": round(traced.seconds, 1),
        "patches": list(traced.patches),
        "newest": traced.newest and asdict(traced.newest),
        "head": traced.head and asdict(traced.head),
    }
    return {"commit": _commit(traced, found) if found and not found.is_a_fork else None, "history": history}


def _commit(traced: Traced, found: Found) -> dict[str, Any]:
    commit = found.commit
    return {
        "sha": commit.sha,
        "parent": found.parent.sha,
        "subject": commit.subject,
        "author": commit.author,
        "date": commit.date,
        "url": f"{traced.web}/commit/{commit.sha}" if traced.web else None,
        "how": found.ways[-1].how,
        "untested": [own.sha for own in found.untested],
        "pull_request": _pull_request(found),
        "ran": [*traced.ran, *traced.imported],
        "is_partial": traced.is_partial,
        **estimate_json(found.comparison.estimate),
    }


def _pull_request(found: Found) -> int | None:
    for commit in () if found.untested else (found.commit, *found.merges):
        if told := _PULL_REQUEST.search(commit.subject) or _RESOLVED.search(commit.body):
            return int(told[told.lastindex or 0][:12])
    return None


def commit_links(result: Result) -> Iterator[Link]:
    for traced in (own for own in result.traced.values() if own.web and own.ends):
        name, found = traced.key.name, traced.found
        if found and not (found.untested or found.is_a_fork):
            yield Link(f"The commit {_short(found.commit)} of {name}", f"{traced.web}/commit/{found.commit.sha}")
            if (number := _pull_request(found)) and traced.web.startswith("https://github.com/"):
                yield Link(f"Pull request {number} of {name}", f"{traced.web}/pull/{number}")
        yield comparison(traced.web, name, [end.version for end in traced.ends], [end.ref for end in traced.ends])


def commit_lines(result: Result) -> Iterator[Line]:
    untraced = []
    owned = [(own, culprit) for own in result.rounds for culprit in own.verdict.culprits]
    for number, (own, culprit) in enumerate(owned):
        for cause in culprit.causes:
            if traced := result.traced.get(cause.closest.pair):
                yield from _Rows(own, culprit, cause, traced, _bundle(result, number)).lines()
            elif has_commits(cause):
                untraced.append(cause)
            elif result.hints.to_commit:
                why = "it is run as it is installed" if cause.closest.pair.slow.image else "its two sides have no tags"
                yield Line("Commit", f"None was sought for {cause.leader.change.key.name}, since {why} to go between.")
    options = result.options
    if untraced and options.command_line and not (result.hints.to_commit or "--apply" in options.command_line):
        yield Line("Commit", f"To go on to it: {options.again_with('--to-commit')}")


def _bundle(result: Result, number: int) -> str:
    bundles = result.explanation.bundles if result.explanation else ()
    bundle = bundles[number].bundle if bundles[number:] else None
    return os.path.abspath(result.options.out / bundle.folder) if bundle else ""


def _short(commit: Commit) -> str:
    return commit.sha[:_SHORT]


def _plain(text: str) -> str:
    """One line, whatever a repository holds."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_SUBJECT]


class _Rows:
    def __init__(self, result: Result, culprit: Culprit, cause: Cause, traced: Traced, bundle: str) -> None:
        self.result, self.culprit, self.cause, self.traced, self.bundle = result, culprit, cause, traced, bundle
        self.name = traced.key.name

    def lines(self) -> Iterator[Line]:
        traced = self.traced
        if (found := traced.found) is None:
            yield from (Line("Commit", text) for text in self._without_one())
        else:
            yield from (Line("Commit", text) for text in self._named(found))
            yield Line("Commit", self._proof(found), self._effect(found))
            yield from (Line("Commit", text) for text in self._limits(found))
        yield from self._by_hand()
        if later := [self._later(own) for own in (traced.newest, traced.head) if own]:
            yield Line("Commit", " ".join(later))
        yield from (Line("Commit", note) for note in traced.notes)

    def _named(self, found: Found) -> Iterator[str]:
        commit, traced = found.commit, self.traced
        if found.is_a_fork:
            good, bad = (end.version for end in traced.ends)
            yield f"None broke {self.name}: {good} has a fix that the branch of {bad} lacks."
            yield f"Where the two part, at {_short(commit)} of {commit.date[:10]}, it is bad already."
        elif found.untested:
            shas = listing(map(_short, (*found.untested, commit)), 6)
            yield f"One of {len(found.untested) + 1} commits of {self.name}, of which only the last has run: {shas}."
        else:
            pull = f", pull request #{number}" if (number := _pull_request(found)) else ""
            yield f"{self.name} {_short(commit)}: {_plain(commit.subject)}"
            yield f"By {_plain(commit.author)}, {commit.date[:10]}{pull}." + self._files()
            if len(commit.parents) > 1:
                yield "It is a merge, and none of the commits that it brings could be blamed alone."

    def _files(self) -> str:
        traced = self.traced
        text = f" It changes {count(len(traced.changed), 'file')}"
        if used := listing(map(_plain, traced.ran or traced.imported), 4):
            text += f", of which the workload {'runs' if traced.ran else 'imports'} {used}"
        compiled = [_plain(path) for path in traced.changed if is_compiled(path)]
        return f"{text}. Compiled: {listing(compiled, 4)}." if compiled else f"{text}."

    def _proof(self, found: Found) -> str:
        way = found.ways[-1]
        bases = [own.release.packages[self.traced.key].version for own in found.ways if own.how == "overlay"]
        how = "both built" if way.how == "build" else f"as Python files over {' and over '.join(dict.fromkeys(bases))}"
        is_its_parent = found.parent.sha in found.commit.parents and not found.untested
        before = "its parent" if is_its_parent else "the last good one"
        return f"Against {before}, {_short(found.parent)}, {how}:"

    def _effect(self, found: Found) -> str:
        return Proof(self.result).effect(found.comparison)

    def _limits(self, found: Found) -> Iterator[str]:
        if self.traced.is_partial:
            comparer = self.result.comparer
            failures = comparer.failures_across(found.comparison.pair) if isinstance(comparer, Sorting) else []
            which = f": {listing((failure.name or failure.text for failure in failures), 3)}" if failures else ""
            yield f"It brings only a part of what the release does{which}. Other commits add to it."
        if not found.ways[-1].is_exact and not found.ways[1:]:
            kept = (
                "what that release's build has made"
                if found.ways[-1].how == "overlay"
                else "what an earlier build left"
            )
            yield f"That holds with {kept}. No other way to run the two commits worked."

    def _without_one(self) -> Iterator[str]:
        traced = self.traced
        if traced.outcome == "packaging":
            others = [key.name for key in changes_between(*self.cause.closest.pair) if key != traced.key]
            moved = f", or in {listing(others, 3)}, which changed with it" if others else ""
            yield f"None: the cause is in how {self.name} was packaged{moved}. {traced.why}"
            if traced.patches:
                yield f"conda's recipe has these patches: {listing(map(_plain, traced.patches))}."
            if traced.unlike_its_tag:
                files = listing(map(_plain, traced.unlike_its_tag), 4)
                yield f"These files of {traced.ends[1].version} are not as in its tag: {files}."
        elif traced.ends:
            good, bad = (end.tag or end.sha[:_SHORT] for end in traced.ends)
            compiled = sum(any(map(is_compiled, commit.files)) for commit in traced.row[1:])
            among = f", of which {compiled} change compiled code" if compiled else ""
            yield f"Not found for {self.name}. {traced.why}".strip()
            yield f"From {good} to {bad} there are {count(len(traced.row) - 1, 'commit')}{among}."
        elif traced.why:
            yield f"Not found for {self.name}. {traced.why}"

    def _by_hand(self) -> Iterator[Line]:
        traced, found = self.traced, self.traced.found
        if not traced.ends or traced.outcome in ("packaging", "missing fix") or (found and not found.untested):
            return
        good, bad = (found.parent.sha, found.commit.sha) if found else (end.sha for end in traced.ends)
        commands = [f"git bisect start {bad[:12]} {good[:12]}"]
        if self.bundle and self.cause is self.culprit.causes[0]:
            inner = ["env", f"ENVBISECT_PROJECT=./{traced.project}"] if traced.project else []
            commands.append(shlex.join(["git", "bisect", "run", *inner, "bash", f"{self.bundle}/run.sh", "--bisect"]))
        yield Line("Commit", "To go on by hand, in a clone:", "\n".join(commands))

    def _later(self, later: Later) -> str:
        bad = "still has it" if self.result.options.criterion.symptom_name != "difference" else "differs too"
        state = {"bad": bad, "good": "is good again", "unclear": "is neither", "does not run": "could not be run here"}
        if not later.sha:
            return f"The newest release, {later.name}, {state[later.state]}."
        over = f" with the compiled code of {later.over}" if later.over and later.state != "does not run" else ""
        return f"The head of {_plain(later.name)}, {later.sha[:_SHORT]}, {state[later.state]}{over}."
