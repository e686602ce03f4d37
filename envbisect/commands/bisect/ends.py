"""The two environments that are compared, and the packages in them that the user has singled out."""

import difflib
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbisect.commands.gaps import Gaps
from envbisect.commands.given import Inputs
from envbisect.errors import BadInput, BadOption
from envbisect.model.changes import Change, ChangeGraph
from envbisect.model.lock import Key, Lock, Package
from envbisect.resolve.catalog import ChannelCatalog
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.resolve.wheel_catalog import WheelCatalog
from envbisect.runtimes.images.engine import is_image

_LONGEST_LABEL = 24


@dataclass(frozen=True)
class Ends:
    old: Resolved
    new: Resolved
    graph: ChangeGraph
    catalog: ChannelCatalog | None  # None for images as they are
    notes: tuple[str, ...]
    gaps: Gaps
    unheld: "Ends | None" = None  # as they were before anything was held
    remarks: tuple[str, ...] = ()  # on what was added to the inputs and the script

    @classmethod
    def read(cls, old_file: Path, new_file: Path, resolver: Resolver) -> "Ends":
        return cls.of(*Inputs([old_file, new_file], resolver).rebuilt(), resolver=resolver)

    @classmethod
    def as_they_are(cls, old: Resolved, new: Resolved) -> "Ends":
        return cls(
            old,
            new,
            ChangeGraph(old.lock, new.lock),
            None,
            tuple(dict.fromkeys(old.notes + new.notes)),
            Gaps.beside_images(old, new),
        )

    @classmethod
    def listed(cls, old_file: Path, new_file: Path, resolver: Resolver) -> "Ends":
        """Images and private builds with all that they hold, which takes no solver."""
        inputs = Inputs([old_file, new_file], resolver, in_place=True)
        if not (any(map(is_image, inputs.images)) or inputs.differ_in_private_builds):
            return cls.of(*inputs.rebuilt(), resolver=resolver)
        return cls.as_they_are(*(replace(end, lock=end.lock.contents) for end in inputs.as_they_are()))

    @classmethod
    def of(cls, *ends: Resolved, resolver: Resolver) -> "Ends":
        old, new = ends
        if old.lock.base != new.lock.base:
            raise BadInput(
                f"{old.label} and {new.label} do not sit on the same interpreter, so nothing lies between them.",
                "Give both files the same interpreter:, or neither.",
            )
        notes = tuple(dict.fromkeys(old.notes + new.notes))
        wheels = WheelCatalog([new.spec, old.spec], resolver.cache, resolver.progress)
        catalog = ChannelCatalog(resolver.solver, new.channels + old.channels, resolver.cache, wheels)
        return cls(old, new, ChangeGraph(old.lock, new.lock), catalog, notes, Gaps.between(old, new))

    @property
    def as_given(self) -> "Ends":
        return self.unheld or self

    @property
    def short_labels(self) -> tuple[str, str]:
        labels = self.old.label, self.new.label
        is_clumsy = max(map(len, labels)) > _LONGEST_LABEL or labels[0] == labels[1] or "=" in "".join(labels)
        return ("the old environment", "the new environment") if is_clumsy else labels

    def short_name(self, key: Key) -> str:
        """Without its manager, unless that leaves it unclear."""
        has_a_namesake = any(other.name == key.name and other != key for other in self.graph.keys)
        return key.name if key.manager in ("pip", "variable") and not has_a_namesake else str(key)

    def as_asked(self, key: Key) -> Change:
        def asked(end: Resolved) -> Package | None:
            pins = (pin for pin in end.pins if (pin.manager, pin.name) == key)
            return next((Package(key.manager, key.name, pin.version or "*", pin.build or "") for pin in pins), None)

        return Change(key, asked(self.old), asked(self.new))

    @property
    def named(self) -> frozenset[Key]:
        """The changes that the user has typed."""
        names = {*self.old.named, *self.new.named}
        return frozenset(key for key in self.graph.keys if key.name in names and key.manager in ("conda", "pip"))

    def stand_ins(self) -> Iterator[str]:
        """For a release that the user has typed."""
        for end in (self.old, self.new):
            for found in end.relaxations:
                if found.pin.name in end.named and found.got and found.kind == "version":
                    yield f"{found.pin.text} cannot be had, so {found.got.version} stands in for it."

    def relaxations_of(self, keys: Set[Key]) -> Iterator[str]:
        for end in (self.old, self.new):
            for found in end.relaxations:
                if not keys.isdisjoint([found.key, found.got and found.got.key]):
                    got = f"{found.got.key} {found.got.version} {found.got.build}".strip() if found.got else "nothing"
                    yield (
                        f"A relaxation touches the culprit: {end.label} asks for {found.pin.text}, and {got} was timed "
                        "in its place. The original may behave otherwise."
                    )

    def keys_named(self, names: Iterable[str], option: str, changed: bool) -> frozenset[Key]:
        """A name is written as `diff` prints it; without a manager it means any."""
        keys = (
            self.graph.keys
            if changed
            else self.old.lock.contents.packages.keys() | self.new.lock.contents.packages.keys()
        )
        found: set[Key] = set()
        for name in names:
            wanted = canonicalize_name(name)
            matches = {key for key in keys if wanted in (canonicalize_name(str(key)), canonicalize_name(key.name))}
            if not matches:
                close = difflib.get_close_matches(name, map(str, keys), n=1)
                raise BadOption(
                    f"{option} {name}: no such package {'differs between' if changed else 'is in'} the environments.",
                    f"Did you mean {close[0]}?" if close else "'envbisect diff' lists the changes.",
                )
            found |= matches
        return frozenset(found)

    def beginning_at(self, lock: Lock) -> "Ends":
        """With a part of the upgrade in the place of new."""
        new = replace(self.new, lock=lock)
        return replace(self, new=new, graph=ChangeGraph(self.old.lock, lock), unheld=self.as_given)

    def holding(self, held: frozenset[Key]) -> "Ends":
        """With the held packages, and whatever cannot change without them, as they are in old."""
        undone = self.graph.with_dependants(held)
        if not undone:
            return self
        names = ", ".join(map(str, sorted(held & undone)))
        lock = self.graph.hybrid(self.graph.keys - undone)
        new = replace(self.new, lock=lock, label=f"{self.new.label} (with {names} held)")
        others = ", ".join(map(str, sorted(undone - held)))
        notes = (f"Holding {names} also keeps these as in {self.old.label}: {others}.",) if others else ()
        return replace(
            self, new=new, graph=ChangeGraph(self.old.lock, lock), notes=self.notes + notes, unheld=self.as_given
        )
