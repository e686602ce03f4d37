"""A fix in a file that a person keeps."""

import hashlib
import subprocess

import pytest

from envbisect.editing.writing import write
from envbisect.store.writers import explicit_list
from tests.support.desk import write_tree
from tests.support.fixes import after, draft_for
from tests.support.projects import BACKEND, BUILT, commit


@pytest.fixture(autouse=True)
def at_the_desk(desk, monkeypatch):
    monkeypatch.chdir(desk.folder)
    monkeypatch.setenv("PIP_FIND_LINKS", str(desk.wheels))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    desk.write("like.txt", "motor==1.3\n")


def test_a_requirements_file_gets_a_range_and_reads_back_as_what_was_tested(desk):
    new = desk.write("new.txt", "# ours\nMotor >=1.1 ; os_name == 'posix'  # why\nmotor<1 ; os_name == 'nt'\n")
    draft, tested = draft_for(desk, new, "like.txt", motor="<1.4rc1")
    fixed = "# ours\nMotor >=1.1,<1.4rc1 ; os_name == 'posix'  # why\nmotor<1 ; os_name == 'nt'\n"
    assert (after(draft), draft.lock) == ({"new.txt": fixed}, tested)
    assert (desk.folder / new).read_text() != fixed
    assert write(draft) == [desk.folder / new]
    assert (desk.folder / new).read_text() == fixed


def test_a_list_on_the_command_line_gets_a_command_that_is_not_tried(desk):
    draft, _ = draft_for(desk, "motor==2.0", "like.txt", motor="<1.4")
    assert (draft.steps, draft.files, draft.lock) == ([("Run:", "pip install motor==1.3")], (), None)
    assert "is no file" in draft.why_untried


def fixed(desk, new, like="like.txt", **allowed):
    draft, tested = draft_for(desk, new, like, **allowed or {"motor": "<1.4rc1"})
    assert draft.lock == tested, draft.why_untried
    return after(draft)


def test_a_range_that_would_give_another_release_becomes_a_pin(desk):
    like = desk.write("like.txt", "motor==1.2\n")
    assert fixed(desk, desk.write("new.txt", "motor\n"), like) == {"new.txt": "motor==1.2\n"}


def test_included_files_are_edited_and_an_indirect_package_goes_among_the_constraints(desk):
    write_tree(desk.folder, {"new.txt": "-r more/base.txt\n-c more/limits.txt\n", "more/limits.txt": "# none yet"})
    like = desk.write("like.txt", "motor==1.2\nspark==1.0")
    desk.write("more/base.txt", "motor==1.4\nspark\n")
    assert fixed(desk, "new.txt", like, motor="<1.3", spark="<2") == {"more/base.txt": "motor==1.2\nspark<2\n"}
    desk.write("more/base.txt", "models\n")
    like = desk.write("like.txt", "models==3.0\nflame==3.0")
    assert fixed(desk, "new.txt", like, flame="<4") == {"more/limits.txt": "# none yet\nflame<4\n"}


def test_a_pin_that_stands_in_the_way_moves_along(desk):
    new, like = desk.write("new.txt", "models==3.0\nflame==3.0\n"), desk.write("like.txt", "models==2.0\nflame==2.0")
    assert fixed(desk, new, like, flame="<3") == {"new.txt": "models==2.0\nflame==2.0\n"}


def test_a_fix_that_the_file_cannot_give_is_not_called_tried(desk):
    new, like = desk.write("new.txt", "motor\n"), desk.write("like.txt", "--no-deps\nmotor==2.0")
    draft, _ = draft_for(desk, new, like, spark="")
    assert (draft.lock, draft.steps) == (None, [("Remove this package, and what needs it:", "spark")])
    assert "does not give the tested spark" in draft.why_untried


def test_hashes_are_those_of_the_new_release(desk):
    def entry(name, version):
        digest = hashlib.sha256((desk.wheels / f"{name}-{version}-py3-none-any.whl").read_bytes()).hexdigest()
        return f"{name}=={version} \\\n    --hash=sha256:{digest}  # ours\n"

    new = desk.write("new.txt", entry("motor", "2.0") + entry("spark", "2.0"))
    assert fixed(desk, new) == {"new.txt": entry("motor", "1.3") + entry("spark", "2.0")}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encoding_line_endings_and_mode_stay_and_git_takes_the_patch(desk, encoding):
    (file := desk.folder / "my café" / "new.txt").parent.mkdir()
    file.write_bytes("# café\r\nmotor==2.0\r\nspark".encode(encoding))
    file.chmod(0o640)
    commit(desk.folder)
    draft, _ = draft_for(desk, file, "like.txt", motor="<1.4")
    write(draft)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == ("# café\r\nmotor==1.3\r\nspark".encode(encoding), 0o640)
    subprocess.run(["git", "apply", "--reverse"], input=draft.patch.encode(errors="surrogateescape"), check=True)
    assert not subprocess.check_output(["git", "status", "--porcelain"])


def test_a_git_revision_is_fixed_only_while_the_work_tree_is_the_same(desk):
    desk.write("new.txt", "motor==2.0\n")
    commit(desk.folder)
    assert fixed(desk, "new.txt@HEAD") == {"new.txt": "motor==1.3\n"}
    desk.write("new.txt", "motor==1.4\n")
    draft, _ = draft_for(desk, "new.txt@HEAD", "like.txt", motor="<1.4")
    assert (draft.steps, draft.files) == ([("In new.txt, replace 'motor==2.0' with:", "motor==1.3")], ())
    assert draft.why_untried == "new.txt is no longer as it was in new.txt@HEAD."


def test_a_pyproject_keeps_its_comments_quotes_and_the_real_project(desk):
    text = (
        "[project]\nname = 'mine'\nversion = '1'\ndependencies = [\n  'motor~=2.0',  # why\n  'spark',\n]\n"
        "[project.optional-dependencies]\nmore = ['motor>1']\n"
    )
    draft, tested = draft_for(desk, desk.write("pyproject.toml", text), "like.txt", motor="<1.4rc1")
    assert after(draft) == {"pyproject.toml": text.replace("~=2.0", "~=1.3,<1.4rc1")}
    assert draft.lock == tested and list(draft.lock.projects.values()) == [str(desk.folder)]


def test_a_script_changes_only_in_its_block(desk):
    text = '#!/bin/python\n# /// script\n# dependencies = [\n#   "motor",  # why\n# ]\n#\n# ///\nprint("motor")\n'
    assert fixed(desk, desk.write("run.py", text)) == {"run.py": text.replace('"motor",', '"motor<1.4rc1",')}


@pytest.mark.parametrize(
    ("before", "then"),
    [
        ("\n  - python\n  - engine >=1.3  # why\n  - engine<1  # [win]\n", ("engine >=1.3 ", "engine >=1.2,<1.3 ")),
        ("\n- python\n- 'engine=2.0'\n", ("=2.0", "==1.2")),
        (" [python, engine>1]\n", ("engine>1", '"engine>1,<1.3"')),
        ("\n  - python\n  - engine=2.0=h0000000_0\n", ("=2.0", "=1.2")),
    ],
)
def test_an_environment_yml_changes_in_one_value(desk, before, then):
    text = f"# ours\nchannels: [{desk.channel.url}]\ndependencies:{before}"
    like = desk.env("like.yml", "engine=1.2")
    assert fixed(desk, desk.write("new.yml", text), like, engine="<1.3") == {"new.yml": text.replace(*then)}


def test_an_environment_yml_takes_indirect_packages_pip_lines_and_variables(desk):
    text = (
        f"channels: [{desk.channel.url}]\ndependencies:\n  - python\n  - needy  # why\n  - pip:\n    - motor>=2\n"
        "variables:\n  GONE: 1\n  STAYS: é\n"
    )
    like = desk.env("like.yml", "needy", "engine=1.2", pip=["motor==1.3"], variables={"STAYS": "é", "NEW": "a b"})
    assert fixed(desk, desk.write("new.yml", text), like, engine="<1.3", motor="<1.4rc1", GONE="", NEW="") == {
        "new.yml": text.replace("# why\n", "# why\n  - engine<1.3\n")
        .replace(">=2", ">=1.3,<1.4rc1")
        .replace("GONE: 1", 'NEW: "a b"')
    }


def test_a_variant_is_pinned_by_its_build(desk):
    new, like = desk.env("new.yml", "tensor=2.0=slowblas*"), desk.env("like.yml", "tensor=2.0=fastblas*")
    assert "- tensor=2.0=fastblas*\n" in fixed(desk, new, like, tensor="")[new]


@pytest.mark.parametrize("form", ["explicit", "export"])
def test_a_list_of_conda_follows_every_move(desk, form):
    def listed(*specs):
        lock = desk.lock(*specs)
        rows = "".join(f"{p.name}={p.version}={p.build}\n" for p in lock.managed_by("conda"))
        return explicit_list(lock) if form == "explicit" else rows

    new, like = listed("tensor=3.0=slowblas*"), listed("tensor=2.0=fastblas*")
    found = fixed(desk, desk.write("new.txt", new), desk.write("like.txt", like), tensor="")
    assert sorted(found["new.txt"].splitlines()) == sorted(like.splitlines())


def test_what_no_file_can_say_leaves_the_whole_fix_untried(desk):
    like = desk.env("like.yml", pip=["motor==1.3"], variables={"THREADS": "1"})
    draft, _ = draft_for(desk, desk.write("new.txt", "motor==2.0\n"), like, motor="<1.4", THREADS="")
    assert [line for _, line in draft.steps] == ["motor==1.3", "export THREADS=1"]
    assert (draft.files, draft.why_untried) == ((), "No line of new.txt can set THREADS.")


def test_a_listing_within_a_text_is_left_alone(desk):
    draft, _ = draft_for(desk, desk.write("issue.md", "I have:\n```\nmotor==2.0\n```\n"), "like.txt", motor="<1.4")
    assert (draft.steps, draft.files) == ([("Run:", "pip install motor==1.3")], ())


def test_a_bound_of_the_project_that_the_file_installs_gives_way(desk):
    project = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["motor>=2"]\n' + BUILT
    write_tree(desk.folder, {"pyproject.toml": project, "backend.py": BACKEND, "new.txt": "-e .\n"})
    assert fixed(desk, "new.txt") == {
        "new.txt": "-e .\nmotor<1.4rc1\n",
        "pyproject.toml": project.replace(">=2", ">=1.3"),
    }


@pytest.mark.parametrize("text", ["# ours\rmotor==2.0\r", "# ours\nmotor==2.0\r\nspark\n"])
def test_rare_and_mixed_line_endings_stay(desk, text):
    assert fixed(desk, desk.write("new.txt", text)) == {"new.txt": text.replace("2.0", "1.3")}
