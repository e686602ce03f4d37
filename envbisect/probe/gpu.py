"""Asks NVIDIA's driver directly, so that it does not matter which library put work on a GPU.

Run as a program, this says why the environment cannot use one.
"""

import ctypes
import os
import sys
from typing import Any, Dict, List, Optional, Tuple

LIBRARY = "libcuda.so.1"
SHORT_BELOW = 0.02  # of a GPU's memory being free


class DriverError(RuntimeError):
    def __init__(self, function: str, status: int, name: str) -> None:
        super().__init__(f"{function} gives {name}")
        self.status = status


class Driver:
    def __init__(self, path: str = LIBRARY) -> None:
        self.library = ctypes.CDLL(path)

    def call(self, function: str, *arguments: Any) -> None:
        status = getattr(self.library, function)(*arguments)
        if status:
            name = ctypes.c_char_p()
            self.library.cuGetErrorName(status, ctypes.byref(name))
            raise DriverError(function, status, (name.value or b"").decode() or f"error {status}")

    def get(self, function: str, *arguments: Any, kind: Any = ctypes.c_int) -> Any:
        result = kind()
        self.call(function, ctypes.byref(result), *arguments)
        return result.value

    def devices(self) -> List[int]:
        return [self.get("cuDeviceGet", index) for index in range(self.get("cuDeviceGetCount"))]

    def name(self, device: int) -> str:
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), device)
        return name.value.decode(errors="replace")

    def uuid(self, device: int) -> str:
        """As NVML and Docker write it. The two calls differ on a slice of a card."""
        found = []
        for function in ("cuDeviceGetUuid", "cuDeviceGetUuid_v2"):
            if hasattr(self.library, function):
                raw = ctypes.create_string_buffer(16)
                self.call(function, raw, device)
                found.append(raw.raw.hex())
        kind, own = "GPU" if found[0] == found[-1] else "MIG", found[-1]
        return "-".join([kind, own[:8], own[8:12], own[12:16], own[16:20], own[20:]])


class InUse:
    """The GPUs on which this process has a context. It never makes one, since that would take memory."""

    def __init__(self, path: str) -> None:
        self.driver = Driver(path)
        self.contexts: Dict[int, int] = {}  # to devices

    def look(self) -> None:
        driver, self.contexts = self.driver, {}
        try:
            devices = driver.devices()
        except DriverError:  # nothing has started the driver, or it does not start
            return
        for device in devices:
            flags, active = ctypes.c_uint(), ctypes.c_int()
            driver.call("cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(active))
            if active.value:
                self.contexts[driver.get("cuDevicePrimaryCtxRetain", device, kind=ctypes.c_void_p)] = device
                driver.call("cuDevicePrimaryCtxRelease", device)
        own = driver.get("cuCtxGetCurrent", kind=ctypes.c_void_p)  # PyCUDA makes one that is not the primary
        if own and own not in self.contexts:
            self.contexts[own] = driver.get("cuCtxGetDevice")

    @property
    def devices(self) -> List[int]:
        return sorted(set(self.contexts.values()))

    def _within(self, context: int, function: str, *arguments: Any) -> None:
        self.driver.call("cuCtxPushCurrent_v2", ctypes.c_void_p(context))
        try:
            self.driver.call(function, *arguments)
        finally:
            self.driver.get("cuCtxPopCurrent_v2", kind=ctypes.c_void_p)

    def synchronize(self) -> None:
        for context in self.contexts:
            self._within(context, "cuCtxSynchronize")

    def memory(self, torch: Any) -> Tuple[Dict[str, int], Optional[str]]:
        """The least that was free on each GPU, and how this process ran short, if it did.

        When cuDNN's workspace does not fit, torch takes a slower plan in silence. Only its counters tell."""
        rooms, was_refused, is_low = {}, False, False
        for context, device in self.contexts.items():
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            self._within(context, "cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
            counted = torch.cuda.memory_stats(device) if torch and hasattr(torch.cuda, "memory_stats") else {}
            given_back = counted.get("reserved_bytes.all.peak", 0) - counted.get("reserved_bytes.all.current", 0)
            room = rooms[self.driver.uuid(device)] = max(0, free.value - given_back)
            was_refused |= counted.get("num_ooms", 0) + counted.get("num_alloc_retries", 0) > 0
            is_low |= room < SHORT_BELOW * total.value
        return rooms, "refused" if was_refused else "low" if is_low else None


def obstacle() -> str:
    """Empty if nothing keeps this environment from the GPU."""
    try:
        driver = Driver()
        driver.call("cuInit", 0)
    except OSError as error:
        return f"the NVIDIA driver's library does not load there ({error})"
    except DriverError as error:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        return f"the NVIDIA driver does not start there ({error}" + (
            ")" if listed is None else f", with CUDA_VISIBLE_DEVICES='{listed}')"
        )
    try:
        import torch

        torch.cuda.init()
    except ImportError:
        pass
    except Exception as error:
        return "torch cannot start CUDA ({})".format(" ".join(str(error).split())[:300])
    return ""


if __name__ == "__main__":
    del sys.path[0]  # our file names must not shadow torch's imports
    os.write(4, " ".join(obstacle().split()).encode() + b"\n")
