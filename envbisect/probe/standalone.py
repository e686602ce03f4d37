"""Times one benchmark in the current environment. An exported image has it as the command `bench`."""

import argparse
import importlib
import json
import os
import sys
import time
from typing import Any, Iterator

HERE = os.path.dirname(os.path.abspath(__file__))
WARM_UP_SECONDS = 1.0


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description="Times a benchmark, and prints the result as JSON.")
    parser.add_argument(
        "benchmark", help="a built-in one, such as unet3d, a file with step(state), or the job.json of a script"
    )
    parser.add_argument("params", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--seconds", type=float, default=5.0, help="how long to time it (default: 5)")
    parser.add_argument("--skip", type=int, default=0, help="steps to take before the timing, at least")
    parser.add_argument("--skip-seconds", type=float, default=0.0, help="how long those steps last, at least")
    parser.add_argument("--steps", type=int, default=0, help="steps to time, in place of --seconds")
    parser.add_argument("--plain", action="store_true", help="only run its --steps, and print what they return")
    parser.add_argument("--unseeded", action="store_true", help="leave the random numbers as they come")
    parser.add_argument("--ranks", type=int, default=0, help="start it so many times, as torchrun would")
    options = parser.parse_args()
    if options.ranks and "ENVBISECT_PEERS" not in os.environ:
        importlib.import_module("ranks").run_to_the_end(options.ranks, [sys.executable, *sys.argv])
    built_in = os.path.join(HERE, "benchmarks", options.benchmark + ".py")
    file = built_in if os.path.isfile(built_in) else os.path.abspath(options.benchmark)
    if not os.path.isfile(file):
        parser.error(f"there is no benchmark '{options.benchmark}'")

    worker = importlib.import_module("worker")
    sys.path.remove(HERE)
    request = {"file": file, "params": dict(text.partition("=")[::2] for text in options.params)}
    if file.endswith(".json"):
        with open(file) as job:
            request = json.loads(job.read().replace('"~/', json.dumps(os.path.expanduser("~/"))[:-1]))
    request.update(device=options.device, seeded=not options.unseeded)
    try:
        worker.carry_out(measure(worker, request, options))
    except Exception as error:
        sys.exit(worker.describe(error)["error"])


def measure(worker: Any, request: Any, options: Any) -> Iterator[Any]:
    started = time.perf_counter()
    runner = worker.runner_for(request)
    runner.keeps_values = options.plain
    yield from runner.ready()
    if options.plain:
        for told in runner.run_plainly(options.steps, 0):
            yield from [] if isinstance(told, dict) else [told]
        print(*runner.returned, sep="\n")
        if runner.ending == "leave" or (runner.ending == "exit" and runner.has_ended):
            runner.release()
        return
    startup = time.perf_counter() - started
    first = yield from runner.burst(0)
    warm = yield from runner.burst(max(options.skip_seconds, 0 if options.steps else WARM_UP_SECONDS), options.skip)
    timed = yield from runner.burst(0 if options.steps else options.seconds, options.steps)
    timed, seen = next(told for told in (timed, warm, first) if told["steps"]), runner.observe()
    result = {"step": timed["seconds"] / timed["steps"], "first-step": first["seconds"], "steps": timed["steps"]}
    result["phases"] = {name: seconds / timed["steps"] for name, seconds in timed["phases"].items()}
    sys.stdout.flush()
    worker.of_all(None)  # so that nothing is printed after it
    if not worker.PEERS or os.environ["RANK"] == "0":
        print(json.dumps({**result, "startup": startup, **seen["metrics"], **seen["times"], **seen["facts"]}, indent=2))


if __name__ == "__main__":
    main()
