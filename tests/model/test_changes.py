import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbisect.model.changes import ChangeGraph, changes_between, families, variant
from envbisect.model.lock import Base, Key, Lock, Package, digest
from envbisect.model.records import spec_allows, spec_name
from tests.support.world import conda, lock, pip


def groups(old, new):
    return sorted(sorted(map(str, group)) for group in ChangeGraph(old, new).groups)


def needs(old, new, name):
    graph = ChangeGraph(old, new)
    return sorted(str(key) for key in graph.with_needs(k for k in graph.keys if str(k) == name) if str(key) != name)


def test_a_lock_is_its_content():
    one = lock(conda("a", "1", ["b"], provides=(("x", "1"),)), pip("b", "1"), Package("variable", "V", "1"))
    assert one == lock(*reversed(one.packages.values()))
    assert one != lock(conda("a", "1"), pip("b", "1"), Package("variable", "V", "2"))
    assert one != Lock(one.packages, one.platform, Base("image", "debian"))
    assert Lock.from_json(json.loads(json.dumps(one.to_json()))).packages == one.packages


def test_a_one_way_need_orders_two_groups():
    old, new = lock(conda("a", "1", ["b"]), conda("b", "1")), lock(conda("a", "2", ["b >=2"]), conda("b", "2"))
    assert groups(old, new) == [["a"], ["b"]]
    assert (needs(old, new, "a"), needs(old, new, "b")) == (["b"], [])


def test_needs_both_ways_make_one_group():
    old, new = (lock(conda("a", v, [f"b {v}.*"]), conda("b", v)) for v in "12")
    assert groups(old, new) == [["a", "b"]]


def test_a_removal_waits_for_its_users_and_an_addition_for_what_it_excludes():
    old = lock(conda("torch", "1", ["mkl"]), conda("mkl", "1"))
    new = lock(conda("torch", "2", ["nomkl"]), conda("nomkl", "1", constrains=["mkl <0"]))
    assert groups(old, new) == [["mkl", "nomkl", "torch"]]


def test_a_constraint_that_its_own_end_violates_is_ignored():
    old, new = lock(conda("a", "1"), conda("b", "1")), lock(conda("a", "2", ["b >=9"]), conda("b", "2"))
    assert needs(old, new, "a") == []


def test_a_wheel_needs_the_conda_package_that_provides_its_requirement():
    old, new = (lock(conda("pytorch", v, provides=(("torch", v),)), pip("timm", v, [f"torch>={v}"])) for v in "12")
    assert needs(old, new, "pip:timm") == ["pytorch"]


def test_a_conda_package_needs_the_wheel_that_overrides_its_dependency():
    numpy = conda("numpy", "2", provides=(("numpy", "2"),))
    old, new = (lock(numpy, conda("scipy", v, [f"numpy >={v}"]), pip("numpy", v)) for v in "12")
    assert needs(old, new, "scipy") == ["pip:numpy"]


def test_a_binary_wheel_moves_with_python():
    old, new = (lock(conda("python", v), pip("yaml", "6", [], [f"python {v}.*"], f"cp{v}")) for v in ("3.10", "3.12"))
    assert groups(old, new) == [["pip:yaml", "python"]]


def test_a_package_that_changes_manager_is_never_missing():
    old, new = lock(conda("pytorch", "1", provides=(("torch", "1"),))), lock(pip("torch", "2"))
    assert groups(old, new) == [["pip:torch", "pytorch"]]


@st.composite
def consistent_locks(draw):
    versions = draw(st.dictionaries(st.sampled_from("abcdefg"), st.sampled_from("123"), min_size=1))
    operators = st.sampled_from(["==", ">=", "<="])

    def specs(names):
        chosen = draw(st.lists(st.sampled_from(sorted(names)), max_size=2))
        return [f"{name} {draw(operators)}{versions.get(name, '2')}" for name in chosen]

    metadata = {name: (specs(versions), specs("abcdefg")) for name in versions}
    return lock(*(conda(name, versions[name], *needs, build=digest(needs)) for name, needs in metadata.items()))


@given(consistent_locks(), consistent_locks(), st.randoms())
def test_every_hybrid_along_a_chain_is_installable(old, new, rng):
    graph = ChangeGraph(old, new)
    made = set()
    for group in graph.chain({key: rng.random() for key in sorted(graph.keys)}):
        made |= group
        hybrid = graph.hybrid(made).packages
        for package in hybrid.values():
            for spec in package.depends + package.constrains:
                other = hybrid.get(Key("conda", spec_name(spec)))
                assert spec_allows(spec, other.version, other.build) if other else spec not in package.depends
    assert graph.hybrid(made) == new


@pytest.mark.parametrize(
    ("build", "words"),
    [
        ("cpu_mkl_py310h75865b9_100", {"cpu", "mkl"}),
        ("cpu_generic_py310_h063203a_17", {"cpu", "generic"}),
        ("pthreads_h94d23a6_1", {"pthreads"}),
        ("py311h71ddf71_1", set()),
        ("pyhd8ed1ab_0", set()),
        ("py_0", set()),
        ("py3.8_cuda10.1.243_cudnn7.6.3_0", {"cuda", "cudnn"}),
        ("cuda118py310h1234567_0", {"cuda"}),
        ("py36_py35_py27__9.0.176_7.1.2_2", {"cuda", "cudnn"}),
    ],
)
def test_variant_is_the_words_of_a_build_string(build, words):
    assert variant(conda("a", "1", build=build)) == words


def test_libraries_pinned_to_one_release_are_not_a_family():
    old, new = (
        lock(
            conda("suite", v),
            *(conda(name, f"{v}.1", [f"suite >={v},<{v}.9"]) for name in ("editor", "viewer")),
        )
        for v in ("12.6", "12.9")
    )
    assert len(families(list(changes_between(old, new).values()))) == 3


def test_packages_pinned_to_one_version_are_a_family_but_equal_versions_alone_are_not():
    old, new = (
        lock(conda("libtorch", v), conda("pytorch", v, [f"libtorch {v}.*", f"mkl >={v}"]), conda("mkl", v))
        for v in "12"
    )
    found = families(list(changes_between(old, new).values()))
    assert [[change.key.name for change in family] for family in found] == [["pytorch", "libtorch"], ["mkl"]]
