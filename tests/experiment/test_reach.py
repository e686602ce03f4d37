"""A symptom is sought past a script's loop, and to the interpreter's exit."""

import shutil
import subprocess

import pytest

from tests.support.bundles import needs_micromamba
from tests.support.symptoms import ENGINE, HEAD, NEIGHBOURS, blamed, sought

slow = pytest.mark.slow

AT_EXIT = {
    "handler": "import atexit\nif BAD: atexit.register(os.abort)",
    "destructor": "class Held:\n    def __del__(self):\n        if BAD: os.kill(os.getpid(), 11)\nheld = Held()",
    "thread": (
        "import threading\ndef late():\n    threading.main_thread().join()\n    if BAD: os.abort()\n"
        "threading.Thread(target=late).start()"
    ),
    "hang": "import threading\nif BAD: threading.Thread(target=threading.Event().wait).start()",
}
# A step's sleep makes its loop the script's steps, and --timeout shortens the run that finds them.
QUICKLY = ("--timeout", "6", "--watch", "0.3")
ENDLESS = "for epoch in range(10**6):\n    for batch in range(10**4):\n        time.sleep(0.01)\n"


@pytest.mark.parametrize(
    ("where", "kind"),
    [
        ("destructor", "--script"),
        ("handler", "--bench"),
        pytest.param("thread", "--script", marks=slow),
        pytest.param("destructor", "--stmt", marks=slow),
        pytest.param("destructor", "--bench", marks=slow),
        pytest.param("hang", "--script", marks=slow),
    ],
)
def test_a_failure_at_the_exit_is_found(desk, where, kind):
    options = {"--bench": ["--steps", "2"]}.get(kind, []) + ["--timeout", "2"] * (where == "hang")
    run = sought(desk, "failure", AT_EXIT[where], *options, kind=kind, releases=NEIGHBOURS)
    assert blamed(run) == ENGINE, run.out
    assert ("did not exit" if where == "hang" else "killed by signal") in run.out.splitlines()[1]


@slow
def test_one_rank_that_fails_at_its_exit_is_found(desk):
    source = "import atexit\nif BAD and os.environ['RANK'] == '1': atexit.register(os.abort)"
    run = sought(desk, "failure", f"{source}\n{ENDLESS}", "--ranks", "2", *QUICKLY)
    assert blamed(run) == ENGINE and "left its loop" in run.out


@slow
def test_a_benchmark_that_never_could_exit_is_still_bisected(desk):
    source = "import threading\nthreading.Thread(target=threading.Event().wait).start()\nassert not BAD"
    run = sought(desk, "failure", source, "--steps", "2", "--timeout", "1.5", kind="--bench")
    assert blamed(run) == ENGINE and "AssertionError" in run.out


@slow
def test_a_script_that_soon_ends_is_left_to(desk):
    """Its failure takes every pass, so it would not show if the loop were left."""
    source = "for n in range(100):\n    time.sleep(0.01)\nassert n < 99 or not BAD"
    run = sought(desk, "failure", source, "--timeout", "4", "--watch", "0.6", releases=NEIGHBOURS)
    assert blamed(run) == ENGINE and run.json["covered"]["whole"] and "left its loop" not in run.out


@slow
def test_a_few_steps_serve_once_they_have_shown_the_failure_of_a_whole_run(desk):
    run = sought(
        desk,
        "failure",
        "for n in range(1050):\n    time.sleep(0.01)\nassert not BAD",
        "--timeout",
        "20",
        releases=NEIGHBOURS,
    )
    assert blamed(run) == ENGINE and "Each run left its loop after 5 steps" in run.out


@slow
def test_a_loop_that_ends_only_in_old_is_a_hang(desk):
    source = "n = 0\nwhile BAD or n < 80:\n    n += 1\n    time.sleep(0.01)"
    run = sought(desk, "failure", source, "--timeout", "3", "--watch", "0.5", releases=NEIGHBOURS)
    assert blamed(run) == ENGINE and "did not finish" in run.out


@slow
@pytest.mark.parametrize("after", ["    assert not BAD, 'late'", "assert not BAD, 'late'"])
def test_a_failure_after_a_long_loop_is_reached_by_leaving_that(desk, after):
    run = sought(desk, "failure", ENDLESS + after, *QUICKLY)
    assert blamed(run) == ENGINE and "AssertionError: late" in run.out and "Each run left its loop after" in run.out


@slow
@pytest.mark.parametrize("named", [[], ["--compare", "final.txt", "--steps", "3"]])
def test_what_is_written_after_a_long_loop_in_another_module_is_compared(desk, named):
    desk.write("fitting.py", "import time\ndef fit():\n    while True:\n        time.sleep(0.01)\n")
    source = "import fitting\nfitting.fit()\nopen('final.txt', 'w').write(f'loss {engine.COST}')"
    run = sought(desk, "difference", source, *QUICKLY, *named, releases=NEIGHBOURS)
    assert blamed(run) == ENGINE and "final.txt" in run.out


@slow
def test_a_loop_is_not_left_if_old_cannot_go_on_from_there(desk):
    run = sought(desk, "failure", ENDLESS + "assert epoch > 1000", *QUICKLY, "--steps", "3")
    assert run.code == 3 and "so what comes after them never ran" in run.out and not run.json["covered"]["whole"]


@slow
@needs_micromamba
def test_the_bundle_gets_to_the_exit_too(desk):
    desk.write("work.py", HEAD + AT_EXIT["destructor"] + "\n" + ENDLESS)
    ends = desk.env("old.yml", "engine=1.2"), desk.env("new.yml", "engine=1.3")
    desk.run(*ends, "--script", "work.py", "--find", "failure", *QUICKLY, "--steps", "3", explain=True)
    bundle = shutil.copytree(desk.folder / "envbisect-out/reproduce", desk.folder / "elsewhere")
    shown = subprocess.run(["bash", bundle / "run.sh"], capture_output=True, text=True, timeout=60)
    assert "good exits with status 0" in shown.stdout and "bad exits with status -11" in shown.stdout, shown.stderr
