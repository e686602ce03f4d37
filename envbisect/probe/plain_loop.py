"""Times unet3d as a user would by hand, with none of the probe's timing: one loop, and torch's own wait at its ends."""

import importlib
import json
import os
import sys
import time

SECONDS = 2.0


def main() -> None:
    sys.path[0] = os.path.join(os.path.dirname(os.path.abspath(__file__)), "benchmarks")
    torch, unet3d = map(importlib.import_module, ("torch", "unet3d"))
    params = json.loads(sys.argv[1])
    state = unet3d.setup(**params)
    wait = torch.cuda.synchronize if params["device"] == "cuda" else lambda: None

    def loop(steps: int) -> float:
        wait()
        started = time.perf_counter()
        for _ in range(steps):
            list(unet3d.step(state))
        wait()
        return (time.perf_counter() - started) / steps

    loop(2)
    print(f"seconds a step: {loop(max(3, round(SECONDS / loop(3)))):.6f}")


if __name__ == "__main__":
    main()
