"""Measures how the time and the memory of a comparison grow with the output, through the command line.

Each job stamps its lines with the time, so that no two runs are alike. A variable changes one value, near the end.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

JOB = """
import os, sys, time
kind, count = sys.argv[1], int(sys.argv[2])
began = time.time()
def line(n):
    loss = 0.25 if os.environ["SIDE"] == "new" and n == count * 9 // 10 else n % 997 / 7
    return f"{began + n / 1e3:.3f} INFO step {n} has a loss of {loss:.7f} on shard {n % 8}".ljust(99) + "\\n"
if kind == "lines":
    sys.stdout.writelines(map(line, range(count)))
else:
    os.mkdir("parts")
    for n in range(count):
        with open(f"parts/{n}.txt", "w") as file:
            file.write(line(n) * 10)
"""
CASES = {"lines": (200_000, 2_000_000), "files": (1_000, 10_000)}  # a line has 100 bytes


def measure(folder: Path, kind: str, count: int) -> str:
    command = [sys.executable, "-m", "envbisect", "old.yml", "new.yml", "--command", f"python job.py {kind} {count}"]
    command += ["--find", "difference", "--fresh", "--no-explain", "--json", "answer.json"]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak, own = max(peak, int(status[0]) if status else 0), sum(process.cpu_times()[:2])
            time.sleep(0.1)
    answer = json.loads((folder / "answer.json").read_text())
    processes = answer["cost"]["processes"]
    return (
        f"{count:>9,} {kind}: {answer['verdict']} in {processes} processes and {time.perf_counter() - began:.0f} s; "
        f"envbisect itself took {own / processes:.2f} s of CPU a process, and {peak / 1e3:.0f} MB"
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.py").write_text(JOB)
        for side in ("old", "new"):
            ends = {"channels": ["conda-forge"], "dependencies": ["python=3.12"], "variables": {"SIDE": side}}
            (folder / f"{side}.yml").write_text(json.dumps(ends))
        measure(folder, "lines", 10)  # which builds the environment
        for kind, counts in CASES.items():
            for count in counts:
                print(measure(folder, kind, count), flush=True)


if __name__ == "__main__":
    main()
