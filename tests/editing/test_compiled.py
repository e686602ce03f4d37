"""A file that pip-compile or uv has written is never edited by hand."""

import pytest

from tests.support.desk import write_tree
from tests.support.fixes import after, draft_for
from tests.support.lockers import PROJECT, sh, shelf_for

UV = "uv pip compile"
pytestmark = pytest.mark.slow


@pytest.fixture
def tool():
    return UV


@pytest.fixture
def shelf(tool, desk, monkeypatch, tmp_path_factory):
    with shelf_for(tool, desk, monkeypatch, tmp_path_factory.mktemp("shelf")) as own:
        monkeypatch.setenv("UV_DEFAULT_INDEX", own.url)
        yield own


def fixed(desk, shelf, new):
    shelf.publish("bystander", "2.0")
    draft, tested = draft_for(desk, new, shelf.listing("like", "cart", "motor==1.3", "bystander==1.0"), motor="<1.4")
    assert draft.lock == tested, draft.why_untried
    return draft


def test_a_layer_below_is_compiled_first_and_each_from_its_own_folder(desk, shelf):
    write_tree(desk.folder, {"req/base.in": "cart\n", "req/dev.in": "-r base.txt\nbystander\n"})
    sh(f"{UV} base.in -o base.txt", "req")
    sh(f"{UV} req/dev.in -o req/dev.txt")
    assert fixed(desk, shelf, "req/dev.txt").steps == [
        ("In req/base.in, add:", "motor<1.4"),
        ("In req, run:", f"{UV} base.in -o base.txt --upgrade-package motor==1.3"),
        ("Run:", f"{UV} req/dev.in -o req/dev.txt --upgrade-package motor==1.3"),
    ]


@pytest.mark.parametrize("tool", [UV, "pip-compile"])
def test_an_indirect_package_of_a_project_becomes_a_constraint(desk, shelf, tool):
    desk.write("pyproject.toml", PROJECT.format(need="cart"))
    sh(f"{tool} pyproject.toml -o requirements.txt")
    files = after(fixed(desk, shelf, "requirements.txt"))
    if tool == UV:
        assert files["pyproject.toml"].endswith(']\n\n[tool.uv]\nconstraint-dependencies = ["motor<1.4"]\n')
    else:
        assert files["constraints.txt"] == "motor<1.4\n" and "--constraint=constraints.txt" in files["requirements.txt"]


@pytest.mark.parametrize("option", ["--no-header", "--custom-compile-command 'touch ran'"])
def test_a_header_without_the_command_is_met_by_one_that_writes_the_same_file(desk, shelf, option):
    desk.write("requirements.in", "cart\nbystander\n")
    sh(f"{UV} requirements.in -o requirements.txt {option}")
    before = (desk.folder / "requirements.txt").read_text()
    draft = fixed(desk, shelf, "requirements.txt")
    assert after(draft)["requirements.txt"].startswith(before.partition("motor==")[0])
    sh(f"echo 'motor<1.4' >> requirements.in && {draft.steps[-1][1]}")
    assert (desk.folder / "requirements.txt").read_text() == after(draft)["requirements.txt"]
    assert not (desk.folder / "ran").exists()


def test_options_that_cannot_be_found_leave_it_untried(desk, shelf):
    desk.write("requirements.in", "cart\n")
    sh(f"{UV} requirements.in -o requirements.txt --custom-compile-command 'make deps' --emit-index-annotation")
    draft, _ = draft_for(desk, "requirements.txt", shelf.listing("like", "cart", "motor==1.3"), motor="<1.4")
    assert draft.steps == [("In requirements.in, add:", "motor<1.4"), ("Run:", "make deps")]
    assert "does not tell which options" in draft.why_untried


def test_other_files_of_the_same_source_are_compiled_too_or_named(desk, shelf):
    files = {"a.in": "cart\nbystander\n", "b.in": "-r a.in\n", "c.in": "-r a.in\n", "apart.in": "cart\n"}
    write_tree(desk.folder, files)
    sh(" && ".join(f"{UV} {name} -o {name.replace('.in', '.txt')}" for name in files) + " && rm c.in")
    draft = fixed(desk, shelf, "a.txt")
    assert after(draft).keys() == {"a.in", "a.txt", "b.txt"}
    assert draft.notes == ["c.txt has the same sources, and could not be compiled again."]


@pytest.mark.parametrize("tool", ["pip-compile"])
def test_a_custom_header_stays_and_this_machines_settings_stay_out(desk, shelf, tool, monkeypatch):
    desk.write("requirements.in", "cart\nbystander\n")
    sh("CUSTOM_COMPILE_COMMAND='make deps' pip-compile --no-emit-index-url")
    monkeypatch.setenv("PIP_FIND_LINKS", str(desk.wheels.parent))
    text = after(fixed(desk, shelf, "requirements.txt"))["requirements.txt"]
    assert "#    make deps\n" in text and "\n--" not in text
