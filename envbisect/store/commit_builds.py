"""Builds a commit into a wheel with its own back end. All commits of a repository are built at one path, so that a
build can use what the one before has left."""

import os
import shutil
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache as once
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from envbisect import strays
from envbisect.errors import RunError, excerpt
from envbisect.masking import hidden
from envbisect.model.commits import is_compiled, steers_a_build
from envbisect.model.lock import Package, digest
from envbisect.store.cache import Cache
from envbisect.store.repository import Repository, git, outside_a_repository
from envbisect.store.uv import INDEXES_AS_FOR_PIP, UvFailed, run_uv

BUILDS = "builds"
_OF_THE_TOOLCHAIN = ("CC", "CXX", "FC", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CMAKE_ARGS", "RUSTFLAGS")
_OF_ANOTHER_PYTHON = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")
# These know what each object depends on, so what they keep is never stale. Two have to be told where to keep it.
_TRACKING: Mapping[str, Mapping[str, str]] = {
    "mesonpy": {"build-dir": "build"},
    "scikit_build_core.build": {"build-dir": "build"},
    "maturin": {},
}


@once
def toolchain() -> str:
    programs = filter(None, map(shutil.which, ("cc", "c++", "gfortran", "rustc", "nvcc")))
    files = [(real, os.stat(real).st_mtime_ns) for real in map(os.path.realpath, programs)]
    return digest(files, [os.environ.get(name) for name in _OF_THE_TOOLCHAIN])


def has_a_compiler() -> bool:
    return bool(os.environ.get("CC") or shutil.which("cc") or shutil.which("gcc"))


def tracks_its_sources(pyproject: bytes) -> bool:
    return _back_end(pyproject) in _TRACKING


def _back_end(pyproject: bytes) -> str:
    with suppress(LookupError, TypeError, ValueError):
        return str(tomllib.loads(pyproject.decode())["build-system"]["build-backend"])
    return ""


def built_wheel(source: Package, python: Path, cache: Cache) -> Package:
    """`python` lasts longer than an environment in between does. Raises RunError if the commit does not build."""

    def fill(folder: Path) -> None:
        name = digest(source.details["clone"], source.details["folder"], str(python), toolchain())
        with cache.exclusive(f"building-{name}"):
            _Build(source, cache.entry(BUILDS, name, lambda _: None), python, cache).run(folder)

    file = next(cache.entry(BUILDS, digest(source.sha256, str(python)), fill).glob("*.whl"))
    name, version, *_ = parse_wheel_filename(file.name)
    if name not in map(canonicalize_name, source.details["distributions"]):
        raise RunError(f"The commit builds {name}, and not {source.name}.", "Name another repository with --source.")
    return Package("pip", name, str(version), url=file.as_uri())


class _Build:
    def __init__(self, source: Package, place: Path, python: Path, cache: Cache) -> None:
        self.sha, self.details, self.python, self.cache = source.version, source.details, python, cache
        self.repository = Repository(self.details["clone"], source.url, cache)
        self.tree, self.tools, self.last = place / "tree", place / "tools", place / "last-built"

    def run(self, output: Path) -> None:
        from build import BuildBackendException, BuildException, ProjectBuilder

        self._check_out()
        project = self.tree / self.details["folder"]
        pyproject = (project / "pyproject.toml").read_bytes() if (project / "pyproject.toml").is_file() else b""
        self._tidy(tracks_its_sources(pyproject))
        settings = _TRACKING.get(_back_end(pyproject))
        if not (self.tools / "bin" / "python").exists():
            run_uv(self.cache, "venv", "--quiet", "--clear", "--no-project", "--python", self.python, self.tools)
        try:
            builder = ProjectBuilder(project, str(self.tools / "bin" / "python"), self._call)
            self._install(needed := builder.build_system_requires)
            if more := builder.get_requires_for_build("wheel", settings) - needed:
                self._install(needed | more)
            builder.build("wheel", output, settings)
        except (BuildBackendException, BuildException, UvFailed) as error:
            why = getattr(error, "exception", None) or error
            raise RunError(f"It does not build:\n{excerpt(str(why), 6)}", "") from None
        self.last.write_text(self.sha)

    def _git(self, *arguments: str) -> str:
        return os.fsdecode(git("-C", self.tree, *arguments, offline=self.cache.offline, login_for=self.repository.url))

    def _check_out(self) -> None:
        """Into a repository that borrows the clone's objects and tags, since many builds ask git for their version."""
        git("init", "--quiet", "--template=", self.tree)
        (self.tree / ".git/objects/info/alternates").write_text(f"{self.repository.folder / 'objects'}\n")
        tags = self.repository.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (self.tree / ".git/packed-refs").write_bytes(tags)
        self._git("read-tree", "--reset", "-u", self.sha)
        self._git("update-ref", "--no-deref", "HEAD", self.sha)
        if (self.tree / ".gitmodules").exists():
            self._git("config", "remote.origin.url", self.repository.url)
            self._git("submodule", "--quiet", "sync", "--recursive")
            self._git("submodule", "--quiet", "update", "--init", "--recursive", "--force", "--depth=1")

    def _tidy(self, is_tracked: bool) -> None:
        """setuptools looks at no header, and packs whatever an earlier build has copied."""
        last = self.last.read_text() if self.last.exists() else ""
        self.last.unlink(missing_ok=True)  # a build that fails or is killed may leave anything
        if last and not is_tracked:
            changed = self._git("diff-tree", "-r", "-z", "--name-status", "--no-renames", last, self.sha).split("\0")
            steps = zip(changed[::2], changed[1::2], strict=False)
            last = "" if any(steers_a_build(p) or (how != "M" and is_compiled(p)) for how, p in steps) else last
        if not (last and self.details["is_incremental"]):
            self._git("clean", "-ffdxq")
        elif not is_tracked:
            for copy in (self.tree / self.details["folder"]).glob("build/lib*/**/*"):
                if copy.is_file() and copy.suffix != ".so":
                    copy.unlink()

    def _install(self, requirements: Iterable[str]) -> None:
        """As of the commit's day, unless the index tells no days or has nothing that old for this Python."""
        if not (lines := sorted(requirements)):
            return
        arguments = ["pip", "install", "--python", str(self.tools), *INDEXES_AS_FOR_PIP, "--upgrade", "-r", "-"]
        arguments += ["--offline"] if self.cache.offline else []
        asked = "\n".join([*self.details["indexes"], *lines])
        try:
            run_uv(self.cache, *arguments, "--exclude-newer", self.details["day"], stdin=asked)
        except UvFailed:
            run_uv(self.cache, *arguments, stdin=asked)

    def _call(self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        given = outside_a_repository()
        variables = {n: v for n, v in hidden(given).items() if v == given[n] and n not in _OF_ANOTHER_PYTHON}
        variables["PATH"] = f"{self.tools / 'bin'}:{given.get('PATH', os.defpath)}"
        done = strays.run(cmd, {**variables, **(extra_environ or {})}, folder=cwd)
        if done.returncode:
            raise ChildProcessError(done.stdout[-2000:] + done.stderr[-2000:])
