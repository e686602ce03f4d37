"""Writes a conda list, and tells which of its pins a run relaxed."""

from tests.support.channel import PYTHON


def relaxed(run, side="old.yml"):
    assert run.json, run.err
    own = [found for found in run.json["relaxations"] if found["input"] == side]
    return {f["name"]: (f["kind"], f["got"] and f["got"]["version"], f["got"] and f["got"]["build"]) for f in own}


def listing(desk, name, *rows):
    """A conda list of the generated channel."""
    rows = [f"python {PYTHON} h0000000_0", *rows]
    return desk.write(name, "".join(f"{row} {'pypi' if 'pypi' in row else desk.channel.url}\n" for row in rows))
