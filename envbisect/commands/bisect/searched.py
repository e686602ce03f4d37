"""A search, with what the user's inputs add to its verdict."""

from dataclasses import dataclass, replace

from envbisect.commands.bisect.ends import Ends
from envbisect.experiment.doubts import Doubt, notes
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict


@dataclass(frozen=True)
class Searched:
    ends: Ends
    search: Search
    remarks: tuple[str, ...] = ()  # on how the search went
    doubts: tuple[Doubt, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """The search speaks of the locks. If those lack a difference that the inputs have, the cause may lie there."""
        verdict, ends = self.search.verdict(), self.ends
        culprits = [{blamed.change.key for blamed in culprit.packages} for culprit in verdict.culprits]
        doubts = [*ends.gaps.all_doubts(culprits), *self.doubts]
        said = {doubt.text for doubt in doubts}
        doubts += notes((text for text in ends.notes if text not in said), "without a culprit")
        doubts += notes(ends.stand_ins(), "first")
        doubts += notes((*ends.remarks, *self.remarks, *ends.relaxations_of(set().union(*culprits))))
        if verdict.kind == "no-slowdown" and any(doubt.is_grave for doubt in doubts):
            verdict = replace(verdict, suspects=tuple(map(ends.as_asked, ends.gaps.lost)), untried=True)
        return replace(verdict, doubts=()).doubted([*doubts, *verdict.doubts])

    def noting(self, *remarks: str) -> "Searched":
        return replace(self, remarks=(*self.remarks, *remarks))
