"""The output of python -m torch.utils.collect_env."""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from envbisect.errors import quoted
from envbisect.inputs.listings import Row, conda_row, from_rows, pip_row
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.text import Text

START = r"(> *)?PyTorch version:"


def read_collect_env(text: Text) -> EnvironmentSpec:
    if len(starts := text.find(START)) > 1:
        raise text.error(starts[1], "a second environment begins here", "Keep one environment in each file.")
    lines = [(number, line.lstrip("> ")) for number, line in text.numbered()]
    facts = {name: value.strip() for _, line in reversed(lines) for name, _, value in [line.partition(":")]}
    rows = _rows(text, lines)
    version = facts.get("PyTorch version", "")
    # The header is of the torch that is imported, and has the +cu118 that a row may lack.
    torches = {key: row for key, (_, row) in rows.items() if key[0] == "torch"}
    in_use = next((key for key, row in torches.items() if _release(row.version) == _release(version)), None)
    if version[:1].isdigit() and (in_use is None or (torches[in_use].is_pip and "+" in version)):
        rows["torch", True] = (rows[in_use][0] if in_use else starts[0], Row("torch", version))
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


def _rows(text: Text, lines: list[tuple[int, str]]) -> dict[tuple[str, bool], tuple[int, Row]]:
    """By name, and by whether they are pip's. conda's packages are listed under [pip] too: only a row of another
    version is a wheel that lies over one."""
    rows: dict[tuple[str, bool], tuple[int, Row]] = {}
    for number, line in lines:
        match = re.fullmatch(r"\[(pip3?|conda)\]\s*(.*)", line)
        if match and not re.match("Could not|No relevant", match[2]):
            row = conda_row(match[2]) if match[1] == "conda" else pip_row(match[2].replace("==", " "))
            if row is None:
                raise text.error(number, f"{quoted(line)} is not a package", "Correct that line, or remove it.")
            rows.setdefault((re.sub("^pytorch$", "torch", canonicalize_name(row.name)), row.is_pip), (number, row))
    of_conda = {(name, _release(row.version)) for (name, is_pip), (_, row) in rows.items() if not is_pip}
    return {
        key: found for key, found in rows.items() if not (key[1] and (key[0], _release(found[1].version)) in of_conda)
    }


def _release(version: str) -> str:
    """conda-forge's 1.9.0 calls itself 1.9.0.post3, or 1.9.0a0+git."""
    return re.split(r"\.?[^\d.]", version)[0]
