"""Looks into a step's autograd graph: its nodes, the source line that made each, and the time that each takes.

Hooks on the nodes do the timing. Unlike torch's profiler, they work alike from torch 1.0 on.
"""

import os
import sys
import time
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import torch

Row = Dict[str, Any]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_PROBE = os.path.dirname(os.path.abspath(__file__))


def replaced(undo: ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Until `undo` closes, calls go to `wrapper`, with the original as its first argument."""
    original = getattr(owner, name, None)
    if original is not None:
        undo.callback(setattr, owner, name, original)
        setattr(owner, name, partial(wrapper, original))


def calling_line() -> str:
    """The innermost frame that is neither torch's nor ours."""
    frame: Any = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if not (file.startswith(_TORCH) or os.path.dirname(file) == _PROBE):
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def _nodes(outputs: Any) -> Iterator[Any]:
    todo = [getattr(output, "grad_fn", None) for output in ([outputs] if torch.is_tensor(outputs) else outputs)]
    seen = set()  # keeps them alive too: a node that is let go gets a new Python object
    while todo:
        node = todo.pop()
        if node is not None and node not in seen:
            seen.add(node)
            todo += [following for following, _ in node.next_functions]
            yield node


def _largest(gradients: Any) -> List[int]:
    dense = [gradient for gradient in gradients if gradient is not None and not gradient.is_sparse]
    return list(max(dense, key=torch.numel).shape) if dense else []


class _Recorder:
    def __init__(self, synchronize: Callable[[], None]) -> None:
        self.synchronize = synchronize
        self.rows: Dict[Tuple[Any, ...], Row] = {}
        self.last: Optional[Row] = None
        self.mark = 0.0
        self.is_inside = False

    def backward(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if self.is_inside:  # under checkpointing, the time counts towards the node that recomputes
            return original(*arguments, **named)
        outputs = arguments[0] if arguments else named.get("tensors", named.get("outputs"))
        nodes, handles = list(_nodes(outputs)), []
        for node in nodes:
            line = "".join(node.metadata.get("traceback_", ())) if hasattr(node, "metadata") else ""
            handles.append(node.register_hook(partial(self._ended, type(node).__name__, line)))
            if hasattr(node, "register_prehook"):
                handles.append(node.register_prehook(self._begins))
        torch.set_anomaly_enabled(False)  # in backward it would only search for NaNs
        self.synchronize()
        self.last, self.mark, self.is_inside = None, time.perf_counter(), True
        try:
            return original(*arguments, **named)
        finally:
            self.is_inside = False
            torch.set_anomaly_enabled(True)
            for handle in handles:
                handle.remove()

    def _lap(self) -> float:
        self.synchronize()
        return time.perf_counter() - self.mark

    def _begins(self, _gradients: Any) -> None:
        """Since the last node ended, its gradients were added to those of other nodes."""
        if self.last:
            self.last["seconds"] += self._lap()
        self.mark = time.perf_counter()

    def _ended(self, kind: str, line: str, made: Any, given: Any) -> None:
        seconds = self._lap()
        shapes = {"made": _largest(made), "given": _largest(given)}
        # A loop repeats one line, whatever its shapes. Nodes without a line differ only in theirs.
        key = (kind, line) if line else (kind, tuple(shapes["given"]))
        self.last = self.rows.setdefault(key, {"type": kind, "line": line, "count": 0, "seconds": 0.0, **shapes})
        self.last["count"] += 1
        self.last["seconds"] += seconds
        self.mark = time.perf_counter()


@contextmanager
def recording(synchronize: Callable[[], None], found: Dict[str, Any]) -> Iterator[None]:
    """A row for each type of node and line. `made` and `given` are the shapes of the gradients of its first node.
    Only nodes that this step made have a line."""
    recorder = _Recorder(synchronize)
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # In anomaly mode each node asks one of these for the stack. One line is enough, and a hundred times cheaper.
        for module in (traceback, sys.modules.get("torch.fx.traceback") or _fx_traceback()):
            replaced(undo, module, "format_stack", lambda *_, **__: [calling_line()])
        for name in ("backward", "grad"):
            replaced(undo, torch.autograd, name, recorder.backward)
        undo.callback(torch.set_anomaly_enabled, torch.is_anomaly_enabled())
        torch.set_anomaly_enabled(True)
        yield
    found["nodes"] = list(recorder.rows.values())


def _fx_traceback() -> Any:
    try:
        return __import__("torch.fx.traceback", fromlist=["format_stack"])
    except ImportError:
        return None
