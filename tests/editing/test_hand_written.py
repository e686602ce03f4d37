"""A fix in a file that a person keeps."""

import pytest

from envbisect.editing.writing import write
from tests.support.fixes import after, draft_for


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
