"""What --vary means for a base environment."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.utils import canonicalize_name

from envbisect.errors import BadInput
from envbisect.model.cuda_stack import stack_of
from envbisect.model.lock import Key, Lock

MAX_CELLS = 500

AxisKind = Literal["conda", "pip", "variable", "cuda", "cudnn", "cudnn wheel"]

_NAMES = {"variable": re.compile(r"[A-Za-z_]\w*", re.ASCII)}
_PACKAGE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_VALUE = re.compile(r"(\*|\d[^\W_]*([._+!][^\W_]+)*(\.?\*)?)(=[\w.+*]+)?|[A-Za-z][\w.]*", re.ASCII)
_EXAMPLE = "Write it as --vary pytorch=2.3.1,2.5.1. A value is VERSION, VERSION=BUILD, or a word of the build string."


@dataclass(frozen=True)
class Axis:
    title: str  # as the user wrote it
    kind: AxisKind
    name: str  # of the package or variable
    values: tuple[str, ...]


def read_axes(options: Sequence[str], base: Lock) -> list[Axis]:
    axes = [_axis(text, base) for text in options]
    if len({(axis.kind, axis.name) for axis in axes}) < len(axes):
        raise BadInput("Two --vary options name the same thing.", "List its values in one, with commas.")
    if (cells := math.prod(len(axis.values) for axis in axes)) > MAX_CELLS:
        raise BadInput(f"That makes {cells} combinations, and the limit is {MAX_CELLS}.", "Vary fewer values at once.")
    return axes


def _axis(text: str, base: Lock) -> Axis:
    title, equals, listed = text.partition("=")
    manager, _, name = title.rpartition(":")
    values = tuple(dict.fromkeys(value.strip() for value in listed.split(",")))
    is_named = manager in ("", "conda", "pip", "variable") and _NAMES.get(manager, _PACKAGE_NAME).fullmatch(name)
    if not (equals and is_named and (manager == "variable" or all(map(_VALUE.fullmatch, values)))):
        raise BadInput(f"--vary {text} cannot be read.", _EXAMPLE)
    if manager == "variable":
        return Axis(title, "variable", name, values)
    axis = Axis(title, *_meaning(manager, name.lower(), base), values)
    if axis.kind != "conda" and not all(re.fullmatch(r"\d[\w.+!]*", value) for value in values):
        raise BadInput(f"--vary {text}: its values can only be versions.", "Write them like 12.4,12.6.")
    return axis


def _meaning(manager: str, name: str, base: Lock) -> tuple[AxisKind, str]:
    stack, wheel = stack_of(base), canonicalize_name(name)
    by_wheel = stack.torch is not None and stack.torch.manager == "pip"
    if manager:
        return ("pip", wheel) if manager == "pip" else ("conda", name)
    if name in ("pytorch", "torch") and stack.torch:
        return "pip" if by_wheel else "conda", stack.torch.name
    if name not in ("cuda", "cudnn"):
        return ("pip", wheel) if Key("pip", wheel) in base.packages else ("conda", name)
    if stack.gpu_build is False:
        raise BadInput(
            f"--vary {name} needs a CUDA build of PyTorch, and the base has a CPU build.", "Pin pytorch=*=cuda*."
        )
    if not by_wheel:
        return ("cuda", name) if name == "cuda" else ("cudnn", name)
    part = stack.parts.get("cudnn")
    if name == "cudnn" and part and part.package:
        return "cudnn wheel", part.package.name
    raise BadInput(
        f"--vary {name}: the base's torch is a wheel, which brings its own.",
        "Vary the wheel, with its index listed under pip:, as in --vary pytorch=2.5.1+cu118,2.5.1+cu124.",
    )
