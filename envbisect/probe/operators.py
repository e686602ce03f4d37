"""One step under torch's own profiler, as plain events that are the same for every release."""

import warnings
from contextlib import contextmanager
from typing import Any, Dict, Iterator, List

import torch

Event = Dict[str, Any]


def _profiler(on_gpu: bool) -> Any:
    if hasattr(getattr(torch, "profiler", None), "ProfilerActivity"):
        activity = torch.profiler.ProfilerActivity
        return torch.profiler.profile(activities=[activity.CPU] + [activity.CUDA] * on_gpu, record_shapes=True)
    try:
        return torch.autograd.profiler.profile(use_cuda=on_gpu, record_shapes=True)
    except TypeError:  # shapes came with torch 1.2
        return torch.autograd.profiler.profile(use_cuda=on_gpu)


def _span(event: Any) -> Any:
    return getattr(event, "time_range", None) or event.cpu_interval


def _plain(event: Any) -> Event:
    # Without Kineto, torch times each operator on the device as one pseudo-kernel of its name, children included.
    device = next((getattr(event, n) for n in ("device_time_total", "cuda_time_total") if hasattr(event, n)), 0)
    return {
        "name": event.name,
        "device_type": str(getattr(event, "device_type", "DeviceType.CPU")),
        "self_cpu_us": _span(event).end - _span(event).start,
        "self_device_us": device,
        "device_us": device,
        "shapes": getattr(event, "input_shapes", None) or [],
        "sequence_nr": getattr(event, "sequence_nr", -1),
        "thread": event.thread,
        "parent": None,
        "kernels": [kernel.name for kernel in getattr(event, "kernels", ()) if kernel.name != event.name],
    }


@contextmanager
def recording(on_gpu: bool, found: Dict[str, Any]) -> Iterator[None]:
    """In the order in which they began. The nesting is worked out here, because old releases do not give it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with _profiler(on_gpu) as profiler:
            yield
        raw = profiler.events() if hasattr(profiler, "events") else profiler.function_events
        spans = [(_span(event).start, _span(event).end, _plain(event)) for event in raw]
    spans.sort(key=lambda span: (span[0], -span[1]))
    open_by_thread: Dict[Any, List[Any]] = {}
    for start, end, event in spans:
        if not event["device_type"].endswith("CPU"):
            event["self_cpu_us"] = 0
            continue
        around = open_by_thread.setdefault(event["thread"], [])
        while around and (start >= around[-1][0] or end > around[-1][0]):
            around.pop()
        if around:
            parent = around[-1][1]
            event["parent"] = parent["name"]
            parent["self_cpu_us"] -= end - start
            parent["self_device_us"] = max(0, parent["self_device_us"] - event["device_us"])
        around.append((end, event))
    found["events"] = [event for _, _, event in spans]
