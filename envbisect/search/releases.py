"""Takes a guilty group down to a package, and the package down to a release or a build.

Invariant: the current pair of locks holds the step. Each midpoint gives a closer pair, which is then split by the
same means, so a companion that moved with a release cannot take cover behind it. Nothing is believed until the last
pair has been confirmed on fresh samples, and only members of the confirmed group can be named.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import Comparison, minor_beside
from envbisect.experiment.driver import Steps, solve
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import losses_agree
from envbisect.model.changes import Keys, changes_between
from envbisect.model.lock import Key
from envbisect.search.groups import ConfirmedGroup
from envbisect.search.locate import Path, Step, level, locate
from envbisect.search.midpoints.between import Between, Offer, Swap
from envbisect.search.midpoints.catalog import Catalog
from envbisect.search.midpoints.listed import Listed
from envbisect.search.midpoints.sources import offers
from envbisect.search.options import SearchOptions
from envbisect.search.prior import Prior
from envbisect.search.recovery import after_a_recovery, was_slow_before
from envbisect.search.subsets import isolate

MAX_SPLITS = 16
MAX_BOUNDARIES = 3
BOUNDARY_PAIRS = 24  # a boundary that takes more is given up for a wider one
MINOR_SHARE = 0.3  # of a group's added time; less than this beside a boundary is stated, not searched
GRADUAL_BELOW = 0.6  # a step that is less than this much of the gap, as logarithms, may be one of many


@dataclass(frozen=True)
class Boundary:
    """A confirmed pair of locks that is as close as they could be brought."""

    comparison: Comparison
    keys: Keys  # what differs across it, of the guilty group
    searched: dict[Key, Listed] = field(default_factory=dict)  # none of these releases gave a closer pair
    forced: bool = False  # a lock on the way to it breaks the metadata
    swaps: tuple[Swap, ...] = ()
    came_back: bool = False  # a release before it seemed slow too


@dataclass
class _Trail:
    pair: Pair
    searched: dict[Key, Listed] = field(default_factory=dict)
    came_back: bool = False
    forced: bool = False  # its latest step was
    ever_forced: bool = False
    swaps: list[Swap] = field(default_factory=list)
    earlier: list[Pair] = field(default_factory=list)
    steps: list[tuple[Key, Path, Step]] = field(default_factory=list)  # among releases
    halves: tuple[Pair, Pair] | None = None  # of a stretch of releases, cut at one that seemed half slow


class ReleaseSearch:
    def __init__(
        self,
        comparer: Comparer,
        group: ConfirmedGroup,
        prior: Prior,
        options: SearchOptions,
        catalog: Catalog | None,
    ) -> None:
        self.comparer, self.group, self.prior, self.options, self.catalog = comparer, group, prior, options, catalog
        self.boundaries: list[Boundary] = []
        self.unsearched = [group.near_old.pair]  # the stretches that no boundary covers
        self._rising_halves: list[Comparison] = []  # of the releases, if both are worse
        self._trail: _Trail | None = None

    @property
    def gradual(self) -> bool:
        return bool(self._rising_halves)

    @property
    def proofs(self) -> list[Comparison]:
        closest = [boundary.comparison for boundary in self.boundaries] or [self.group.near_old]
        return [*closest, *self._rising_halves]

    @property
    def unconfirmed(self) -> Pair | None:
        """The closest pair so far, while a boundary is being sought."""
        return (self.comparer.focus or self._trail.pair) if self._trail else None

    @property
    def suspects(self) -> Keys:
        if closest := self.unconfirmed:
            return self.group.keys.intersection(changes_between(*closest))
        return frozenset().union(*(boundary.keys for boundary in self.boundaries)) or self.group.keys

    def moves_other_members(self, span: Pair) -> bool:
        """Than those that are blamed."""
        others = self.group.keys.difference(*(boundary.keys for boundary in self.boundaries))
        return not others.isdisjoint(changes_between(*span))

    def run(self) -> Steps[None]:
        tried: set[Pair] = set()
        while spans := [span for span in self.unsearched if span not in tried]:
            tried.add(span := spans[-1])
            self.comparer.begin("narrow", "Checking what is left unexplained")
            may_search = not self.gradual and len(self.boundaries) < MAX_BOUNDARIES
            if self.boundaries and not (may_search and (yield from self.comparer.screen(span, self._minor(span)))):
                if self.moves_other_members(span):
                    yield from self.comparer.try_to_clear(span)
            else:
                yield from self._find_last_boundary(span)
            self._trail = None

    def _find_last_boundary(self, span: Pair) -> Steps[None]:
        """A boundary stands while the later releases are tried, so that a budget which ends there does not lose it."""
        before, within = (list(self.boundaries), list(self.unsearched)), span
        while boundary := (yield from self._find_boundary(span, within)):
            assert self._trail
            steps, self._trail, around = self._trail.steps, None, boundary.comparison.pair
            beside = (Pair(around.slow, span.slow), Pair(span.fast, around.fast))
            self.boundaries.append(boundary)
            self.unsearched.remove(span)
            self.unsearched += [pair for pair in beside if pair.fast != pair.slow]
            for subject, path, step in steps:
                self.comparer.begin("narrow", f"Trying the later releases of {subject}")
                if later := (yield from after_a_recovery(self.comparer, path, step)):
                    break
            else:
                return
            self.boundaries, self.unsearched, within = list(before[0]), list(before[1]), later

    def _gap(self, span: Pair) -> float:
        known = self.comparer.lenient(span)
        return known.mean if known.pairs else self.group.near_old.estimate.mean

    def _minor(self, span: Pair) -> float:
        """Beyond a boundary the base is slower, so the same share of the time is a smaller ratio."""
        whole = self.group.near_old
        added = math.expm1(whole.estimate.mean)
        share = MINOR_SHARE * (added if span.fast == whole.pair.fast else added / whole.estimate.ratio)
        return max(math.log1p(share), minor_beside(whole.estimate.mean))

    def _find_boundary(self, span: Pair, within: Pair) -> Steps[Boundary | None]:
        """If no single release can be confirmed, it tries once more, then settles for naming the package."""
        whole, comparer = self.group.near_old, self.comparer
        for releases in (True, True, False):
            gap = self._gap(span)
            trail = None if releases and self.gradual else (yield from self._close_in(span, within, releases))
            if trail is None:
                continue
            keys = self.group.keys.intersection(changes_between(*trail.pair))
            if trail.pair == whole.pair:
                return Boundary(whole, keys, trail.searched, came_back=trail.came_back)
            comparer.begin("narrow", "Confirming the boundary")
            (found,) = yield from comparer.decide([trail.pair], gap / 2, beside=span, most=BOUNDARY_PAIRS)
            if trail.halves and found.estimate.mean < GRADUAL_BELOW * gap:
                comparer.begin("narrow", "Checking whether the slowdown is gradual")
                halves = yield from comparer.decide(trail.halves, gap / 2, most=BOUNDARY_PAIRS)
                self._rising_halves = halves if all(half.answer == "worse" for half in halves) else []
            if found.answer == "worse":
                keys = yield from self._common_to_all(keys, trail.earlier, gap)
                return Boundary(found, keys, trail.searched, trail.ever_forced, tuple(trail.swaps), trail.came_back)
        return None

    def _common_to_all(self, keys: Keys, earlier: list[Pair], gap: float) -> Steps[Keys]:
        """A midpoint can bring back a companion that stood still in an earlier pair. If that pair holds the whole
        step too, the companion is not blamed."""
        for pair in reversed(earlier):
            common = keys.intersection(changes_between(*pair))
            if common and common != keys:
                (found,) = yield from self.comparer.decide([pair], gap / 2, most=BOUNDARY_PAIRS)
                return common if found.answer == "worse" and found.estimate.high > gap * GRADUAL_BELOW else keys
        return keys

    def _close_in(self, span: Pair, within: Pair, releases: bool) -> Steps[_Trail | None]:
        """None if the step comes from a package that only a midpoint brought in."""
        self._trail = trail = _Trail(within, came_back=within != span)
        for _ in range(MAX_SPLITS):
            self.comparer.focus = None
            if self.group.keys.isdisjoint(changes_between(*trail.pair)):
                return None
            if not trail.forced and len(self.comparer.graph(trail.pair).groups) > 1:
                self.comparer.begin("narrow", "Clearing what moved along")
                suspect = yield from isolate(self.comparer, trail.pair, self.prior, self.options.wide)
                if suspect is None or suspect.keys.isdisjoint(self.group.keys):
                    return None
                trail.pair = suspect.pair
            if not (yield from self._split(trail, releases)):
                break
        self.comparer.focus = None
        return trail if self.group.keys.intersection(changes_between(*trail.pair)) else None

    def _split(self, trail: _Trail, releases: bool) -> Steps[bool]:
        """Whether some midpoint brought the pair closer."""
        guilty, catalog = changes_between(*self.group.near_old.pair), self.catalog
        between = Between(trail.pair, self.prior, self.options, guilty, self.comparer.names)
        listed = yield from solve(
            lambda: {c.key: Listed.of(catalog, c) for c in between.leaders} if releases and catalog else {}
        )
        offered = partial(next, offers(between, catalog, releases), None)
        while offer := (yield from solve(offered)):
            self.comparer.begin("narrow", _STATUS["swap" if offer.swap else offer.kind].format(offer.subject))
            if offer.swap and not (yield from self._takes_effect(offer.swap, trail.pair)):
                continue
            if (step := (yield from locate(self.comparer, offer.path, self.options.wide))) is None:
                return False
            if offer.kind == "build":
                step = _with_fewest_companions(self.comparer, offer, step)
            if offer.kind == "release":
                trail.steps.append((offer.subject, offer.path, step))
                trail.came_back |= was_slow_before(self.comparer, offer.path, step)
                if len(between.axes) == 1:  # else one half may be a companion's doing
                    trail.halves = trail.halves or _halves(self.comparer, offer.path)
            # A midpoint may move a companion back to where an earlier one took it from, and so on for ever.
            left_behind = set(map(self._versions, trail.earlier)) - {self._versions(trail.pair)}
            if step.pair != trail.pair and self._versions(step.pair) not in left_behind and self._counts(offer, step):
                trail.earlier.append(trail.pair)
                trail.pair = step.pair
                trail.forced = offer.kind == "forced"
                trail.ever_forced |= trail.forced
                trail.swaps += [offer.swap] if offer.swap else []
                return True
        trail.searched = {key: own for key, own in listed.items() if own.builds}
        return False

    def _takes_effect(self, swap: Swap, pair: Pair) -> Steps[bool]:
        evidence = self.comparer.evidence
        if not any(sample.inspected for sample in evidence.attempts(swap.lock)):
            yield from self.comparer.run([pair.fast, swap.lock], inspect=True)
        return any(map(swap.is_in_effect, evidence.attempts(swap.lock)))

    def _versions(self, pair: Pair) -> object:
        changes = (c for key, c in changes_between(*pair).items() if key in self.group.keys & self.prior.loaded)
        return frozenset((c.key, *(side.version for side in c.sides)) for c in changes if not c.is_rebuild)

    def _counts(self, offer: Offer, step: Step) -> bool:
        """A forced lock is evidence only if it still does the same work."""
        if offer.kind != "forced":
            return True
        losses = [self.comparer.evidence.first(lock).seen.loss for lock in (*offer.path.ends, *step.pair)]
        return all(any(losses_agree(loss, end) for end in losses[:2]) for loss in losses[2:])


def _with_fewest_companions(comparer: Comparer, offer: Offer, step: Step) -> Step:
    """A step between two releases lies between any two of their builds that have run on either side of it. Each build
    brings its own companions, and those that stand still need no clearing."""
    evidence, key = comparer.evidence, offer.subject
    before, after = (lock.packages[key].version for lock in step.pair)
    ran = {
        n: lock
        for n, lock in offer.path.made.items()
        if lock and evidence.is_measured(lock) and not evidence.is_broken(lock)
    }
    pairs = [
        Pair(ran[start], ran[end])
        for start, end in product(sorted(ran), repeat=2)
        if start <= step.start and step.end <= end and before != after
        if (ran[start].packages[key].version, ran[end].packages[key].version) == (before, after)
    ]
    return replace(step, pair=min([step.pair, *pairs], key=lambda pair: len(changes_between(*pair))))


def _halves(comparer: Comparer, path: Path) -> tuple[Pair, Pair] | None:
    fast, slow = path.ends
    gap = level(comparer, path.ends, slow)
    inner = (lock for lock in path.made.values() if lock and lock not in path.ends)
    misses = {own: abs(level(comparer, path.ends, own) - gap / 2) for own in inner if comparer.levels(path.ends, own)}
    middle = min(misses, key=misses.__getitem__, default=None)
    return (Pair(fast, middle), Pair(middle, slow)) if middle and misses[middle] < gap / 3 else None


_STATUS = {
    "bridge": "Varying {} apart from its group",
    "release": "Bisecting the releases of {}",
    "build": "Bisecting the builds of {}",
    "swap": "Swapping {} by force",
    "forced": "Clearing what is tied to {}",
}
