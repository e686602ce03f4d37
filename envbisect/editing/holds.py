"""What a fix means for each requirement that the user has written."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from envbisect.editing.draft import Wanted
from envbisect.inputs.pins import VERSION
from envbisect.inputs.poetry_locks import as_specifier
from envbisect.model.changes import changes_between, variant, variant_words
from envbisect.model.lock import Key, Lock, Package
from envbisect.model.records import spec_allows
from envbisect.search.midpoints.listed import is_a_commit

_CLAUSE = re.compile(r"([<>=!~^]*)\s*([^\s,<>=!~^]+)")


@dataclass(frozen=True)
class Hold:
    """A package that the tested lock has otherwise than new."""

    key: Key
    package: Package | None
    instead_of: Package | None  # new's
    is_wanted: bool = False  # else it only moves along, and a requirement changes only if it stands in the way
    allowed: str = ""
    by_url: bool = False
    is_rebuilt: bool = False

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def version(self) -> str:
        return self.package.version if self.package else ""

    @property
    def url(self) -> str:
        """Empty unless nothing else gives the package."""
        return self.package.url if self.package and self.by_url else ""

    @property
    def limit(self) -> str:
        return self.allowed or f"=={self.version}"

    @property
    def build(self) -> str:
        """Of a conda package: the loosest pattern that still says what was tested. Empty if its version does."""
        package, other = self.package, self.instead_of
        if package is None or package.manager != "conda" or self.allowed:
            return ""
        if self.is_rebuilt or (other and package.version == other.version and variant(package) == variant(other)):
            return package.build
        if not (words := variant_words(package)):
            return package.build if other and variant(other) else ""
        if not all(word in package.build for word in words):
            return package.build
        pattern = "_".join(words) if "_".join(words) in package.build else "*".join(words)
        return f"{pattern}*" if package.build.startswith(words[0]) else f"*{pattern}*"

    @property
    def line(self) -> str:
        """A requirement of its own."""
        if self.url:
            return f"{self.name} @ {self.url}" if self.key.manager == "pip" else self.url
        return f"{self.name}={self.version}={self.build}" if self.build else f"{self.name}{self.limit}"

    def exactly(self) -> "Hold":
        return replace(self, allowed="")

    def in_passing(self) -> "Hold":
        return replace(self, is_wanted=False)

    def is_in(self, lock: Lock) -> bool:
        got = lock.packages.get(self.key)
        if got is None or self.package is None:
            return got is self.package
        if self.key.manager == "conda" and self.is_wanted:
            build = self.package.build if self.is_rebuilt else self.build or "*"
            return got.version == self.version and spec_allows(f"x * {build}", got.version, got.build)
        return got.version == self.version and (not self.url or got.url == self.url or got.id == self.package.id)

    def narrowed(self, own: str) -> str:
        """The user's range, in the syntax of pip, poetry or conda, with this package held. An exact pin stays one."""
        alternatives = re.split(r"\s*\|+\s*", own.strip())
        fitting = [text for text in alternatives if all(map(self._meets, _clauses(text)))]
        if fitting and not self.is_wanted:
            return own
        clauses = _clauses((fitting or alternatives)[0])
        if exact := next((sign for sign, version in clauses if _is_exact(sign, version)), None):
            return f"=={self.version}" if exact == "=" else f"{exact}{self.version}"  # conda's =1.2 allows 1.2.1
        if any(_is_exact(*clause) for clause in clauses):
            return self.version
        if self.is_wanted and not self.allowed:
            return self.limit
        kept = [clause if self._meets(clause) else self._moved(*clause) for clause in clauses]
        added = _clauses(self.allowed) if self.is_wanted else []
        sides = {sign[0] for sign, _ in added if sign in ("<", "<=", ">", ">=")}
        # New has met the user's bound, and does not meet ours on the same side. So ours is the tighter.
        if self.instead_of and not all(self._meets(clause, self.instead_of.version) for clause in added):
            kept = [clause for clause in kept if clause and not (len(added) == 1 and clause[0][:1] in sides)]
        texts = dict.fromkeys("".join(clause) for clause in (*kept, *added) if clause)
        lower_first = sorted(texts, key=lambda text: text.startswith(("<", "!")))
        return (", " if ", " in own else ",").join(lower_first)

    def _meets(self, clause: tuple[str, str], version: str = "") -> bool:
        text, version = "".join(clause), version or self.version
        if self.key.manager == "conda":
            return spec_allows(f"x {text}", version, None)
        return SpecifierSet(as_specifier(text)).contains(version, prereleases=True)

    def _moved(self, sign: str, version: str) -> tuple[str, str] | None:
        """In place of a clause that rules the package out. An upper bound just goes."""
        public = self.version.partition("+")[0]
        start = ".".join([*public.split("."), "0", "0"][: len(version.removesuffix("*").strip(".").split("."))])
        if sign in ("<", "<=", "!="):
            return None
        if version.endswith("*") and sign in ("", "=="):
            return sign, f"{start}.*"
        return (sign, start) if sign in ("~=", "~", "^") and self._meets((sign, start)) else (">=", public)


def holds_of(wanted: Sequence[Wanted], new: Lock, tested: Lock) -> Iterator[Hold]:
    for own in wanted:
        by_url = own.package is not None and (own.is_unlisted or is_a_commit(own.package))
        allowed = "" if by_url else own.allowed
        yield Hold(own.key, own.package, new.packages.get(own.key), True, allowed, by_url, own.may_be_rebuilt)
    named = {own.key for own in wanted} | new.projects.keys() | tested.projects.keys()
    for key, change in changes_between(new, tested).items():
        if key not in named:
            yield Hold(key, change.new, change.old, by_url=change.new is not None and is_a_commit(change.new))


def _clauses(text: str) -> list[tuple[str, str]]:
    """conda's =2.* is 2.*, which is how it may stand beside another clause."""
    found = ((sign, version) for sign, version in _CLAUSE.findall(text) if version != "*")
    return [("" if sign == "=" and version.endswith("*") else sign, version) for sign, version in found]


def _is_exact(sign: str, version: str) -> bool:
    return sign in ("", "=", "==", "===") and bool(re.fullmatch(VERSION, version))
