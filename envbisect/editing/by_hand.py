"""The steps of a fix that no file of the user's can take."""

import shlex

from envbisect.editing.draft import Step
from envbisect.editing.holds import Hold
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.cuda_stack import series
from envbisect.model.lock import IMAGE, PYTHON
from envbisect.runtimes.images.recipe import env_line

_ADDS = {  # by format and manager
    ("uv.lock", "pip"): "uv add",
    ("poetry.lock", "pip"): "poetry add",
    ("pdm.lock", "pip"): "pdm add",
    ("Pipfile.lock", "pip"): "pipenv install",
    ("pixi.lock", "pip"): "pixi add --pypi",
    ("pixi.lock", "conda"): "pixi add",
    ("pixi list", "pip"): "pixi add --pypi",
    ("pixi list", "conda"): "pixi add",
}


def is_a_requirement(hold: Hold, spec: EnvironmentSpec) -> bool:
    """Whether a line in that input could say it."""
    has_conda = bool(spec.conda) or any(file.manager == "conda" for file in spec.locked)
    if hold.package and hold.package.checkout:
        return False
    if hold.key.manager == "variable":
        return spec.format == "environment.yml"
    if hold.key.manager == "pip":
        return spec.format not in ("conda list --explicit", "conda specs")
    return hold.key.manager == "conda" and has_conda


def step_for(hold: Hold, spec: EnvironmentSpec, label: str) -> Step:
    key, package = hold.key, hold.package
    if key.manager == "variable":
        return for_a_variable(key.name, package.version if package else None, spec, label)
    if package is None:
        return "Remove this package, and what needs it:", key.name
    if package.checkout:
        return f"For {key.name}, go back to the code in:", package.checkout
    if key.manager == "system":
        return "Go back to:", package.version if key == IMAGE else f"{key.name} {package.version}"
    if key == PYTHON and not is_a_requirement(hold, spec):
        return "Make the environment with:", f"Python {series(package.version)}"
    tool, pin = _ADDS.get((spec.format, key.manager), f"{key.manager} install"), shlex.quote(hold.exactly().line)
    if spec.format != "image":
        return "Run:", f"{tool} {pin}"
    command = f"{tool} --yes {pin}" if key.manager == "conda" else f"{tool} {pin}"
    return _in_a_recipe(spec, label, f"RUN {command}", "%post", command)


def for_a_variable(name: str, value: str | None, spec: EnvironmentSpec, label: str) -> Step:
    command = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
    if spec.format != "image":
        return "Before you run it:", command
    if value is None:
        return f"In the recipe of {label}, remove the variable:", name
    return _in_a_recipe(spec, label, env_line(name, value), "%environment", command)


def _in_a_recipe(spec: EnvironmentSpec, label: str, for_docker: str, section: str, command: str) -> Step:
    if spec.label.startswith("docker://"):
        return f"In the Dockerfile of {label}, add:", for_docker
    return f"In the definition of {label}, under {section}, add:", command
