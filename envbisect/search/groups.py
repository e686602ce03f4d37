"""Finds the guilty groups between two locks, and confirms each both ways.

Invariant: every slowdown that is not yet explained lies within one of the spans that are still to be searched. A
suspect cuts its span in three: the changes that do not need it, the suspect, and the changes that need it. The first
and the last become spans of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import ABSENT_FRACTION, Comparison, minor_beside
from envbisect.experiment.driver import Say, Steps
from envbisect.experiment.evidence import Pair
from envbisect.model.changes import Change, Keys, changes_between
from envbisect.model.lock import Key, Lock
from envbisect.search.options import SearchOptions
from envbisect.search.prior import Prior
from envbisect.search.subsets import Suspect, isolate, learn_need

MAX_SUSPECTS = 16
ATTEMPTS_A_SPAN = 3
MAX_PARTNER_SEARCHES = 5


@dataclass(frozen=True)
class ConfirmedGroup:
    """One group, and the proof against it."""

    keys: Keys
    near_old: Comparison
    near_new: Comparison
    masked: bool = False  # it showed next to new only once other culprits were undone


Together = tuple[ConfirmedGroup, ...]  # several groups only if they are slow together and not apart


class GroupSearch:
    def __init__(self, comparer: Comparer, ends: Pair, prior: Prior, options: SearchOptions) -> None:
        self.comparer, self.ends, self.prior, self.wide = comparer, ends, prior, options.wide
        self.confirmed: list[Together] = []
        self.unproven: list[Keys] = []  # suspects that were neither confirmed nor refuted
        self._remainders: list[Pair] = []  # spans in which no culprit was found
        self._spans = [ends]
        self._masked: list[tuple[Suspect, Pair]] = []
        self._refuted: set[Key] = set()

    @property
    def unsearched(self) -> list[Pair]:
        """The stretches between old and new that no confirmed group covers."""
        return [span for span in self._remainders + self._spans if span.fast != span.slow]

    def run(self) -> Steps[None]:
        searched: set[Pair] = set()
        while self._spans and len(searched) < MAX_SUSPECTS:
            # A span stays on the list while it is searched, for a verdict that is asked for meanwhile.
            span = self._spans[-1]
            if span not in searched and span.fast != span.slow:
                self.comparer.begin("rest", "Checking what is left unexplained")
                worth_it = span == self.ends or (yield from self.comparer.screen(span, self._minor()))
                if worth_it:
                    searched.add(span)
                if not (worth_it and (yield from self._search(span))):
                    self._remainders.append(span)
            self._spans.remove(span)
        for suspect, span in self._masked:
            yield from self._retry_unmasked(suspect, span)

    @property
    def _largest(self) -> float:
        return max((group.near_old.estimate.mean for groups in self.confirmed for group in groups), default=0.0)

    def _minor(self) -> float:
        return minor_beside(self._largest)

    def _confirm(self, together: Together) -> Steps[None]:
        self.confirmed.append(together)
        yield Say(f"Confirmed both ways: {' with '.join(self.name(group.keys) for group in together)}.")

    def _search(self, span: Pair) -> Steps[bool]:
        """Whether the span was cut."""
        comparer = self.comparer
        if span == self.ends:
            yield from self._begin_with_the_favourite()
        for _ in range(ATTEMPTS_A_SPAN):
            comparer.begin("search", "Searching")
            suspect = yield from isolate(comparer, span, self.prior, self.wide, self._refuted)
            if suspect is None or suspect.keys in self.unproven:
                return False
            if (yield from self._try(suspect, span)):
                return True
            self._refuted |= suspect.keys
            self.comparer.begin("search", "Searching again")
            yield from self._time_again(span, suspect)
            if not (yield from self.comparer.screen(span, self._minor())):
                return False
        return False

    def _begin_with_the_favourite(self) -> Steps[None]:
        """If one group has over half of the prior, the search's first block may as well be one of its confirmation."""
        comparer, graph = self.comparer, self.comparer.graph(self.ends)
        weights = self.prior.weights(graph.changes)
        for keys in graph.groups:
            if sum(weights[key] for key in keys) > sum(weights.values()) / 2:
                pairs = self._both_ways(keys, self.ends)
                for pair in pairs:
                    comparer.foresee(pair)
                comparer.begin("search", f"Trying {self.name(keys)} first")
                yield from comparer.run([*pairs[0], *pairs[1], *self.ends], repeats=True)

    def _both_ways(self, keys: Keys, span: Pair) -> list[Pair]:
        near_old, near_new, name = self._near_old(keys), self._near_new(keys, span), self._leader(keys)
        roles = {near_old.slow: f"old with new {name}", near_old.fast: f"old with what {name} needs"}
        if span.slow == self.ends.slow:
            new = self.comparer.new_name
            roles |= {near_new.slow: f"{new} without what needs {name}", near_new.fast: f"{new} with old {name}"}
        for lock, role in roles.items():
            if lock not in self.ends:
                self.comparer.names.setdefault(lock.id, role)
        return [near_old, near_new]

    def _time_again(self, span: Pair, suspect: Suspect) -> Steps[None]:
        """The samples that misled the search are still on file, so it needs more of the same locks."""
        for _ in range(2):
            yield from self.comparer.run([span.fast, *suspect.pair])

    def _try(self, suspect: Suspect, span: Pair, alone: bool = False) -> Steps[bool]:
        """Whether the suspect has an effect, and so cuts the span. `alone` rules out a search for partners."""
        tried = yield from self._try_both_ways(suspect, span)
        near_old, near_new = tried.near_old, tried.near_new
        if "worse" not in (near_old.answer, near_new.answer):
            is_minor = self.confirmed and max(near_old.estimate.mean, near_new.estimate.mean) < self._minor()
            if "undecided" in (near_old.answer, near_new.answer) and not is_minor:
                self.unproven.append(tried.keys)
            return False
        if max(near_old.estimate.mean, near_new.estimate.mean) < self._minor():
            self._remainders.append(near_new.pair)
        elif near_old.answer == near_new.answer:
            yield from self._confirm((tried,))
        elif near_old.answer == "worse":
            self._masked.append((suspect, span))
            self.unproven.append(tried.keys)
        else:
            found = (yield from self._find_partners(tried, span)) if near_old.answer == "same" and not alone else None
            # A partner that lies before the span is left to the span that it is in.
            is_here = isinstance(found, Suspect) and self._whole_groups(found.keys, span)
            if isinstance(found, Suspect) and is_here and (yield from self._try(found, span, alone=True)):
                return True
            if isinstance(found, tuple):
                yield from self._confirm(found)
            else:
                self.unproven.append(tried.keys)
        self._spans += [Pair(near_new.pair.slow, span.slow), Pair(span.fast, near_new.pair.fast)]
        return True

    def _try_both_ways(self, suspect: Suspect, span: Pair) -> Steps[ConfirmedGroup]:
        while True:
            keys = self._whole_groups(suspect.keys, span)
            pairs = self._both_ways(keys, span)
            self.comparer.begin("confirm", f"Confirming {self.name(keys)}")
            self.comparer.focus = pairs[0]
            near_old, near_new = yield from self.comparer.decide(pairs, suspect.rise, span, minor=self._minor())
            broken = self.comparer.first_broken(*pairs)
            if broken is None:
                return ConfirmedGroup(keys, near_old, near_new)
            if self._looks_past(broken, pairs[:1], pairs[1:]):
                continue
            if not (
                yield from learn_need(self.comparer, span if broken in pairs[1] else self.ends, broken, self.prior)
            ):
                return ConfirmedGroup(
                    keys, replace(near_old, answer="undecided"), replace(near_new, answer="undecided")
                )

    def _looks_past(self, broken: Lock, near_old: Sequence[Pair], near_new: Sequence[Pair]) -> bool:
        """What fails once a suspect is undone is left to the next round, if the pairs next to old can judge it."""
        is_behind = any(broken == pair.fast for pair in near_new) and not self.comparer.first_broken(*near_old)
        return is_behind and self.comparer.look_past(broken)

    def _retry_unmasked(self, suspect: Suspect, span: Pair) -> Steps[None]:
        """A change may make no difference next to new because another culprit causes the same slowdown."""
        graph = self.comparer.graph(span)
        others = {key for together in self.confirmed for group in together for key in group.keys}
        undone = graph.with_dependants(others - graph.with_needs(suspect.keys))
        if undone:
            without = Pair(span.fast, span.slow.taking(undone, span.fast))
            tried = yield from self._try_both_ways(suspect, without)
            if tried.near_old.answer == tried.near_new.answer == "worse":
                yield from self._confirm((replace(tried, masked=True),))
                self.unproven = [keys for keys in self.unproven if keys.isdisjoint(tried.keys)]

    def _find_partners(self, first: ConfirmedGroup, span: Pair) -> Steps[Together | Suspect | None]:
        """`first` is slow next to new and harmless next to old. Holds it on, and searches for what it takes.

        A change that is slow by itself is returned as a suspect instead: undoing `first` would not be enough, and
        whatever `first` does without that change remains in the spans.
        """
        members = [first.keys]
        for _ in range(MAX_PARTNER_SEARCHES):
            self.comparer.begin("search", f"Searching for what makes {self.name(first.keys)} slow")
            held = Pair(self._near_old(first.keys, members).slow, first.near_new.pair.slow)
            partner = (
                (yield from isolate(self.comparer, held, self.prior, self.wide)) if held.fast != held.slow else None
            )
            if partner is None:
                return None
            if (yield from self.comparer.screen(self._near_old(partner.keys), partner.rise * ABSENT_FRACTION)):
                return partner
            if (yield from self.comparer.screen(self._near_old(first.keys, [*members, partner.keys]))):
                return (yield from self._confirm_together(first, [*members, partner.keys], span))
            if (yield from self.comparer.screen(self._near_new(partner.keys, held))):  # one of three or more
                members.append(partner.keys)
            else:
                yield from self._time_again(held, partner)
        return None

    def _confirm_together(self, first: ConfirmedGroup, members: Sequence[Keys], span: Pair) -> Steps[Together | None]:
        """Each member must matter, given the others next to old, and next to new."""
        while True:
            near_old = [self._near_old(keys, members) for keys in members]
            near_new = [self._near_new(keys, span) for keys in members[1:]]
            self.comparer.begin("confirm", "Confirming " + " together with ".join(map(self.name, members)))
            found = yield from self.comparer.decide(near_old + near_new, first.near_new.estimate.mean)
            broken = self.comparer.first_broken(*near_old, *near_new)
            if broken and self._looks_past(broken, near_old, near_new):
                continue
            if broken is None or not (yield from learn_need(self.comparer, self.ends, broken, self.prior)):
                break
        if any(comparison.answer != "worse" for comparison in found):
            return None
        return tuple(map(ConfirmedGroup, members, found[: len(members)], [first.near_new, *found[len(members) :]]))

    def _whole_groups(self, keys: Keys, span: Pair) -> Keys:
        """A need that was learned since may have tied more changes to the suspect."""
        graph = self.comparer.graph(span)
        return graph.with_needs(keys) & graph.with_dependants(keys)

    def _near_old(self, keys: Keys, given: Sequence[Keys] = ()) -> Pair:
        """Old and what `keys` and `given` need: without `keys`, and with them."""
        graph = self.comparer.graph(self.ends)
        made = graph.with_needs(keys.union(*given))
        return Pair(graph.hybrid(made - graph.with_dependants(keys)), graph.hybrid(made))

    def _near_new(self, keys: Keys, span: Pair) -> Pair:
        """The span's slow end less what needs `keys`: without them, and with them."""
        graph = self.comparer.graph(span)
        made = graph.keys - graph.with_dependants(keys)
        return Pair(graph.hybrid(made), graph.hybrid(made | keys))

    def _families(self, keys: Keys) -> list[list[Change]]:
        changes = changes_between(*self.ends)
        return self.prior.ranked([changes[key] for key in sorted(keys)])

    def _leader(self, keys: Keys) -> Key:
        return self._families(keys)[0][0].key

    def name(self, keys: Keys) -> str:
        return f"{self._leader(keys)}" + " and what is tied to it" * bool(self._families(keys)[1:])
