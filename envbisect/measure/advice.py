"""What a user can do about a workload, as far as its failure or its first run shows."""

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from envbisect.errors import listing
from envbisect.masking import without_secrets
from envbisect.measure.script import INTERPRETER

SLOW_COMMAND = 5.0  # seconds

# Only ever suggested: a module's name on an index may be a stranger's package.
_USUALLY_FROM = {
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "jwt": "pyjwt",
    "attr": "attrs",
    "hydra": "hydra-core",
    "dotenv": "python-dotenv",
    "pkg_resources": "setuptools",
    "mpl_toolkits": "matplotlib",
}
_NO_PACKAGES = {*sys.stdlib_module_names, "google"}


def on_imports(problem: str) -> Iterator[str]:
    modules = [
        name for name in dict.fromkeys(re.findall(r"No module named '(\w+)'", problem)) if name not in _NO_PACKAGES
    ]
    for folder in (Path.cwd() / "src", Path.cwd()):
        if own := [name for name in modules if (folder / name).is_dir() or (folder / f"{name}.py").is_file()]:
            flag = shlex.quote(f"PYTHONPATH={folder}")
            yield f"{listing(own)} is your own code, and the inputs do not install it. Add: --env {flag}"
            modules = [name for name in modules if name not in own]
    if modules:
        flags = " ".join(f"--with {_USUALLY_FROM.get(name, name.replace('_', '-'))}" for name in modules)
        yield f"The environment lacks {listing(modules)}. If these are the right packages, add: {flags}"


def on_a_slow_command(text: str) -> Iterator[str]:
    first, _, rest = text.strip().partition(" ")
    if INTERPRETER.fullmatch(first) and re.fullmatch(
        r"(-u +)?(-m +(?!pytest|unittest)\w|\S+\.py\b)[^|&;<>$`]*", rest.strip()
    ):
        yield (
            f"--script {shlex.quote(without_secrets(rest.strip()))} would answer sooner than --command: it times the "
            "steps, and ends the script once it has enough."
        )
