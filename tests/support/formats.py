"""A sample of each input format, and what is read from it."""

import json
from pathlib import Path

from envbisect.inputs.read import read_text
from envbisect.inputs.text import Text, read_bytes
from envbisect.report.inspection import inspection_json

URL = "https://mirror.example/forge/linux-64"
PYTHON_3_10, NUMPY, TIMM = (
    ("conda", "python", "3.10", "h1_0"),
    ("conda", "numpy", "1.20", "py310_0"),
    ("pip", "timm", "0.9", None),
)
BOTH, OF_CONDA, OF_PIP = [PYTHON_3_10, NUMPY, TIMM], [PYTHON_3_10, NUMPY], [("pip", "numpy", "1.20", None), TIMM]

SAMPLES = {
    "environment.yml": (
        "name: a\ndependencies:\n  - python=3.10=h1_0\n  - numpy=1.20=py310_0\n  - pip:\n    - timm==0.9\n",
        BOTH,
    ),
    "conda list": (
        "# packages in environment at /x:\n#\n# Name  Version  Build  Channel\n"
        "python  3.10  h1_0\nnumpy   1.20  py310_0  conda-forge\ntimm    0.9   pypi_0   pypi\n",
        BOTH,
    ),
    "conda list --export": ("# platform: win-64\npython=3.10=h1_0\nnumpy=1.20=py310_0\ntimm=0.9=pypi_0\n", BOTH),
    "conda list --explicit": (
        f"@EXPLICIT\n{URL}/python-3.10-h1_0.conda#{'a' * 32}\n{URL}/numpy-1.20-py310_0.tar.bz2\n",
        OF_CONDA,
    ),
    "conda list --json": (
        json.dumps(
            [{"name": n, "version": v, "build_string": b or "pypi_0", "channel": "forge"} for _, n, v, b in BOTH],
            indent=1,
        )
        + "\n",
        BOTH,
    ),
    "conda specs": (
        "python=3.10\nnumpy >=1.20\n",
        [("conda", "python", "3.10", None), ("conda", "numpy", ">=1.20", None)],
    ),
    "requirements.txt": (
        "numpy==1.20 \\\n  --hash=sha256:00\n# a comment\nTimm[all]==0.9 ; os_name == 'posix'\n",
        OF_PIP,
    ),
    "pip list": ("Package Version\n------- -------\nnumpy   1.20\ntimm    0.9\n", OF_PIP),
    "pip list --format=json": ('[{"name": "numpy", "version": "1.20"}, {"name": "timm", "version": "0.9"}]\n', OF_PIP),
    "collect_env": (
        "PyTorch version: 2.1.0+cu118\nCUDA used to build PyTorch: 11.8\nPython version: 3.10 (64-bit runtime)\n"
        "[pip3] numpy==1.20\n[pip3] torch==2.1.0\n[conda] numpy  1.20  py310_0\n",
        [NUMPY, ("pip", "torch", "2.1.0+cu118", None), ("conda", "python", "3.10", None)],
    ),
    "pixi.lock": (
        f"version: 6\nenvironments:\n  default:\n    packages:\n      linux-64:\n"
        f"      - conda: {URL}/python-3.10-h1_0.conda\n"
        f"      - pypi: {URL}/timm-0.9.whl\npackages:\n- conda: {URL}/python-3.10-h1_0.conda\n  depends:\n  - zlib\n"
        f"- pypi: {URL}/timm-0.9.whl\n  name: timm\n  version: 0.9\n",
        [PYTHON_3_10, TIMM],
    ),
    "pixi list": (
        "Package Version Build Size Kind Source\npython 3.10 h1_0 29.1 MiB conda https://host/c/\n"
        "timm 0.9 42 KiB pypi timm-0.9-py3-none-any.whl\n",
        [PYTHON_3_10, TIMM],
    ),
    "uv tree": ("mine v0.1\n├── numpy v1.20\n└── timm[all] v0.9 (extra: a)\n    └── numpy v1.20 (*)\n", OF_PIP),
    "a library's report": (
        "- `timm` version: 0.9\n- Platform: Linux-6.5\n- Python version: 3.10\n- Jax version: not installed\n"
        "- Numpy version (GPU?): 1.20 (False)\n- CUDA version: 12.1\n",
        [*OF_PIP[::-1], ("conda", "python", "3.10", None)],
    ),
    "pyproject.toml": ('[project]\nname = "mine"\ndependencies = [\n  "numpy==1.20",\n  "timm==0.9",\n]\n', OF_PIP),
    "script": ('# /// script\n# dependencies = ["numpy==1.20",\n#   "timm==0.9"]\n# ///\nimport numpy\n', OF_PIP),
    "pylock.toml": ('lock-version = "1.0"\n\n[[packages]]\nname = "timm"\nversion = "0.9"\n', [TIMM]),
    "poetry.lock": (
        '[[package]]\nname = "timm"\nversion = "0.9"\n\n[package.dependencies]\n'
        'colorama = {version = "*", markers = "os_name == \'nt\'"}\n\n'
        '[[package]]\nname = "colorama"\nversion = "0.4"\n\n[metadata]\nlock-version = "2.0"\n',
        [TIMM],
    ),
    "pdm.lock": ('[metadata]\nlock_version = "4.3"\n\n[[package]]\nname = "timm"\nversion = "0.9"\n', [TIMM]),
    "Pipfile.lock": ('{\n "_meta": {},\n "default": {"timm": {"version": "==0.9"}}\n}\n', [TIMM]),
    "conda-lock.yml": (
        "version: 1\nmetadata: {}\npackage:\n- {name: python, version: 3.10, manager: conda, platform: linux-64,\n"
        f"   url: '{URL}/python-3.10-h1_0.conda'}}\n",
        [PYTHON_3_10],
    ),
}


def read(content, names=()):
    data, file = content if isinstance(content, bytes) else content.encode(), Path("/absent/input")
    return read_text(
        Text.read(file, lambda path: data if path == file else read_bytes(path), "input"), "linux-64", names
    )


def listed(spec):
    return [(p["manager"], p["name"], p["version"], p["build"]) for p in inspection_json(spec)["packages"]]
