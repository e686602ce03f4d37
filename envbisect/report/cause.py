"""What a culprit is, in words."""

from collections.abc import Iterator

from envbisect.commands.bisect.run import Result
from envbisect.experiment.statistics import Estimate
from envbisect.model.changes import Change, variant_words
from envbisect.model.cuda_stack import LOADED_AXES
from envbisect.model.installed import sonames
from envbisect.model.lock import IMAGE, Key
from envbisect.report import observations, stack
from envbisect.report.answer import Line, detail
from envbisect.report.proof import Proof
from envbisect.report.words import describe, directions, interval, listing, ratio, sides
from envbisect.search.midpoints.listed import is_a_commit
from envbisect.search.verdict import Blamed, Cause, Culprit, Releases

_MOST_NAMED = 4
_NOTABLE_REST = 1.25


class Causes:
    good, bad, trouble = "fast", "slow", "the slowdown"

    def __init__(self, result: Result) -> None:
        self.result, self.verdict = result, result.verdict
        self.old, self.new = result.ends.short_labels
        self.metric = result.options.conditions.metric
        self.worse, self.better = directions(self.metric)
        if self.worse != "slower":
            self.good, self.bad = "good", "bad"
        self.before, self.after = (
            observations.typical_metrics(samples).get(self.metric.name) for samples in observations.end_samples(result)
        )
        self.within = f"{result.options.confidence * 100:g}% interval "
        self._proof = Proof(result)

    def _culprit(self, culprit: Culprit) -> Iterator[Line]:
        if culprit.kind == "interaction":
            names = " and ".join(
                self._name(cause.leader.change.key) + (" (or what is tied to it)" if cause.families[1:] else "")
                for cause in culprit.causes
            )
            enough = "either" if len(culprit.causes) == 2 else "any one"
            yield Line("Cause", f"{names} together. Undoing {enough} is enough.")
        for cause in culprit.causes:
            yield from self._cause(cause)
        yield from self._share(culprit)
        yield from self._proof.rows(culprit.causes)
        for cause in culprit.causes:
            yield from self._limits(cause)

    def _name(self, key: Key) -> str:
        return self.result.ends.short_name(key)

    def _share(self, culprit: Culprit) -> Iterator[Line]:
        if self.before and self.after and not self.verdict.slowdown.at_least and len(self.verdict.culprits) > 1:
            gap = abs(self.after - self.before)
            part, whole = self.metric.show(min(abs(culprit.added), gap)), self.metric.show(gap)
            yield Line(
                "Cause", f"It accounts for about {'all' if part == whole else part} of the {whole} between the two."
            )

    def _cause(self, cause: Cause) -> Iterator[Line]:
        leader = cause.leader
        others = [Change(first.change.key, first.last_fast, first.first_slow) for first, *_ in cause.families[1:]]
        if others:
            count = len(cause.families)
            yield Line(
                "Cause", f"One of {count} packages that could not be separated. The likeliest: {self._what(cause)}"
            )
            named = (describe(change) + " (only rebuilt)" * change.is_rebuild for change in others)
            yield Line("Cause", f"Not cleared: {listing(named, _MOST_NAMED)}.")
            yield Line("Cause", f"They are tied together, and {self._why_not_apart(cause)}.")
        else:
            yield Line("Cause", self._what(cause))
        if leader.untested:
            untested = listing(leader.untested)
            yield Line("Cause", f"It may have begun in a release between those, which is untested: {untested}.")
        for blamed, comparison in cause.further_steps:
            step = " -> ".join(sides(_boundary(blamed)))
            yield Line("Cause", f"Another step, {step}: {self._proof.effect(comparison)}.")
        yield from self._other_manager(leader.change)
        yield from self._axes(cause)
        yield detail("Cause", f"Between the two environments: {describe(leader.change)}.")
        if (at := _boundary(leader)) != leader.change:
            before, after = sides(at)
            if self._is_the_only_step(cause):
                yield detail("Cause", f"Last {self.good} {before}, first {self.bad} {after}.")
            else:
                yield detail("Cause", f"In the closest pair that ran: {describe(at)}.")
        if leader.releases and leader.releases.not_run:
            later = listing(leader.releases.not_run)
            yield detail("Cause", f"These later releases were not run, so one may be {self.good} again: {later}.")
        if parts := [blamed.change.key for blamed in cause.families[0][1:]]:
            yield detail("Cause", f"It includes {listing(parts)}.")

    def _what(self, cause: Cause) -> str:
        leader, at = cause.leader, _boundary(cause.leader)
        name, (old, new) = self._name(at.key), sides(at)
        if at.key == IMAGE:
            return f"The {'image' if self.result.ends.old.lock.container else 'base'} itself, {old} -> {new}."
        if (parts := list(map(_boundary, cause.families[0])))[1:] and (
            names := sonames(*(c.old for c in parts)) & sonames(*(c.new for c in parts))
        ):
            before, after = (
                listing(f"{p.name} {p.version}" for p in side if p and names & sonames(p))
                for side in zip(*((c.old, c.new) for c in parts), strict=True)
            )
            return f"{before} gave way to {after}, as the system's {listing(sorted(names), 3)}."
        if at.key.manager == "variable":
            return f"The variable {name}, {old} -> {new}."
        if at.old and at.new and "" != at.old.checkout != at.new.checkout != "":
            return f"The code of {name}: it is {self.good} in {at.old.checkout}, and {self.bad} in {at.new.checkout}."
        if at.old is None:
            return f"{name} {new}, which {self.old} does not have."
        if at.new is None:
            return f"The loss of {name} {old}, which {self.new} does not have."
        if cause.python:
            kinds = (f"a {'compiled' if p.build or '-abi3-' in p.url else 'pure-Python'} wheel" for p in at.sides)
            pythons = " -> ".join(sides(cause.python.change))
            return "Python {}: {} {} has {} for the old Python, and {} for the new.".format(
                pythons, name, at.new.version, *kinds
            )
        if at.same_version and any(map(is_a_commit, at.sides)):
            old, new = (side.url.rpartition("@")[2][:12] if is_a_commit(side) else side.version for side in at.sides)
            return f"{name} {old} -> {new}."
        if at.same_version:
            if at.changes_variant:
                old, new = (
                    f"'{'_'.join(variant_words(side))}'" if variant_words(side) else side.build for side in at.sides
                )
            else:
                old, new = (shown.removeprefix(at.old.version + " ") for shown in (old, new))
            both = f"{self.good} built as {old}, and {self.bad} built as {new}"
            return f"The build of {name}, not its version: {at.new.version} is {both}."
        if leader.releases:
            return self._release(cause, leader.releases)
        if leader.unconfirmed:
            return (
                f"{name} {old} -> {new}. So far it seems to be {' -> '.join(sides(leader.unconfirmed))} (unconfirmed)."
            )
        if at.key.manager == "system" or any(side.details.get("is_private") for side in at.sides):
            return f"{name} {old} -> {new}."
        why = "No single release could be confirmed" if cause.gradual else "The releases between were not searched"
        return f"{name} {old} -> {new}. {why}."

    def _release(self, cause: Cause, releases: Releases) -> str:
        leader, at = cause.leader, _boundary(cause.leader)
        name, (old, new) = self._name(at.key), sides(at)
        has = f"; {self.new} has {sides(leader.change)[1]}" if sides(leader.change)[1] != new else ""
        if cause.gradual:
            return f"{name}, over several releases. The largest step that was confirmed is {old} -> {new}."
        if releases.unlisted:
            source = "channel" if at.key.manager == "conda" else "index"
            lacking = " or ".join(releases.unlisted)
            return f"{name} {old} -> {new}{has}. Its {source} does not list {lacking}, and may lack releases between."
        if releases.untested:
            return f"{name} {old} -> {new}{has}."
        if self._is_the_only_step(cause):
            return f"{name} {new}, its first {self.bad} release. The last {self.good} one is {old}{has}."
        return f"{name} {new}, its first {self.bad} release after {old}{has}."

    def _limits(self, cause: Cause) -> Iterator[Line]:
        if cause.masked:
            yield Line("Note", f"In {self.new} itself, undoing it showed no gain until the other culprits were undone.")
        if cause.remainder_among and (remainder := self._remainder(cause)):
            is_small = cause.remainder is not None and not self._is_notable(cause.remainder)
            yield Line(
                "Note",
                f"Other changes of {listing(cause.remainder_among, _MOST_NAMED)} {remainder}.",
                is_detail=is_small,
            )
        for swap in cause.swaps:
            support = ", for an older one than its users were built with, which its makers do not support"
            text = f"The proof took a forced swap of {swap.subject}, against the metadata{support * swap.is_older}."
            yield Line("Note", text, is_detail=not swap.is_older)
        if cause.near_old.pair == cause.near_new.pair:
            yield detail("Proof", "Nothing else could change apart from it, so the two ways are one comparison.")
        if cause.cleared:
            how = "tested apart, by force against the metadata" if cause.forced else "tested apart"
            yield detail("Proof", f"These move with it, and were cleared ({how}): {listing(cause.cleared)}.")

    def _other_manager(self, change: Change) -> Iterator[Line]:
        """A wheel that came or went may stand for a move between conda and pip."""
        other = self.result.ends.old if change.old is None else self.result.ends.new
        for package in other.lock.managed_by("conda") if change.key.manager == "pip" and len(change.sides) == 1 else ():
            if change.key.name in dict(package.provides):
                yield Line("Cause", f"In {other.label} it is conda's {package.name} {package.version} {package.build}.")

    def _axes(self, cause: Cause) -> Iterator[Line]:
        stacks = observations.stacks_across(self.result, cause)
        moved = stack.moved(*stacks)
        if moved and any(loaded.get("cuda") or loaded.get("cudnn") for loaded in stacks):
            yield Line("Cause", f"Loaded on either side of it: {stack.comparison(*stacks)}.", is_detail=len(moved) < 2)
            if len(moved) > 1:
                names = listing(LOADED_AXES[axis] for axis in moved)
                yield Line("Cause", f"{names} move together: {self._why_not_apart(cause)}.")

    def _why_not_apart(self, cause: Cause) -> str:
        if {key for need in self.verdict.learned for key in need} & {first.change.key for first, *_ in cause.families}:
            return "each mix of their builds that was tried fails, although no metadata says so"
        if not (self.result.hints.narrow and self.result.ends.catalog) or self.verdict.out_of_time:
            return "other builds were not tried"
        if cause.leader.change.key.manager == "pip":
            return "no swap separates them (other builds of a wheel are not searched)"
        return "no build that was tried separates them"

    def _remainder(self, cause: Cause) -> str:
        if (rest := cause.remainder) is None:
            return "may add to it, which was not measured"
        return f"{'add' if self._matters(rest) else 'may add'} {ratio(rest)} ({interval(rest)})"

    def _matters(self, estimate: Estimate) -> bool:
        return estimate.low > 0 and estimate.ratio >= self.result.options.threshold

    def _is_notable(self, estimate: Estimate) -> bool:
        return self._matters(estimate) or (estimate.ratio >= _NOTABLE_REST and "closely" not in interval(estimate))

    def _is_the_only_step(self, cause: Cause) -> bool:
        """A round that begins at an earlier release than new's has not seen those after it."""
        releases, whole = cause.leader.releases, cause.leader.change
        if releases is None or cause.gradual or cause.leader.boundary == "build":
            return False
        is_up_to_new = self.result.ends.new.lock.packages.get(whole.key) == whole.new
        return is_up_to_new and not (
            releases.untested or releases.unlisted or releases.not_run or releases.began_earlier
        )


def _boundary(blamed: Blamed) -> Change:
    return Change(blamed.change.key, blamed.last_fast, blamed.first_slow)
