"""torch's switches that change its speed: what they are set to, and setting one from outside the benchmark."""

import gc
import os
from typing import Any, Callable, Dict, List

import torch


def _switch(path: str) -> Any:
    """None where this release has no such switch."""
    found: Any = torch
    try:
        for name in path.split("."):
            found = getattr(found, name)
        return found() if callable(found) else found
    except Exception:  # reading one can also raise, as when the old and the new way to set TF32 were mixed
        return None


_ANYWHERE = {
    "threads": "get_num_threads",
    "mkldnn": "backends.mkldnn.is_available",
    "mkl": "backends.mkl.is_available",
    "deterministic algorithms": "are_deterministic_algorithms_enabled",
    "anomaly detection": "is_anomaly_enabled",
}
_ON_A_GPU = {
    "cudnn.enabled": "backends.cudnn.enabled",
    "cudnn.benchmark": "backends.cudnn.benchmark",
    "cudnn.deterministic": "backends.cudnn.deterministic",
    "cudnn.allow_tf32": "backends.cudnn.allow_tf32",
    "matmul.allow_tf32": "backends.cuda.matmul.allow_tf32",
    "cudnn attention": "backends.cuda.cudnn_sdp_enabled",
    "flash attention": "backends.cuda.flash_sdp_enabled",
}
_VARIABLES = ("NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING")


def in_force(on_gpu: bool) -> Dict[str, Any]:
    switches = {name: _switch(path) for name, path in {**_ANYWHERE, **(_ON_A_GPU if on_gpu else {})}.items()}
    found = {name: value for name, value in switches.items() if isinstance(value, (bool, int))}
    variables = {name: os.environ[name] for name in _VARIABLES if on_gpu and name in os.environ}
    for field in (_switch("__config__.show") or "").split(","):
        if "BLAS_INFO=" in field or " BLAS=" in field:
            variables["BLAS"] = field.rpartition("=")[2].strip().lower()
    return {**found, **variables}


def names_kernels() -> bool:
    """Only Kineto does, and only if it was built for CUDA."""
    return "CUDA" in str(_switch("autograd._supported_activities") or _switch("profiler.supported_activities"))


def _kernels() -> List[Any]:
    """The benchmark's state is opaque, so its convolutions' weights are found through the collector."""
    weights = [found for found in gc.get_objects() if issubclass(type(found), torch.nn.Parameter)]
    return [weight for weight in weights if weight.dim() in (4, 5)]


def _channels_last() -> None:
    for weight in _kernels():
        layout = torch.channels_last if weight.dim() == 4 else torch.channels_last_3d
        weight.data = weight.data.contiguous(memory_format=layout)


def _tf32() -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True


APPLY: Dict[str, Callable[[], None]] = {
    "cudnn.benchmark=True": lambda: setattr(torch.backends.cudnn, "benchmark", True),
    "cudnn.benchmark=False": lambda: setattr(torch.backends.cudnn, "benchmark", False),
    "allow_tf32=True": _tf32,
    "channels_last": _channels_last,
}


def worth_trying(on_gpu: bool) -> List[str]:
    """Those of APPLY that would change something in this process."""
    now, kernels = in_force(on_gpu), _kernels()
    found = ["channels_last"] if kernels and hasattr(torch, "channels_last_3d") else []
    if "cudnn.benchmark" in now:
        found.append(f"cudnn.benchmark={not now['cudnn.benchmark']}")
    if False in (now.get("cudnn.allow_tf32"), now.get("matmul.allow_tf32")):
        found.append("allow_tf32=True")
    return found
