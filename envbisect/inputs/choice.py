"""FILE#NAME: one of a file's environments, or some of its groups and extras."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, listing


@dataclass
class Choice:
    names: Sequence[str] = ()
    was_offered: bool = False
    others: Sequence[str] = ()  # offered, and not taken

    def one_of(self, label: str, offered: Sequence[str]) -> str | None:
        if len(self.names) > 1:
            raise BadInput(f"{label} names several environments.", f"Choose one of {listing(offered, 30)}.")
        return next(iter(self.among(label, offered, ())[0]), None)

    def among(self, label: str, offered: Collection[str], usual: Iterable[str]) -> tuple[set[str], tuple[str, ...]]:
        """The chosen ones with the usual ones, and a note on the others."""
        self.was_offered = True
        known = {canonicalize_name(name): name for name in offered}
        for name in self.names:
            if canonicalize_name(name) not in known:
                raise BadInput(
                    f"{label}: there is no '{name}' in that file.",
                    f"It has: {listing(sorted(offered), 30)}." if offered else f"Leave out #{name}.",
                )
        taken = {known[key] for key in map(canonicalize_name, (*usual, *self.names)) if key in known}
        self.others = others = sorted(set(offered) - taken)
        return taken, (f"{label}: optional parts were left out. {self.advice(others)}",) if others else ()

    @staticmethod
    def advice(others: Sequence[str]) -> str:
        return f"It also has {listing(others, 30)}: write #{others[0]} after the file's name for that."
