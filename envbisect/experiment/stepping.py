"""What is taken for one step of a script. It is chosen once, and then holds for every environment."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from envbisect.errors import listing


@dataclass(frozen=True)
class Stepping:
    kind: Literal["optimizer", "loop", "statement", "run"]
    loop: str = ""  # the place of the loop whose passes are steps, or in which the optimizer steps
    every: int = 1  # passes or updates to a step
    counts: tuple[int, ...] = ()  # runs of each %timeit to a step
    places: tuple[str, ...] = ()  # of the optimizer's call, or of what the script times itself
    optimizers: tuple[str, ...] = ()
    marked: bool = False  # only what it times itself counts
    trains: bool = False  # it has backward passes
    is_guessed: bool = True  # else --loop has named it
    is_short: bool = False  # it was seen to end
    lasts: float = 0.0  # seconds from its first step to its end, as seen or foreseen; 0 if that is not known
    has_loss: bool = True  # that is the same in each process
    ahead: str = ""  # the place of more work, which comes after the steps
    more: str = ""  # or of anything else
    within: tuple[str, ...] = ()  # the loops, and the call, that it has to leave to get there
    left_out: str = ""  # a line of a notebook that would have run a program
    reads_clock: bool = False
    paces_itself: str = ""  # the place at which it repeats its work for a fixed time

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Stepping":
        known = {field.name: data[field.name] for field in fields(cls) if field.name in data}
        typed: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in known.items()}
        return cls(**typed)

    @property
    def is_whole(self) -> bool:
        return self.kind == "run"

    def as_one_run(self) -> "Stepping":
        parts = self.places if self.marked else ()
        return replace(self, kind="run", loop="", every=1, places=parts, optimizers=())

    @property
    def unreached(self) -> list[str]:
        """Where a script that is left in its steps has more work."""
        return list(dict.fromkeys(filter(None, (self.ahead, self.more))))

    @property
    def scope(self) -> str:
        """What its steps are, as in "no slowdown in ..."."""
        return "training" if self.kind == "optimizer" or self.trains else f"the loop at {self.loop}"

    @property
    def description(self) -> str:
        at = f" ({listing(self.places, 4)})" * bool(self.places)
        if self.kind == "optimizer":
            updates = "one update" if self.every == 1 else f"{self.every} updates"
            return f"{updates} by {listing(dict.fromkeys(self.optimizers), 3)}{at}, with all that leads up to it"
        if self.kind == "loop":
            return f"{'one pass' if self.every == 1 else f'{self.every:,} passes'} of the loop at {self.loop}"
        if self.kind == "statement":
            runs = ("one run" if count == 1 else f"{count:,} runs" for count in self.counts)
            return listing(
                (f"{n} of {place.replace('--stmt:1', '--stmt')}" for n, place in zip(runs, self.places, strict=False)),
                4,
            )
        return (
            f"one run of what the script times itself{at}"
            if self.marked
            else "one run of the script, after its imports"
        )
