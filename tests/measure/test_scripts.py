"""--script and --stmt without torch, in real processes. The scripts advance the probe's clock instead of working."""

import json
import pickle
import signal
import textwrap
from contextlib import chdir

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbisect import api
from envbisect.errors import BadInput
from envbisect.experiment.protocol import Counted
from envbisect.measure import cells
from envbisect.measure.script import Script
from envbisect.probe.script import Hooks
from tests.support.bundles import needs_micromamba, reproduce
from tests.support.channel import add_wheel
from tests.support.pairs import pair
from tests.support.user_scripts import HEAD, clock, script, timed  # noqa: F401

ENDLESS = "import engine\nwhile True:\n    spend(engine.COST)"


def notebook(desk, *sources):
    own = [{"cell_type": "code", "source": source.splitlines(True)} for source in sources]
    return desk.write("post.ipynb", json.dumps({"cells": [{"cell_type": "markdown", "source": "# Slow"}, *own]}))


def engines(desk):
    return pair(desk, ["engine=1.0"], ["engine=2.0"])


STEPS = {
    "an endless loop, after a slow start": (
        "spend(3)\nfirst = [5]\nwhile True:\n    spend(first.pop() if first else 0.02)",
        "one pass of the loop at post.py:4",
        0.02,
    ),
    "the batches, not the epochs or the layers": (
        "for epoch in range(9999):\n for batch in range(100):\n  for layer in range(3):\n   spend(0.01)\n spend(2)",
        "one pass of the loop at post.py:3",
        0.03,
    ),
    "not the warm-up loop": (
        "for _ in range(5): spend(0.01)\nfor _ in range(100): spend(0.02)",
        "one pass of the loop at post.py:3",
        0.02,
    ),
    "not the loop that prepares": (
        "def infer():\n while True:\n  spend(0.02)\nfor _ in range(200):\n spend(0.1)\ninfer()",
        "one pass of the loop at post.py:3",
        0.02,
    ),
    "three passes, of which the first warms up": (
        "for n in range(3):\n    spend(0.02 if n else 0.5)",
        "one pass of the loop at post.py:2",
        0.02,
    ),
    "a loop that is left at its top": (
        "for n in range(99):\n    if n == 4:\n        break\n    spend(0.02)",
        "one pass of the loop at post.py:2",
        0.02,
    ),
    "the time to fetch an item": (
        "import itertools\nfor _ in map(spend, itertools.repeat(0.03)):\n    spend(0.01)",
        "one pass of the loop at post.py:3",
        0.04,
    ),
    "very short passes together": (
        "for _ in range(50_000):\n    spend(0.00005)",
        "10 passes of the loop at post.py:2",
        0.0005,
    ),
    "a loop over sizes whole": ("for size in (1, 2, 4, 8, 16):\n    spend(size / 100)", "after its imports", 0.31),
    "no loop": ("spend(0.01)\nspend(0.02)\nsys.exit(0)", "one run of the script, after its imports", 0.03),
    "only what it times itself": (
        "for _ in range(50): spend(0.01)\nt0 = clock()\nspend(0.02)\nt1 = clock()\nspend(0.3)\nt2 = clock()\n"
        "spend(0.03)\nprint(t1 - t0, clock() - t2)",
        "what the script times itself (post.py:4, post.py:8)",
        0.05,
    ),
    "a timer in a function": (
        "def main():\n spend(1)\n start = clock()\n spend(0.02)\n print(f'{clock() - start:.3f}')\nmain()",
        "what the script times itself (post.py:5)",
        0.02,
    ),
    "a call of timeit": (
        "import timeit\nspend(1)\nprint(timeit.timeit(lambda: spend(0.01), number=5))",
        "what the script times itself (post.py:4)",
        0.05,
    ),
    "what it times after a long loop": (
        "for _ in range(800): spend(0.01)\nimport timeit\ntimeit.Timer(lambda: spend(0.02)).repeat(2, 1)",
        "what the script times itself (post.py:4)",
        0.04,
    ),
    "what follows a short loop": ("for _ in range(40): spend(0.02)\nspend(9)", "after its imports", 9.8),
    "a thread that it does not wait for": (
        "import threading\ndef work(): time.sleep(0.05); spend(0.02)\nthreading.Thread(target=work).start()",
        "after its imports",
        0.02,
    ),
    "what can be done only once in a process": (
        "assert not hasattr(sys, 'done')\nsys.done = True\nspend(0.02)",
        "after its imports",
        0.02,
    ),
    "likewise, with a loop": (
        "assert not hasattr(sys, 'done')\nsys.done = True\nfor n in range(4): spend(0.02 if n else 0.5)",
        "one pass of the loop at post.py:4",
        0.02,
    ),
}


@pytest.mark.parametrize("case", STEPS)
def test_the_step_that_is_found(desk, case):
    source, description, seconds = STEPS[case]
    sample = timed(desk, script(desk, source))
    assert sample.outcome == "ok", sample.problem
    assert description in sample.seen.stepping.description
    assert sample.metrics["step"] == pytest.approx(seconds)


def test_loop_names_another_loop_also_in_another_file(desk):
    (desk.folder / "lib").mkdir()
    script(desk, "def run():\n  for epoch in range(9999):\n    for _ in range(20):\n      spend(0.01)", "lib/work.py")
    script(desk, "from lib.work import run\nrun()")
    assert timed(desk, "post.py").metrics["step"] == pytest.approx(0.2)
    sample = timed(desk, "post.py", loop="lib/work.py:5")
    assert (sample.seen.stepping.loop, sample.metrics["step"]) == ("lib/work.py:4", pytest.approx(0.01))
    assert timed(desk, "post.py").metrics["step"] == pytest.approx(0.2), "no rewritten bytecode is left"


@pytest.mark.parametrize("text", ["tools/train.py --name 'a b'", "python -u -m tools.train --name 'a b'"])
def test_a_script_runs_as_under_python_and_is_ended_without_its_last_acts(desk, text):
    (desk.folder / "tools").mkdir()
    source = f"""
        import multiprocessing, signal, tempfile, threading
        def child(queue): queue.put(os.getcwd())
        if __name__ == "__main__":
            assert sys.argv[1:] == ["--name", "a b"] and sys.argv[0].endswith("train.py") and os.path.isfile(__file__)
            assert sys.path[1] == {str(desk.folder / "tools" if "-m" not in text else desk.folder)!r}
            signal.signal(signal.SIGTERM, print)
            multiprocessing.set_start_method("spawn")
            queue = multiprocessing.Queue()
            multiprocessing.Process(target=child, args=[queue]).start()
            assert queue.get() == {str(desk.folder)!r}
            scratch = tempfile.TemporaryDirectory(dir=".", prefix="scratch")
            try:
                while True: spend(0.1)
            finally:
                open("model.pt", "w")
        """
    before = (desk.folder / script(desk, source, "tools/train.py")).read_bytes()
    sample = timed(desk, text)
    assert sample.metrics.get("step") == pytest.approx(0.1), sample.problem
    assert not [*desk.folder.glob("model.pt"), *desk.folder.glob("scratch*")]
    assert (desk.folder / "tools/train.py").read_bytes() == before


@pytest.mark.parametrize(
    ("sources", "description", "seconds"),
    [
        (["!pip install x\n%matplotlib inline", "spend(1)", "%timeit -n 3 -r2 spend(0.02)"], "of post.ipynb#4:1", 0.02),
        (["%%timeit -q cost = 0.02\nspend(cost)\nspend(cost)"], "one run of post.ipynb#2:1", 0.04),
        (
            ["x = 0.01\nr = %timeit -o spend(x)", "x = 0.02\n%timeit spend(x)\nprint(r.best)"],
            "(post.ipynb#2:2, post.ipynb#3:2)",
            0.03,
        ),
        (["spend(0.5)", "%%time\nspend(0.02)\ny = 7 \\\n% 2", "spend(0.5)\n%time z = spend(0.01)\nz"], "itself", 0.03),
        (["%%bash\nexit 1", "%env A=0.02", "display(1)\nspend(float(os.environ['A']))"], "after its imports", 0.02),
        (["def f(): spend(n / 100)", "for n in (1, 2):\n    %timeit f(\n    )"], "itself", 0.03),
        (["import asyncio\nawait asyncio.sleep(0)", "%prun spend(0.02)"], "itself", 0.02),
        (["%%time\nwhile True:\n    spend(0.02)"], "one pass of the loop at post.ipynb#2:2", 0.02),
    ],
)
def test_a_notebook_is_timed_by_its_magics(desk, sources, description, seconds):
    sample = timed(desk, notebook(desk, HEAD, *sources))
    assert sample.metrics.get("step") == pytest.approx(seconds), sample.problem
    assert description in sample.seen.stepping.description


def test_a_short_statement_is_repeated_within_a_step(desk):
    sample = timed(
        desk, Script.of_statement(["n += 1", "spend(3e-6)"], [HEAD, "n = 0", "for _ in range(9999): spend(0.02)"])
    )
    assert sample.seen.stepping.description == "1,000 runs of --stmt"
    assert sample.metrics["step"] == pytest.approx(3e-3)


CLEAN = "import math\nfor n in range(3):\n    print(math.sqrt(n) % 2)\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("    ", "\xa0" * 4).encode(),
        textwrap.indent(CLEAN, "    ").encode(),
        textwrap.indent(CLEAN, "> ").encode(),
        f"This got slow:\n```python\n{CLEAN}```\nAny ideas?".encode(),
        f"```bash\npip install x\n```\n```python\n{CLEAN}```\n```\ntook 3 s\n```".encode(),
        f"{CLEAN}1.2 ms ± 3 µs per loop (mean ± std. dev. of 7 runs)".encode(),
        b">>> import math\n>>> for n in range(3):\n...     print(math.sqrt(n) % 2)\n...\n0.0\n1.0\n",
        b"In [1]: import math\n\nIn [2]: for n in range(3):\n   ...:     print(math.sqrt(n) % 2)\n   ...:\n0.0\n",
    ],
)
def test_pasted_code_is_the_same_as_clean_code(tmp_path, saved):
    (tmp_path / "post.py").write_bytes(saved)
    (cell,) = Script.given(str(tmp_path / "post.py")).cells
    assert [line for line in cell.source.split("\n") if line] == CLEAN.splitlines()


@given(st.lists(st.sampled_from(["%timeit ", "%%time", "%%timeit", "!", "x", " ", "\n", "\\", "'''", "=", "?", "#"])))
def test_any_cell_keeps_the_numbers_of_its_lines(pieces):
    source = "".join(pieces)
    (cell,) = cells.of_notebook("n", json.dumps({"cells": [{"cell_type": "code", "source": source}]}).encode(), [])
    assert cell.shown == source and cell.source.count("\n") <= source.count("\n")
    assert "%%" in source or cell.source.count("\n") == source.count("\n")


@pytest.mark.parametrize(
    ("text", "loop", "message"),
    [
        ("absent.py", "", "There is no script 'absent.py'"),
        ("A=1 post.py", "", "--env A=1"),
        ("torchrun post.py", "", "Leave out the launcher"),
        ("post.py | tee log", "", "not run by a shell"),
        ("post.py 'open", "", "no closing quotation"),
        ("empty.py", "", "has no code"),
        ("broken.ipynb", "", "not a notebook"),
        ("post.py", "post.py", "names no line"),
        ("post.py", "post.py:1", "in no loop"),
        ("post.py", "other.py:3", "no file or cell 'other.py'"),
    ],
)
def test_a_script_that_cannot_be_meant_is_refused(tmp_path, text, loop, message):
    for name, content in (("post.py", CLEAN), ("empty.py", "\n"), ("broken.ipynb", "{")):
        (tmp_path / name).write_text(content)
    with chdir(tmp_path), pytest.raises(BadInput, match=message):
        Script.given(text, loop)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import sklearn\nimport json, my_lib.part", "add: --with scikit-learn --with my-lib"),
        ("import argparse\nargparse.ArgumentParser().parse_args(['--x'])", "unrecognized arguments: --x"),
        ("for n in range(999):\n    spend(0.1 + 0 / (300 - n))\n{}['a']", "ZeroDivisionError"),
        ("print 'old'", "SyntaxError"),
    ],
)
def test_a_script_that_fails_says_why(desk, source, message):
    sample = timed(desk, script(desk, source), protocol=Counted(400))
    assert sample.outcome == "broken" and message in sample.problem


def test_a_bisection_names_the_release_and_says_what_it_timed(desk):
    source = "import engine\nopen('train.log', 'w')\nwhile True:\n    spend(engine.COST)"
    run = desk.run(*engines(desk), "--script", script(desk, source) + " --token=hunter2hunter2")
    assert run.named == [["engine"]] and "Last fast 1.2, first slow 1.3" in run.out
    assert "10.0 ms -> 30.0 ms a step, on" in run.out and "A step is one pass of the loop at post.py:4." in run.out
    assert not (desk.folder / "train.log").exists() and "hunter2" not in run.out + json.dumps(run.json)
    step = {"kind": "loop", "description": "one pass of the loop at post.py:4", "loop": "post.py:4"}
    assert run.json["workload"] == {"kind": "script", "text": "post.py --token=***", "step": step}


@pytest.mark.slow
@needs_micromamba
@pytest.mark.parametrize("form", ["file", "notebook"])
def test_the_answer_names_the_line_and_the_bundle_runs(desk, form):
    source = "import engine\ndef work():\n    spend(0.05)\n    spend(10 * engine.COST)\nwork()"
    file = script(desk, source) if form == "file" else notebook(desk, HEAD, "", source)
    run = desk.run(*engines(desk), "--script", file, explain=True)
    line = run.json["explanation"]["lines"][0]
    assert (line["line"], line["name"]) == (
        "post.py:5" if form == "file" else "post.ipynb#3:4",
        "spend(10 * engine.COST)",
    )
    assert (line["old"], line["new"]) == pytest.approx((0.1, 0.3)) and line["line"] in run.out
    assert reproduce(desk.folder) == pytest.approx(0.35 / 0.15, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "metric"),
    [
        (
            "t = clock()\nspend(1)\nprint(clock() - t)\nt = clock()\nspend(engine.COST)\nprint(clock() - t)",
            "phase:post.py:7",
        ),
        (
            "def bench(cost):\n t = clock()\n spend(cost)\n print(clock() - t)\nbench(1)\nbench(engine.COST)",
            "phase:post.py:5/2",
        ),
        ("def f():\n spend(1)\n t = -clock()\n spend(engine.COST)\n t += clock()\nf()", "phase:until:post.py:7"),
        ("spend(10 * engine.COST)\nt = clock()\nspend(0.1)\nprint(clock() - t)", "between"),
    ],
)
def test_whichever_part_of_a_short_script_got_worse_is_bisected(desk, source, metric):
    arguments = *engines(desk), "--script", script(desk, f"import engine\n{source}"), "--no-narrow"
    run = desk.run(*arguments)
    assert (run.named, run.json["metric"], run.json["slowdown"]["ratio"]) == ([["engine"]], metric, 3)
    run = desk.run(*arguments, "--metric", "step")
    assert run.code == 3 and [worse["metric"] for worse in run.json["also_worse"]] == [metric]


@pytest.mark.slow
def test_a_slowdown_outside_the_loop_that_takes_the_time_in_old_is_found(desk):
    source = "import engine\nfor _ in range(50): spend(0.01)\nspend(300 * engine.COST ** 2 - 0.02)"
    run = desk.run(*engines(desk), "--script", script(desk, source), "--no-narrow")
    assert run.named == [["engine"]] and run.json["workload"]["step"]["kind"] == "run"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("for _ in range(9999):\n for _ in range(100): spend(0.01)\n spend(10 * engine.COST)", "--metric between"),
        ("took, t = 0, clock()\nwhile took < 0.003:\n spend(engine.COST / 1000)\n took = clock() - t", "fixed time"),
        ("t = clock()\nwhile clock() - t < 0.003: spend(engine.COST / 1000)", "for a fixed time (post.py:4)"),
    ],
)
def test_work_that_the_steps_leave_out_rules_out_an_all_clear(desk, source, message):
    run = desk.run(*engines(desk), "--script", script(desk, f"import engine\n{source}"), "--no-narrow")
    assert run.code == 4 and message in run.out.splitlines()[0]
    if "--metric" in message:
        assert desk.run(*engines(desk), "--script", "post.py", "--no-narrow", *message.split()).named == [["engine"]]


@pytest.mark.slow
def test_start_up_and_memory_are_compared_too(desk):
    source = "import engine\ntime.sleep(20 * engine.COST)\nheld = b'x' * int(3e9 * engine.COST)\nwhile True: spend(0.1)"
    run = desk.run(*engines(desk), "--script", script(desk, source))
    assert run.code == 3 and {worse["flag"] for worse in run.json["also_worse"]} == {
        "--metric startup",
        "--metric memory",
    }
    assert "Peak memory got worse" in run.out


@pytest.mark.slow
def test_a_printed_metric_comes_with_the_whole_run_and_a_slow_command_leads_to_script(desk):
    desk.write(
        "slow.py",
        "import engine, os, time\ntime.sleep(0 if os.path.exists('ran') else 5)\nopen('ran', 'w')\nprint(engine.COST)",
    )
    command = "--command", "python slow.py", "--metric", "lower:(.+)", "--no-narrow"
    run = desk.run(*engines(desk), *command)
    assert "The whole run takes " in run.out and "--script slow.py would answer sooner" in run.err


def test_a_script_given_as_a_benchmark_is_not_run(desk):
    desk.write("train.py", "open('ran', 'w')\nfor step in range(3):\n    optimizer.step()")
    run = desk.run(*engines(desk), "--bench", "train.py")
    assert run.code == 2 and "write --script train.py" in run.err and not (desk.folder / "ran").exists()


@pytest.mark.slow
def test_every_command_and_the_api_take_a_script(desk, monkeypatch):
    (old, new), file = engines(desk), script(desk, ENDLESS)
    assert desk.run("profile", new, "--script", file).json["lines"][0]["name"] == "post.py:4"
    assert (
        "3.00x" in desk.run("matrix", desk.env("base.yml", "engine"), "--vary", "engine=1.0,2.0", "--script", file).out
    )
    desk.write("suite.yml", f'benchmarks:\n- script: {file}\n- stmt: spend(0.1)\n  setup: "{HEAD}"')
    assert desk.run("check", old, "--suite", "suite.yml", "--save-baseline", "saved.json").code == 0
    assert json.loads((desk.folder / "saved.json").read_text())["times"]["post"]["stepping"]["loop"] == "post.py:3"
    run = desk.run("check", new, "--suite", "suite.yml", "--baseline", "saved.json")
    assert [(b["name"], b["outcome"]) for b in run.json["benchmarks"]] == [("post", "fail"), ("stmt", "pass")]

    monkeypatch.chdir(desk.folder)
    quick = ["--no-explain", "--channel", desk.channel.url]
    found = api.bisect(
        "engine=1.0",
        "engine=2.0",
        stmt="spend(engine.COST)",
        setup=f"{HEAD}; import engine, left",
        with_=["left"],
        options=quick,
    )
    assert found.culprits[0].packages[0].first_slow == "1.3"
    assert api.check(new, old, script=[desk.folder / file, "a b"], loop=f"{file}:3").verdict == "fail"


@pytest.mark.slow
def test_a_resumed_run_keeps_its_step(desk):
    arguments = *engines(desk), "--script", script(desk, ENDLESS), "--no-narrow"
    assert desk.run(*arguments, "--budget", "0.001").code == 4
    process = desk.start(*arguments)
    next(line for line in process.stderr if line.startswith("  old: "))
    process.send_signal(signal.SIGINT)
    process.communicate()
    run = desk.run(*arguments)
    assert run.named == [["engine"]] and "Resuming" in run.err and "Finding the script's steps" not in run.err


def test_a_function_with_a_timer_can_be_sent_to_another_process():
    hooks = pickle.loads(pickle.dumps(Hooks.__new__(Hooks)))
    with pytest.raises(KeyError), hooks.part("post.py:3"):
        assert not any([hooks.read("post.py:3"), hooks.enter_loop(), hooks.next_pass()])
        raise KeyError


def test_a_script_that_would_end_in_its_turns_shows_its_hot_package_before(desk):
    (wheels := desk.folder / "wheels").mkdir()
    source = "import time\ndef work():\n end = time.monotonic() + 0.03\n while time.monotonic() < end: pass"
    lock = desk.lock(pip=[f"busy @ {add_wheel(wheels, 'busy', '1.0', source).as_uri()}"])
    sample = timed(desk, desk.write("post.py", "import busy\nfor _ in range(35):\n    busy.work()"), lock, inspect=True)
    assert sample.seen.has_ended and max(sample.hot, key=sample.hot.get).name == "busy"
