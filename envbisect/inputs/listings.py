"""What conda, pip, pixi and uv print of an environment."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from envbisect.errors import BadInput
from envbisect.inputs.pins import NAME, VERSION, conda_file, conda_pin, requirement
from envbisect.inputs.pip_lines import RECORD_PINS, cleaned
from envbisect.inputs.spec import EnvironmentSpec, LockedFile
from envbisect.inputs.text import Text

TABLE_HEADER = r"(#\s*)?(Name|Package)\s+Version\b"

_ROW = re.compile(rf"({NAME})\s+\(?({VERSION})\)?(?:\s+(.*))?", re.ASCII)
_BUILD_AND_CHANNEL = re.compile(r"(<\w+>|[\w.+]+)(?:\s+\[[\w, ]+\])?(?:\s+(\S+))?(?:\s+\[\w+\])?", re.ASCII)
_OF_PIXI = re.compile(r"(?:([\w.+]+)\s+)??(?:[\d.]+ [KMG]?i?B\s+)?(conda|pypi)\s+(\S+)( \(editable\))?", re.ASCII)
_BRANCH = re.compile(rf"([│├└─|`+\s-]*)({NAME})(?:\[[\w,.-]+\])? v({VERSION})(?: [(\[].*)?", re.ASCII)
_USING = r"Using Python (\S+) environment.*"
_DECORATION = re.compile(
    rf"{TABLE_HEADER}.*|[-─=\s]+|{_USING}|List of packages in environment.*|Environment: \S+|Installed for: .*"
)
_OF_ANACONDA = re.compile(r"(.*/)?pkgs/(main|free|r|msys2)/?")


class Row(NamedTuple):
    name: str
    version: str
    build: str = ""
    channel: str = ""

    @property
    def is_pip(self) -> bool:
        return self.build in ("", "pypi_0", "<pip>") or self.channel in ("pypi", "<pip>")

    @property
    def is_editable(self) -> bool:
        return "<develop>" in (self.build, self.channel) or self.build == "dev_0"


def conda_row(line: str) -> Row | None:
    match = _ROW.fullmatch(line)
    if match and (of_pixi := _OF_PIXI.fullmatch(match[3] or "")):
        build, kind, source, is_editable = of_pixi.groups()
        if kind == "pypi":
            return Row(match[1], match[2], channel="<develop>" if is_editable else "")
        return Row(match[1], match[2], build or "*", "" if source.endswith((".conda", ".bz2")) else source)
    rest = match and _BUILD_AND_CHANNEL.fullmatch(match[3] or "")
    if not (match and rest and re.search(r"\d|^custom$", match[2])):
        return None
    return Row(match[1], match[2], rest[1], rest[2] or "defaults")


def pip_row(line: str) -> Row | None:
    """Further columns are a wheel's build tag, and the folder of an editable install."""
    match = _ROW.fullmatch(line)
    if not (match and match[2][0].isdigit() and re.fullmatch(r"(\d\w*)?\s*((/|[A-Za-z]:\\).*)?", match[3] or "")):
        return None
    return Row(match[1], match[2], channel="<develop>" if re.search(r"[/\\]", match[3] or "") else "")


def read_table(text: Text) -> EnvironmentSpec:
    headers = text.find(TABLE_HEADER)
    body = Text(
        text.label, text.path, tuple("" if _DECORATION.fullmatch(line.strip()) else line for line in text.lines)
    )
    lines = [line for _, line in body.numbered()]
    header = text.lines[headers[0] - 1] if headers else ""
    is_conda = (
        "Name" in header or "Kind" in header or (not header and sum(map(bool, map(conda_row, lines))) * 2 > len(lines))
    )
    is_pixi = any((match := _ROW.fullmatch(line)) and _OF_PIXI.fullmatch(match[3] or "") for line in lines)
    form = "pixi list" if is_pixi else "conda list" if is_conda else "pip list"
    rows, notes = body.rows(conda_row if is_conda else pip_row, f"a row of {form}")
    return replace(from_rows(text, form, rows, notes), python=_python_of_uv(text))


def is_tree(text: Text) -> bool:
    return any((match := _BRANCH.fullmatch(line[:300])) and match[1] for _, line in text.numbered())


def read_tree(text: Text) -> EnvironmentSpec:
    """Of `uv tree`, whose roots are the user's own projects, and of `uv pip tree`."""
    is_project = bool(text.find(r"Resolved \d+ package"))
    body = text.without(text.find(rf"Resolved \d+ package|\(\*\) |{_USING}|Using CPython|[│├└─\s]+$"))
    found, notes = body.rows(lambda line: _BRANCH.fullmatch(line[:300]), "a row of uv tree")
    roots = [match for _, match in found if not match[1]]
    own = {root[2] for root in roots} if is_project or (len(roots) == 1 and not _python_of_uv(text)) else set()
    rows = [(number, Row(match[2], match[3])) for number, match in found if match[2] not in own]
    notes += tuple(f"{text.label}: left out {name}, the project itself." for name in sorted(own))
    return replace(from_rows(text, "uv tree", rows, notes), python=_python_of_uv(text))


def _python_of_uv(text: Text) -> str:
    said = (re.match(r"Using C?Python (\d+\.\d+(\.\d+)?)", line) for _, line in text.numbered())
    return next((match[1] for match in said if match), "")


def read_conda_specs(text: Text) -> EnvironmentSpec:
    """conda list --export, or any file for conda create --file."""

    def parse(line: str) -> str | None:
        is_sentence = re.fullmatch(r"\S+\s+[^\W\d].*", line)
        return cleaned(line) if not is_sentence and conda_pin(cleaned(line)) else None

    rows, notes = text.rows(parse, "a conda package")
    exported = [
        (number, Row(*line.split("="))) for number, line in rows if re.fullmatch(r"[^=\s<>]+(=[^=\s]+){2}", line)
    ]
    if len(exported) == len(rows):
        return from_rows(text, "conda list --export", exported, notes)
    specs = tuple(dict.fromkeys(line for _, line in rows))
    return EnvironmentSpec(text.label, text.folder, "conda specs", conda=specs, notes=notes, is_record=is_record(specs))


def read_explicit(text: Text) -> EnvironmentSpec:
    def parse(line: str) -> LockedFile | None:
        url, _, digest = line.partition("#")
        digest = digest.removeprefix("sha256:")
        if not re.fullmatch(r"([0-9a-f]{32}){0,2}", digest):
            return None
        return conda_file(url.strip(), digest if len(digest) == 64 else "", digest if len(digest) == 32 else "")

    body = Text(text.label, text.path, tuple(line.replace("@EXPLICIT", "") for line in text.lines))
    rows, notes = body.rows(parse, "the URL of a conda package")
    _refuse_repeats(text, ((number, file.name, file.url) for number, file in rows))
    files = tuple(dict.fromkeys(file for _, file in rows))
    return EnvironmentSpec(text.label, text.folder, "conda list --explicit", locked=files, notes=notes, is_record=True)


def read_json(text: Text) -> EnvironmentSpec:
    first = text.find(r"\[\s*(\{|$)")[0]
    content = "\n".join(text.lines[first - 1 :]).lstrip()
    try:
        entries, end = json.JSONDecoder().raw_decode(content)
    except (ValueError, RecursionError) as error:
        problem = f"not valid JSON ({getattr(error, 'msg', 'nested too deeply')})"
        raise text.error(first - 1 + getattr(error, "lineno", 1), problem, "Save the whole output again.") from None
    if '"name"' in content[end:]:
        second = first + content.count("\n", 0, end) + 1
        raise text.error(second, "a second environment begins here", "Keep one environment in each file.")
    rows = [(first, _json_row(entry, text)) for entry in entries]
    return from_rows(
        text, "pip list --format=json" if all(not row.build for _, row in rows) else "conda list --json", rows, ()
    )


def _json_row(entry: Any, text: Text) -> Row:
    if not (isinstance(entry, dict) and all(isinstance(entry.get(key), str) for key in ("name", "version"))):
        raise BadInput(f"{text.label}: an entry has no name or no version.", "Give the output of 'conda list --json'.")
    channel = "<develop>" if "editable_project_location" in entry else str(entry.get("channel") or "")
    # A channel's bare name stands for one on the usual host, and its URL tells when it is not.
    url = str(entry.get("base_url") or "")
    is_elsewhere = url and channel != "pypi" and not re.fullmatch(rf"https://conda\.[^/]+/{re.escape(channel)}", url)
    return Row(entry["name"], entry["version"], str(entry.get("build_string") or ""), url if is_elsewhere else channel)


def from_rows(text: Text, form: str, rows: list[tuple[int, Row]], notes: tuple[str, ...]) -> EnvironmentSpec:
    _refuse_repeats(text, ((number, f"{'pip:' * row.is_pip}{row.name.lower()}", row.version) for number, row in rows))
    conda, pip, editable, channels = [], [], [], []
    for number, row in rows:
        line = (
            f"{row.name}=={row.version}" if row.is_pip or row.is_editable else f"{row.name}={row.version}={row.build}"
        )
        if "==" in line and requirement(line) is None and requirement(row.name):
            line = row.name
            notes += (f"{text.label}: pip no longer reads the version {row.version} of {row.name}, so it is unpinned.",)
        is_valid = requirement(line) if row.is_pip or row.is_editable else conda_pin(line)
        if not (is_valid and re.fullmatch(NAME, row.name)):
            raise text.error(number, f"'{row.name[:80]} {row.version[:80]}' is not a package", "Correct or remove it.")
        if row.is_editable:
            editable.append(line)
            notes += (f"{text.label}: {row.name} was an editable install, so it does not come from an index.",)
        elif row.is_pip:
            pip.append(line)
        else:
            conda.append(line)
            channels.append("defaults" if _OF_ANACONDA.fullmatch(row.channel) else row.channel)
    ordered = sorted(dict.fromkeys(filter(None, channels)), key=lambda channel: channel == "defaults")
    return EnvironmentSpec(
        text.label,
        text.folder,
        form,
        channels=tuple(ordered),
        conda=tuple(dict.fromkeys(conda)),
        pip=tuple(dict.fromkeys(pip)),
        editable=tuple(editable),
        notes=notes,
        is_record=True,
    )


def is_record(specs: Iterable[str]) -> bool:
    """A hand-written numpy=1.26 leaves the patch open, and an export hardly ever does."""
    pins = list(map(conda_pin, specs))
    exact = [pin for pin in pins if pin and pin.is_exact]
    full = sum(bool(pin.build) or str(pin.version).count(".") > 1 for pin in exact)
    return len(exact) >= max(RECORD_PINS, 0.95 * len(pins)) and full >= 0.6 * len(pins)


def _refuse_repeats(text: Text, entries: Iterable[tuple[int, str, str]]) -> None:
    seen: dict[str, tuple[int, str]] = {}
    for number, name, value in entries:
        first, earlier = seen.setdefault(name, (number, value))
        if earlier != value:
            problem = f"{name} is listed again, and differs from line {first}"
            raise text.error(number, problem, "Keep one environment in each file, and remove the row that is stale.")
