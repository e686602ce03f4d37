"""Requirements as inputs, and --with."""

from pathlib import Path

import pytest

from envbisect.errors import BadInput
from envbisect.inputs.read import read_input
from tests.support.channel import add_wheel
from tests.support.index import serving

DAYS = {"1.0": "2020-01-01", "1.5": "2020-06-01", "2.0": "2021-01-01", "3.0": "2022-01-01"}
NIGHTS = {f"4.0.dev2023010{day}": f"2023-01-0{day}" for day in range(1, 7)}


def changes(run):
    assert run.code == 0, run.err
    return {(c["manager"], c["name"]): (c["old"], c["new"]) for c in run.json["changes"]}


@pytest.mark.parametrize(
    ("text", "conda", "pip"),
    [
        ("torch==2.1.2 numpy==1.26.4", (), ("torch==2.1.2", "numpy==1.26.4")),
        ("torch == 2.1.2, numpy >=1,<2, scipy", (), ("torch==2.1.2", "numpy>=1,<2", "scipy")),
        ("a @ git+https://b.org/c@v1#subdirectory=d e==2", (), ("a@git+https://b.org/c@v1#subdirectory=d", "e==2")),
        ("a[b,c]==1,d==2", (), ("a[b,c]==1", "d==2")),
        ("pytorch=2.1.2=cpu* numpy<2", ("pytorch=2.1.2=cpu*", "numpy<2"), ()),
        ("python==3.10 scipy torch==2.3.0", ("python=3.10",), ("scipy", "torch==2.3.0")),
        ("python=3.10 torch==2.3.0", ("python=3.10",), ("torch==2.3.0",)),
        ("pip install -U Python==3.10 ruamel.yaml==0.17", ("python=3.10",), ("ruamel.yaml==0.17",)),
        ("python 3.10 numpy=1.26 pandas[excel]", ("numpy=1.26", "python=3.10"), ("pandas[excel]",)),
        ("conda-forge::numpy=2 einops==0.8", ("conda-forge::numpy=2",), ("einops==0.8",)),
    ],
)
def test_a_list_is_read(text, conda, pip):
    spec = read_input(Path(text), "linux-64")
    assert (spec.conda, spec.pip) == (conda, pip)


def test_an_index_may_stand_in_a_list_and_a_mistake_is_named(tmp_path):
    spec = read_input(Path("torch==2.1.2+cpu --extra-index-url https://example.org/whl/cpu"), "linux-64")
    assert (spec.label, spec.pip_options) == ("torch==2.1.2+cpu", ("--extra-index-url https://example.org/whl/cpu",))
    for text, message in (
        ("torch==", "not a requirement"),
        ("torch=>2", "not a requirement"),
        ("a==1 and b==2", "not a requirement"),
        ("lr=1.yml", "not exist"),
    ):
        with pytest.raises(BadInput, match=message):
            read_input(Path(text), "linux-64")


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("dated")
    for version in DAYS:
        add_wheel(folder, "core", version)
        add_wheel(folder, "frames", version, requires=["core"])
    add_wheel(folder, "late", "2.0")
    for number, version in enumerate(NIGHTS):
        add_wheel(folder, "frames", version, f"COST = {0.01 if number < 3 else 0.03}", requires=["core"])
    with serving(folder, DAYS | NIGHTS) as served:
        monkeypatch.setenv("PIP_INDEX_URL", served.url)
        yield served


def test_the_other_packages_are_those_of_the_day(desk, index):
    channel = "--channel", desk.channel.url
    run = desk.run("diff", "frames==1.0", "frames==2.0", *channel)
    assert changes(run) == {("pip", "frames"): ("1.0", "2.0"), ("pip", "core"): ("1.0", "2.0")}
    assert "frames==1.0 was solved as of 2020-01-03, on Python 3." in run.out
    assert changes(desk.run("diff", "frames==1.0", "frames==3.0", "--with", "late", *channel))["pip", "core"] == (
        "2.0",
        "3.0",
    )
    assert ("pip", "core") not in changes(
        desk.run("diff", "frames==1.0", "frames==3.0", "--with", "core==1.5", *channel)
    )
    run = desk.run("diff", "needy=1.0 patched=1.0.1", "needy=1.0 patched=1.1.0", *channel)
    assert changes(run) == {("conda", "patched"): ("1.0.1", "1.1.0")} and "are today's" in run.out


@pytest.mark.slow
def test_with_adds_to_any_input_and_leaves_the_rest(desk):
    old = desk.env("old.yml", "engine=1.0", pip=["motor==1.0"])
    assert desk.run("export", old, "--format", "conda-lock", "--to", "old.lock.yml").code == 0
    desk.write("new.txt", f"--no-index\n--find-links {desk.wheels}\nmotor==1.1")
    (plain,) = desk.locks(old)
    for given in (old, "old.lock.yml"):
        more = "--with", "left", "--with", "filler0=1.0"
        assert desk.run("export", given, *more, "--format", "conda-lock", "--to", f"{given}.with.yml").code == 0
        (lock,) = desk.locks(f"{given}.with.yml")
        assert {p.name: p.version for k, p in lock.packages.items() if k not in plain.packages} == {
            "left": "2.0",
            "filler0": "1.0",
        }
        assert all(lock.packages[key].version == package.version for key, package in plain.packages.items())
    run = desk.run("diff", old, "new.txt", "--with", "spark", "--with", "motor==1.2", "--channel", desk.channel.url)
    assert changes(run) == {("conda", "engine"): ("1.0", None)} and "--with replaces motor==1.0" in run.out
    ends = old, desk.env("new.yml", "engine=2.0", pip=["motor==1.0"])
    assert changes(desk.run("diff", *ends, "--with", "engine>=1")) == {("conda", "engine"): ("1.0", "2.0")}
    assert desk.run(*ends, "--with", "engine=1.1", "--stmt", "1").code == 2


@pytest.mark.slow
def test_between_two_nightlies_the_others_are_searched(desk, index):
    first, *_, last = NIGHTS
    bench = desk.bench("import frames\ndef step(_): spend(frames.COST)")
    run = desk.run(f"frames=={first}", f"frames=={last}", "--bench", bench, "--channel", desk.channel.url)
    (package,) = run.json["culprits"][0]["packages"]
    assert (package["last_fast"], package["first_slow"]) == ("4.0.dev20230103", "4.0.dev20230104")


@pytest.mark.network
def test_real_lists_share_a_python_of_their_day_and_the_cpu_build_is_offered(online):
    found = changes(online.run("diff", "pandas==2.0.3", "pandas==2.2.3"))
    assert found["pip", "numpy"][0].startswith("1.25") and not any(manager == "conda" for manager, _ in found)
    found = changes(online.run("diff", "pytorch=2.1.2", "pytorch=2.3.0"))
    assert found["conda", "pytorch"] == ("2.1.2", "2.3.0")
    assert len({version.rpartition(".")[0] for version in found.get(("conda", "python"), ["3.0"])}) == 1
    run = online.run("torch==2.2.1", "torch==2.2.2", "--dry-run", "--device", "cpu")
    assert "give pytorch=2.2.1 pytorch=2.2.2 for conda-forge's CPU build" in run.err
