"""Each field that the reference documents is in every answer, whatever the verdict."""

import re
from collections import defaultdict
from dataclasses import fields

import pytest

from envbisect import api
from tests.support.commits import Project
from tests.support.pairs import engines
from tests.support.paths import ROOT

REFERENCE = (ROOT / "docs" / "reference.md").read_text()
# Where the objects of each table lie in a bisection's answer.
TABLES = {
    "Field": "",
    "Field of a culprit": ".culprits",
    "Field of a package": ".culprits.packages",
    "Field of a commit": ".culprits.packages.commit",
    "Field of a history": ".culprits.packages.history",
    "Field of the symptom": ".symptom",
    "Field of the explanation": ".explanation",
    "Field of the fix": ".explanation.fix",
}
RATIO = {"ratio", "low", "high", "pairs", "at_least"}
METRICS = {"step", "startup", "first-step", "memory"}


def names(text):
    return set(re.findall(r"`([a-z_]+)`", text))


def section(title):
    return REFERENCE.partition(f"## JSON of {title}\n")[2].partition("\n## ")[0]


def objects_in(*answers):
    """The keys of each, by its path."""
    found = defaultdict(list)

    def walk(part, path):
        if isinstance(part, dict):
            found[path].append(set(part))
            for name, value in part.items():
                walk(value, f"{path}.{name}")
        for item in part if isinstance(part, list) else ():
            walk(item, path)

    walk(list(answers), "")
    return found


def sometimes_missing(objects, under, documented):
    inner = (path for path in objects if f"{path}.".startswith(f"{under}."))
    return {
        f"{p}.{name}" for p in inner for name in (set.union(*objects[p]) - set.intersection(*objects[p])) & documented
    }


def test_start_up_is_there_also_where_only_the_first_block_measured_it(desk):
    """The later processes of a quick bisection start together."""
    arguments = engines(desk)
    for more in ([], ["--budget=0.001"]):
        answer = desk.run(*arguments, *more).json
        for side in (answer["old"], answer["new"]):
            assert side["metrics"].keys() >= METRICS and side["stack"].keys() >= {"pytorch", "cuda", "cudnn"}
            if not answer["out_of_time"]:
                assert side["metrics"]["startup"] > 0 and side["facts"].keys() >= {"threads", "loss", "gpu_state"}


@pytest.mark.slow
def test_every_documented_field_of_a_bisection_is_in_each_kind_of_answer(desk):
    engine = desk.env("old.yml", "engine=1.0", "left=1.0"), desk.env("new.yml", "engine=2.0", "left=2.0")
    tied = desk.env("a.yml", "runner=1.0", "plugin=1.0"), desk.env("b.yml", "runner=2.0", "plugin=2.0")
    cases = [
        (engine, "import engine\ndef step(_): spend(engine.COST)"),
        (engine, "import engine\ndef step(_): spend(0.01)"),
        (engine, "def step(_): spend(0.01)", "--budget=0.001"),
        ([engine[0]] * 2, "def step(_): spend(0.01)"),
        (tied, "import runner\ndef step(_): spend(0.01 * float(runner.VERSION) ** 2)"),
        (engine, "import engine\ndef step(_): assert engine.COST < 0.02", "--find=failure", "--steps=3"),
        (engine, "import engine\nassert engine.COST < 0.02\ndef step(_): pass", "--find=failure", "--steps=3"),
        (engine, "import engine\ndef step(_): return engine.COST", "--find=difference", "--steps=3"),
        (engine, "def step(_): return 1", "--find=difference", "--steps=3", "--budget=0.001"),
    ]
    answers = [
        desk.run(*ends, "--bench", desk.bench(source), *more, explain=True).json for ends, source, *more in cases
    ]
    project = Project(desk)
    project.simple()
    answers.append(project.run(find="slowdown", explain=True).json)
    assert {answer["verdict"] for answer in answers} == {"culprit", "no-slowdown", "inconclusive"}
    objects, missing = objects_in(*answers), set()
    tables = re.findall(r"(?m)^\| (Field.*?) \| Meaning \|\n\|---\|---\|\n((?:\|.*\n)+)", section("a bisection"))
    assert [title for title, _ in tables] == list(TABLES)
    for title, rows in tables:
        path = TABLES[title]
        for _, own, meaning, _ in (row.split("|") for row in rows.splitlines()):
            wanted = RATIO if own.strip() == "the ratio" else names(own)
            missing |= {f"{path}.{name}" for keys in objects[path] or [set()] for name in wanted - keys}
            for name in names(own):
                missing |= sometimes_missing(objects, f"{path}.{name}", names(meaning) | RATIO)
    missing |= sometimes_missing(objects, ".old.metrics", METRICS)
    assert not missing
    assert all(keys >= {"threads", "loss", "gpu_state"} for keys in objects[".old.facts"] + objects[".new.facts"])
    for kind, path in ((api.Package, ".culprits.packages"), (api.Change, ".suspects"), (api.Ratio, ".slowdown")):
        assert objects[path] and all(keys >= {field.name for field in fields(kind)} for keys in objects[path])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("title", "commands", "absent"),
    [
        ("`profile`", ["profile new.yml --bench bench.py", "profile new.yml --command true"], "calls code shapes line"),
        (
            "`check`",
            [f"check {new}.yml --baseline old.yml --bench bench.py" for new in ("new", "old")],
            "pass fail inconclusive skipped ranks folder patch outcomes written",
        ),
        ("a dry run", ["old.yml new.yml --dry-run", "old.yml old.yml --dry-run"], "null"),
        ("`diff`", ["diff old.yml new.yml", "diff old.yml old.yml"], ""),
    ],
)
def test_every_documented_field_of_the_other_commands_is_there(desk, title, commands, absent):
    """`absent` are the words that are values, or the fields of rows that only torch or ranks would give."""
    engines(desk)
    objects = objects_in(*(desk.run(*command.split()).json for command in commands))
    documented = names(section(title)) - set(absent.split())
    assert documented and not documented - {name for own in objects.values() for keys in own for name in keys}
    assert not sometimes_missing(objects, "", documented)
