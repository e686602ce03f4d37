"""The verdict stands whatever happens after it, so a failure there becomes a note."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from envbisect.errors import EnvbisectError, OutOfTime


@dataclass
class Notes:
    texts: list[str] = field(default_factory=list)
    out_of_time: bool = False

    def add(self, *texts: str) -> None:
        self.texts += texts

    @contextmanager
    def if_cut_short(self, what: str) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.add(f"{what} was cut short by the budget. The same command goes on from here.")
            self.out_of_time = True
        except Exception as error:  # a fault of our own too must not cost the verdict
            cause = error.cause if isinstance(error, EnvbisectError) else repr(error)
            self.add(f"{what} was cut short. {' '.join(cause.split())[:300]}")
