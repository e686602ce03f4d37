"""Runs a bundle's workload in one environment, and says what came of it.

As a program, it answers one request of the host, who has already entered that environment.
"""

import glob
import hashlib
import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any, Dict, List, Sequence, Tuple

Json = Dict[str, Any]

PROBE = os.path.dirname(os.path.abspath(__file__))
BUNDLE = os.path.dirname(PROBE)
REQUESTS, REPLIES = 3, 4
SHELL = ["bash", "--noprofile", "--norc", "-p"]  # without -p, it would run what BASH_ENV names, and take functions
ACTIVATE = (
    'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script" >&2; done; '
    'unset BASH_ENV; exec "$@"'
)
OF_THE_SHELL = re.compile(r"BASH_\w+.*|ENV|SHELLOPTS|BASHOPTS|CDPATH")
OF_THE_READER = re.compile(r"(PYTHON|PYTEST_|CONDA_|VIRTUAL_ENV)\w*")
LAST_LINES, MOST_TEXT = 30, 2**26


def read_job() -> Json:
    with open(os.path.join(BUNDLE, "job.json")) as file:
        return dict(json.loads(file.read().replace('"~/', json.dumps(os.path.expanduser("~/"))[:-1])))


def variables(job: Json, side: str, prefix: str) -> Dict[str, str]:
    found = {name: value for name, value in os.environ.items() if not OF_THE_READER.fullmatch(name)}
    for path in sorted(glob.glob(os.path.join(glob.escape(prefix), "etc/conda/env_vars.d/*.json"))):
        with open(path) as file:
            found.update((name, str(value)) for name, value in json.load(file).items())
    found.update((name, value) for name, value in job["variables"][side].items() if "***" not in value)
    found.update(CONDA_PREFIX=prefix, PYTHONNOUSERSITE="1")
    found["PATH"] = os.pathsep.join([os.path.join(prefix, "bin"), found.get("PATH", ""), os.defpath.lstrip(":")])
    if job["device"] == "cpu":
        found["CUDA_VISIBLE_DEVICES"] = ""
    return {name: value for name, value in found.items() if not OF_THE_SHELL.fullmatch(name)}


def command_of(job: Json, python: str, has_a_path: bool) -> List[str]:
    if "command" in job:
        text = job["command"]
        if has_a_path:  # one of the command's own would take its place
            text = re.sub(r"\bPYTHONPATH=", 'PYTHONPATH="$ENVBISECT_PATH":', text)
        return [*SHELL, "-o", "pipefail", "-c", text]
    options = [f"--{name}={job[name]}" for name in ("skip", "skip-seconds", "steps", "ranks") if name in job]
    options += ["--plain"] if "find" in job else []
    options += ["--unseeded"] if job.get("find") == "failure" else []
    target = os.path.join(BUNDLE, "job.json") if "script" in job else os.path.join(".", job["benchmark"])
    params = ["{}={}".format(*param) for param in job.get("params", {}).items()]
    options += ["--device", job["device"], "--seconds", "2"]
    return [python, os.path.join(PROBE, "standalone.py"), *options, target, *params]


def in_a_copy(job: Json, side: str, prefix: str, patience: float, kept: str = "", first: Sequence[str] = ()) -> Json:
    """So no run finds what another has left, nor the settings of the folders round the bundle. What it writes goes to
    `kept`. The `first` folders lead its PYTHONPATH."""
    with tempfile.TemporaryDirectory(prefix="reproduce-") as scratch:
        top = shutil.copytree(os.path.join(BUNDLE, "benchmark"), os.path.join(scratch, "benchmark"))
        own, before = variables(job, side, prefix), stamps(top)
        path = [*first, *(os.path.join(top, root) for root in job["path"])]
        if os.path.isdir(os.path.join(BUNDLE, "project")):
            path.append(os.path.join(BUNDLE, "project"))
            own["PATH"] = os.pathsep.join([os.path.join(BUNDLE, "project", "bin"), own["PATH"]])
        seen, text = observe(job, "python", os.path.join(top, job["folder"]), own, path, patience)
        for name in sorted(name for name, stamp in stamps(top).items() if before.get(name) != stamp):
            with open(os.path.join(top, name), "rb") as file:
                content = file.read(MOST_TEXT)
            seen["digests"][name] = hashlib.sha256(content).hexdigest()
            text += "\n" + content.decode(errors="replace") if job.get("find") == "difference" else ""
            if kept:
                os.makedirs(os.path.dirname(os.path.join(kept, name)), exist_ok=True)
                shutil.move(os.path.join(top, name), os.path.join(kept, name))
    seen["last"] = seen["last"].replace(top + os.sep, "")
    return dict(seen, found=importlib.import_module("signs").found_in(text, job["expected"]))


def stamps(top: str) -> Dict[str, Any]:
    files = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    own = (file for file in files if os.path.isfile(file) and not re.search("/(__pycache__|.pytest_cache)/", file))
    return {os.path.relpath(file, top): os.stat(file).st_mtime_ns for file in own}


def observe(
    job: Json, python: str, folder: str, own: Dict[str, str], path: List[str], patience: float
) -> Tuple[Json, str]:
    """What is known of the run, and the text in which its signs are sought."""
    with tempfile.TemporaryDirectory(prefix="reproduce-") as scratch, tempfile.TemporaryFile() as output:
        plugin = os.path.join(scratch, "plugin")
        if os.path.isdir(os.path.join(PROBE, "plugin")):
            path = [shutil.copytree(os.path.join(PROBE, "plugin"), plugin), *path]
        if path:
            own = dict(own, ENVBISECT_PATH=os.pathsep.join(path))
            own["PYTHONPATH"] = os.pathsep.join(filter(None, [*path, own.get("PYTHONPATH")]))
        command = [*SHELL, "-c", ACTIVATE, "activate", *command_of(job, python, bool(path))]
        seen = carry_out(command, folder, own, output, patience)
        output.seek(max(0, os.fstat(output.fileno()).st_size - MOST_TEXT))
        printed = re.sub(r"\x1b\[[\d;]*m", "", output.read().decode(errors="replace"))
        failed = failed_tests(plugin)
    lines = printed.strip().splitlines()[-LAST_LINES:]
    errors = [line for line in lines if re.search(r"\w(Error|Exception): ", line)]
    seen.update(tail=lines, last="".join((failed or errors or lines)[-1:]))
    seen.update(digests={"": hashlib.sha256(printed.encode()).hexdigest()})
    if "find" not in job and seen["status"] == 0:
        seen["figure"] = figure = figure_of(job, seen, printed)
        seen["cost"] = 1 / figure if job["higher_is_better"] else figure
    return seen, "\n".join([printed, *failed, "It " + seen["ending"]])


def carry_out(command: List[str], folder: str, own: Dict[str, str], output: Any, patience: float) -> Json:
    started = time.perf_counter()
    streams: Json = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    process = subprocess.Popen(command, cwd=folder, env=own, preexec_fn=os.setpgrp, **streams)

    def end() -> None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(patience or threading.TIMEOUT_MAX, end)
    timer.start()
    try:
        _, raw, usage = os.wait4(process.pid, 0)
    finally:
        seconds = time.perf_counter() - started
        timer.cancel()
        end()
    status = os.WEXITSTATUS(raw) if os.WIFEXITED(raw) else -os.WTERMSIG(raw)
    process.returncode = status = 128 - status if 128 < status < 160 else status  # as a shell tells of a signal
    ending = f"exits with status {status}"
    if status and 0 < patience <= seconds:
        ending = f"{importlib.import_module('signs').HANGS} within {patience:.0f} s"
    return {"status": status, "ending": ending, "seconds": seconds, "memory": usage.ru_maxrss * 1024.0}


def failed_tests(plugin: str) -> List[str]:
    """As pytest prints them, unless an option keeps it from that."""
    with suppress(FileNotFoundError), open(os.path.join(plugin, "results.jsonl")) as file:
        told = [json.loads(line) for line in file if line.endswith("\n")]
        return ["FAILED {id} - {reason}".format(**test) for test in told if test.get("outcome") == "failed"]
    return []


def figure_of(job: Json, seen: Json, printed: str) -> float:
    if job.get("pattern"):
        return float(importlib.import_module("printed").last_number(job["pattern"], printed)[0])
    figures = {"step": seen["seconds"], "memory": seen["memory"]}
    if "command" not in job:
        figures = json.JSONDecoder().raw_decode(printed, printed.rindex('{\n  "step"'))[0]
    name = "step" if job["metric"] == "between" else job["metric"]
    source: Any = figures["phases"] if name.startswith("phase:") else figures
    return float(source[re.sub("^phase:", "", name)])


def main() -> None:
    with open(REQUESTS) as file:
        request = json.loads(file.readline())
    for name in request["unset"]:
        os.environ.pop(name, None)
    os.environ.update(request["variables"])
    job, patience = read_job(), request["patience"]
    if request["side"]:
        seen = in_a_copy(job, request["side"], os.environ["CONDA_PREFIX"], patience, first=request["path"])
    else:  # among the user's own files
        seen, _ = observe(job, sys.executable, os.getcwd(), dict(os.environ), request["path"], patience)
    with open(REPLIES, "w") as file:
        print(json.dumps(seen), file=file)


if __name__ == "__main__":
    main()
