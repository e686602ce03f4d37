"""--with: more requirements, on top of any input."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from envbisect.errors import BadInput, listing
from envbisect.inputs.pins import Pin, conda_pin, pins_of, pip_pin
from envbisect.inputs.requirement_list import is_of_conda
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.lock import PYTHON


def with_added(spec: EnvironmentSpec, texts: Sequence[str], is_on_conda: Callable[[str], object]) -> EnvironmentSpec:
    """One that could be either manager's is conda's, if the input has conda packages and its channels have it."""
    if spec.interpreter:
        raise BadInput(f"--with cannot add to {spec.label}, which names an interpreter.", "Install it there instead.")
    own = pins_of(spec)
    uses_conda = any(pin.manager == "conda" and pin.name not in (PYTHON.name, "pip") for pin in own)

    def pin_of(text: str) -> Pin | None:
        text = re.sub(r"(?i)^python==?", "python=", text)
        conda, pip = conda_pin(text), pip_pin(text)
        if is_of_conda(text) or (conda and conda.name == PYTHON.name):
            return conda
        is_pips = (
            "==" in text or "[" in text or any(pin.manager == "pip" and pip and pin.name == pip.name for pin in own)
        )
        return conda if conda and uses_conda and not is_pips and is_on_conda(conda.name) else pip

    names = {pin.name for pin in own}
    added = [pin for pin in filter(None, map(pin_of, texts)) if pin.version or "[" in pin.text or pin.name not in names]
    # A range only narrows the input's own pin. Its extras are still wanted.
    gone = [pin for pin in own if any(pin.name == a.name and a.is_exact for a in added)]
    extras = [pin for found in gone if "[" in found.text and (pin := pip_pin(found.text.partition("]")[0] + "]"))]
    added += [pin for pin in extras if any((pin.manager, pin.name) == (a.manager, a.name) for a in added)]
    for manager in sorted({pin.manager for pin in (*added, *gone)}):  # its exact files no longer say all
        unnamed = [line for line in spec.pip if not pip_pin(line)] if manager == "pip" else []
        kept = [
            pin.text
            for pin in (*own, *added)
            if pin.manager == manager and pin not in gone and pin.text not in spec.editable
        ]
        locked = tuple(file for file in spec.locked if file.manager != manager)
        if manager == "pip":
            spec = replace(spec, pip=(*unnamed, *kept), locked=locked, releases=())
        else:
            spec = replace(spec, conda=tuple(kept), locked=locked)
    replaced = [pin.text for pin in gone if pin.version and pin.text not in texts]
    return replace(spec, notes=(*spec.notes, *[f"{spec.label}: --with replaces {listing(replaced)}."] * bool(replaced)))
