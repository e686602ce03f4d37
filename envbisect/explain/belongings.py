"""Which of the user's files go into a bundle: those that the workload reads, unless they are secret or large."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbisect.experiment.sample import Sample
from envbisect.masking import is_secret, masked, remember_settings, without_secrets
from envbisect.measure.errands import Traced
from envbisect.measure.script import Script
from envbisect.measure.sources import imported_by
from envbisect.measure.workload import Benchmark, Command, Workload, is_built_in
from envbisect.model.lock import Lock
from envbisect.runtimes.activation import project_roots
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix
from envbisect.store.wheels import built_in_place

LARGEST_FILE, MOST_DATA, MOST_CODE = 2**20, 5 * 2**20, 25 * 2**20  # bytes
_OF_PYTEST = (
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_MAY_BE_HIDDEN = (".coveragerc", ".flaskenv", *_OF_PYTEST)
_SECRET_FILE = re.compile(
    r"(?i).*\.(env|pem|key|p12|pfx|jks|keystore|kdbx|gpg|keytab|tfvars|tfstate)(\.\w+)?|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|(.*[-_.])?(secrets?|credentials|netrc|pgpass|htpasswd|kubeconfig|service[-_]account)([-_.].*)?|env(\..*)?"
)
_CODE, _SETTINGS = (".py", ".so"), (".yml", ".yaml", ".toml", ".ini", ".cfg", ".conf", ".properties")


@dataclass(frozen=True)
class Belongings:
    root: Path  # what benchmark/ stands for
    start: Path  # the working folder, within that
    files: Mapping[Path, Path]  # with where each lies, since a build may have made it
    folders: Sequence[Path]  # that the workload writes into
    path: Sequence[Path]  # where the imports of the user's projects start
    installed: Mapping[str, Path]  # the metadata and the programs of those, by their place in project/
    left_out: Mapping[Path, str]  # and why

    def copy_to(self, bundle: Path) -> list[str]:
        """Returns the files in which a secret was masked."""
        for folder in (self.start, *self.folders):
            (bundle / "benchmark" / folder.relative_to(self.root)).mkdir(parents=True, exist_ok=True)
        for place, source in self.installed.items():
            _copy(source, bundle / "project" / place)
        places = {os.path.relpath(file, self.root): source for file, source in self.files.items()}
        return [place for place, source in places.items() if _copy(source, bundle / "benchmark" / place)]


def belongings(
    workload: Workload, lock: Lock, traced: Traced | None, known: Iterable[Path], cache: Cache, out: Path
) -> Belongings:
    """`known` are files that it needs for all that its source tells, should no trace tell more."""
    here, projects = Path.cwd(), [Path(folder).resolve() for folder in lock.projects.values()]
    own = [workload.root] if isinstance(workload, Benchmark) else [folder.resolve() for folder in workload.folders]
    tops = [*own, *projects, *([] if is_built_in(workload) else [here])]
    built = {Path(path): Path(file) for path, file in built_in_place(lock, cache)}
    read = map(Path, traced.read) if traced and traced.read is not None else known

    def is_the_users(file: Path) -> bool:
        is_near = any(map(file.is_relative_to, tops)) or (file.name in _OF_PYTEST and file.parent in here.parents)
        is_ours = any(
            file.is_relative_to(folder.resolve()) for folder in (cache.root, out) if folder.resolve() not in tops
        )
        return is_near and not is_ours and built.get(file, file).is_file()

    found = {file: built.get(file, file) for file in sorted(read) if is_the_users(file)}
    root = _root(found, tops, here)
    left_out = dict(_unfit(found, root))
    files = {file: source for file, source in found.items() if file not in left_out}
    written = {Path(file).parent for file in traced.wrote} if traced else set()
    folders = [f for f in sorted(written) if f.is_dir() and f.is_relative_to(root) and not _is_hidden(f, root)]
    prefix = build_prefix(lock, cache)
    roots = (Path(folder).resolve() for folder in project_roots(lock, prefix))
    installed = {
        re.sub(".*/site-packages/", "", path): prefix.path / path
        for path, owner in prefix.owners.items()
        if owner in lock.projects and re.search(r"^bin/|-info/(METADATA|entry_points\.txt)$", path)
    }
    start = here if here.is_relative_to(root) else root
    return Belongings(root, start, files, folders, [r for r in roots if r.is_relative_to(root)], installed, left_out)


def known_files(workload: Workload, samples: Iterable[Sample], tests: Sequence[str], lock: Lock) -> set[Path]:
    """From what the probe has told, and from the source."""
    here = Path.cwd()
    files = {Path(file) for sample in samples for file in sample.seen.imported}
    if isinstance(workload, Benchmark):
        return {*files, workload.file}
    files |= {file.absolute() for file in workload.named_files}
    if isinstance(workload, Script):
        return files | ({Path(workload.file).resolve()} if workload.file and not workload.cells else set())
    assert isinstance(workload, Command)
    own = [here / name.partition("::")[0] for name in tests]
    around = {folder for file in own for folder in file.parents if folder.is_relative_to(here)}
    own += (folder / name for folder in around for name in ("__init__.py", *_OF_PYTEST))
    roots = [here, *(Path(folder, inner) for folder in (str(here), *lock.projects.values()) for inner in ("", "src"))]
    code = [*workload.scripts, *own]
    for root in roots:  # one may import from another
        code = imported_by(code, workload.modules, root)
    return files | set(code)


def _root(files: Iterable[Path], tops: Sequence[Path], here: Path) -> Path:
    """The innermost folder round all that is needed. One above the home folder would tell the user's name."""
    used = [top for top in tops if any(file.is_relative_to(top) for file in files)] or [here]
    root = Path(os.path.commonpath([*used, *(file.parent for file in files)]))
    return used[0] if root in Path.home().parents and root not in used else root


def _unfit(files: Mapping[Path, Path], root: Path) -> Iterator[tuple[Path, str]]:
    sizes = {}
    for file, source in files.items():
        if not file.is_relative_to(root):
            yield file, "lies elsewhere"
        elif _may_be_secret(file, root):
            yield file, "may hold secrets"
        elif (size := source.stat().st_size) > (MOST_CODE if file.suffix in _CODE else LARGEST_FILE):
            yield file, "is too large"
        else:
            sizes[file] = size
    for is_code, left in ((True, MOST_CODE), (False, MOST_DATA)):
        own = [file for file in sizes if (file.suffix in _CODE) == is_code]
        for file in sorted(own, key=lambda file: (file.name not in _OF_PYTEST, sizes[file])):
            if (left := left - sizes[file]) < 0:
                yield file, "does not fit beside the others"


def _may_be_secret(file: Path, root: Path) -> bool:
    """By its own name, or that of the file behind a link. Code and templates are masked instead."""
    real = file.resolve()
    if _is_hidden(file, root) or _is_hidden(real, Path(os.path.commonpath([real, root]))):
        return True
    if file.suffix in _CODE or "templates" in file.relative_to(root).parts:
        return False
    names = [*file.relative_to(root).parts, real.name]
    return any(map(_SECRET_FILE.fullmatch, names)) or any(is_secret(own.name.partition(".")[0]) for own in (file, real))


def _is_hidden(path: Path, root: Path) -> bool:
    return any(name.startswith(".") and name not in _MAY_BE_HIDDEN for name in path.relative_to(root).parts)


def _copy(source: Path, target: Path) -> bool:
    """Whether a secret was masked."""
    target.parent.mkdir(parents=True, exist_ok=True)
    text = source.read_bytes().decode(errors="surrogateescape")
    if target.parent.parts[-2:] == ("project", "bin"):  # it names the Python of an environment of ours
        text = "#!/usr/bin/env python\n" + re.sub(r"\A#!.*\n('''exec'.*\n' '''\n)?", "", text)
    if target.suffix in _SETTINGS or target.name == ".flaskenv":
        remember_settings(text, are_variables=target.name == ".flaskenv")
    shown = (
        text
        if target.suffix == ".so"
        else masked(without_secrets(text) if target.suffix == ".sh" else text, target.suffix in _SETTINGS)
    )
    target.write_bytes(shown.encode(errors="surrogateescape"))
    shutil.copymode(source, target)
    target.chmod(target.stat().st_mode & 0o777 | 0o644)
    return shown != text
