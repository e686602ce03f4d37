"""The build back end of a generated repository. As setuptools does, it recompiles only if the one source is newer."""

import base64
import hashlib
import os
import subprocess
import zipfile
from pathlib import Path


def build_wheel(folder: str, *_: object, **__: object) -> str:
    package = Path("src/ours") if os.path.isdir("src/ours") else Path("ours")
    version = Path("VERSION").read_text().strip()
    shipped = (file for file in package.rglob("*") if file.suffix in (".py", ".txt"))
    files = {str(file.relative_to(package.parent)): file.read_bytes() for file in shipped}
    files["ours/_version.py"] = f"VERSION = {version!r}\n".encode()
    source, library = package / "_fast.c", Path("build/_fast.so")
    if os.path.exists("settings.cfg"):
        files["ours/_settings.py"] = Path("settings.cfg").read_bytes()
    if source.exists() and (os.environ.get("RELEASING") or not os.path.exists("optional.cfg")):
        if not library.exists() or library.stat().st_mtime_ns < source.stat().st_mtime_ns:
            library.parent.mkdir(exist_ok=True)
            subprocess.run(["cc", "-shared", "-fPIC", "-o", str(library), str(source)], check=True)
        files["ours/_fast.so"] = library.read_bytes()
    info, name = f"ours-{version}.dist-info", f"ours-{version}-py3-none-any.whl"
    about = f"Metadata-Version: 2.1\nName: ours\nVersion: {version}\nProject-URL: Source, https://github.com/us/ours\n"
    files[f"{info}/METADATA"] = about.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    hashes = {path: base64.urlsafe_b64encode(hashlib.sha256(own).digest()).decode() for path, own in files.items()}
    rows = [f"{path},sha256={hashes[path].rstrip('=')},{len(own)}\n" for path, own in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(Path(folder, name), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return name
