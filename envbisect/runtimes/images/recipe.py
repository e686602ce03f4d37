"""What turns an image into one of its hybrids: the files, and the lines for a Dockerfile and for a definition file.

Names of files reach no line. They go into a list of their own.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from envbisect.errors import BadInput
from envbisect.model.cuda_stack import series
from envbisect.model.lock import PYTHON, Lock
from envbisect.probe.inventory import SITE, is_script, read
from envbisect.runtimes.base import is_dockers
from envbisect.store.cache import Cache
from envbisect.store.captured import Inventory, files_of
from envbisect.store.overlay import LIBRARIES

DEFINITION = "image.def"
_OWN = "/opt/envbisect"
_SEARCH_PATH = f"LD_LIBRARY_PATH={_OWN}/{LIBRARIES}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
# An empty folder would still import, as a namespace package.
_REMOVE = f"""while IFS= read -r -d '' file; do
    rm -f -- "$file"
    [ ! -d "${{file%/*}}" ] || rmdir -p --ignore-fail-on-non-empty -- "${{file%/*}}"
done <{_OWN}/removed
"""


def dockerfile_lines(lock: Lock) -> Iterator[str]:
    """Those that follow the image's own."""
    assert lock.image
    yield from ["COPY files /"] * bool(lock.swapped)
    if _removes(lock):
        user = re.sub(r"[^\w:.-]", "", lock.image.details["user"])
        yield from ["USER root"] * bool(user) + [f"RUN bash {_OWN}/remove.sh"] + [f"USER {user}"] * bool(user)
    yield from (env_line(name, value) for name, value in _variables(lock).items())
    yield from [f"ENV {_SEARCH_PATH}"] * _has_libraries(lock)


def definition_lines(lock: Lock) -> Iterator[str]:
    yield from ["%files", "    files/* /"] * bool(lock.swapped)
    yield from ["%post", f"    bash {_OWN}/remove.sh"] * _removes(lock)
    exports = [shlex.quote(f"{name}={value}") for name, value in _variables(lock).items()] + [
        _SEARCH_PATH
    ] * _has_libraries(lock)
    yield from ["%environment"] * bool(exports) + [f"    export {text}" for text in exports]


def env_line(name: str, value: str) -> str:
    escaped = re.sub(r'(["$\\])', r"\\\1", value)
    return f'ENV {name}="{escaped}"'


def has_a_recipe(lock: Lock) -> bool:
    """Another Python has another site-packages, to which all that stays would have to move."""
    python = lock.swapped.get(PYTHON)
    return bool(lock.image and (not python or series(python.version) == series(lock.image.details["version"])))


def write_recipe(lock: Lock, folder: Path, cache: Cache, final: Path | None = None) -> None:
    """A folder to build in. `final` is where it will lie, if not here."""
    assert lock.image
    label, root = lock.image.version.partition("#")[0], folder / "files"
    start = (
        label.removeprefix("docker://")
        if label.startswith("docker://")
        else os.path.relpath(lock.container, final or folder)
    )
    if any("\n" in text for text in (start, *_variables(lock).values())):
        raise BadInput("A recipe cannot hold a name or a variable of several lines.", "Change the image by hand.")
    if not has_a_recipe(lock):
        raise BadInput("This environment has another Python than its image.", "Export one of the two images instead.")
    (own := root / _OWN[1:]).mkdir(parents=True)
    base = Inventory.stored(lock.image.details["inventory"], cache)
    written = {_copy(entry, base, root) for p in lock.swapped.values() if p for entry in files_of(p.details, cache)}
    if _removes(lock):
        removed = (base.tree[place][1] for place in sorted(base.only_of(lock.swapped)))
        (own / "removed").write_bytes(b"".join(os.fsencode(f"{file}\0") for file in removed if file not in written))
        (own / "remove.sh").write_text(_REMOVE)
    for path in (path for path in root.rglob("*") if not path.is_symlink()):  # whatever the umask
        path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
    source = (
        "localimage"
        if not label.startswith("docker://")
        else "docker-daemon"
        if is_dockers(lock.container)
        else "docker"
    )
    (folder / DEFINITION).write_text("\n".join([f"Bootstrap: {source}", f"From: {start}", *definition_lines(lock), ""]))
    if label.startswith("docker://"):
        (folder / "Dockerfile").write_text("\n".join([f"FROM {start}", *dockerfile_lines(lock), ""]))


def _copy(entry: tuple[str, str, str], base: Inventory, root: Path) -> str:
    """Returns its path in the image."""
    place, file, link = entry
    top, _, rest = place.partition("/")
    site = base.told["sites"][0]
    if top == LIBRARIES:
        path = f"{_OWN}/{place}"
    else:
        path = os.path.normpath(f"{site}/{rest}" if top == SITE else f"{site}/../../../{place}")
    (target := root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if link:
        target.symlink_to(link)
    elif top == "bin" and is_script(file):
        target.write_bytes(os.fsencode(f"#!{base.told['python']}\n" + read(file).partition("\n")[2]))
        target.chmod(0o755)
    else:
        shutil.copy2(file, target)
    return path


def _removes(lock: Lock) -> bool:
    return any(lock.apart[key] and key.manager != "system" for key in lock.swapped)


def _has_libraries(lock: Lock) -> bool:
    return any(package and key.manager == "system" for key, package in lock.swapped.items())


def _variables(lock: Lock) -> dict[str, str]:
    """Docker cannot unset one, so it is made empty."""
    own = lock.image.details["variables"] if lock.image else {}
    wanted = {**dict.fromkeys(own, ""), **lock.variables}
    return {name: value for name, value in wanted.items() if value != own.get(name)}
