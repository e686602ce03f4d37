"""How inputs are to be resolved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Resolving:
    solver: str = "rattler"  # or conda-lock
    strict: bool = False  # refuse instead of relaxing
    channels: Sequence[str] = ()  # searched before each input's own
    channel_map: Mapping[str, str] = field(default_factory=dict)
    python: str = ""  # for an input that names none
    dates: Sequence[datetime | None] = ()  # one for each input
    offline: bool = False
    # The jobs get a GPU, which this machine need not have. Not in the repr, by which the cache finds an answer.
    for_gpu: bool = field(default=False, repr=False)
    added: Sequence[str] = field(default=(), repr=False)  # to every input
