"""The first part of a torch model that computes something else, from what probe/layers.py has noted on two sides."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

Event = Mapping[str, Any]
Tensor = Mapping[str, Any]  # its place in a tuple or a dict, its size, and some of its numbers

JUMP = 1e3  # over all differences before it, which are then rounding on the way; what follows only grows from it
LESS_ACCURATE = 4.0


@dataclass(frozen=True)
class FirstLayer:
    what: Literal["draw", "weights", "input", "output", "gradient", "order"]
    name: str
    relative: float | None
    passes: int = 0  # backward, before it
    nature: Literal["random stream", "less accurate", "more accurate", "rounding", "different"] | None = None
    errors: tuple[float, float] | None = None  # of old and of new, against float64

    @property
    def text(self) -> str:
        if self.what == "order":
            return f"the two call other modules or random functions, from {self.name} on"
        if self.what == "draw":
            if not self.nature:
                return f"torch's {self.name} is given other arguments, and so draws other numbers."
            return f"torch's {self.name} draws other numbers from the same seed. The cause is the generator's stream."
        when = f", after {self.passes} backward pass{'es' * (self.passes > 1)}" if self.passes else ""
        by = f", by {self.relative:.2g} of its size" if self.relative else ""
        errors = "its error against float64 goes from {:.2g} to {:.2g}".format(*self.errors or (0, 0))
        why = {
            "random stream": "It draws random numbers, so the cause is the generator's stream or how it is used.",
            "different": "It differs in float64 too, so this is another result, and no matter of accuracy.",
            "rounding": f"That is other rounding, and no less accurate: {errors}.",
            None: "The cause lies in how they were updated."
            if self.what == "weights" and self.passes
            else "The cause lies in the code before it." * (self.what in ("input", "weights")),
        }.get(self.nature, f"It is {self.nature}: {errors}.")
        return f"the first thing to differ is the {self.what} of {self.name}{when}{by}. {why}".rstrip()


def _apart(old: Sequence[Tensor], new: Sequence[Tensor]) -> float:
    """A tensor that only one side has is no difference. If it matters, that shows in what is computed from it."""
    pairs = list(_alike(old, new))
    if old and new and not pairs:
        return 1.0
    return _gap([n for one, _ in pairs for n in one["numbers"]], [n for _, other in pairs for n in other["numbers"]])


def _alike(old: Sequence[Tensor], new: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """A place tells which tensor is which only if both sides fill the same places. Else the others may have shifted,
    and each is matched with the closest of its size."""
    fewer, more = sorted(({(own["place"], own["size"]): own for own in side} for side in (old, new)), key=len)
    for key in [key for key in fewer if key in more] or fewer:
        tensor = fewer[key]
        of_its_size = [other for other in more.values() if other["size"] == tensor["size"]]
        if candidates := [more[key]] if fewer.keys() == more.keys() else of_its_size:
            yield tensor, min(candidates, key=lambda other: _gap(tensor["numbers"], other["numbers"]))


def _gap(old: Sequence[float], new: Sequence[float]) -> float:
    scale = max((abs(number) for number in (*old, *new) if math.isfinite(number)), default=0.0) or 1.0
    gaps = (abs(b - a) / scale for a, b in zip(old, new, strict=True) if repr(a) != repr(b))
    return max((gap if math.isfinite(gap) else 1.0 for gap in gaps), default=0.0)


def first_layer(old: Sequence[Event], new: Sequence[Event]) -> FirstLayer | None:
    """Releases make their draws in other ways, which matters only if the model's numbers differ for it."""
    (draws, model), (other_draws, other_model) = (_split(side) for side in (old, new))
    pairs = []
    for one, other in zip(model, other_model, strict=False):
        if (one["what"], one["name"]) != (other["what"], other["name"]):
            break
        pairs.append((one, other, _apart(one["figures"], other["figures"])))
    so_far = accumulate((gap for *_, gap in pairs), max, initial=0.0)
    jumps = [pair for pair, before in zip(pairs, so_far, strict=False) if pair[2] > JUMP * before]
    found = jumps[-1] if jumps else None
    least = found[2] / JUMP if found else 0.0
    if found is None and len(pairs) < min(len(model), len(other_model)):
        return FirstLayer("order", other_model[len(pairs)]["name"], None)
    is_given = found is None or found[0]["what"] in ("weights", "input")
    for one, other in zip(draws, other_draws, strict=False) if is_given else ():
        if (found is None or one["at"] < found[0]["at"]) and (gap := _apart(one["figures"], other["figures"])) > least:
            is_called_alike = (one["name"], one["given"]) == (other["name"], other["given"])
            return FirstLayer("draw", other["name"], gap, nature="random stream" if is_called_alike else None)
    return found and _of_a_module(*found)


def _split(events: Sequence[Event]) -> tuple[list[Event], list[Event]]:
    numbered: list[Event] = [{**event, "at": index} for index, event in enumerate(events)]
    return [e for e in numbered if e["what"] == "draw"], [e for e in numbered if e["what"] != "draw"]


def _of_a_module(old: Event, new: Event, gap: float) -> FirstLayer:
    place = old["what"], old["name"], gap, old["passes"]
    if old.get("draws") or new.get("draws"):
        return FirstLayer(*place, "random stream")
    if not all(math.isfinite(side.get("error", math.nan)) for side in (old, new)):
        return FirstLayer(*place)
    errors = old["error"], new["error"]
    if _apart(old["precise"], new["precise"]) > gap / 2:
        return FirstLayer(*place, "different", errors)
    if errors[1] > LESS_ACCURATE * errors[0]:
        return FirstLayer(*place, "less accurate", errors)
    return FirstLayer(*place, "more accurate" if errors[0] > LESS_ACCURATE * errors[1] else "rounding", errors)
