"""Builds a file:// channel of tiny but real conda packages, and a folder of real wheels."""

import asyncio
import hashlib
import io
import json
import os
import sys
import tarfile
import zipfile
from base64 import urlsafe_b64encode
from datetime import datetime
from itertools import starmap
from pathlib import Path

from rattler import Subdir
from rattler.index import index_fs

PYTHON = "{}.{}.{}".format(*sys.version_info)
MINOR = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{MINOR}/site-packages"
PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


class Channel:
    def __init__(self, root):
        self.root = Path(root)
        self.url = self.root.as_uri()
        for subdir in ("noarch", str(Subdir.current())):
            (self.root / subdir).mkdir(parents=True)

    def add(
        self, name, version, files, build="h0000000_0", depends=(), constrains=(), noarch=False, day=None, recipe=()
    ):
        subdir = "noarch" if noarch else str(Subdir.current())
        index = {
            "name": name,
            "version": version,
            "build": build,
            "build_number": int(build.rsplit("_")[-1]),
            "depends": list(depends),
            "constrains": list(constrains),
            "subdir": subdir,
            **({"timestamp": int(datetime.fromisoformat(f"{day}T12:00Z").timestamp() * 1000)} if day else {}),
            **({"noarch": "python"} if noarch else {}),
        }
        paths = [
            {
                "_path": path,
                "path_type": "hardlink",
                "sha256": hashlib.sha256(text.encode()).hexdigest(),
                "size_in_bytes": len(text.encode()),
                **({"prefix_placeholder": PLACEHOLDER, "file_mode": "text"} if PLACEHOLDER in text else {}),
            }
            for path, text in files.items()
        ]
        info = {
            "info/index.json": json.dumps(index),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
            **{f"info/recipe/{path}": text for path, text in dict(recipe).items()},
        }
        with tarfile.open(self.root / subdir / f"{name}-{version}-{build}.tar.bz2", "w:bz2") as archive:
            for path, text in {**info, **files}.items():
                member = tarfile.TarInfo(path)
                member.size, member.mtime = len(text.encode()), 1_700_000_000
                member.mode = 0o755 if path.startswith("bin/") else 0o644
                archive.addfile(member, io.BytesIO(text.encode()))

    def add_python(self):
        """A stand-in that runs this interpreter as a virtualenv rooted in the prefix."""
        real = os.path.realpath(sys.executable)
        self.add(
            "python",
            PYTHON,
            {
                "bin/python": f'#!/bin/bash\nexec -a "$0" {real} "$@"\n',
                "pyvenv.cfg": f"home = {os.path.dirname(real)}\ninclude-system-site-packages = false\n",
                f"{SITE}/README.txt": "",
            },
        )

    def add_module(self, name, version, source="", module=None, depends=(), requires=(), extra_files=None, **options):
        module = module or name
        metadata = _metadata(module, version, requires)
        files = {
            f"site-packages/{module}/__init__.py": f"VERSION = {version!r}\n{source}\n",
            f"site-packages/{module}-{version}.dist-info/METADATA": metadata,
            **(extra_files or {}),
        }
        self.add(name, version, files, depends=["python", *depends], noarch=True, **options)

    def index(self):
        asyncio.run(index_fs(self.root, write_shards=False))


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    extras = {line.split("extra == ")[1].strip("'\"") for line in requires if "extra == " in line}
    lines += [f"Provides-Extra: {extra}" for extra in extras] + [f"Requires-Dist: {line}" for line in requires]
    return "\n".join(lines) + "\n"


def add_wheel(
    folder, name, version, source="", requires=(), script=False, contents=None, tag="py3-none-any", python=""
):
    info = f"{name}-{version}.dist-info"
    files = {
        **(contents or {f"{name}/__init__.py": f"VERSION = {version!r}\n{source}\n"}),
        f"{info}/METADATA": _metadata(name, version, requires) + (f"Requires-Python: {python}\n" if python else ""),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **({f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n"} if script else {}),
    }
    files[f"{info}/RECORD"] = "".join(starmap(_row, files.items())) + f"{info}/RECORD,,\n"
    with zipfile.ZipFile(file := Path(folder, f"{name}-{version}-{tag}.whl"), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return file


def _row(path, text):
    content = text if isinstance(text, bytes) else text.encode()
    return f"{path},sha256={urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip('=')},{len(content)}\n"
