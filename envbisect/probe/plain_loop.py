"""Times a built-in benchmark as a user would by hand, in one loop, with torch's own wait at its ends."""

import importlib
import json
import os
import sys
import time

SECONDS = 2.0


def main() -> None:
    sys.path[0] = os.path.join(os.path.dirname(os.path.abspath(__file__)), "benchmarks")
    torch, benchmark = map(importlib.import_module, ("torch", sys.argv[1]))
    params = json.loads(sys.argv[2])
    state = benchmark.setup(**params)
    wait = torch.cuda.synchronize if params["device"] == "cuda" else lambda: None

    def loop(steps: int) -> float:
        wait()
        started = time.perf_counter()
        for _ in range(steps):
            list(benchmark.step(state))
        wait()
        return (time.perf_counter() - started) / steps

    loop(2)
    print(f"seconds a step: {loop(max(3, round(SECONDS / loop(3)))):.6f}")


if __name__ == "__main__":
    main()
