"""The user's own project as a package that points at its folder, as `pip install -e` makes one."""

import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from envbisect.errors import excerpt
from envbisect.inputs.manifests import PROJECT_FILES
from envbisect.inputs.spec import Project
from envbisect.model.cuda_stack import series
from envbisect.model.lock import Package, digest
from envbisect.probe.enter import is_within
from envbisect.store.cache import Cache
from envbisect.store.uv import INDEXES_AS_FOR_PIP, UvFailed, run_uv
from envbisect.view.base import BYTECODE, Places, View
from envbisect.view.choose import NoProtection, choose
from envbisect.view.copy import Copies
from envbisect.view.files import files_in

PROBLEM_FILE, IN_PLACE = "not-built", "in-place"


def unbuilt(project: Project) -> Package:
    """Its name and version are known only once it is built. Its code is read from the folder, and is no part of it."""
    files = [project.folder / name for name in PROJECT_FILES]
    state = digest(str(project.folder), project.is_package, [f.read_bytes().hex() for f in files if f.is_file()])
    details = {"project": str(project.folder), "is_package": project.is_package}
    return Package("pip", project.folder.name, "", url=project.folder.as_uri(), sha256=state, details=details)


def install(package: Package, python: Path, version: str, entry: Path, cache: Cache, options: Sequence[str]) -> None:
    """One that cannot be built is put on the path, which is enough for most."""
    folder = Path(package.details["project"])
    if package.details["is_package"]:
        try:
            _build(str(folder.resolve()), python, entry, cache, options)
            return
        except UvFailed as error:
            lines = [line for line in str(error).splitlines() if re.match(r"\s*(\w*[Ee]rror|Caused by|cause)\b", line)]
            (entry / PROBLEM_FILE).write_text(excerpt("\n".join(lines) or str(error), 1).strip())
    name = "project_" + re.sub(r"[\W_]+", "_", folder.name, flags=re.ASCII).strip("_") + "_folder"
    site = entry / "files" / "lib" / f"python{series(version)}" / "site-packages"
    files = {
        f"{name}.pth": "".join(
            f"{root}\n" for root in (folder / "src", folder) if root.is_dir() and "\n" not in str(root)
        ),
        f"{name}-0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n",
    }
    files[f"{name}-0.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    for path, content in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(content, encoding="utf-8")


@contextmanager
def view_for_a_build(folders: Sequence[str], writable: Sequence[Path], cache: Cache) -> Iterator[View]:
    """For a program that works in the first of the user's `folders`, and may run their build backend."""
    near = map(os.path.realpath, (os.path.expanduser("~"), tempfile.gettempdir()))
    places = Places(tuple(folders), tuple(near), writable=tuple(map(str, writable)))
    try:
        protection = choose(places, spare := str(cache.folder("layers")))
    except NoProtection:
        protection = Copies(spare, has_guard=False)
    with closing(protection), closing(protection.open(places, is_timed=False)) as view:
        yield view


def _build(folder: str, python: Path, entry: Path, cache: Cache, options: Sequence[str]) -> None:
    """A build writes into the project: metadata, a version file, extensions. So it runs in a view, and those are kept
    for the views of the workload."""
    with view_for_a_build([folder], [entry, cache.folder("uv")], cache) as view:
        arguments = ["--no-deps", "--no-sources", "--python", str(python), "--prefix", str(entry / "files"), "-r", "-"]
        arguments += INDEXES_AS_FOR_PIP
        run_uv(
            cache, "pip", "install", *arguments, "--editable", view.seen(folder), stdin="\n".join(options), view=view
        )
        view.stop()
        for path in (path for path in view.written() if is_within(path, folder) and BYTECODE not in path):
            if not (os.path.isfile(path) and filecmp.cmp(path, view.lying(path), shallow=False)):
                (kept := entry / IN_PLACE / os.path.relpath(path, folder)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(view.lying(path), kept, follow_symlinks=False)
        for file in map(Path, files_in(str(entry / "files"))) if view.copy else ():
            if file.suffix in (".pth", ".py", ".json"):  # they lead to the project
                content = file.read_bytes().replace(os.fsencode(view.copy), b"")
                file.unlink()  # it is a link into uv's cache
                file.write_bytes(content)
