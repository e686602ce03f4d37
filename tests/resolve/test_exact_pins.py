"""A list of exact pins is only solved where it is not complete as it stands."""

import os

import pytest

from envbisect.errors import BadInput
from envbisect.progress import Progress
from envbisect.resolve.options import Resolving
from envbisect.resolve.resolver import Resolver
from tests.support.channel import add_wheel
from tests.support.index import serving

LARGE = 2_000_000


@pytest.fixture
def index(desk, monkeypatch):
    """It serves only whole wheels."""
    (folder := desk.folder / "served").mkdir()
    add_wheel(folder, "cart", "1.0", contents={"cart.bin": os.urandom(LARGE)}, requires=["axle[steel]>=2"])
    for version in ("1.0", "2.0"):
        add_wheel(folder, "axle", version, requires=["ore; extra == 'steel'"])
    add_wheel(folder, "ore", "1.0")
    add_wheel(folder, "ore", "2.0", python=">=4")
    with serving(folder, ranges=False) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


def wheels_of(desk, pins):
    file = desk.folder / desk.write("requirements.txt", "\n".join(pins.split()))
    (end,) = Resolver(desk.cache, Progress(), Resolving(channels=(desk.channel.url,), strict=True)).read(file)
    return {wheel.name: (wheel.version, wheel.depends) for wheel in end.lock.managed_by("pip")}


def test_complete_pins_fetch_no_wheel_a_second_time(desk, index):
    first = wheels_of(desk, "cart==1.0 axle==2.0 ore==1.0")
    index.sent = 0
    assert wheels_of(desk, "cart==1.0 axle==2.0 ore==1.0") == first and index.sent < LARGE
    assert first == {"cart": ("1.0", ("axle>=2",)), "axle": ("2.0", ("ore",)), "ore": ("1.0", ())}


@pytest.mark.parametrize("pins", ["cart==1.0 ore==1.0", "cart==1.0 axle==2.0"])
def test_what_they_lack_is_added_also_for_an_extra(desk, index, pins):
    assert wheels_of(desk, pins) == wheels_of(desk, "cart==1.0 axle==2.0 ore==1.0")


@pytest.mark.parametrize("pins", ["cart==1.0 axle==1.0 ore==1.0", "cart==1.0 axle==2.0 ore==2.0"])
def test_pins_that_do_not_fit_each_other_or_the_python_are_refused(desk, index, pins):
    with pytest.raises(BadInput, match="cannot be resolved"):
        wheels_of(desk, pins)
