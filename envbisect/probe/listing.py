"""Lists what an image holds, as JSON: its Python environment, its system packages and its variables.

Any Python of the image runs it. The argument is the environment's prefix, or empty to look for it.
"""

import glob
import hashlib
import json
import os
import shutil
import subprocess
import sys
from typing import Any, Dict, Iterator, List

Record = Dict[str, Any]

QUESTION = "import json, sys; print(json.dumps([sys.prefix, '%d.%d.%d' % sys.version_info[:3], sys.path]))"
USUAL = (
    "/opt/*/bin/python",
    "/opt/*/envs/*/bin/python",
    "/usr/local/*/bin/python",
    "/*/bin/python",
    "/*/.venv/bin/python",
)
CONDA_FIELDS = ("name", "version", "build", "url", "channel", "fn", "sha256", "md5", "depends")


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def run(*command: str) -> str:
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL).decode(errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return ""


def environments(wanted: str) -> List[Record]:
    """The likeliest first: one with torch, then a conda environment or a virtualenv, each in the order of PATH."""
    named = [os.path.join(wanted, "bin", name) for name in ("python", "python3")]
    found = [shutil.which("python"), shutil.which("python3")] + [
        path for usual in USUAL for path in sorted(glob.glob(usual))
    ]
    by_prefix: Dict[str, Record] = {}
    for python in filter(None, named if wanted else found):
        answer = run(python, "-I", "-c", QUESTION)
        if answer:
            prefix, version, paths = json.loads(answer.splitlines()[-1])
            sites = [path for path in paths if path.endswith("-packages") and os.path.isdir(path)]
            by_prefix.setdefault(prefix, {"prefix": prefix, "python": python, "version": version, "sites": sites})
    for one in by_prefix.values():
        has_torch = any(os.path.isdir(os.path.join(site, "torch")) for site in one["sites"])
        one["is_made"] = any(os.path.exists(os.path.join(one["prefix"], sign)) for sign in ("conda-meta", "pyvenv.cfg"))
        one["rank"] = 2 if has_torch else int(one["is_made"])
    return sorted(by_prefix.values(), key=lambda one: -int(one["rank"]))


def conda_packages(prefix: str) -> Iterator[Record]:
    for path in sorted(glob.glob(os.path.join(glob.escape(prefix), "conda-meta", "*.json"))):
        record = json.loads(read(path))
        files = [os.path.join(prefix, file) for file in record.get("files", ())]
        yield dict({name: record[name] for name in CONDA_FIELDS if record.get(name)}, files=files)


def distributions(sites: List[str], conda: List[Record]) -> Iterator[Record]:
    owned = {part for record in conda for file in record["files"] for part in file.split("/") if part.endswith("-info")}
    for site in sites:
        for name in sorted(name for name in os.listdir(site) if name.endswith("-info") and name not in owned):
            folder = os.path.join(site, name)
            metadata = read(folder + "/METADATA") or read(folder + "/PKG-INFO") or read(folder)
            rows = read(folder + "/RECORD").splitlines()
            # Without what the installer adds or rewrites, the rows tell two builds of one version apart.
            own = sorted(row for row in rows if "=" in row and not (row.startswith("..") or "-info/" in row))
            yield {
                "contents": hashlib.sha256("".join(own).encode()).hexdigest(),
                "METADATA": metadata.partition("\n\n")[0],
                "direct_url.json": read(folder + "/direct_url.json"),
                "files": [os.path.normpath(os.path.join(site, row.split(",")[0])) for row in rows],
            }


def system_packages() -> List[Record]:
    """Of dpkg or rpm, with their shared libraries."""
    found: Dict[str, Record] = {}
    for line in run("dpkg-query", "-W", "-f", "${db:Status-Abbrev}\t${binary:Package}\t${Version}\n").splitlines():
        status, name, version = line.split("\t")
        if status[1:2] == "i":
            files = read("/var/lib/dpkg/info/" + name + ".list").splitlines()
            found[name] = {"name": name.partition(":")[0], "version": version, "files": files}
    for line in run("rpm", "-qa", "--qf", "[%{=NAME}\t%{=VERSION}-%{=RELEASE}\t%{FILENAMES}\n]").splitlines():
        name, version, file = line.split("\t", 2)
        found.setdefault(name, {"name": name, "version": version, "files": []})["files"].append(file)
    for record in found.values():
        record["files"] = sorted({os.path.realpath(file) for file in record["files"] if ".so" in file})
    return list(found.values())


def variables(prefix: str) -> Dict[str, str]:
    """As they were before this Python started, with those that activation would set."""
    found = dict(entry.partition("=")[::2] for entry in read("/proc/self/environ").split("\0") if "=" in entry)
    for path in sorted(glob.glob(os.path.join(glob.escape(prefix), "etc/conda/env_vars.d/*.json"))):
        found.update(json.loads(read(path)))
    found.update(json.loads(read(prefix + "/conda-meta/state") or "{}").get("env_vars", {}))
    exported = json.loads(read("/opt/envbisect/lock.json") or "{}").get("packages", ())
    found.update((package["name"], package["version"]) for package in exported if package["manager"] == "variable")
    return {name: str(value) for name, value in found.items()}


def main() -> None:
    found = environments(sys.argv[1])
    if not found:
        sys.exit("there is no Python in " + (sys.argv[1] or "it"))
    chosen = found[0]
    conda = list(conda_packages(chosen["prefix"]))
    rivals = [other["prefix"] for other in found[1:] if other["rank"] == chosen["rank"]]
    listed = {"conda": conda, "pip": list(distributions(chosen["sites"], conda)), "system": system_packages()}
    print(json.dumps(dict(chosen, rivals=rivals, variables=variables(chosen["prefix"]), **listed)))


if __name__ == "__main__":
    main()
