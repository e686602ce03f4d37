import pytest

from envbisect.explain.commits.released import tags_for, without_siblings
from envbisect.store.origins import pages_of

TAGS = ["v2025.09.0", "networkx-3.5", "rel_2_0_30", "v2.1.0", "1.0", "v1.0rc1", "v11.0", "py3/0.4", "OpenSSL_1_1_1w"]


@pytest.mark.parametrize(
    ("version", "tags"),
    [
        ("2025.9.0", ["v2025.09.0"]),
        ("3.5", ["networkx-3.5"]),
        ("2.0.30", ["rel_2_0_30"]),
        ("2.1.0+cpu", ["v2.1.0"]),
        ("1.0.0", ["1.0"]),
        ("1.0rc1", ["v1.0rc1"]),
        ("0.4", ["py3/0.4"]),
        ("1.1.1w", ["OpenSSL_1_1_1w"]),
        ("0.30", []),
        ("5", []),
    ],
)
def test_a_tag_is_read_as_a_version(version, tags):
    assert tags_for(version, dict.fromkeys(TAGS, "")) == tags


def test_the_tag_of_another_package_in_the_repository_is_not_taken():
    tags = dict.fromkeys(["our_kit-1.0", "our-kit-cli-1.1", "other/v1.1", "v0.9", "our-kit==1.2"], "")
    assert list(without_siblings(tags, "our-kit")) == ["our_kit-1.0", "v0.9", "our-kit==1.2"]
    assert without_siblings(tags, "renamed") == tags


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/a/b.git",
        "git@github.com:a/b.git\n",
        "https://me:pw@www.github.com/a/b/issues",
        "ssh://git@github.com/a/b",
    ],
)
def test_a_repositorys_pages_have_no_login(url):
    assert pages_of(url) == "https://github.com/a/b"
