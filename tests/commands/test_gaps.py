"""The two ends are the user's environments, or the answer says first that they are not."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest
from rattler import Version

from envbisect.commands.bisect.ends import Ends
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.records import spec_allows
from envbisect.model.versions import nearest_first
from envbisect.progress import Progress
from envbisect.resolve.channels import channel_urls
from envbisect.resolve.conda_solver import Unsolvable
from envbisect.resolve.options import Resolving
from envbisect.resolve.resolver import Resolver
from envbisect.store.prefix import build_prefix
from tests.support.channel import MINOR, Channel, add_wheel
from tests.support.index import serving
from tests.support.listings import listing, relaxed
from tests.support.workloads import ENGINE

NAMES, VERSIONS = list("abcdef"), ["1.0.0", "1.0.2", "1.1.0", "2.0.0"]
FLAT = "def step(_): spend(0.01)"


def changes(run):
    assert run.json, run.err
    return {change["name"]: (change["old"], change["new"]) for change in run.json["changes"]}


def generated_channel(folder, rng):
    channel = Channel(folder)
    for place, name in enumerate(NAMES):
        for version in rng.sample(VERSIONS, rng.randint(1, 4)):
            needed = rng.sample(NAMES[place + 1 :], min(rng.randint(0, 2), len(NAMES) - place - 1))
            depends = [f"{other} {rng.choice(['*', '>=1.1', '<2', '1.0.*'])}" for other in needed]
            channel.add(name, version, {name: version}, depends=depends, day=f"202{VERSIONS.index(version)}-01-01")
    channel.index()
    return channel


def generated_pin(name, rng):
    version = rng.choice([*VERSIONS, "1.0.1", "3.0.0"])
    forms = [
        name,
        f"{name}>={version}",
        f"{name}={version}",
        f"{name}={version}=h0000000_0",
        f"{name}={version}=gone_0",
    ]
    return rng.choice(forms)


@pytest.mark.parametrize("seed", range(10))
def test_relaxing_keeps_to_the_rule(tmp_path, cache, seed):
    rng = random.Random(seed)
    channel, resolver, count = generated_channel(tmp_path, rng), Resolver(cache, Progress()), 0
    for _ in range(12):
        old = {name: generated_pin(name, rng) for name in rng.sample([*NAMES, "absent"], rng.randint(2, 6))}
        new = old | {name: generated_pin(name, rng) for name in rng.sample(NAMES, 2)}
        date = rng.choice([None, None, datetime(2022, 6, 1, tzinfo=UTC)])
        specs = [
            EnvironmentSpec(
                label, tmp_path, channels=(channel.url,), conda=tuple(pins.values()), is_record=True, date=day
            )
            for label, pins, day in (("old", old, date), ("new", new, None))
        ]
        ends = Ends.of(*resolver.resolve(*specs), resolver=resolver)
        itself = Ends.of(*resolver.resolve(specs[1], specs[1]), resolver=resolver)
        assert not itself.graph.keys and itself.new.lock == ends.new.lock, "a side depends on nothing but its input"
        assert not any(doubt.is_grave for doubt in itself.gaps.all_doubts())

        lists = (doubt.text.split(": ")[-1].split(".")[0] for doubt in ends.gaps.all_doubts())
        told = {key.name for key in ends.graph.keys} | {name for names in lists for name in names.split(", ")}
        assert {name for name in old if old[name] != new[name]} <= told, (old, new)

        for end in (ends.old, ends.new):
            got = {package.name: package for package in end.lock.packages.values()}
            met = [
                p.text
                for p in end.pins
                if p.name in got and spec_allows(p.text, got[p.name].version, got[p.name].build)
            ]
            assert {found.pin.text for found in end.relaxations} == {pin.text for pin in end.pins} - set(met)
            for found in end.relaxations:
                count += 1
                with pytest.raises(Unsolvable):
                    resolver.solver.solve([channel.url], [*met, found.pin.text], date=end.spec.date)
    assert count > 10


@pytest.mark.slow
def test_a_relaxed_pin_does_not_tie_the_sides_together(desk):
    file = desk.env("env.yml", "engine", "cpuonly")
    run = desk.run(file, "--old-date", "2021-02-15", "--bench", desk.bench(ENGINE))
    assert run.named == [["engine"]] and "env.yml is 3.00x slower than env.yml as of 2021-02-15" in run.out
    assert desk.run(file, "--old-date", "2023-01-01", "--bench", "bench.py").code == 3
    alone = desk.run(file, "--bench", "bench.py")
    assert alone.code == 2 and "--old-date" in alone.err


@pytest.mark.parametrize("form", ["list", "lock", "prefix", "by hand"])
@pytest.mark.slow
def test_only_the_dated_side_goes_back(desk, form):
    file = desk.env("env.yml", "engine=2.0", "tensor=2.0=slowblas_h0000000_0")
    if form == "list":
        file = listing(desk, "list.txt", "engine 2.0 h0000000_0", "tensor 2.0 slowblas_h0000000_0")
    elif form == "lock":
        desk.run("export", file, "--format", "conda-lock", "--to", file := "lock.yml")
    elif form == "prefix":
        file = build_prefix(desk.locks(file)[0], desk.cache).path
    run = desk.run("diff", file, "--old-date", "2021-02-15")
    assert changes(run) == {"engine": ("1.1", "2.0")} and not run.json["relaxations"] + run.json["doubts"]


def test_a_freeze_goes_back_with_what_its_older_packages_need(desk, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("dated")
    for version, needed in (("1.0", "1.0"), ("3.0", "2.0")):
        add_wheel(folder, "top", version, requires=[f"core=={needed}"])
        add_wheel(folder, "core", needed)
    with serving(folder, {"1.0": "2020-01-01", "2.0": "2021-01-01", "3.0": "2022-01-01"}) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        file = desk.write("list.txt", "Package Version\ncore 2.0\ntop 3.0\n")
        run = desk.run("diff", file, "--old-date", "2021-06-01", "--channel", desk.channel.url)
    assert changes(run) == {"core": ("1.0", "2.0"), "top": ("1.0", "3.0")}


def test_an_index_without_upload_times_keeps_its_builds_or_is_named(desk, tmp_path_factory, monkeypatch):
    public, own = tmp_path_factory.mktemp("public"), tmp_path_factory.mktemp("own")
    for version in ("1.0", "2.0"):
        add_wheel(public, "blaze", version)
        add_wheel(own, "blaze", f"{version}+cu118")
        add_wheel(own, "inhouse", version)
    with serving(public, {"1.0": "2020-01-01", "2.0": "2022-01-01"}) as index, serving(own) as undated:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        file = desk.write("r.txt", f"--extra-index-url {undated.url}\nblaze\ninhouse\n")
        run = desk.run("diff", file, "--old-date", "2021-01-01", "--channel", desk.channel.url)
    assert changes(run) == {"blaze": ("1.0+cu118", "2.0+cu118")}
    assert run.json["doubts"][0]["text"].endswith("so they are today's: inhouse.")


@pytest.mark.parametrize("command", ["bisect", "check"])
@pytest.mark.slow
def test_a_difference_that_relaxing_has_made_is_never_the_verdict(desk, command):
    old, new = (
        listing(desk, f"{n}.txt", *more, "engine 2.0 h0000000_0")
        for n, more in enumerate([(), ["needy 1.0 h0000000_0"]])
    )
    bench = desk.bench("import engine\ndef step(_): spend(0.01 if engine.VERSION == '2.0' else 0.03)")
    if command == "bisect":
        run = desk.run(old, new, "--bench", bench)
        assert run.code == 4 and "it came from relaxing that pin" in run.out.splitlines()[0], run.out
    else:
        run = desk.run("check", new, "--baseline", old, "--bench", desk.bench(FLAT))
        assert run.code == 4 and "differ only since a pin was relaxed" in run.out


@pytest.mark.parametrize("pin", ["engine>=1.0", "engine=2"])
def test_a_loose_old_side_without_a_date_gets_no_all_clear(desk, pin):
    files = [desk.env("old.yml", pin), desk.env("new.yml", "engine=2.0")]
    run = desk.run(*files, "--bench", desk.bench(ENGINE))
    assert run.code == 4 and run.out.startswith("Inconclusive: old.yml leaves these open")
    assert "--old-date" in run.out and "--channel" not in run.out


SCRIPT = "# /// script\n# dependencies = ['spark']\n# tool.uv.override-dependencies = ['spark=={}']\n# ///"
MANIFEST = "[dependency-groups]\ndev = ['spark']\nfast = ['other=={}']"


@pytest.mark.parametrize(
    ("text", "values", "said"),
    [
        (SCRIPT, "12", "differ in tool.uv.override-dependencies"),
        (MANIFEST, "12", "write #fast"),
        ("dependencies: [python, pip: [-e ., ./vendor/lib-{}]]", "12", "may hold the difference"),
        ("dependencies: [python, {}::engine]", "ab", "(a::engine against b::engine)"),
        ("dependencies: [engine, {}]", ["", f"python={MINOR}"], "leaves these open"),
    ],
    ids=["a setting", "an optional part", "a folder", "a package's channel", "a dependency"],
)
def test_a_difference_outside_the_locks_rules_out_an_all_clear(desk, monkeypatch, text, values, said):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(desk.wheels))
    desk.write("setup.py", "")
    files = [desk.write(side, text.format(value)) for side, value in zip(("old", "new"), values, strict=True)]
    run = desk.run("diff", *files, "--channel-map", f"*={desk.channel.url}")
    assert not changes(run) and said in run.json["doubts"][0]["text"]
    assert run.json["doubts"][0]["rules_out"] == "an all-clear"


def test_channels_that_were_mapped_to_one_get_no_all_clear(desk):
    files = [desk.write(f"{name}.yml", f"channels: [{name}]\ndependencies: [python, engine]") for name in "ab"]
    run = desk.run(*files, "--bench", desk.bench(ENGINE), "--channel-map", f"*={desk.channel.url}")
    assert run.code == 4 and "differ in their channels (a against b)" in run.out


@pytest.mark.slow
def test_a_candidate_that_was_relaxed_into_the_saved_one_does_not_pass(desk):
    bench = ["--bench", desk.bench(FLAT)]
    assert desk.run("check", desk.env("a.yml", "patched=1.0.5"), "--save-baseline", "saved.json", *bench).code == 0
    assert desk.run("check", "a.yml", "--baseline", "saved.json", *bench).code == 0
    assert desk.run("check", desk.env("a.yml", "patched=1.0.6"), "--baseline", "saved.json", *bench).code == 4


def test_both_sides_get_the_torch_that_comes_from_pip(cuda_desk, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(cuda_desk.wheels))
    files = [
        cuda_desk.write(f"{side}.yml", json.dumps({"channels": ["pytorch"], "dependencies": specs}))
        for side, more in (("old", []), ("new", ["plots"]))
        for specs in [["python", "pytorch=2.7.0", "pytorch-cuda=12.6", *more]]
    ]
    run = cuda_desk.run("diff", *files, "--channel-map", f"*={cuda_desk.channel.url}")
    assert changes(run).keys() == {"plots"} and relaxed(run) == relaxed(run, "new.yml")
    assert relaxed(run)["pytorch"] == ("from pip", "2.7.0", None)


def test_a_rocm_torch_is_not_replaced_by_nvidias(cuda_desk):
    run = cuda_desk.run("diff", cuda_desk.env("old.yml", pip=["torch==2.7.0+rocm6.3"]), cuda_desk.env("new.yml"))
    assert run.code == 2 and "not for the same kind of GPU" in run.err


def test_a_floor_on_python_holds_while_another_pin_is_relaxed(tmp_path, cache):
    channel = Channel(tmp_path)
    for python in ("3.9", "3.11"):
        channel.add("python", python, {"python": python})
    for version, python in (("2.3", "3.11"), ("2.4", "3.9")):
        channel.add("pytorch", version, {"torch": version}, depends=[f"python {python}.*"])
    channel.index()
    spec = EnvironmentSpec("a", tmp_path, channels=("x",), conda=("python>=3.11", "pytorch>=2.1", "absent"))
    (end,) = Resolver(cache, Progress(), Resolving(channel_map={"*": channel.url})).resolve(spec)
    assert {p.name: p.version for p in end.lock.packages.values()} == {"python": "3.11", "pytorch": "2.3"}


@pytest.mark.slow
def test_the_default_channel_is_appended_unless_the_file_says_not(desk, tmp_path_factory, monkeypatch):
    monkeypatch.delenv("CONDARC")
    (site := Channel(tmp_path_factory.mktemp("site"))).add_module("ours", "1.0")
    site.index()
    for more, code in (([], 0), (["nodefaults"], 2)):
        file = desk.write("env.yml", json.dumps({"channels": [site.url, *more], "dependencies": ["ours"]}))
        run = desk.run("diff", file, desk.env("new.yml"), "--channel-map", f"conda-forge={desk.channel.url}")
        assert run.code == code and (code or changes(run) == {"ours": ("1.0", None)})


@pytest.mark.parametrize("how", ["neither", "override", "job"])
def test_a_gpu_elsewhere_gets_cuda_builds(tmp_path, cache, monkeypatch, how):
    channel = Channel(tmp_path)
    channel.add("fast", "1.0", {"a": ""}, build="cpu_0")
    channel.add("fast", "1.0", {"a": ""}, build="cuda_1", depends=["__cuda >=12"])
    channel.index()
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "12.4" if how == "override" else "")
    resolver = Resolver(cache, Progress(), Resolving(for_gpu=how == "job"))
    (end,) = resolver.resolve(EnvironmentSpec("a", tmp_path, channels=(channel.url,), conda=("fast",)))
    assert [p.build for p in end.lock.packages.values()] == ["cpu_0" if how == "neither" else "cuda_1"]


@pytest.mark.slow
def test_settings_are_read_as_conda_reads_them(desk, home, tmp_path_factory, monkeypatch):
    (first := Channel(tmp_path_factory.mktemp("first"))).add_module("engine", "1.0")
    first.index()
    monkeypatch.setenv("FIRST", first.url)
    file = desk.write("env.yml", json.dumps({"channels": ["${FIRST}", desk.channel.url], "dependencies": ["engine"]}))
    assert changes(desk.run("diff", file, desk.env("new.yml"))) == {"engine": ("1.0", None)}
    (folder := home / ".conda" / "condarc.d").mkdir(parents=True)
    (folder / "site.yaml").write_text("channel_priority: disabled")
    assert changes(desk.run("diff", file, "new.yml")) == {"engine": ("2.0", None)}
    monkeypatch.delenv("FIRST")
    assert "needs the variable FIRST" in desk.run("diff", file, "new.yml").err
    assert [url.split("/", 3)[3] for url in channel_urls(["defaults"], Path())] == ["pkgs/main/", "pkgs/r/"]


def test_the_nearest_version_is_by_the_librarys_order():
    assert nearest_first(["1.1.1a", "3.0.0", "1.1.1p", "1.1.1d"], "1.1.1q", Version)[:2] == ["1.1.1p", "1.1.1d"]
    assert nearest_first(["1.0.1", "1.0.4", "1.1.0", "0.9"], "1.0.3", Version) == ["1.0.4", "1.0.1", "1.1.0", "0.9"]
