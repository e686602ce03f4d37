"""The output of python -m torch.utils.collect_env."""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from envbisect.inputs.listings import Row, conda_row, from_rows, pip_row
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.text import Text

START = r"(> *)?PyTorch version:"


def read_collect_env(text: Text) -> EnvironmentSpec:
    if len(starts := text.find(START)) > 1:
        raise text.error(starts[1], "a second environment begins here", "Keep one environment in each file.")
    lines = [(number, line.lstrip("> ")) for number, line in text.numbered()]
    facts = {name: value.strip() for _, line in reversed(lines) for name, _, value in [line.partition(":")]}
    rows: dict[str, tuple[int, Row]] = {}
    # Each package of conda's is listed under [pip] too, so conda's rows come last and win.
    for tag in (r"\[pip3?\]", r"\[conda\]"):
        for number, line in lines:
            if (match := re.fullmatch(rf"{tag}\s*(.*)", line)) and not re.match("Could not|No relevant", match[1]):
                row = conda_row(match[1]) if "conda" in tag else pip_row(match[1].replace("==", " "))
                if row is None:
                    raise text.error(number, f"'{line[:80]}' is not a package", "Correct that line, or remove it.")
                rows[canonicalize_name(row.name).replace("pytorch", "torch")] = (number, row)
    version = facts.get("PyTorch version", "")
    number, torch = rows.get("torch", (starts[0], Row("torch", version)))
    if torch.is_pip and version[:1].isdigit():  # the header has the +cu118 that the row may lack
        is_fuller = version.partition("+")[0] == torch.version
        rows["torch"] = (number, torch._replace(version=version) if is_fuller else torch)
    python = re.match(r"\d+\.\d+(\.\d+)?", facts.get("Python version", ""))
    note = (
        f"{text.label} lists only packages near torch. The others are solved afresh, so a change in them is not seen."
    )
    cuda = facts.get("CUDA used to build PyTorch", "")
    return replace(
        from_rows(text, "collect_env", sorted(rows.values()), (note,)),
        python=python[0] if python else "",
        gpu=True if cuda[:1].isdigit() else False if cuda == "None" else None,
    )
