"""Once images are known to differ in speed: their packages first, then their variables and their base systems."""

import math
from collections.abc import Callable

from envbisect.commands.bisect.ends import Ends
from envbisect.commands.bisect.searched import Searched
from envbisect.commands.given import Inputs
from envbisect.errors import BadInput, BadOption, RunError, Unavailable, listing
from envbisect.experiment.criterion import ABSENT_FRACTION
from envbisect.model.changes import changes_between
from envbisect.model.lock import IMAGE

# The rebuilt ends only have to show whether they hold the gap, which is far cheaper than excluding a small one.
WIDEST_THRESHOLD = 1.25
MOST_OF_THE_GAP = 0.6  # as logarithms
_NAMED = 10

_OUTSIDE = "The cause lies outside the conda and pip packages: "


def search_images(gate: Searched, inputs: Inputs, search: Callable[[Ends, float], Searched]) -> Searched:
    """`gate` has timed the two as they are. `search` takes the ends and the threshold."""
    if not gate.verdict.slowdown_is_proven:
        return gate
    gap, threshold = gate.verdict.slowdown, gate.search.experiment.criterion.threshold
    changes = changes_between(*(lock.contents for lock in gate.search.ends))
    as_they_are = f"As they are, {gate.ends.new.label} is {gap.ratio:.2f}x as slow as {gate.ends.old.label}."
    is_timed = not gate.search.experiment.protocol.plain
    are_cleared, why = True, _OUTSIDE + "the two images have the same."
    if any(key.manager in ("conda", "pip") for key in changes):
        lenient = max(threshold, min(WIDEST_THRESHOLD, math.exp(gap.mean * ABSENT_FRACTION)))
        try:
            rebuilt = search(Ends.of(*inputs.rebuilt_alike(), resolver=inputs.resolver), lenient)
        except (BadOption, Unavailable):
            raise
        except (BadInput, RunError) as error:
            are_cleared, why = False, f"The packages could not be rebuilt and tested. {' '.join(error.cause.split())}"
        else:
            verdict = rebuilt.verdict
            if verdict.slowdown_is_proven or verdict.out_of_time:
                is_part = verdict.slowdown.high < gap.low and verdict.slowdown.mean < MOST_OF_THE_GAP * gap.mean
                return rebuilt.noting(
                    *[as_they_are + " The rest of that lies outside the packages." * is_part] * is_timed
                )
            lost = changes.keys() - changes_between(*rebuilt.search.ends)
            own_builds = sorted(key for key in lost if key.manager == "pip" and changes[key].same_version)
            are_cleared = verdict.kind == "no-slowdown" and not own_builds
            why = _OUTSIDE if are_cleared else "The packages were neither blamed nor cleared: "
            apart = f"are {verdict.slowdown.ratio:.2f}x apart" if is_timed else "were not seen to behave differently"
            why += f"rebuilt from their lists, the two {apart}."
            why += " Some could not be rebuilt as they are." * verdict.untried
            why += f" These have other files under the same version: {listing(own_builds)}." * bool(own_builds)
    if not all(lock.image for lock in gate.search.ends):
        return gate.noting(why, "Variables and base systems can only be tested between two images.")
    found = search(gate.ends, threshold).noting(why)
    blamed = {blamed.change.key for culprit in found.verdict.culprits for blamed in culprit.packages}
    return found.noting(_about_the_base(found, are_cleared)) if IMAGE in blamed else found


def _about_the_base(found: Searched, are_cleared: bool) -> str:
    changes = changes_between(*(lock.contents for lock in found.search.ends))
    loaded = found.search.prior.loaded
    system = sorted((c for key, c in changes.items() if key.manager == "system"), key=lambda c: c.key not in loaded)
    named = [
        f"{c.key.name} {' -> '.join(side.version if side else '(absent)' for side in (c.old, c.new))}"
        + " (loaded)" * (c.key in loaded)
        for c in system[:_NAMED]
    ]
    what = "its base system and any other files" if are_cleared else "all that it holds but its variables"
    if not system:
        return f"{IMAGE} stands for {what}. No system package differs."
    more = f", and {len(system) - _NAMED} more ('envbisect diff' lists them)" * (len(system) > _NAMED)
    return (
        f"{IMAGE} stands for {what}. These system packages differ, and were not tested apart: {', '.join(named)}{more}."
    )
