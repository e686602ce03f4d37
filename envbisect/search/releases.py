"""Takes a guilty group down to a package, and the package down to a release or a build.

Invariant: the current pair of locks holds the step. Each midpoint gives a closer pair, which is then split by the
same means, so a companion that moved with a release cannot take cover behind it. Nothing is believed until the last
pair has been confirmed on fresh samples, and only members of the confirmed group can be named.
"""

import math
from dataclasses import dataclass, field

from envbisect.experiment.comparisons import Comparison, confirm, lenient, screen
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment, Steps
from envbisect.experiment.sample import losses_agree
from envbisect.model.changes import Keys, changes_between
from envbisect.model.lock import Key
from envbisect.search.groups import ConfirmedGroup
from envbisect.search.locate import Path, Step, locate
from envbisect.search.midpoints.sources import Catalog, Midpoints, Offer
from envbisect.search.midpoints.swaps import Swap
from envbisect.search.prior import Prior
from envbisect.search.subsets import isolate

MAX_SPLITS = 16
MAX_BOUNDARIES = 3
BOUNDARY_PAIRS = 24  # a boundary that takes more is given up for a wider one
MINOR_SHARE = 0.3  # of a group's added time; less than this beside a boundary is stated, not searched
GRADUAL_BELOW = 0.6  # a step that is less than this much of the gap, as logarithms, may be one of many
OVERSHOOT = 1.3  # a release this much slower than the slow end suggests a slowdown that was fixed later
RECOVERY_CHECKS = 2


@dataclass(frozen=True)
class Boundary:
    """A confirmed pair of locks that is as close as they could be brought."""

    comparison: Comparison
    keys: Keys  # what differs across it, of the guilty group
    # For each package whose releases were searched, those within the boundary, none of which could be run.
    untested: dict[Key, tuple[str, ...]] = field(default_factory=dict)
    forced: bool = False  # a lock on the way to it breaks the metadata
    swaps: tuple[Swap, ...] = ()


@dataclass
class _Trail:
    pair: Pair
    untested: dict[Key, tuple[str, ...]] = field(default_factory=dict)
    forced: bool = False  # its latest step was
    ever_forced: bool = False
    swaps: list[Swap] = field(default_factory=list)
    earlier: list[Pair] = field(default_factory=list)
    halves: tuple[Pair, Pair] | None = None  # of a stretch of releases, cut at one that seemed half slow


class ReleaseSearch:
    def __init__(self, experiment: Experiment, guilty: ConfirmedGroup, prior: Prior, catalog: Catalog | None) -> None:
        self.experiment, self.guilty, self.prior, self.catalog = experiment, guilty, prior, catalog
        self.boundaries: list[Boundary] = []
        self.unsearched = [guilty.near_old.pair]  # the stretches that no boundary covers
        self.gradual = False

    def run(self) -> Steps[None]:
        tried: set[Pair] = set()
        while spans := [span for span in self.unsearched if span not in tried]:
            if self.gradual or len(self.boundaries) >= MAX_BOUNDARIES:
                return
            tried.add(span := spans[-1])
            self.experiment.begin("narrow", "Checking what is left unexplained")
            self.experiment.coarse &= not self.boundaries
            if self.boundaries and not (yield from screen(self.experiment, span, self._minor(span))):
                continue
            if boundary := (yield from self._find_boundary(span)):
                self.boundaries.append(boundary)
                around = boundary.comparison.pair
                self.unsearched.remove(span)
                beside = (Pair(around.slow, span.slow), Pair(span.fast, around.fast))
                self.unsearched += [pair for pair in beside if pair.fast != pair.slow]

    def _minor(self, span: Pair) -> float:
        """Beyond a boundary the base is slower, so the same share of the time is a smaller ratio."""
        whole = self.guilty.near_old
        added = math.expm1(whole.estimate.mean)
        return math.log1p(MINOR_SHARE * (added if span.fast == whole.pair.fast else added / whole.estimate.ratio))

    def _find_boundary(self, span: Pair) -> Steps[Boundary | None]:
        """If no single release can be confirmed, it tries once more, then settles for naming the package."""
        for releases in (True, True, False):
            trail = None if releases and self.gradual else (yield from self._close_in(span, releases))
            if trail is None:
                continue
            keys = self.guilty.keys.intersection(changes_between(*trail.pair))
            if trail.pair == self.guilty.near_old.pair:
                return Boundary(self.guilty.near_old, keys, trail.untested)
            self.experiment.begin("narrow", "Confirming the boundary")
            # Only the ends' own packages are known to show their speed at a glance.
            seen = {package.id for lock in span for package in lock.packages.values()}
            self.experiment.coarse &= all(
                package.id in seen for lock in trail.pair for package in lock.packages.values()
            )
            gap = lenient(self.experiment, span).mean
            (found,) = yield from confirm(self.experiment, [trail.pair], gap / 2, beside=span, most=BOUNDARY_PAIRS)
            if trail.halves and found.estimate.mean < GRADUAL_BELOW * gap:
                self.experiment.begin("narrow", "Checking whether the slowdown is gradual")
                halves = yield from confirm(self.experiment, trail.halves, gap / 2, most=BOUNDARY_PAIRS)
                self.gradual = all(half.answer == "slower" for half in halves)
            self.experiment.coarse &= found.answer == "slower"
            if found.answer == "slower":
                keys = yield from self._common_to_all(keys, trail.earlier, gap)
                return Boundary(found, keys, trail.untested, trail.ever_forced, tuple(trail.swaps))
        return None

    def _common_to_all(self, keys: Keys, earlier: list[Pair], gap: float) -> Steps[Keys]:
        """A midpoint can bring back a companion that stood still in an earlier pair. If that pair holds the whole
        step too, the companion stays cleared."""
        for pair in reversed(earlier):
            common = keys.intersection(changes_between(*pair))
            if common and common != keys:
                (found,) = yield from confirm(self.experiment, [pair], gap / 2, most=BOUNDARY_PAIRS)
                return common if found.answer == "slower" and found.estimate.high > gap * GRADUAL_BELOW else keys
        return keys

    def _close_in(self, span: Pair, releases: bool) -> Steps[_Trail | None]:
        """None if the step comes from a package that only a midpoint brought in."""
        trail = _Trail(span)
        for _ in range(MAX_SPLITS):
            if self.guilty.keys.isdisjoint(changes_between(*trail.pair)):
                return None
            if not trail.forced and len(self.experiment.graph(trail.pair).groups) > 1:
                self.experiment.begin("narrow", "Clearing what moved along")
                suspect = yield from isolate(self.experiment, trail.pair, self.prior)
                if suspect is None or suspect.keys.isdisjoint(self.guilty.keys):
                    return None
                trail.pair = suspect.pair
            if not (yield from self._split(trail, releases)):
                break
        return trail if self.guilty.keys.intersection(changes_between(*trail.pair)) else None

    def _split(self, trail: _Trail, releases: bool) -> Steps[bool]:
        """Whether some midpoint brought the pair closer."""
        midpoints = Midpoints(self.experiment, trail.pair, self.prior, self.catalog, self.guilty.keys)
        listed = [c.key for c in midpoints.leaders if releases and self.catalog and self.catalog.builds(c)]
        untested: dict[Key, tuple[str, ...]] = dict.fromkeys(listed, ())
        for offer in midpoints.offers(releases):
            self.experiment.begin("narrow", _STATUS["swap" if offer.swap else offer.kind].format(offer.subject))
            if offer.swap and not (yield from self._takes_effect(offer.swap, trail.pair)):
                continue
            step = yield from (
                self._locate_release(offer.path) if offer.kind == "release" else locate(self.experiment, offer.path)
            )
            if step is None:
                return False
            if offer.kind == "release":
                untested[offer.subject] = offer.releases
                if len(midpoints.axes) == 1:  # else one half may be a companion's doing
                    trail.halves = trail.halves or self._halves(offer.path)
            # A midpoint may move a companion back to where an earlier one took it from, and so on for ever.
            circles = self._versions(step.pair) in set(map(self._versions, trail.earlier)) - {
                self._versions(trail.pair)
            }
            if step.pair != trail.pair and not circles and self._counts(offer, step):
                trail.earlier.append(trail.pair)
                trail.pair = step.pair
                trail.forced = offer.kind == "forced"
                trail.ever_forced |= trail.forced
                trail.swaps += [offer.swap] if offer.swap else []
                return True
        trail.untested = untested
        return False

    def _takes_effect(self, swap: Swap, pair: Pair) -> Steps[bool]:
        samples = self.experiment.evidence.samples
        if not any(sample.loaded or sample.outcome != "ok" for sample in samples.get(swap.lock.id, ())):
            yield from self.experiment.run([pair.fast, swap.lock], 2, inspect=True)
        return any(map(swap.is_in_effect, samples[swap.lock.id]))

    def _versions(self, pair: Pair) -> object:
        changes = (
            change for key, change in changes_between(*pair).items() if key in self.guilty.keys & self.prior.loaded
        )
        return frozenset((c.key, *(side.version for side in c.sides)) for c in changes if not c.is_rebuild)

    def _halves(self, path: Path) -> tuple[Pair, Pair] | None:
        fast, slow = path.ends
        gap = lenient(self.experiment, path.ends).mean
        levels = {
            lock: lenient(self.experiment, Pair(fast, lock))
            for lock in path.made.values()
            if lock and lock not in path.ends
        }
        misses = {lock: abs(level.mean - gap / 2) for lock, level in levels.items() if level.pairs}
        middle = min(misses, key=misses.__getitem__, default=None)
        return (Pair(fast, middle), Pair(middle, slow)) if middle and misses[middle] < gap / 3 else None

    def _counts(self, offer: Offer, step: Step) -> bool:
        """A forced lock is evidence only if it still does the same work."""
        if offer.kind != "forced":
            return True
        losses = [
            self.experiment.evidence.samples[lock.id][0].facts.get("loss") for lock in (*offer.path.ends, *step.pair)
        ]
        return all(any(losses_agree(loss, end) for end in losses[:2]) for loss in losses[2:])

    def _locate_release(self, path: Path) -> Steps[Step | None]:
        """Speed may fall, recover and fall again. Only the last fall explains the slow end."""
        step = yield from locate(self.experiment, path)
        last, gap = len(path.weights), lenient(self.experiment, path.ends).mean
        if step is None or step.rise < gap + math.log(OVERSHOOT):
            return step
        later = {step.end + (last - step.end) * (n + 1) // (RECOVERY_CHECKS + 1) for n in range(RECOVERY_CHECKS)}
        for point in sorted(later - {step.end, last}, reverse=True):
            if (lock := path.at(point)) is None:
                continue
            yield from self.experiment.run([path.ends.fast, lock])
            ahead = Pair(lock, path.ends.slow)
            if lenient(self.experiment, Pair(path.ends.fast, lock)).mean < gap / 2 and (
                yield from screen(self.experiment, ahead, gap / 2)
            ):
                found = yield from self._locate_release(path.onward_from(point, lock))
                return found and Step(found.pair, point + found.start, point + found.end, found.rise, found.broken)
        return step


_STATUS = {
    "bridge": "Varying {} apart from its group",
    "release": "Bisecting the releases of {}",
    "build": "Bisecting the builds of {}",
    "swap": "Swapping {} by force",
    "forced": "Clearing what is tied to {}",
}
