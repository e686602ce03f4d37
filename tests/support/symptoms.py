"""A search for a failure or a difference between two releases of engine, of which 1.3 is the first bad one."""

import textwrap

ENGINE = [("engine", "1.2", "1.3")]
NEIGHBOURS = ("1.2", "1.3")  # for a workload whose runs are long
HEAD = "import engine, os, sys, time\nBAD = engine.COST > 0.02\n"


def sought(desk, find, source, *options, kind="--script", releases=("1.0", "2.0")):
    """`source` may read BAD."""
    desk.write("work.py", HEAD + textwrap.dedent(source) + "\ndef step(_): pass\n" * (kind == "--bench"))
    ends = [desk.env(f"{side}.yml", f"engine={v}") for side, v in zip(("old", "new"), releases, strict=True)]
    workload = {"--command": "python work.py", "--stmt": "import work"}.get(kind, "work.py")
    return desk.run(*ends, *([kind, workload] if kind else []), "--find", find, *options)


def blamed(run):
    assert run.json, run.err
    return [(p["name"], p["last_good"], p["first_bad"]) for c in run.json["culprits"] for p in c["packages"]]
