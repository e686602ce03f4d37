"""Tells the formats apart by content."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from envbisect.errors import BadInput
from envbisect.inputs import listings, manifests, project_locks
from envbisect.inputs.choice import Choice
from envbisect.inputs.environment_yml import read_environment_yml
from envbisect.inputs.lock_files import read_conda_lock, read_pixi_lock
from envbisect.inputs.pins import NAME, requirement
from envbisect.inputs.pip_lines import cleaned, is_pip_line, read_requirements
from envbisect.inputs.poetry_locks import read_poetry_lock
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.text import Text
from envbisect.inputs.yaml_nodes import YamlFile

Reader = Callable[[], EnvironmentSpec]

_YAML_KEY = r"""[{"']*(name|channels|dependencies|envbisect|metadata|environments)["']?\s*:"""
_TOML_TABLE = r"\[\[packages?\]\]|\[(project|build-system|dependency-groups|metadata|tool\.[\w.-]+)\]|lock-version ="
_CONDA_ONLY = rf"(\S+::)?{NAME}\s*=(?!=)\s*[\d*]|\S+::\w|{NAME}==[^=\s]+=\w"
_NOT_ON_PYPI = r"(_\w+|python_abi|libgcc(-ng)?|libstdcxx(-ng)?|libblas|ca-certificates|pytorch|cudatoolkit)==\d"

# A sure sign of a format that is not read, its name, and what to give instead.
_FOREIGN = [
    (r"FROM \S+( (AS|as) \S+)?$", "a Dockerfile", "Build it, and give the image as docker://NAME."),
    (r"Bootstrap: \w+$", "an Apptainer definition", "Build it, and give the .sif file."),
    (r"\[workspace\]$|\[(pypi-)?dependencies\]$", "a pixi manifest", "Give its pixi.lock, which 'pixi lock' writes."),
    (r"\[(dev-)?packages\]$", "a Pipfile", "Give its Pipfile.lock, which 'pipenv lock' writes."),
    (r"install_requires ?=", "a project's setup file", "Give a file with the one line '-e .' in that folder."),
    (r'"nbformat": \d', "a notebook", "Run '%pip freeze' in it, and give that output."),
    (r"spack:$", "a Spack environment", "Give its Python, or the output of 'python -m pip freeze'."),
    (r"\{% set |requirements:$", "a conda recipe", "Give the output of 'conda env export'."),
    (r".*\[required: .*, installed: ", "the output of pipdeptree", "Give the output of 'pip freeze'."),
    (r"-+Optional dependencies-+$", "the report of polars", "Give the output of 'pip freeze'."),
    (rf"[├└]── {NAME} [<>=*]", "the output of 'poetry show --tree'", "Give poetry.lock."),
]


def document_reader(text: Text, platform: str, choice: Choice) -> Reader | None:
    """For the formats that a program reads too."""
    if text.find(manifests.SCRIPT_START):
        return partial(manifests.read_script, text)
    if text.find(r'\{?\s*"_meta"\s*:'):
        return partial(_read_pipfile_lock, text, choice)
    for sign, what, next_step in _FOREIGN:
        if text.find(sign):
            return partial(_refuse, BadInput(f"{text.label} is {what}, which envbisect does not read.", next_step))
    if text.find(_TOML_TABLE):
        return partial(_read_toml, text, choice)
    if text.find("@EXPLICIT$"):
        return partial(listings.read_explicit, text)
    if text.find(r"\[\s*(\{|$)") and not text.find(r'"?dependencies"?\s*:'):
        return partial(listings.read_json, text)
    return partial(_read_yaml, text, platform, choice) if text.find(_YAML_KEY) else None


def listing_reader(text: Text) -> Reader | None:
    """None if no line is a sure sign of a format."""
    lines = [line[:2000] for _, line in text.numbered() if not line.startswith("#")]
    if listings.is_tree(text):
        return partial(listings.read_tree, text)
    rows = sum(bool(listings.conda_row(line) or listings.pip_row(line)) for line in lines)
    has_header = text.find(listings.TABLE_HEADER)
    if text.find(r"python\s+[\d.*]+$") and not has_header:  # pip never lists python
        return partial(listings.read_conda_specs, text)
    if has_header or rows * 2 > len(lines):
        return partial(listings.read_table, text)
    of_conda = text.find(_CONDA_ONLY)
    of_pip = [
        n for n, line in text.numbered() if (found := requirement(cleaned(line))) and (found.specifier or found.url)
    ]
    is_conda = of_conda and len(of_conda) >= sum("==" in text.lines[number - 1] for number in of_pip)
    if is_conda or (text.find("python==") and text.find(_NOT_ON_PYPI)):
        return partial(listings.read_conda_specs, text)
    return partial(read_requirements, text) if of_pip or (lines and all(map(is_pip_line, lines))) else None


def _refuse(error: BadInput) -> EnvironmentSpec:
    raise error


def _read_pipfile_lock(text: Text, choice: Choice) -> EnvironmentSpec:
    with manifests.well_formed(text, "Pipfile.lock"):
        return project_locks.read_pipfile_lock(text, choice)


def _read_toml(text: Text, choice: Choice) -> EnvironmentSpec:
    document = manifests.toml_of(text)
    if "lock-version" in document:
        form, read = "pylock.toml", project_locks.read_pylock
    elif "package" in document and "version" in document:
        form, read = "uv.lock", project_locks.read_uv_lock
    elif "package" in document or "metadata" in document:
        form, read = "poetry.lock or pdm.lock", read_poetry_lock
    else:
        form, read = "pyproject.toml", manifests.read_pyproject
    with manifests.well_formed(text, form):
        if "pixi" in document.get("tool", ()):
            raise BadInput(f"{text.label} is a pixi manifest.", "Give its pixi.lock, which 'pixi lock' writes.")
        return read(text, document, choice)


def _read_yaml(text: Text, platform: str, choice: Choice) -> EnvironmentSpec:
    file = YamlFile(text)
    if {"metadata", "package"} <= file.sections.keys():
        spec = read_conda_lock(file, platform, choice)
    elif {"environments", "packages"} <= file.sections.keys():
        spec = read_pixi_lock(file, platform, choice)
    else:
        spec = read_environment_yml(file)
    return replace(spec, notes=file.notes + spec.notes)
