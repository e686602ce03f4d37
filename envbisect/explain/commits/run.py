"""Finds a culprit's repository and tags, sets the search of its commits going, and tries what came after them."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, OutOfTime, RunError, in_one_line, listing
from envbisect.experiment.driver import Steps, drive, solve
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sorting import Sorting
from envbisect.explain.cases import Case, Subject
from envbisect.explain.commits.released import Released
from envbisect.explain.commits.traced import End, Later, Traced
from envbisect.explain.commits.ways import Build, Leads, Overlay, seconds_to_build
from envbisect.explain.notes import Notes
from envbisect.measure.session import Session
from envbisect.model.changes import Change, variant
from envbisect.model.lock import PYTHON, Lock, Package
from envbisect.search.commits import CommitSearch, Found, Way
from envbisect.search.midpoints.between import Between
from envbisect.search.midpoints.listed import Listed, is_a_commit, order
from envbisect.search.releases import GRADUAL_BELOW
from envbisect.search.verdict import Cause
from envbisect.store import origins
from envbisect.store.commit_builds import has_a_compiler, tracks_its_sources
from envbisect.store.repository import GitFailed, Repository, git, require_a_whole_history

IN_REACH, CHEAP = 30 * 60, 2 * 60  # seconds of one build from nothing
_COMMIT = re.compile(r"git\+(.+)@([0-9a-f]{40})(#.*)?")


class _Stop(Exception):
    """With why."""


def has_commits(cause: Cause) -> bool:
    """Whether there are any between the two sides of its boundary."""
    leader = cause.leader
    sides = Change(leader.change.key, leader.last_fast, leader.first_slow).sides
    is_a_package = leader.change.key.manager in ("conda", "pip") and len(sides) == 2
    is_installed = is_a_package and not any(side.checkout for side in sides) and not cause.closest.pair.slow.image
    return is_installed and (leader.boundary == "version" or any(map(is_a_commit, sides)))


@dataclass(frozen=True)
class Terms:
    sources: Mapping[str, str]  # --source, by canonical name
    indexes: list[str]


class Tracer:
    def __init__(self, subject: Subject, cause: Cause, session: Session, terms: Terms) -> None:
        self.subject, self.cause, self.session, self.terms = subject, cause, session, terms
        self.cache, self.comparer, self.pair = session.executor.cache, subject.comparer, cause.closest.pair
        self.key, self.case = cause.leader.change.key, Case(subject, session)
        self.sides = [lock.packages[self.key] for lock in self.pair]
        self.traced = Traced(self.key)

    def run(self) -> Traced:
        """The release's answer stands whatever happens here."""
        traced, troubles, started = self.traced, Notes(), time.monotonic()
        self.session.progress.outlook(f"Looking for the commit of {self.key.name}", "Ctrl-C keeps the answer so far")
        with troubles.if_cut_short("The search for the commit"), suppress(_Stop):
            self._require_time()
            self._trace()
        traced.notes += troubles.texts
        traced.out_of_time, traced.seconds = troubles.out_of_time, time.monotonic() - started
        return traced

    def _require_time(self) -> None:
        if self.session.is_out_of_time:
            raise OutOfTime

    def _stop(self, why: str) -> _Stop:
        self.traced.why = why
        return _Stop()

    def _trace(self) -> None:
        traced = self.traced
        repository = self._repository()
        self.tags = repository.tags()
        good, bad = (Released(lock, self.key, repository, self.cache) for lock in self.pair)
        ends = [self._end(good), self._end(bad)]
        row = repository.row(ends[0].sha, ends[1].sha)
        if not row:
            raise self._stop(f"{ends[0].ref} and {ends[1].ref} have no commit in common. Is the repository shallow?")
        traced.ends, traced.row, traced.outcome = ends, row, "unconfirmed"
        traced.project = bad.project_folder(ends[1].sha)
        traced.unlike_its_tag = bad.against(ends[1].sha)[1]
        if not row[1:]:
            self._blame_the_packaging(f"{ends[0].ref} and {ends[1].ref} are one commit.")
            return
        self.leads = replace(self._leads_in(self.pair.slow), tracebacks=self._tracebacks())
        seconds = seconds_to_build(repository.files(ends[1].sha)) if bad.has_compiled_code else 0.0
        obstacle = self._obstacle_to_a_build(bad, seconds)
        ways = [*self._overlays(bad, good), *(() if obstacle else self._builds(bad, seconds))]
        gap, options = self.cause.closest.estimate.mean, self.subject.search.options
        two_suffice = seconds > CHEAP or not bad.has_compiled_code
        search = CommitSearch(self.comparer, repository, row, gap, ways, two_suffice, options.wide)
        drive(search.run(), self.session)
        if search.found:
            self._name(search.found, bad)
        else:
            self._say_why_not(search, obstacle, bad)
        drive(self._try_what_came_later(search, bad), self.session)

    def _repository(self) -> Repository:
        names = [self.key.name, *(name for side in self.sides for name, _ in side.provides)]
        given = next(filter(None, (self.terms.sources.get(canonicalize_name(name)) for name in names)), "")
        of_an_end = next((found[1] for side in self.sides[::-1] if (found := _COMMIT.fullmatch(side.url))), "")
        told = origins.repository_of(self.sides, self.pair.slow, self.cache)
        self.is_vouched_for = bool(given or of_an_end)
        if not (location := given or of_an_end or told):
            raise self._stop(f"The metadata of {self.key.name} names no repository. {self._advice}")
        repository = Repository.at(location, self.cache)
        try:
            if stale := repository.update(self.session.progress):
                self.traced.notes.append(f"The clone of {repository.url} was not brought up to date: {stale}")
        except GitFailed as error:
            advice = error.next_step if given else self._advice
            raise self._stop(f"{repository.url} cannot be cloned: {in_one_line(error).rstrip('.')}. {advice}") from None
        self.traced.web = origins.pages_of(location) or _pages_of_its_remote(location) or told
        return repository

    @property
    def _advice(self) -> str:
        return f"Give it with --source {self.key.name}=URL or --source {self.key.name}=FOLDER."

    def _end(self, released: Released) -> End:
        package, repository = released.package, released.repository
        if found := _COMMIT.fullmatch(package.url):
            repository.require(found[2], found[1])
            return End(package.version, found[2])
        if (tag := released.tag(self.tags)) is None:
            raise self._stop(
                f"{repository.url} has no tag for {package.version}. If it is the wrong repository, name another with "
                f"--source. Else give that side as '{package.name} @ git+URL@COMMIT'."
            )
        # Code is about to be run from where a package's metadata points, and that name may have a new owner.
        equal, other = released.against(self.tags[tag])
        if released.tops and not self.is_vouched_for and len(equal) <= len(other):
            raise self._stop(f"The files of {package.name} are not those of {tag} in {repository.url}. {self._advice}")
        return End(package.version, self.tags[tag], tag)

    def _leads_in(self, lock: Lock) -> Leads:
        """A run that fails to tell any is no reason to stop."""
        with suppress(RunError):
            seen = self.case.trace(lock, self.case.jobs()[-1], self.case.patience, with_calls=True)
            read, called = ({path.partition("/site-packages/")[2] for path in own} for own in (seen.read, seen.called))
            return Leads(read, called)
        return Leads()

    def _tracebacks(self) -> str:
        if not isinstance(comparer := self.comparer, Sorting):
            return ""
        return "".join(comparer.traceback(self.pair.slow, own) for own in comparer.failures_across(self.pair))

    def _overlays(self, bad: Released, good: Released) -> Iterator[Way]:
        first, last = (end.sha for end in self.traced.ends)
        is_exact = not (bad.has_compiled_code or good.has_compiled_code or self._differ_in_packaging(bad, good))
        for released, tag in ((bad, last), (good, first)):
            if released.at(tag):
                yield Overlay(released, self.leads, self.comparer.names, tag, (first, last), is_exact)

    def _differ_in_packaging(self, bad: Released, good: Released) -> bool:
        """In a file that the workload reads. An overlay keeps its release's, under every commit."""
        before, after = (own.made_by_packaging(end.sha) for own, end in zip((good, bad), self.traced.ends, strict=True))
        paths = {path for path, _ in before.items() ^ after.items()}
        return bool(paths & self.leads.read if self.leads.read else paths)

    def _obstacle_to_a_build(self, bad: Released, seconds: float) -> str:
        sha, left = self.traced.ends[1].sha, self.session.executor.budget.left
        folder, files = bad.project_folder(sha), bad.repository.files(sha)
        if not (bad.files and {f"{folder}pyproject.toml", f"{folder}setup.py"} & files.keys()):
            return "it has no build that pip could run"
        if bad.has_compiled_code and not has_a_compiler():
            return "this machine has no C compiler"
        if seconds > (IN_REACH if left == math.inf else left):
            return f"one build would take roughly {seconds / 60:,.0f} min here (a longer --budget allows for it)"
        return ""

    def _builds(self, released: Released, seconds: float) -> Iterator[Way]:
        sha, repository = self.traced.ends[1].sha, released.repository
        build = partial(Build, released, self.leads, self.comparer.names, self.terms.indexes, seconds)
        blob = repository.files(sha).get(f"{released.project_folder(sha)}pyproject.toml")
        if released.has_compiled_code and blob and tracks_its_sources(repository.contents([blob])[blob]):
            yield build(is_incremental=True, is_exact=True)
            return
        if released.has_compiled_code:
            yield build(is_incremental=True, is_exact=False)
        yield build(is_incremental=False, is_exact=True)

    def _name(self, found: Found, bad: Released) -> None:
        traced = self.traced
        traced.found, traced.outcome = found, "missing fix" if found.is_a_fork else "commit"
        share = found.comparison.estimate.mean / self.cause.closest.estimate.mean
        traced.is_partial = share < (GRADUAL_BELOW if self.comparer.is_timed else 0.99)
        if not (found.is_a_fork or found.untested):
            traced.changed = sorted(bad.repository.with_changes([found.parent, found.commit])[1].files)
            places = {path: {rest for _, rest in bad.places_of(path)} for path in traced.changed}
            if any(places.values()):
                leads = self._leads_in(found.comparison.pair.slow)
                traced.ran = [path for path in traced.changed if leads.weight(places[path]) >= 1]
                traced.imported = [path for path in traced.changed if 0 < leads.weight(places[path]) < 1]

    def _say_why_not(self, search: CommitSearch, obstacle: str, bad: Released) -> None:
        traced, shown = self.traced, [own.shown for own in search.tried]
        built = [own for own in search.tried if own.way.how == "build"]
        versions = " and ".join(end.version if end.tag else end.sha[:9] for end in traced.ends)
        if built and built[-1].shown == "no step":
            own = Released(built[-1].ends.slow, self.key, bad.repository, self.cache)
            if lacking := listing(sorted(bad.extensions - own.extensions), 3):
                traced.outcome = "out of reach"
                traced.why = f"Built here, it lacks compiled modules that the release has: {lacking}."
            else:
                self._blame_the_packaging(f"Built here from their source, {versions} do not differ in that.")
        elif built and (lock := self.comparer.first_broken(built[-1].ends)):
            problem = " ".join(self.comparer.evidence.failures(lock)[-1].problem.split())
            traced.outcome, traced.why = "out of reach", f"{self.session.names[lock.id]} fails. {problem[-400:]}"
        elif built or any(own.way.is_exact and own.shown == "the symptom" for own in search.tried):
            is_shown = "the symptom" in shown
            traced.why = "No single commit could be confirmed." if is_shown else f"Built, {versions} are unlike both."
        else:
            laid = "Its Python files alone do not account for it" if search.tried else "It has no Python files to swap"
            traced.outcome, traced.why = "out of reach", f"{laid}, and {obstacle}."

    def _blame_the_packaging(self, why: str) -> None:
        self.traced.outcome, self.traced.why = "packaging", why
        self.traced.patches = sorted({name for side in self.sides for name in origins.patches_of(side, self.cache)})

    def _try_what_came_later(self, search: CommitSearch, bad: Released) -> Steps[None]:
        traced, comparer, newest = self.traced, self.comparer, bad
        comparer.begin("other", "Trying the newest release, and the head of the repository")
        if latest := (yield from solve(self._newest)):
            version, lock = latest
            traced.newest = Later(version, (yield from search.state_of(lock, self.pair)) if lock else "does not run")
            if lock and traced.newest.state != "does not run":
                newest = yield from solve(lambda: Released(lock, self.key, bad.repository, self.cache))
        if search.found and (head := (yield from solve(bad.repository.head))):
            name, sha = head
            if (yield from solve(partial(self._is_behind, bad.repository, sha, search.found))):
                traced.notes.append(f"The branch {name} was not tried, since it ends before {traced.ends[1].ref}.")
                return
            way = yield from solve(partial(self._like, search.found.ways, newest, bad))
            state = yield from search.state_of((yield from solve(partial(way.lock, sha))), self.pair)
            is_laid = isinstance(way, Overlay) and way.released.has_compiled_code
            traced.head = Later(name, state, sha, way.release.packages[self.key].version if is_laid else "")

    def _is_behind(self, repository: Repository, head: str, found: Found) -> bool:
        """As in a clone that was fetched and not pulled. A release's branch may have a copy of main's commit."""
        days = [datetime.fromisoformat(repository.commit(sha).date) for sha in (head, self.traced.ends[1].sha)]
        is_older = days[0] < days[1] or repository.is_ancestor(head, self.traced.ends[1].sha)
        return is_older and not repository.is_ancestor(found.commit.sha, head)

    def _like(self, ways: tuple[Way, ...], newest: Released, bad: Released) -> Way:
        """The last of them, in the newest release's surroundings: main is likelier to work there."""
        if isinstance(way := ways[-1], Build):
            return Build(newest, way.leads, way.names, way.indexes, way.seconds, way.is_incremental, way.is_exact)
        tag = newest is not bad and newest.tag(self.tags)
        released, sha = (newest, self.tags[tag]) if tag else (bad, self.traced.ends[1].sha)
        return Overlay(released, self.leads, self.comparer.names, sha, (sha, sha), is_exact=False)

    def _newest(self) -> tuple[str, Lock | None] | None:
        """Its version, and the bad side with it if there is such an environment."""
        search, own = self.subject.search, self.sides[1]
        listed = Listed.of(search.catalog, Change(self.key, *self.sides)) if search.catalog else Listed(())
        offered = [build for build in listed.builds if order(build) >= order(own) and _is_on_offer(build, own)]
        if not (offered and search.catalog and PYTHON in self.pair.slow.packages):
            return None
        if (version := offered[-1].version) == own.version:
            return None if is_a_commit(own) else (version, self.pair.slow)
        between = Between(Pair(self.pair.slow, self.pair.slow), search.prior, search.options, {}, {})
        lock = between.with_one_of(search.catalog, [b for b in offered if b.version == version], [self.pair.slow])
        if lock:
            self.comparer.names.setdefault(lock.id, f"{own.name} {version}")
        return version, lock


def _is_on_offer(build: Package, like: Package) -> bool:
    return not build.details.get("is_yanked") and (build.manager == "pip" or variant(build) == variant(like))


def _pages_of_its_remote(location: str) -> str:
    with suppress(GitFailed):
        if os.path.isdir(location):
            return origins.pages_of(git("-C", location, "config", "remote.origin.url").decode(errors="replace"))
    return ""


def sources_by_name(given: list[tuple[str, str]]) -> dict[str, str]:
    """Of --source. It is checked now, and not after an hour of measuring."""
    sources = {}
    for name, location in given:
        place = os.path.expanduser(location.removeprefix("git+"))
        if not (os.path.isdir(place) or re.match(r"\w+://\S|[\w.-]+@[\w.-]+:\S", place)):
            shown = place.rpartition("@")[2]  # what stands before may be a password
            raise BadInput(f"--source {name}: {shown} is no folder and no URL.", "Give what git can clone.")
        if os.path.isdir(place):
            try:
                require_a_whole_history(place)
            except GitFailed as error:
                raise BadInput(f"--source {name}: {error.cause}", error.next_step) from None
        sources[str(canonicalize_name(name))] = place
    return sources
