"""Hears of what a script does with torch, whoever does it: its own loop, Lightning, Trainer or accelerate.

Nothing is put round a module's forward pass, which would cost time in each layer and disturb torch.compile.
"""

import sys
from functools import wraps
from typing import Any, Callable, Set

from .importing import when_imported


def listen(listener: Any) -> None:
    with_torch(lambda torch: _hook(torch, listener))


def with_torch(then: Callable[[Any], Any]) -> None:
    when_imported("torch", lambda torch: hasattr(torch, "optim") and then(torch))


def _dynamo_is_compiling() -> bool:
    """Before torch 2.3."""
    return "torch._dynamo.eval_frame" in sys.modules and bool(sys.modules["torch"]._dynamo.is_compiling())


def has_compiled() -> bool:
    return bool(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get("frames"))


def _hook(torch: Any, listener: Any) -> None:
    busy: Set[str] = set()  # one optimizer may step another, and checkpointing runs backward passes within one
    # To torch.compile this is a constant, so it traces nothing else of ours.
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or _dynamo_is_compiling

    def report(owner: Any, name: str, event: str) -> None:
        original: Callable[..., Any] = getattr(owner, name)

        @wraps(original)
        def reporting(*arguments: Any, **named: Any) -> Any:
            if is_compiling() or event in busy or not listener.is_here():
                return original(*arguments, **named)
            subject = arguments[0] if arguments else named.get("tensors")
            listener.before(event, subject)
            busy.add(event)
            try:
                result = original(*arguments, **named)
            finally:
                busy.discard(event)
            listener.after(event, subject)
            return result

        setattr(owner, name, reporting)

    stepping: Set[type] = set()
    begin = torch.optim.Optimizer.__init__

    @wraps(begin)
    def made(optimizer: Any, *arguments: Any, **named: Any) -> None:
        begin(optimizer, *arguments, **named)
        if type(optimizer) not in stepping:
            stepping.add(type(optimizer))
            report(type(optimizer), "step", "optimizer")
        listener.after("made", optimizer)

    torch.optim.Optimizer.__init__ = made
    report(torch.autograd, "backward", "backward")
    report(torch.nn.Module, "eval", "evaluation")
    loading = __import__("torch.utils.data.dataloader", fromlist=["DataLoader"])
    report(loading.DataLoader, "__iter__", "loader")
    for kind in list(vars(loading).values()):
        if isinstance(kind, type) and "DataLoaderIter" in kind.__name__ and "__next__" in vars(kind):
            report(kind, "__next__", "data")
