"""A requirement keeps all that the user has said, and lets the tested release in."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from envbisect.editing.holds import Hold
from envbisect.editing.lines import conda_line, pip_line
from tests.support.world import conda, pip


def hold(make, version="1.3", allowed="<1.4", new="2.0", **more):
    package = make("motor", version)
    return Hold(package.key, package, make("motor", new), **{"is_wanted": True, "allowed": allowed, **more})


@pytest.mark.parametrize(
    ("line", "held"),
    [
        ("motor", "motor<1.4"),
        ("Motor[a, b] ; os_name == 'posix'", "Motor[a, b]<1.4 ; os_name == 'posix'"),
        ("motor (>=1.0,<3.0)", "motor (>=1.0,<1.4)"),
        ("motor>=1, !=1.1, <3", "motor>=1, !=1.1, <1.4"),
        ("motor>1.5", "motor>=1.3,<1.4"),
        ("motor==2.*", "motor==1.*,<1.4"),
        ("motor == 2.0", "motor ==1.3"),
        ("motor~=2.0.0", "motor~=1.3.0,<1.4"),
        ("motor @ https://example.org/motor.zip ; os_name == 'posix'", "motor==1.3 ; os_name == 'posix'"),
    ],
)
def test_a_line_of_pip(line, held):
    assert pip_line(line, hold(pip)) == held


@pytest.mark.parametrize(
    ("own", "held"),
    [("^2.0", "^1.3,<1.4"), ("^1.0", "^1.0,<1.4"), ("*", "<1.4"), ("2.0", "1.3"), ("^1.0 || ^2.0", "^1.0,<1.4")],
)
def test_a_range_of_poetry(own, held):
    assert hold(pip).narrowed(own) == held


def test_a_later_release_raises_the_lower_bound():
    assert pip_line("motor>=1,<4", hold(pip, "3.1", ">=3.1")) == "motor>=3.1,<4"


def test_what_only_moves_along_changes_only_if_it_has_to():
    along = hold(pip, allowed="", is_wanted=False)
    assert [pip_line(line, along) for line in ("motor>=1", "motor>=2,<3")] == ["motor>=1", "motor>=1.3,<3"]


@pytest.mark.parametrize(
    ("line", "held"),
    [
        ("forge::motor", "forge::motor<1.4"),
        ("motor 2.*", "motor 1.*,<1.4"),
        ("motor=2.*", "motor 1.*,<1.4"),
        ("motor 2.0", "motor 1.3"),
        ("motor>=1 *", "motor >=1,<1.4 *"),
        ("motor>=1|<0.5", "motor>=1,<1.4"),
    ],
)
def test_a_line_of_conda(line, held):
    assert conda_line(line, hold(conda)) == held


VERSIONS = [f"{major}.{minor}" for major in (1, 2, 3) for minor in (0, 3, 4)]
CLAUSES = st.tuples(st.sampled_from([">=", ">", "<", "<=", "!=", "~=", "=="]), st.sampled_from(VERSIONS))


@given(st.lists(CLAUSES, max_size=3), st.sampled_from(["<1.4", "!=2.0", ">=1.0,<1.4", ""]))
def test_any_range_lets_the_tested_release_in_and_keeps_the_bad_one_out(clauses, allowed):
    specifier = Requirement(pip_line("motor" + ",".join(map("".join, clauses)), hold(pip, allowed=allowed))).specifier
    assert ("1.3" in specifier, "2.0" in specifier) == (True, False)
