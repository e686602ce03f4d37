"""Tells which files an installed environment has and whose they are, or copies some of them. It writes to none.

The argument is a folder with a job.json, and gets the answer.json. A file's "place" is its path in a prefix. Those in
site-packages start with that word, so that they fit any Python.
"""

import base64
import csv
import glob
import hashlib
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from typing import Any, Dict, Iterator, List, Set, Tuple
from urllib.parse import unquote, urlsplit

Record = Dict[str, Any]
Entry = Tuple[str, str, str]  # a place, the file that is there, and its text if it is a link within the environment

SITE = "site-packages"
CACHED = "/__pycache__/"
DEVELOPED = "easy-install.pth"  # one file, with a line for each project of `setup.py develop`
CHUNK = 2**20
LARGEST_SCRIPT = 2**18
NOT_OF_A_PREFIX = ("pkgs", "envs", "conda-bld")
RUNS_PYTHON = re.compile(rb"#!(/\S*/python[\d.]*\s|/bin/sh\n'{3}exec' .*/python)")
GLIBC = re.compile(rb"\0GLIBC_2\.(\d\d?)\0")


def read(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8", errors="surrogateescape") as file:
        return file.read()
    return ""


def run(*command: str) -> List[str]:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, stderr=subprocess.DEVNULL).decode(errors="replace").splitlines()
    return []


def size_of(path: str) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return -1


def sha256_of(path: str) -> str:
    content = hashlib.sha256()
    with suppress(OSError), open(path, "rb") as file:
        for chunk in iter(lambda: file.read(CHUNK), b""):
            content.update(chunk)
    return content.hexdigest()


def recorded_sha256(field: str) -> str:
    """Of a row of RECORD. Some tools write it in hex."""
    kind, _, value = field.partition("=")
    with suppress(ValueError):
        if kind == "sha256":
            return value if len(value) == 64 else base64.urlsafe_b64decode(value + "==").hex()
    return ""


def edit_of(file: str, sha256: str, size: str, installed: float) -> str:
    """Empty if it is as recorded. Only a file that was written after its installation is read."""
    if size and size != str(size_of(file)):
        return sha256_of(file)
    is_later = os.path.isfile(file) and os.path.getmtime(file) > installed
    found = sha256_of(file) if sha256 and is_later else sha256
    return "" if found == sha256 else found


def editable_folder(metadata_folder: str) -> str:
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        origin = json.loads(read(metadata_folder + "/direct_url.json"))
        if origin["dir_info"]["editable"]:
            return str(unquote(urlsplit(origin["url"]).path))
    return ""


def egg_links(site: str) -> Iterator[Tuple[str, str, str]]:
    """What `setup.py develop` leaves, as pip did before 25.3: each link, its metadata, and the project's folder."""
    for link in sorted(glob.glob(glob.escape(site) + "/*.egg-link")):
        code, _, way_up = read(link).partition("\n")
        name = os.path.basename(link)[: -len(".egg-link")]
        for info in sorted(glob.glob(glob.escape(os.path.join(site, code)) + "/*.egg-info")):
            if canonical(os.path.basename(info)[: -len(".egg-info")]) == canonical(name):
                yield link, os.path.normpath(info), os.path.normpath(os.path.join(site, code, way_up.strip()))


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def walk(folder: str, root: str, skipped: Set[str], above: Tuple[str, ...] = ()) -> Iterator[Tuple[str, str]]:
    """A link that leads out of `root` is followed, or a change under it would reach the original."""
    real = os.path.realpath(folder)
    if real in above or folder in skipped or not os.access(folder, os.R_OK | os.X_OK):
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        link = os.readlink(entry.path) if entry.is_symlink() else ""
        if link and not os.path.isabs(link) and os.path.normpath(os.path.join(real, link)).startswith(root + "/"):
            yield entry.path, link
        elif os.path.isdir(entry.path):
            yield from walk(entry.path, root, skipped, (*above, real))
        else:
            yield entry.path, ""


class Installation:
    def __init__(self, prefix: str, sites: List[str]) -> None:
        self.prefix = prefix
        self.sites = [s for n, s in enumerate(sites) if not any(os.path.samefile(s, other) for other in sites[:n])]
        self.tree: Dict[str, Entry] = {}
        self.places: Dict[str, str] = {}  # by file
        for number, site in enumerate(self.sites):
            self.add(site, SITE + (f"-{number}/" if number else "/"), set())
        if os.path.isdir(prefix + "/conda-meta") or os.path.isfile(prefix + "/pyvenv.cfg"):
            self.add(prefix, "", {*self.sites, *(f"{prefix}/{name}" for name in NOT_OF_A_PREFIX)})

    def add(self, folder: str, start: str, skipped: Set[str]) -> None:
        for file, link in walk(folder, os.path.realpath(folder), skipped):
            self.put(start + file[len(folder) + 1 :], file, link)

    def put(self, place: str, file: str, link: str = "") -> None:
        if place not in self.tree:
            self.tree[place], self.places[file] = (place, file, link), place

    def owned(self, files: List[str]) -> List[str]:
        return sorted({self.places[file] for file in files if file in self.places})

    def conda_packages(self) -> Iterator[Record]:
        for path in sorted(glob.glob(glob.escape(self.prefix) + "/conda-meta/*.json")):
            record = json.loads(read(path))
            files = [path, *(f"{self.prefix}/{file}" for file in record.get("files", ()))]
            paths = (record.get("paths_data") or {}).get("paths", ())
            hashes = {f"{self.prefix}/{p['_path']}": p.get("sha256_in_prefix") or p.get("sha256") for p in paths}
            told = {"constrains": record.get("constrains") or [], "url": record.get("url") or ""}
            yield dict(told, manager="conda", name=record["name"], places=self.owned(files), hashes=hashes)

    def distributions(self, of_conda: Set[str]) -> Iterator[Record]:
        for site in self.sites:
            for folder in sorted(glob.glob(glob.escape(site) + "/*-info")):
                metadata = next(filter(os.path.isfile, (folder + "/METADATA", folder + "/PKG-INFO", folder)), "")
                name = re.search(r"^Name: *(\S+)", read(metadata), re.MULTILINE)
                if name and self.places.get(metadata) not in of_conda:
                    yield self.distribution(site, folder, canonical(name.group(1)))
            for link, info, project in egg_links(site):
                version = re.search(r"^Version: *(\S+)", read(info + "/PKG-INFO"), re.MULTILINE)
                yield {
                    "manager": "pip",
                    "name": canonical(os.path.basename(link)[: -len(".egg-link")]),
                    "version": version.group(1) if version else "0",
                    "places": self.owned([link]),
                    "editable": project,
                    "developed": os.path.dirname(info),
                }

    def distribution(self, site: str, folder: str, name: str) -> Record:
        rows = [row for row in csv.reader(read(folder + "/RECORD").splitlines()) if len(row) == 3]
        files = [os.path.normpath(os.path.join(site, row[0])) for row in rows]
        top = os.path.normpath(site + "/../../..")
        for file in files:  # its programs and data
            if file.startswith(top + "/") and not file.startswith(site + "/") and os.path.isfile(file):
                self.put(file[len(top) + 1 :], file)
        own = (pair for pair in zip(rows, files) if not (pair[0][0].startswith("..") or "-info/" in pair[0][0]))
        installed = os.path.getmtime(folder + "/RECORD") if rows else 0.0
        recorded = {file: (recorded_sha256(row[1]), row[2]) for row, file in own}
        edits = {file: edit_of(file, sha256, size, installed) for file, (sha256, size) in recorded.items()}
        if not rows:  # Debian's, or one from setup.py
            for module in read(folder + "/top_level.txt").split() or [name.replace("-", "_")]:
                for path in glob.glob(glob.escape(f"{site}/{module}") + "*"):
                    if os.path.basename(path).partition(".")[0] == module:
                        files += [file for file, _ in walk(path, path, set())] if os.path.isdir(path) else [path]
            edits = {file: str(size_of(file)) for file in files if CACHED not in file}
        files += [folder, *glob.glob(glob.escape(folder) + "/*")]
        project = editable_folder(folder)
        for path in glob.glob(glob.escape(site) + "/*.pth") if project else ():  # not every build backend lists it
            lines = read(path).splitlines()
            files += [path] if lines and all(f"{line}/".startswith(project + "/") for line in lines) else []
        return {
            "manager": "pip",
            "name": name,
            "places": self.owned(files),
            "hashes": {file: sha256 for file, (sha256, _) in recorded.items()},
            "edits": {self.places.get(file) or file[len(site) :]: edit for file, edit in edits.items() if edit},
            "editable": project,
            "tags": re.findall(r"^Tag: *(\S+)", read(folder + "/WHEEL"), re.MULTILINE) if rows else [],
        }

    def settle_overwrites(self, packages: List[Record]) -> None:
        """A file that several packages list is the one's whose content it has. The others have lost it to that one."""
        claims: Dict[str, List[Tuple[Record, str]]] = {}
        for package in packages:
            package["lost"] = {}
            for file, sha256 in package.pop("hashes", {}).items():
                if sha256 and file in self.places and CACHED not in file:
                    claims.setdefault(file, []).append((package, sha256))
        for file, rivals in claims.items():
            content = sha256_of(file) if len({sha256 for _, sha256 in rivals}) > 1 else ""
            winners = [[package["manager"], package["name"]] for package, sha256 in rivals if sha256 == content]
            for package in (package for package, sha256 in rivals if winners and sha256 != content):
                package["lost"][self.places[file]] = winners[0]
        for package in packages:
            package["places"] = [place for place in package["places"] if place not in package["lost"]]
            edits = sorted(edit for edit in package.get("edits", {}).items() if edit[0] not in package["lost"])
            package["edits"] = hashlib.sha256(json.dumps(edits).encode()).hexdigest() if edits else ""

    def scripts(self) -> Iterator[Tuple[str, str]]:
        """Such as torchrun, which name the interpreter that they were installed for."""
        for file in glob.glob(glob.escape(self.prefix) + "/bin/*") if self.prefix != "/usr" else ():
            if os.path.isfile(file) and is_script(file):
                self.put("bin/" + os.path.basename(file), file)
        for place, file, _ in list(self.tree.values()):
            if place.startswith("bin/") and is_script(file):
                yield place, read(file)


def is_script(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return size_of(path) < LARGEST_SCRIPT and bool(RUNS_PYTHON.match(file.read(4096)))
    return False


def libraries() -> Dict[str, Tuple[str, int]]:
    """For each name that the loader knows, the file that it would take, and its size."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [path for folder in folders for path in sorted(glob.glob(glob.escape(folder) + "/lib*.so*"))]
    paths += [line.partition(" => ")[2] for line in run("/sbin/ldconfig", "-p") if " => " in line]
    return {os.path.basename(path): (os.path.realpath(path), size_of(path)) for path in reversed(paths)}


def system_needs() -> Dict[str, List[str]]:
    """The names of packages or of libraries."""
    lines = run("dpkg-query", "-W", "-f", "${Package} ${Pre-Depends}, ${Depends}\n")
    lines += run("rpm", "-qa", "--qf", "%{NAME} [%{REQUIRENAME},]\n")
    rows = (line.partition(" ") for line in lines)
    return {name: re.findall(r"(?:^|[,|]) *([\w.+-]+)", needs) for name, _, needs in rows}


def inventory(job: Record) -> Record:
    found = Installation(job["prefix"], job["sites"])
    packages = list(found.conda_packages())
    packages += found.distributions({place for package in packages for place in package["places"]})
    found.settle_overwrites(packages)
    scripts, state = dict(found.scripts()), hashlib.sha256()
    for _, file, link in found.tree.values() if not job["is_image"] else ():
        with suppress(OSError):
            status = os.stat(file)
            told = "" if CACHED in file else f"{file} {link} {status.st_size} {status.st_mtime_ns}"
            state.update(os.fsencode(told))
    return {
        "state": state.hexdigest(),
        "tree": list(found.tree.values()),
        "packages": packages,
        "scripts": scripts,
        "developed": [read(f"{site}/{DEVELOPED}") for site in found.sites],
        "real": {folder: os.path.realpath(folder) for folder in (*found.sites, found.prefix)},
        "sites": found.sites,
        "executable": os.path.realpath(job["python"]),
        "glibc": int((os.confstr("CS_GNU_LIBC_VERSION") or "2.0").split(".")[1]),
        "libraries": libraries() if job["is_image"] else {},
        "needs": system_needs() if job["is_image"] else {},
    }


def copy(entries: List[Entry], folder: str) -> Record:
    """Returns a hash of the content, and the newest glibc that it asks for."""
    content, glibc = hashlib.sha256(), 0
    for place, source, link in entries:
        target, counts = os.path.join(folder, place), CACHED not in place
        os.makedirs(os.path.dirname(target), exist_ok=True)
        content.update(os.fsencode(f"{place}\0{link}\0") * counts)
        if link:
            os.symlink(link, target)
        elif os.path.exists(source):
            with open(source, "rb") as original, open(target, "wb") as written:
                while True:
                    chunk = original.read(CHUNK)
                    if not chunk:
                        break
                    written.write(chunk)
                    content.update(chunk if counts else b"")
                    glibc = max([glibc, *map(int, GLIBC.findall(chunk) if ".so" in place else ())])
            status = os.stat(source)
            os.chmod(target, 0o755 if status.st_mode & 0o100 else 0o644)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # or its bytecode would be stale
    return {"sha256": content.hexdigest(), "glibc": glibc}


def main() -> None:
    folder = sys.argv[1]
    job = json.loads(read(folder + "/job.json"))
    try:
        copies = [copy(entries, f"{folder}/{number}") for number, entries in enumerate(job.get("copy", ()))]
    except OSError as error:
        sys.exit(str(error))
    with open(folder + "/answer.json", "w") as file:
        json.dump(copies if "copy" in job else inventory(job), file)


if __name__ == "__main__":
    main()
