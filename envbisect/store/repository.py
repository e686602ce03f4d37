"""A package's repository, as a partial clone in the cache: all commits and trees, and the files that were asked for."""

import json
import os
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname, urlopen

from envbisect import strays
from envbisect.errors import RunError, excerpt
from envbisect.masking import Url
from envbisect.model.commits import Commit
from envbisect.model.lock import digest
from envbisect.progress import Progress
from envbisect.store.cache import Cache
from envbisect.store.network import patience
from envbisect.store.settings import remember_login, with_login

CLONES = "clones"
_FILES = ("100644", "100755")  # git's modes; the others are links and submodules
_PARTIAL = "--filter=blob:none"
_SERVES_PARTS = "git -c uploadpack.allowFilter=true -c uploadpack.allowAnySHA1InWant=true upload-pack"
# A hook of git's sets these, and they would turn each command on the user's own repository.
_OF_ANOTHER_REPOSITORY = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|\w*OBJECT_DIRECTOR\w+|NAMESPACE|PREFIX)"
)
_SETTINGS = ("core.hooksPath=/dev/null", "core.autocrlf=false", "gc.auto=0", "maintenance.auto=false")
_SIZE_SECONDS = 5


class GitFailed(RunError):
    pass


def outside_a_repository() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)}


def git(*arguments: str | Path, stdin: str = "", offline: bool = False, login_for: str = "") -> bytes:
    """It never prompts. The login of the URL `login_for` is passed in such a way that git does not store it."""
    variables = outside_a_repository() | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
    variables |= {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": f"{patience():.0f}"}
    variables |= {"GIT_ALLOW_PROTOCOL": "file"} if offline else {}
    if login_for and (private := with_login(login_for)) != login_for:
        at = int(variables.get("GIT_CONFIG_COUNT") or 0)
        variables |= {f"GIT_CONFIG_KEY_{at}": f"url.{private}.insteadOf", f"GIT_CONFIG_VALUE_{at}": login_for}
        variables["GIT_CONFIG_COUNT"] = str(at + 1)
    command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *map(str, arguments)]
    try:
        with strays.helping():
            given, own = os.fsencode(stdin), strays.marked(variables)
            done = subprocess.run(command, input=given, env=own, capture_output=True, start_new_session=True)
    except OSError as error:
        raise GitFailed(f"git does not run: {error.strerror}.", "Install git.") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        first = next((line for line in lines if line.startswith(("fatal:", "error:"))), "\n".join(lines))
        raise GitFailed(f"git says: {excerpt(first, 1).strip()}", "Check that git can reach the repository.")
    return done.stdout


def require_a_whole_history(folder: str) -> None:
    """A partial clone of a shallow one also makes git fetch in circles."""
    if git("-C", folder, "rev-parse", "--is-shallow-repository").strip() == b"true":
        command = shlex.join(["git", "-C", folder, "fetch", "--unshallow", "--tags"])
        raise GitFailed(f"{folder} is a shallow clone, which lacks the earlier commits.", f"Get them with: {command}")


@dataclass(frozen=True)
class Repository:
    name: str  # of its entry in the cache
    url: str
    cache: Cache

    @classmethod
    def at(cls, location: str, cache: Cache) -> "Repository":
        """A URL, or a folder, which is only read."""
        url = Path(location).resolve().as_uri() if os.path.isdir(location) else remember_login(location)
        url = str(Url.parse(url)._replace(login="")) if url.startswith("http") else url
        return cls(digest(url), url, cache)

    @property
    def folder(self) -> Path:
        return self.cache.root / CLONES / self.name / "git"

    def update(self, progress: Progress) -> str:
        """Clones it, or fetches what is new. Returns why an earlier clone had to do as it is."""

        def clone(_: Path) -> None:
            progress.say(f"Cloning the commits of {self.url}, without their files. {self._size()}")
            progress.doing(f"Cloning {self.url}")
            served = []
            if self.url.startswith("file:"):
                require_a_whole_history(url2pathname(urlsplit(self.url).path))
                served = ["--upload-pack", _SERVES_PARTS, f"--config=remote.origin.uploadpack={_SERVES_PARTS}"]
            options = ["--quiet", "--bare", "--template=", "--origin=origin", _PARTIAL, *served]
            git("clone", *options, "--", self.url, self.folder, offline=self.cache.offline, login_for=self.url)

        was_there = self.cache.has(CLONES, self.name)
        self.cache.entry(CLONES, self.name, clone)
        try:
            if was_there:
                progress.doing(f"Fetching what is new in {self.url}")
                self._fetch("--force", "--prune", "origin", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        except GitFailed as error:
            return error.cause
        return ""

    def _size(self) -> str:
        """Of a whole clone. Git's protocol does not tell it."""
        with suppress(GitFailed, LookupError, OSError, TypeError, ValueError):
            url = git("ls-remote", "--get-url", "--", self.url).decode().strip()
            if found := re.fullmatch(r"https://github\.com/([\w.-]+/[\w.-]+?)(\.git)?/?", url):
                api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
                if not self.cache.offline:
                    with urlopen(f"{api}/repos/{found[1]}", timeout=_SIZE_SECONDS) as answer:
                        return f"With them, it would be {max(1, json.load(answer)['size'] / 1000):,.0f} MB."
            elif url.startswith("file:"):
                return "It lies on this machine, so nothing is downloaded."
        return "Its host does not tell the size."

    def git(self, *arguments: str | Path, stdin: str = "") -> bytes:
        return git("--git-dir", self.folder, *arguments, stdin=stdin, offline=self.cache.offline, login_for=self.url)

    def _text(self, *arguments: str, stdin: str = "") -> str:
        return os.fsdecode(self.git(*arguments, stdin=stdin))

    def _fetch(self, *arguments: str, stdin: str = "") -> None:
        with self.cache.exclusive(f"fetch-{self.name}"):
            self.git("fetch", "--quiet", "--no-tags", "--recurse-submodules=no", *arguments, stdin=stdin)

    def tags(self) -> dict[str, str]:
        """With their commits."""
        form = "%(refname:strip=2) %(objecttype) %(objectname) %(*objecttype) %(*objectname)"
        rows = (line.split() for line in self._text("for-each-ref", f"--format={form}", "refs/tags").splitlines())
        return {row[0]: row[-1] for row in rows if row[-2] == "commit"}

    def head(self) -> tuple[str, str] | None:
        """The default branch, and its commit."""
        with suppress(GitFailed):
            name = self._text("symbolic-ref", "--short", "HEAD").strip()
            return name, self._text("rev-parse", "--verify", "HEAD^{commit}").strip()
        return None

    def require(self, sha: str, url: str) -> None:
        """One that is on no branch, or in the fork at `url`."""
        try:
            self.git("cat-file", "-e", f"{sha}^{{commit}}")
        except GitFailed:
            self._fetch("--", with_login(url), sha)

    def is_ancestor(self, earlier: str, later: str) -> bool:
        with suppress(GitFailed):
            self.git("merge-base", "--is-ancestor", earlier, later)
            return True
        return False

    def commit(self, sha: str) -> Commit:
        return self._log("--no-walk", sha)[sha]

    def _log(self, *arguments: str) -> dict[str, Commit]:
        form = "--format=%H%x00%P%x00%s%x00%an%x00%cI%x00%b"
        printed = self.git("log", "-z", "--no-show-signature", "--encoding=UTF-8", form, *arguments, "--")
        fields = iter(printed.decode(errors="replace").split("\0"))
        rows = zip(*[fields] * 6, strict=False)
        return {sha: Commit(sha, tuple(parents.split()), *rest) for sha, parents, *rest in rows}

    def row(self, good: str, bad: str) -> list[Commit]:
        """From the first to the second, by first parents where those lead there. If the first is no ancestor of the
        second, their merge base comes second. Empty if they have none."""
        try:
            base = self._text("merge-base", good, bad).strip()
        except GitFailed:
            return []
        later = self._log("--ancestry-path", f"{base}..{bad}") | {base: self.commit(base)}
        shas = [bad]
        while shas[-1] != base:
            shas.append(next(parent for parent in later[shas[-1]].parents if parent in later))
        first = [] if base == good else [self.commit(good)]
        return self.with_changes([*first, *(later[sha] for sha in reversed(shas))])

    def with_changes(self, row: Sequence[Commit]) -> list[Commit]:
        asked = "".join(f"{after.sha} {before.sha}\n" for before, after in pairwise(row))
        words = iter(self._text("diff-tree", "--stdin", "-r", "-z", "--raw", "--no-renames", stdin=asked).split("\0"))
        changed: dict[str, dict[str, tuple[str, str]]] = {}
        for word in words:
            if word.startswith(":"):
                old_mode, new_mode, old, new, _ = word[1:].split()
                blobs = (old if old_mode in _FILES else "", new if new_mode in _FILES else "")
                changed[next(reversed(changed))][next(words)] = blobs
            else:
                changed[word] = {}
        return [replace(commit, files=changed.get(commit.sha, {})) for commit in row]

    def files(self, sha: str) -> dict[str, str]:
        """The blob of each, by its path."""
        entries = (entry.split(None, 3) for entry in self._text("ls-tree", "-r", "-z", sha).split("\0") if entry)
        return {path: blob for mode, _, blob, path in entries if mode in _FILES and ".." not in path.split("/")}

    def download(self, commits: Iterable[str], blobs: Iterable[str] | None = None) -> None:
        """All files of these commits, or some. Git itself would fetch them one by one."""
        listing = ["rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=print", "--stdin"]
        listed = self._text(*listing, stdin="\n".join(commits)).split()
        missing = {line[1:] for line in listed if line.startswith("?")}
        if wanted := missing if blobs is None else missing.intersection(blobs):
            self._fetch("--no-write-fetch-head", _PARTIAL, "--stdin", "origin", stdin="\n".join(wanted))

    def contents(self, blobs: Iterable[str]) -> dict[str, bytes]:
        wanted, found, at = list(dict.fromkeys(blobs)), {}, 0
        printed = self.git("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob in wanted))
        for blob in wanted:
            start = printed.index(b"\n", at) + 1
            if not (size := printed[at:start].split()[-1]).isdigit():
                raise GitFailed(f"The file {blob} of {self.url} cannot be had.", "Check the network.")
            found[blob], at = printed[start : start + int(size)], start + int(size) + 1
        return found

    def undoing(self, change: Sequence[Commit], later: Sequence[Commit]) -> list[Commit]:
        """Those of `later` that take back lines of the step between the two commits of `change`, most first."""
        step = self.with_changes(change)[1]
        names = set(map(os.path.basename, step.files))  # a file may move

        def own(commit: Commit) -> list[tuple[str, str]]:
            return [blobs for path, blobs in commit.files.items() if os.path.basename(path) in names]

        if not (touching := [commit for commit in later if own(commit)]):
            return []
        blobs = {blob for commit in (step, *touching) for both in own(commit) for blob in both if blob}
        self.download((sha for commit in (*change, *touching) for sha in (commit.sha, *commit.parents)), blobs)
        lines = {blob: Counter(map(bytes.strip, text.splitlines())) for blob, text in self.contents(blobs).items()}
        added, removed = _added_and_removed(own(step), lines)
        taken_back = {}
        for commit in touching:
            adds, removes = _added_and_removed(own(commit), lines)
            taken_back[commit] = (added & removes).total() + (removed & adds).total()
        return sorted(filter(taken_back.get, touching), key=lambda commit: -taken_back[commit])


def _added_and_removed(
    changes: Sequence[tuple[str, str]], lines: Mapping[str, Counter[bytes]]
) -> tuple[Counter[bytes], Counter[bytes]]:
    before, after = Counter[bytes](), Counter[bytes]()
    for old, new in changes:
        before.update(lines.get(old, {}))
        after.update(lines.get(new, {}))
    del before[b""], after[b""]
    return after - before, before - after
