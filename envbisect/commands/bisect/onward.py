"""Sets up the rounds that follow a bisection's first verdict, and reads them in the terms of the user's own inputs."""

from dataclasses import replace
from functools import partial

from envbisect.commands.bisect.claims import Claims
from envbisect.commands.bisect.ends import Ends
from envbisect.commands.bisect.searched import Searched
from envbisect.editing.draft import Draft
from envbisect.editing.drafting import drafted
from envbisect.experiment.doubts import notes
from envbisect.explain.candidates import Candidate, Candidates, Choice
from envbisect.explain.limits import Limits
from envbisect.explain.rounds import Round, Rounds
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.search.search import Search
from envbisect.search.verdict import Cause, Verdict


def rounds_after(found: Searched, verdict: Verdict, earlier: Candidate | None, resolver: Resolver | None) -> Rounds:
    """`earlier` is the fix at which the search began. Without a `resolver`, no fix is made in the user's files."""
    search, given = found.search, found.ends.as_given
    candidates = Candidates(given.graph, search.catalog, search.options, Limits.of(given.new))
    choices = earlier.choices if earlier else ()
    held = sorted((search.options.held & given.graph.keys) - {choice.key for choice in choices})
    begins = Candidate((*choices, *(Choice("pin", key) for key in held)), search.ends.slow)

    def judge(later: Search) -> Verdict:
        return Claims(later).verdict(later.verdict())

    as_written = partial(_as_written, candidates, given.new, resolver) if resolver else lambda candidate: candidate
    return Rounds(search, verdict, begins, candidates, judge, as_written)


def _as_written(candidates: Candidates, new: Resolved, resolver: Resolver, candidate: Candidate) -> Candidate:
    wanted = list(candidates.wanted(candidate))
    resolver.progress.doing("Making the fix in a copy of your files")
    draft = drafted(new, wanted, candidate.lock, resolver) if wanted else Draft(())
    if candidate.is_in_the_code:
        draft = Draft(draft.steps, why_untried="It is a change to your code.")
    return replace(candidate, lock=draft.lock or candidate.lock, draft=draft)


def as_given(later: Round, ends: Ends) -> Verdict:
    """A package that is blamed again is still told by what the two inputs have."""
    changes = ends.as_given.graph.changes

    def told(cause: Cause) -> Cause:
        own = ([replace(b, change=changes.get(b.change.key, b.change)) for b in family] for family in cause.families)
        return replace(cause, families=tuple(map(tuple, own)))

    culprits = tuple(replace(own, causes=tuple(map(told, own.causes))) for own in later.verdict.culprits)
    touched = ends.relaxations_of({blamed.change.key for culprit in culprits for blamed in culprit.packages})
    return replace(later.verdict, culprits=culprits).doubted(notes(touched))
