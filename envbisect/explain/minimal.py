"""The least that a bundle's two environments have to hold, and what can install that."""

from collections.abc import Iterable
from typing import Literal

from envbisect.experiment.evidence import Pair
from envbisect.model.changes import changes_between
from envbisect.model.cuda_stack import dependency_names, series
from envbisect.model.lock import PYTHON, Key, Lock

Installer = Literal["uv", "conda"]

_PIP = Key("conda", "pip")


def shrunk(pair: Pair, loaded: Iterable[Key]) -> Pair:
    """Without what the workload was not seen to load. Only a run shows whether that is enough."""
    wanted = {PYTHON, *loaded, *changes_between(*pair)}
    wanted |= {_PIP} if any(lock.managed_by("pip") for lock in pair) else set()
    # What either side needs stays on both, so that they still differ by the culprit alone.
    kept = set().union(*(_with_dependencies(lock, wanted) for lock in pair))
    return Pair(*(lock.without(lock.packages.keys() - kept) for lock in pair))


def installer_of(pair: Pair) -> Installer:
    """uv will do where conda gives only Python and pip, and nothing of that but Python's release is to blame."""
    if not all(PYTHON in lock.packages for lock in pair):
        return "conda"
    has_more = any(
        package.key not in _with_dependencies(lock, [PYTHON, _PIP])
        for lock in pair
        for package in lock.managed_by("conda")
    )
    is_alike = not any(key.manager == "conda" for key in changes_between(*pair))
    return "uv" if not has_more and (is_alike or _differ_in_python(pair)) else "conda"


def python_for_uv(lock: Lock, pair: Pair) -> str:
    version = lock.packages[PYTHON].version
    is_of_one_series = len({series(own.packages[PYTHON].version) for own in pair}) == 1
    return version if is_of_one_series and _differ_in_python(pair) else series(version)


def seeds_for_uv(lock: Lock) -> list[str]:
    """What came with conda's Python, such as setuptools, which a workload may import."""
    given = (pin for package in lock.managed_by("conda") if package.key != PYTHON for pin in package.provides)
    return [f"{name}=={version}" for name, version in given if Key("pip", name) not in lock.packages]


def _differ_in_python(pair: Pair) -> bool:
    return len({lock.packages[PYTHON].version for lock in pair}) > 1


def _with_dependencies(lock: Lock, wanted: Iterable[Key]) -> set[Key]:
    by_distribution = {name: key for key, package in lock.packages.items() for name, _ in package.provides}
    todo = [*wanted, *(key for key in lock.packages if key.manager not in ("conda", "pip"))]
    kept = set()
    while todo:
        if (key := todo.pop()) in lock.packages and key not in kept:
            kept.add(key)
            for name in dependency_names(lock.packages[key]):
                todo += [
                    Key(key.manager, name),
                    *([by_distribution[name]] if key.manager == "pip" and name in by_distribution else []),
                ]
    return kept
