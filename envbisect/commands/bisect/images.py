"""Once two images or installed environments are known to differ: where their packages can be downloaded they are
rebuilt, which allows for a search of releases. Else their own files are moved between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from envbisect.commands.bisect.ends import Ends
from envbisect.commands.bisect.searched import Searched
from envbisect.commands.given import Inputs
from envbisect.errors import BadInput, BadOption, RunError, Unavailable, listing
from envbisect.experiment.criterion import ABSENT_FRACTION
from envbisect.experiment.doubts import Doubt, notes, shown_loss
from envbisect.experiment.sample import losses_agree
from envbisect.model.changes import changes_between
from envbisect.model.lock import IMAGE, PYTHON, Key
from envbisect.runtimes.images.apart import taken_apart

# The rebuilt ends only have to show whether they hold the gap, which is far cheaper than excluding a small one.
WIDEST_THRESHOLD = 1.25
MOST_OF_THE_GAP = 0.6  # as logarithms
_NAMED = 10

Search = Callable[[Ends, float, Sequence[str]], Searched]  # takes the ends, the threshold and further suspects


def search_images(gate: Searched, inputs: Inputs, search: Search, narrow: bool) -> Searched:
    """`gate` has timed the two as they are."""
    if not gate.verdict.slowdown_is_proven:
        return gate
    changes, why = changes_between(*(lock.contents for lock in gate.search.ends)), []
    is_private = inputs.differ_in_private_builds
    if not is_private and any(key.manager in ("conda", "pip") for key in changes):
        rebuilt = _rebuilt(gate, inputs, search)
        if not isinstance(rebuilt, str):
            return rebuilt
        why = [rebuilt]
    if not (pair := inputs.pair):
        return gate.noting(*why, "Variables and system libraries can only be tested between two images.")
    locks = taken_apart(*pair, gate.search.prior.loaded, inputs.resolver.progress)
    ends = Ends.as_they_are(
        *(replace(end, lock=lock) for end, lock in zip((gate.ends.old, gate.ends.new), locks, strict=True))
    )
    found = search(ends, gate.search.comparer.criterion.threshold, ())
    found = replace(found, doubts=(*_other_results(found), *notes(why, "without a culprit"))).noting(
        *_about_the_base(found)
    )
    if is_private and narrow and not found.verdict.out_of_time and (public := _with_releases(found)):
        closer = _rebuilt(gate, inputs, search, list(map(str, public)))
        return closer if isinstance(closer, Searched) and _leaders(closer) == _leaders(found) else found
    return found


def _rebuilt(gate: Searched, inputs: Inputs, search: Search, suspects: Sequence[str] = ()) -> Searched | str:
    """Or why that has not found it."""
    gap, threshold = gate.verdict.slowdown, gate.search.comparer.criterion.threshold
    is_timed = gate.search.comparer.is_timed
    lenient = max(threshold, min(WIDEST_THRESHOLD, math.exp(gap.mean * ABSENT_FRACTION)))
    try:
        rebuilt = search(Ends.of(*inputs.rebuilt_alike(), resolver=inputs.resolver), lenient, suspects)
    except (BadInput, RunError, Unavailable) as error:
        if not inputs.pair and isinstance(error, BadOption | Unavailable):
            raise
        return f"The packages could not be rebuilt. {' '.join(error.cause.split())}"
    verdict = rebuilt.verdict
    if verdict.out_of_time or (verdict.culprits if inputs.pair else verdict.slowdown_is_proven):
        is_part = verdict.slowdown.high < gap.low and verdict.slowdown.mean < MOST_OF_THE_GAP * gap.mean
        if is_part and is_timed and inputs.pair and not verdict.out_of_time:
            return f"Rebuilt from their lists, the two are only {verdict.slowdown.ratio:.2f}x apart."
        as_they_are = f"As they are, {gate.ends.new.label} is {gap.ratio:.2f}x as slow as {gate.ends.old.label}."
        return rebuilt.noting(*[as_they_are + " The rest of that lies outside the packages." * is_part] * is_timed)
    apart = "differ too" if verdict.slowdown_is_proven else "were not seen to differ"
    apart = f"are {verdict.slowdown.ratio:.2f}x apart" if is_timed else apart
    return f"Rebuilt from their lists, the two {apart}." + " Some could not be rebuilt as they are." * verdict.untried


def _leaders(found: Searched) -> set[Key]:
    return {cause.leader.change.key for culprit in found.verdict.culprits for cause in culprit.causes}


def _with_releases(found: Searched) -> list[Key]:
    changes = (found.ends.graph.changes[key] for key in sorted(_leaders(found)) if key.manager in ("conda", "pip"))
    return [c.key for c in changes if c.old and c.new and not any(side.details["is_private"] for side in c.sides)]


def _other_results(found: Searched) -> Iterator[Doubt]:
    """A system library is swapped by force, so it is evidence only if the workload still does the same work."""
    comparer = found.search.comparer
    causes = (cause for culprit in found.verdict.culprits for cause in culprit.causes if comparer.is_timed)
    proofs = (way.pair for cause in causes for way in (cause.near_old, cause.near_new))
    for lock in dict.fromkeys(chain.from_iterable(proofs)):
        loss, *of_the_ends = (comparer.evidence.first(one).seen.loss for one in (lock, *found.search.ends))
        forced = [key for key in lock.swapped if key.manager == "system"]
        if forced and not any(losses_agree(loss, own) for own in of_the_ends):
            text = f"With {listing(forced)} swapped in, the first step returned {shown_loss(loss)}"
            yield Doubt(f"{text}, as in neither image. So that swap proves nothing.", "any verdict")


def _about_the_base(found: Searched) -> Iterator[str]:
    changes, loaded = changes_between(*(lock.contents for lock in found.search.ends)), found.search.prior.loaded
    rest = [c for key, c in changes.items() if key.manager != "variable" and key not in found.search.ends.fast.apart]
    is_blamed = any(blamed.change.key == IMAGE for culprit in found.verdict.culprits for blamed in culprit.packages)
    rest = sorted((c for c in rest if is_blamed or c.key in loaded), key=lambda c: c.key not in loaded)
    named = [
        f"{c.key.name} {' -> '.join(side.version if side else '(absent)' for side in (c.old, c.new))}"
        + " (loaded)" * (c.key in loaded and is_blamed)
        for c in rest
    ]
    pythons = dict.fromkeys(str(lock.image.details["version"]) for lock in found.search.ends if lock.image)
    named = [f"Python {' -> '.join(pythons)}"] * (len(pythons) > 1 and PYTHON not in changes) + named
    if is_blamed:
        inside = f"It differs in: {listing(named, _NAMED)}." if named else "No package of it differs."
        yield f"{IMAGE} stands for the base: its Python, its system, and all files of no package. {inside}"
        unseen = [key for key in found.search.ends.fast.apart if key not in loaded and key.manager != "system"]
        if unseen:
            yield f"These are not ruled out, should another package read their original files: {listing(unseen)}."
    elif named:
        yield f"These cannot be moved, so they were only tested together, as the base: {listing(named, _NAMED)}."
