"""A report has each failure's traceback, the warning that foretold it, and all that changed."""

import html

import pytest
from markdown_it import MarkdownIt

from tests.support.desk import write_tree
from tests.support.pairs import engines
from tests.support.removals import upgraded
from tests.support.symptoms import NEIGHBOURS, sought

slow = pytest.mark.slow


def reports(desk):
    return [(desk.folder / "envbisect-out" / f"report.{kind}").read_text() for kind in ("md", "html")]


def quoted(markdown):
    return "\n".join(token.content for token in MarkdownIt().parse(markdown) if token.type == "fence")


FAILING = """
    def inner():
        password = "hunter2-is-long"
        raise ValueError("<script>x</script> ``` @all " + password + os.path.expanduser(" ~/x".strip()).join("  "))
    def outer():
        try: inner()
        except ValueError as error: raise RuntimeError("wrapped") from error
    if BAD: outer()
    """


@pytest.mark.parametrize(
    "kind", ["--script", pytest.param("--bench", marks=slow), pytest.param("--command", marks=slow)]
)
def test_the_traceback_is_in_both_reports_as_text(desk, home, kind):
    sought(desk, "failure", FAILING, *["--steps", "2"] * (kind == "--bench"), kind=kind, releases=NEIGHBOURS)
    markdown, page = written = reports(desk)
    for text in (quoted(markdown), html.unescape(page)):
        assert "in inner" in text and "RuntimeError: wrapped" in text and "</script> ``` @all *** ~/x" in text
    assert "<script" not in page and "| engine | conda | 1.2 | 1.3 |" in markdown
    assert not [text for text in written if "hunter2" in text or str(home) in text or "probe/" in text]
    for file in (desk.folder / "envbisect-out").rglob("*"):
        if file.is_file() and file.name != "result.json":
            file.unlink()
    assert desk.run("report").code == 0 and reports(desk) == written


def test_the_report_of_a_slowdown_lists_all_changes(desk):
    run = desk.run(*engines(desk))
    assert len(run.json["changes"]) > 1 and "| engine | conda | 1.0 | 2.0 | to blame |" in reports(desk)[0]
    assert all(f"| {change['name']} |" in reports(desk)[0] for change in run.json["changes"])


@slow
def test_each_culprit_has_its_traceback_and_only_its_own_warning(desk):
    files = {
        "pytest.ini": "[pytest]\nfilterwarnings = ignore\n",
        "test_disc.py": "from disc import disc_area, scale\ndef test_a(): scale(1)\ndef test_b(): disc_area(1)",
        "test_ring.py": "import ring\ndef test_a(): assert ring.ring_area(ring.scale(1)) == 3",
    }
    write_tree(desk.folder, files)
    run = desk.run(*upgraded(desk, "disc", "ring"), "--command", "pytest -q", "--find", "failure", explain=True)
    told = [(run.named[own["culprit"]], own["message"], own["line"]) for own in run.json["explanation"]["foretold"]]
    assert told == [
        (["disc"], "disc_area() is deprecated", "test_disc.py:3"),
        (["ring"], "ring_area() is deprecated", "test_ring.py:2"),
    ]
    markdown, _ = reports(desk)
    assert "test_disc.py:1: in <module>" in quoted(markdown) and "test_ring.py:2: AttributeError" in quoted(markdown)
    assert "The last good release, ring 1.1, warned of it" in markdown and "scale() is dep" not in markdown


@slow
@pytest.mark.parametrize(
    "workload",
    [("--script", "work.py"), ("--command", "PYTHONPATH=. python -W ignore work.py"), ("--stmt", "import work")],
)
def test_a_warning_that_python_hides_is_found_in_old(desk, workload):
    desk.write("work.py", "import disc\ndisc.scale(1)\ndisc.disc_area(1)")
    run = desk.run(*upgraded(desk, "disc", first="1.1"), *workload, "--find", "failure", explain=True)
    (told,) = run.json["explanation"]["foretold"]
    assert (told["message"], told["line"], told["in_old"]) == ("disc_area() is deprecated", "work.py:3", True)
    assert all("DeprecationWarning: disc_area() is deprecated" in text for text in reports(desk))
