"""A search for a failure or a difference between two releases of engine, of which 1.3 is the first bad one."""

import textwrap

from tests.support.pairs import pair

ENGINE = [("engine", "1.2", "1.3")]
HEAD = "import engine, os, sys, time\nBAD = engine.COST > 0.02\n"


def sought(desk, find, source, *options, kind="--script", fillers=False):
    """`source` may read BAD. With the `fillers`, other packages change too."""
    desk.write("work.py", HEAD + textwrap.dedent(source) + "\ndef step(_): pass\n" * (kind == "--bench"))
    old, new = ["engine=1.0"], ["engine=2.0"]
    ends = pair(desk, old, new) if fillers else [desk.env("old.yml", *old), desk.env("new.yml", *new)]
    workload = {"--command": "python work.py", "--stmt": "import work"}.get(kind, "work.py")
    return desk.run(*ends, *([kind, workload] if kind else []), "--find", find, *options)


def blamed(run):
    assert run.json, run.err
    return [(p["name"], p["last_good"], p["first_bad"]) for c in run.json["culprits"] for p in c["packages"]]
