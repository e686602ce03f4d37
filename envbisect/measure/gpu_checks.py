"""The checks on a GPU, each of which the user can turn off."""

GPU_CHECKS = ("build", "driver", "kernels", "device", "busy", "throttling")


def how_to_skip(check: str) -> str:
    return f"--skip-gpu-check {check} goes on regardless."
