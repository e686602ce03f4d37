"""A user's own project and virtualenv."""

import subprocess
import sys

from tests.support.private_builds import install, stack

# A build backend of the project's own, so that no index is needed.
BACKEND = """
import os, zipfile
def build_editable(folder, *_, **__):
    info = "mine-0.3.dist-info/"
    files = {
        "mine.pth": os.path.abspath("code"),
        info + "METADATA": "Metadata-Version: 2.1\\nName: mine\\nVersion: 0.3\\nRequires-Dist: spark==1.0\\n",
        info + "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        info + "entry_points.txt": "[console_scripts]\\nmine = mine:main\\n",
        info + "RECORD": "",
    }
    with zipfile.ZipFile(os.path.join(folder, "mine-0.3-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "mine-0.3-py3-none-any.whl"
"""
BUILT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def commit(folder):
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example.org -c commit.gpgsign=false commit -m a"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)


def venv(desk, name, *wheels, **builds):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", desk.folder / name], check=True)
    install(["--python", desk.folder / name], *wheels or stack(desk.folder / f"{name}-wheels", **builds))
    return name
