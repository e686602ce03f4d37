"""A search, with what the user's inputs add to its verdict."""

from dataclasses import dataclass, replace

from envbisect.commands.bisect.ends import Ends
from envbisect.errors import listing
from envbisect.experiment.doubts import Doubt, notes
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict


@dataclass(frozen=True)
class Searched:
    ends: Ends
    search: Search

    @property
    def verdict(self) -> Verdict:
        """The search speaks of the locks. If those lack a difference that the inputs have, the cause may lie there."""
        verdict, ends = self.search.verdict(), self.ends
        blamed = {blamed.change.key for culprit in verdict.culprits for blamed in culprit.packages}
        doubts = notes([*ends.notes, *ends.relaxations_of(blamed)])
        if verdict.kind == "no-slowdown" and ends.lost:
            verdict = replace(verdict, suspects=tuple(map(ends.as_asked, ends.lost)), untried=True)
            text = "As built, the two are not apart by the threshold. But these changes could not be built"
            doubts.append(Doubt(f"{text}: {listing(ends.lost)}.", "an all-clear"))
        elif others := [key for key in ends.lost if key not in blamed]:
            doubts.append(
                Doubt(f"The inputs also differ in these, which could not be built as they are: {listing(others)}.")
            )
        return replace(verdict, doubts=()).doubted([*doubts, *verdict.doubts])

    def noting(self, *notes: str) -> "Searched":
        return replace(self, ends=replace(self.ends, notes=(*self.ends.notes, *notes)))
