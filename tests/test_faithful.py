"""What is timed is what the user runs. `pytest --released` shows each of these failing on the release before."""

import json
import re
import signal
import sys
import textwrap
import time

import pytest

from tests.support.desk import said, wait_until
from tests.support.pairs import ends

pytestmark = pytest.mark.slow

A_MB = 1e6


def really(desk, source):
    """A benchmark on the real clock."""
    return ["--bench", desk.write("bench.py", "import time\n" + textwrap.dedent(source))]


def ratio_by(command, desk, *options):
    """Of left 2.0 to left 1.0, with what that command makes of it."""
    old, new = ends(desk)
    if command == "matrix":
        run = desk.run("matrix", old, "--vary", "left=1.0,2.0", "--rounds", 3, *options)
        return run.json["effects"][0]["ratio"]["ratio"], run
    if command == "check":
        run = desk.run("check", new, "--baseline", old, *options)
        return run.json["benchmarks"][0]["ratio"]["ratio"], run
    run = desk.run(old, new, *options)
    return run.json["slowdown"]["ratio"], run


# A wait goes on while its process is stopped for another's turn.

PREFETCH = """
    import queue, threading, left
    def setup(reads=1, old=0.025, new=0.21):
        batches = queue.Queue(2)
        def load():
            while True:
                for _ in range(reads if left.VERSION == "2.0" else 1):
                    time.sleep(new / reads if left.VERSION == "2.0" else old)
                batches.put(None)
        threading.Thread(target=load, daemon=True).start()
        return batches
    def step(batches):
        batches.get()
        time.sleep(0.15)
    """
RATE_LIMIT = """
    import left
    def setup():
        return {"next": time.monotonic()}
    def step(limit):
        time.sleep(max(0, limit["next"] - time.monotonic()))
        limit["next"] = time.monotonic() + (0.21 if left.VERSION == "2.0" else 0.025)
        time.sleep(0.15)
    """


@pytest.mark.parametrize("source", [PREFETCH, RATE_LIMIT], ids=["loader", "rate limit"])
def test_a_wait_that_the_turns_would_hide_fails_a_check(desk, source):
    ratio, run = ratio_by("check", desk, *really(desk, source), "--threshold", "1.25", "--watch=4")
    assert run.code == 5 and ratio == pytest.approx(1.4, abs=0.07), run.out


def test_many_short_reads_are_no_slower_than_one_long_one(desk):
    reads = ["--param=reads=30", "--param=old=0.24", "--param=new=0.24", "--threshold", "1.2"]
    ratio, run = ratio_by("bisect", desk, *really(desk, PREFETCH), *reads, "--watch=4")
    assert run.code == 3 and ratio == pytest.approx(1.0, abs=0.1), run.out


# State that one side leaves for the other.

VERSIONED_CACHE = """
    import os, left
    def setup(path):
        path = os.path.expanduser(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.path.exists(path):
            open(path, "w").write(left.VERSION)
        return open(path).read() == left.VERSION
    def step(is_valid):
        spend(0.02 if is_valid else 0.06)
    """
TUNING = """
    import os, left
    def setup(path):
        path = os.path.expanduser(path)
        assert open(os.path.expanduser("~/.cache/models/weights")).read() == open("data.csv").read() == "there"
        if not os.path.exists(path):
            open(path, "w").write("0.06" if left.VERSION == "2.0" else "0.02")
        return float(open(path).read())
    def step(tuned):
        spend(tuned)
    """


@pytest.mark.parametrize("path", ["~/.left/cache", "./cache/entry"])
def test_a_cache_that_suits_only_its_writer_is_no_slowdown(desk, path):
    ratio, run = ratio_by("bisect", desk, "--bench", desk.bench(VERSIONED_CACHE), f"--param=path={path}")
    assert (run.code, ratio) == (3, 1), run.out


@pytest.mark.parametrize(
    ("command", "path", "code"),
    [("bisect", "~/.tuning", 0), ("bisect", "tuning.txt", 0), ("check", "tuning.txt", 5), ("matrix", "tuning.txt", 0)],
)
def test_a_tuning_file_does_not_pass_from_one_side_to_the_other(desk, home, tuning, command, path, code):
    ratio, run = ratio_by(command, desk, *tuning(path))
    assert (run.code, ratio) == (code, 3) and not (home / ".tuning").exists(), run.out
    assert not (desk.folder / "tuning.txt").exists()


def test_nor_does_one_that_is_reached_by_its_whole_path(desk, tuning):
    assert ratio_by("bisect", desk, *tuning(desk.folder / "tuning.txt"))[0] == 3


@pytest.fixture
def tuning(desk, home):
    (home / ".cache" / "models").mkdir(parents=True)
    (home / ".cache" / "models" / "weights").write_text("there")
    desk.write("data.csv", "there")
    return lambda path: ["--bench", desk.bench(TUNING), f"--param=path={path}"]


def test_nor_does_one_in_a_large_folder(desk, home, tuning):
    for number in range(700):
        (home / ".cache" / "models" / str(number)).touch()
    assert ratio_by("bisect", desk, *tuning("~/.cache/models/tuning"))[0] == 3


def test_nor_does_one_pass_from_a_saved_baseline(desk, tuning):
    old, new = ends(desk)
    assert desk.run("check", old, "--save-baseline", "saved.json", *tuning("tuning.txt")).code == 0
    run = desk.run("check", new, "--baseline", "saved.json", "--bisect", *tuning("tuning.txt"))
    assert run.code == 5 and run.json["benchmarks"][0]["bisection"]["verdict"] == "culprit", run.out


def test_a_command_has_a_home_of_its_own_too(desk, home):
    (home / "data").mkdir()
    (home / "data" / "a").write_text("precious")
    copying = "cp -r ~/data copy && rm copy/a && rm -r copy && python -c 'print(1)'"
    assert desk.run(*ends(desk), "--command", copying, "--metric", r"lower:(\d+)").code == 3
    assert (home / "data" / "a").exists()
    tuned = "test -e ~/.tuning || python -c 'import left; print(left.VERSION)' >~/.tuning; cat ~/.tuning"
    assert ratio_by("bisect", desk, "--command", tuned, "--metric", r"lower:([\d.]+)")[0] == 2


def test_a_file_that_was_there_is_replaced_for_each_process_alone(desk):
    desk.write("count", "0")
    source = """
        import os, left
        def setup():
            with open("next", "w") as file:
                file.write(str(int(open("count").read()) + 1))
            os.replace("next", "count")
        def step(_): spend(0.02 * float(left.VERSION))
        """
    ratio, run = ratio_by("bisect", desk, "--bench", desk.bench(source))
    assert (run.code, ratio) == (0, 2) and (desk.folder / "count").read_text() == "0"


# What shows only in a long run.

COURSE = """
    import itertools, left
    def setup():
        return itertools.count(1)
    def step(steps):
        n = next(steps)
        spend(({new}) if left.VERSION == "2.0" else {old})
    """
LATE, STALL, LEAK = "0.06 if _now > 5 else 0.02", "0.02 + 4 * (n % 200 == 0)", "0.02 + n / 100_000"


@pytest.mark.parametrize(("new", "least", "most"), [(LATE, 2.9, 3.1), (STALL, 1.6, 2.4), (LEAK, 1.2, 1.6)])
def test_a_slowdown_that_comes_late_is_found(desk, new, least, most):
    run = desk.run(*ends(desk, "left", "right"), "--bench", desk.bench(COURSE.format(old=0.02, new=new)))
    assert run.named == [["left"]] and least < run.json["slowdown"]["ratio"] < most, run.out
    assert "Left to run, the two are" in said(run)


@pytest.mark.parametrize("command", ["check", "matrix"])
def test_check_and_matrix_find_a_late_slowdown(desk, command):
    ratio, run = ratio_by(command, desk, "--bench", desk.bench(COURSE.format(old=0.02, new=LATE)))
    assert ratio == pytest.approx(3) and run.code == (5 if command == "check" else 0)


def test_a_saved_baseline_does_not_pass_a_late_slowdown(desk):
    (old, new), bench = ends(desk), ["--bench", desk.bench(COURSE.format(old=0.02, new=LATE))]
    assert desk.run("check", old, "--save-baseline", "saved.json", *bench).code == 0
    assert desk.run("check", new, "--baseline", "saved.json", *bench).code == 5


def test_an_all_clear_says_how_long_it_watched_and_watch_looks_further(desk):
    bench = ["--bench", desk.bench(COURSE.format(old=0.02, new="0.06 if _now > 40 else 0.02"))]
    _, run = ratio_by("bisect", desk, *bench)
    assert run.code == 3 and "for 30.0 s or more (1,501 steps)" in run.out, run.out
    assert run.json["watched"]["seconds"] == pytest.approx(30, abs=0.1)
    assert ratio_by("check", desk, *bench)[1].json["benchmarks"][0]["watched"] == run.json["watched"]
    assert ratio_by("bisect", desk, *bench, "--watch=2m")[1].named == [["left"]]


def test_a_warm_up_that_holds_its_level_is_no_slowdown(desk):
    ratio, run = ratio_by("bisect", desk, "--bench", desk.bench(COURSE.format(old=0.2, new="0.2 if n > 6 else 0.6")))
    assert (run.code, ratio) == (3, 1) and "has a longer warm-up" in run.out, run.out


@pytest.mark.parametrize("lasts", [1.2, 4], ids=["ends within the turns", "outlasts them"])
def test_a_warm_up_of_some_seconds_is_no_second_culprit(desk, lasts):
    """Without the culprit, those seconds hold three times as many steps as they do in new."""
    source = f"""
        import left, right
        def step(_):
            is_warming = right.VERSION == "2.0" and time.perf_counter() < {lasts}
            spend((0.06 if is_warming else 0.02) * (3 if left.VERSION == "2.0" else 1))
        """
    run = desk.run(*ends(desk, "left", "right"), "--bench", desk.bench(source))
    assert run.named == [["left"]] and run.json["unexplained"]["ratio"] == 1, run.out


def test_a_small_slowdown_that_comes_late_is_no_pass(desk):
    bench = desk.bench(COURSE.format(old=0.02, new="0.0216 if _now > 5 else 0.0205"))
    ratio, run = ratio_by("check", desk, "--bench", bench)
    assert (run.code, ratio) == (5, 1.08), run.out


def test_later_steps_are_not_sought_beyond_the_end_of_the_data(desk):
    bench = desk.bench(
        COURSE.format(old=0.02, new="0.06 if n > 500 else 0.02").replace("count(1)", "islice(itertools.count(), 600)")
    )
    assert ratio_by("check", desk, "--bench", bench)[1].code == 5


def test_a_crash_in_the_long_run_is_no_pass_against_saved_times(desk):
    (old, new), bench = ends(desk), desk.bench(COURSE.format(old=0.02, new="0.02 if n < 250 else 1 / 0"))
    desk.run("check", old, "--save-baseline", "saved.json", "--bench", bench)
    run = desk.run("check", new, "--baseline", "saved.json", "--bench", bench)
    assert run.code == 4 and "ZeroDivisionError" in run.out


def test_two_slow_cells_of_a_matrix_are_watched_before_they_are_called_equal(desk):
    step = "def step(_): spend({'1.0': 0.02, '1.5': 0.06, '2.0': 0.18 if _now > 20 else 0.06}[small.VERSION])"
    options = ["--vary", "small=1.0,1.5,2.0", "--rounds", 3, "--bench", desk.bench(f"import small\n{step}")]
    run = desk.run("matrix", desk.env("base.yml", "small=1.0"), *options)
    assert run.json["effects"][1]["ratio"]["ratio"] > 1.5, run.out


# Memory, and printed numbers.

KEEPS = """
    import left
    kept = []
    def step(_):
        kept.append(b"x" * 300_000)
        spend({new} if left.VERSION == "2.0" else 0.02)
        kept.extend(b"x" * 300_000 for _ in range({more} * (left.VERSION == "2.0")))
    """


def test_memory_is_compared_over_the_same_steps(desk):
    options = ["--metric", "memory", "--watch=3"]
    ratio, run = ratio_by("bisect", desk, "--bench", desk.bench(KEEPS.format(new=0.005, more=0)), *options)
    assert run.code == 3 and ratio == pytest.approx(1, abs=0.03), run.out
    assert ratio_by("bisect", desk, "--bench", desk.bench(KEEPS.format(new=0.02, more=2)), *options)[1].code == 0


def test_a_commands_memory_is_the_kernels_peak(desk):
    desk.write("late.py", "import os, time\ntime.sleep(0.05)\nballast = b'x' * 80_000_000\nos._exit(0)")
    run = desk.run(*ends(desk), "--command", "python late.py", "--metric", "memory")
    (journal,) = (desk.folder / "envbisect-out" / "journals").iterdir()
    entries = map(json.loads, journal.read_text().splitlines())
    peaks = [sample["metrics"]["memory"] for entry in entries for sample in entry.get("samples", ())]
    assert run.code == 3 and 80 * A_MB < min(peaks) <= max(peaks) < min(peaks) + A_MB


@pytest.mark.parametrize(
    ("pattern", "old", "new", "values"),
    [
        ("([0-9.]+)", "900.0", "1,300.0", (900, 1300)),
        ("([0-9.]+)", "2,400.0", "800.0", (2400, 800)),
        ("([0-9.]+)", "9.00e+03", "3.00e+03", (9000, 3000)),
        ("([0-9.,]+)", "2,400.0", "800.0", (2400, 800)),
    ],
)
def test_a_printed_number_is_read_whole(desk, pattern, old, new, values):
    desk.write("train.py", f"import left; print({new!r} if left.VERSION == '2.0' else {old!r}, 'images/s')")
    run = desk.run(*ends(desk), "--command", "python train.py", "--metric", f"higher:{pattern} images/s")
    assert tuple(round(run.json[side]["metrics"]["printed"]) for side in ("old", "new")) == values
    assert run.code == (0 if values[0] > values[1] else 3)


def test_a_printed_number_in_another_unit_gives_no_verdict(desk):
    desk.write("train.py", "import left; print('took 1.5 s' if left.VERSION == '2.0' else 'took 900 ms')")
    run = desk.run(*ends(desk), "--command", "python train.py", "--metric", "lower:took ([0-9.]+)")
    assert run.code == 4 and "followed by 'ms' in old.yml and by 's' in new.yml" in run.out


# The step itself.


def test_a_loss_that_turns_nan_fails_a_check(desk):
    source = COURSE.format(old=0.02, new=0.02) + "    return float('nan') if n > 1 and left.VERSION == '2.0' else 0.5"
    old, new = ends(desk)
    run = desk.run("check", new, "--baseline", old, "--bench", desk.bench(source))
    assert run.code == 5 and "Its step 2 returns no finite number" in said(run)
    assert desk.run(old, new, "--bench", "bench.py").code == 4


def test_an_async_step_is_awaited(desk):
    source = """
        import asyncio, left
        async def setup():
            return asyncio.get_running_loop()
        async def step(loop):
            await asyncio.sleep(0)
            assert loop is asyncio.get_running_loop()
            spend(0.25 * float(left.VERSION))
        """
    run = desk.run(*ends(desk), "--bench", desk.bench(source), "--budget", "20")
    assert run.named == [["left"]] and run.json["new"]["metrics"]["step"] == pytest.approx(0.5)


HANGS = """
    import left
    def step(_):
        spend(0.01) if left.VERSION == "1.0" else time.sleep(600)
        yield "backward"
    """


def test_a_timeout_bounds_a_phase(desk):
    run = desk.run(*ends(desk), "--bench", desk.bench(HANGS), "--metric", "backward", "--timeout", 1.5)
    assert run.named == [["left"]] and run.json["slowdown"]["at_least"] and "at least this slow" in run.out


def test_a_timeout_bounds_a_printed_number(desk):
    desk.write("train.py", "import left, time; time.sleep(600 * (left.VERSION == '2.0')); print('rate 7')")
    run = desk.run(*ends(desk), "--command", "python train.py", "--metric", r"higher:rate (\d+)", "--timeout", 1.5)
    assert run.named == [["left"]] and run.json["slowdown"]["at_least"] and "at least this slow" in run.out


def test_a_shortened_timeout_lasts_through_a_stop(desk):
    hangs = "import os\nopen('new' + os.environ['PYTHONHASHSEED'] + left.VERSION, 'w')\n"
    arguments = [*ends(desk), "--bench", desk.bench(textwrap.dedent(HANGS) + hangs), "--timeout", 13, "--budget"]
    assert desk.run(*arguments, 5).json["out_of_time"]
    run = desk.run(*arguments, 5)
    (journal,) = (desk.folder / "envbisect-out" / "journals").iterdir()
    assert "Resuming" in run.err and re.findall(r"did not finish within (\d+) s", journal.read_text()) == ["13", "10"]


# The command, and what goes on round it.


def test_a_command_that_was_timed_through_a_stop_of_envbisect_is_timed_again(desk):
    desk.write("train.sh", 'test "$PYTHONHASHSEED" = 1 && touch started; sleep 0.3')
    process = desk.start(*ends(desk), "--writable=.", "--command", "bash train.sh", "--threshold", 2, "--json", "-")
    wait_until((desk.folder / "started").exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    process.send_signal(signal.SIGCONT)
    _, err = process.communicate()
    (journal,) = (desk.folder / "envbisect-out" / "journals").iterdir()
    entries = map(json.loads, journal.read_text().splitlines())
    assert max(sample["metrics"]["step"] for entry in entries for sample in entry.get("samples", ())) < 3
    assert "Disturbed by a stop of envbisect" in err


def test_a_command_that_runs_another_python_stops_at_the_first_pair(desk):
    desk.write("uv", f"{sys.executable} -c 'import time; time.sleep(0.3)'")
    run = desk.run(*ends(desk), "--command", "bash uv run pytest", "--threshold", 2)
    assert run.code == 4 and run.out.startswith("Inconclusive: The command ran ") and "'python -m pytest'" in run.out
    assert run.json["cost"]["processes"] <= 4


def test_our_own_shell_is_no_library_from_elsewhere(desk):
    desk.write("train.py", "import time; time.sleep(0.3); print('rate 7')")
    command = ["--command", "python train.py; true", "--metric", r"higher:rate (\d+)"]
    run = desk.run(*ends(desk, "terminfo"), *command)
    assert run.code == 3 and all(text.startswith("Your shell sets") for text in run.json["warnings"])
