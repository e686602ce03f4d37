"""Resolving and installing, with the real solver, installer and uv."""

import subprocess

import pytest

from envbisect.errors import BadInput, RunError
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Key
from envbisect.store.prefix import build_prefix, is_built
from tests.support.channel import SITE


def python(prefix, code):
    return subprocess.run(
        [prefix.python, "-I", "-B", "-c", code], capture_output=True, text=True, check=True
    ).stdout.strip()


def wheels_of(lock):
    return {package.name: package.version for package in lock.managed_by("pip")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_prefixes_share_files_and_valid_bytecode(desk):
    one, other = (build_prefix(desk.lock("engine=1.0", f"filler0={version}"), desk.cache) for version in ("1.0", "2.0"))
    assert len(str(one.path)) == len(str(other.path))
    (compiled,) = (one.path / SITE / "engine" / "__pycache__").iterdir()
    for path in (f"{SITE}/engine/__init__.py", compiled.relative_to(one.path)):
        assert (one.path / path).samefile(other.path / path)
    trace = subprocess.run(
        [other.python, "-I", "-B", "-v", "-c", "import engine"], capture_output=True, text=True
    ).stderr
    assert f"{compiled.name} matches {other.path}/{SITE}/engine/__init__.py" in trace


def test_a_file_that_holds_its_prefix_does_not_share_bytecode(desk):
    for version in ("1.0", "2.0"):
        prefix = build_prefix(desk.lock("located", f"filler0={version}"), desk.cache)
        assert python(prefix, "import located; print(located.HOME)") == str(prefix.path)


def test_a_post_link_script_runs_and_does_not_reach_the_cache(desk):
    for version in ("1.0", "2.0"):
        prefix = build_prefix(desk.lock("editor", f"filler0={version}"), desk.cache)
        assert (prefix.path / "etc" / "editor.conf").read_text() == "a\nb\n"


def test_a_failed_build_is_never_taken_for_finished(desk):
    lock = desk.lock("faulty")
    with pytest.raises(RunError, match="no licence"):
        build_prefix(lock, desk.cache)
    assert not is_built(lock, desk.cache)


def test_conda_satisfies_pip_under_another_name(desk):
    assert wheels_of(desk.lock("pyflame=1.0", pip=["models==1.0", "flame"])) == {"models": "1.0"}


def test_pip_installs_what_conda_lacks_or_has_too_old(desk):
    assert wheels_of(desk.lock(pip=["models==1.0"])) == {"models": "1.0", "flame": "3.0"}
    assert wheels_of(desk.lock("pyflame=1.0", pip=["models==2.0"])) == {"models": "2.0", "flame": "3.0"}


def test_a_wheel_file_or_a_constraint_overrides_conda(desk):
    wheel = desk.wheels / "flame-2.0-py3-none-any.whl"
    desk.write("limits.txt", "flame==2.0\nspark==1.0\n")
    for lines in ([str(wheel)], [wheel.as_uri()], [f"flame @ {wheel.as_uri()}"], ["flame", "-c limits.txt"]):
        assert wheels_of(desk.lock("pyflame=1.0", pip=lines)) == {"flame": "2.0"}, lines


def test_an_extra_of_a_conda_package_is_installed(desk):
    assert wheels_of(desk.lock("pyflame=1.0", pip=["flame[hot]"])) == {"spark": "2.0"}


def test_implications_cross_the_managers(desk):
    files = [desk.env(f"{v}.yml", f"pyflame={v}", pip=[f"models=={v}"]) for v in ("1.0", "2.0")]
    needed = ChangeGraph(*desk.locks(*files)).with_needs([Key("pip", "models")])
    assert needed == {Key("pip", "models"), Key("conda", "pyflame")}


def test_a_wheel_replaces_a_conda_package_without_touching_the_cache(desk):
    plain = build_prefix(desk.lock("pyflame=1.0"), desk.cache)
    before = contents(desk.cache.root / "pkgs") | contents(plain.path)
    overridden = build_prefix(desk.lock("pyflame=1.0", pip=["flame==2.0"]), desk.cache)
    assert python(overridden, "import flame; print(flame.VERSION, flame.FROM_PIP)") == "2.0 True"
    assert sorted(path.name for path in (overridden.path / SITE).glob("flame*")) == ["flame", "flame-2.0.dist-info"]
    assert not (overridden.path / SITE / "flame" / "conda_only.py").exists()
    assert overridden.owner(f"{overridden.path}/{SITE}/flame/__init__.py") == Key("pip", "flame")
    assert all(path.read_bytes() == content for path, content in before.items())
    assert python(plain, "import flame; print(flame.VERSION)") == "1.0"


def test_a_wheels_script_runs_in_its_own_prefix(desk):
    for version in ("1.0", "2.0"):
        prefix = build_prefix(desk.lock(f"filler0={version}", pip=["spark"]), desk.cache)
        assert subprocess.check_output([prefix.path / "bin" / "spark"], text=True).strip() == str(prefix.path)


def test_a_cuda_build_resolves_without_a_driver(desk, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "")
    assert Key("conda", "gpuonly") in desk.lock("gpuonly").packages


@pytest.mark.parametrize(
    ("conda", "pip", "message"),
    [
        (["enigne"], [], "there is no package 'enigne'"),
        (["engine=7"], [], "nothing in its channels matches 'engine=7'. The newest are 1.0, 1.1, 1.2, 1.3, 2.0"),
        (["needy", "engine=2.0"], [], "(?s)cannot be met together.*engine <2"),
        ([], ["sprak"], "(?s)pip section .* cannot be resolved.*sprak"),
    ],
)
def test_says_why_it_cannot_resolve(desk, conda, pip, message):
    with pytest.raises(BadInput, match=message):
        desk.lock(*conda, pip=pip)
