"""What the new input itself demands, which a fix must not undo."""

from collections.abc import Collection
from dataclasses import dataclass

from envbisect.inputs.pins import Pin, conda_pin, pip_pin
from envbisect.model.lock import Key, Lock
from envbisect.resolve.relaxations import provider, relaxations
from envbisect.resolve.resolver import Resolved

_PINNED_THROUGHOUT = 0.8  # of its packages


@dataclass(frozen=True)
class Limits:
    """An exact pin is a demand where a person chose it, and not in a file that lists whatever was installed."""

    new: Lock
    pins: tuple[Pin, ...] = ()
    constraints: tuple[Pin, ...] = ()  # these do not ask for their package

    @classmethod
    def of(cls, new: Resolved) -> "Limits":
        constraints = list(filter(None, map(pip_pin, new.spec.pip_constraints)))
        written = (conda_pin(own.line) if own.manager == "conda" else pip_pin(own.line) for own in new.declared)
        declared = [pin for pin in written if pin and pin.version]
        unmet = {found.pin for found in relaxations([*new.pins, *declared, *constraints], new.lock)}
        exact = [pin for pin in new.pins if pin.is_exact]
        layers = sum(len(new.lock.managed_by(kind)) for kind in ("conda", "pip") if kind in {p.manager for p in exact})
        is_listing = new.spec.is_record or len(exact) >= max(10, _PINNED_THROUGHOUT * layers)
        chosen = [*(pin for pin in new.pins if not (is_listing and pin.is_exact)), *declared]
        pins = (pin for pin in dict.fromkeys(chosen) if pin not in unmet)
        return cls(new.lock, tuple(pins), tuple(pin for pin in constraints if pin not in unmet))

    def broken_by(self, lock: Lock, repinned: Collection[Key]) -> list[Pin]:
        """To pin a package anew replaces its exact pin, and no range."""

        def is_replaced(pin: Pin) -> bool:
            package = provider(pin, self.new)
            return pin.is_exact and package is not None and package.key in repinned

        broken = [found.pin for found in relaxations(self.pins, lock) if not is_replaced(found.pin)]
        return broken + [found.pin for found in relaxations(self.constraints, lock) if found.got]
