"""Lines with the syntax of requirements.txt, in such a file or in a pip: section."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from envbisect.errors import quoted
from envbisect.inputs.manifests import PROJECT_FILES, own_requirements
from envbisect.inputs.pins import is_url_sound, pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec, Project
from envbisect.inputs.text import Text

MAX_INCLUDES = 100
RECORD_PINS = 10  # with this many exact pins and hardly another line, a file was written by a tool

_OPTION = re.compile(r"(--[a-z][\w-]*|-[rcefiU])[\s=]*(.*)")
_LOCATION = re.compile(r"[\w+]+://\S+|(\.{1,2}|~)?/\S*|\.(\[.*\])?|[A-Z]:[\\/]\S+|\S+\.(whl|tar\.gz|zip)")
_ARCHIVE = re.compile(r".*\.(whl|tar\.gz|zip)(#.*)?")
_EGG = re.compile(r"[#&]egg=([\w.-]+?)(?:-\d[\w.]*)?(\[[\w,-]*\])?(?=&|$)")
_IN_SETUPTOOLS = re.compile(
    r"autocommand|backports-tarfile|importlib-(metadata|resources)|inflect|jaraco-.*|more-itertools|packaging"
    r"|platformdirs|tomli|typeguard|typing-extensions|wheel|zipp"
)
_KEPT = {"-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index", "--pre", "--no-deps"}
_KEPT |= {"--trusted-host", "--only-binary", "--no-binary"}


def cleaned(line: str) -> str:
    return re.sub(r"(^|\s)#.*|\s--(hash|config-settings|global-option|install-option)[= ]\S+", "", line).strip()


def _parts(line: str) -> list[str]:
    """People add the index to the line of the package that needs it."""
    return re.split(r"\s(?=(?:-[if]|--(?:extra-)?index-url|--find-links)[\s=])", cleaned(line))


def is_pip_line(line: str) -> bool:
    line = _parts(line)[0].strip()
    return bool(requirement(line) or _OPTION.fullmatch(line) or _LOCATION.fullmatch(line[:2000]))


@dataclass
class PipLines:
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    included: list[Path] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    projects: list[Project] = field(default_factory=list)

    def as_fields(self) -> dict[str, Any]:
        lists: dict[str, list[Any]] = {
            "pip": self.requirements,
            "pip_constraints": self.constraints,
            "pip_options": self.options,
            "folders": self.folders,
            "projects": self.projects,
        }
        return {name: tuple(dict.fromkeys(lines)) for name, lines in lists.items()}

    def add_file(self, text: Text) -> None:
        nameless = text.find(r"==(None)?$")
        body = _joined(text.without(nameless))
        rows, notes = body.rows(lambda line: line if is_pip_line(line) else None, "a pip requirement")
        self.notes += (*notes, *text.ignoring(nameless))
        for number, line in self._without_copies(rows, text):
            self.add(line, text, number)

    def _without_copies(self, rows: list[tuple[int, str]], text: Text) -> list[tuple[int, str]]:
        """A freeze that was taken from inside a process also lists the copies that setuptools carries."""
        seen: dict[str, tuple[int, str | None]] = {}
        copies = []
        pins = {number: pin for number, line in rows if (pin := pip_pin(cleaned(line))) and pin.is_exact}
        has_copies = any(pin.name.startswith("jaraco-") for pin in pins.values())
        for number, pin in ((number, pin) for number, pin in pins.items() if ";" not in pin.text):
            first, version = seen.setdefault(pin.name, (number, pin.version))
            if version != pin.version and not (has_copies and _IN_SETUPTOOLS.fullmatch(pin.name)):
                raise text.error(
                    number,
                    f"{pin.name} is listed again, and differs from line {first}",
                    "Keep one environment in each file, and remove the row that is stale.",
                )
            copies += [number] * (version != pin.version)
        if copies:
            names = ", ".join(pins[number].name for number in copies)
            self.notes.append(f"{text.label}: took the first row of {names}. The later is the copy inside setuptools.")
        return [row for row in rows if row[0] not in copies]

    def add(self, raw: str, text: Text, number: int) -> None:
        line = cleaned(raw)
        if line and not is_pip_line(line):
            problem = f"{quoted(line)} is not a pip requirement"
            raise text.error(number, problem, "Write it as name or name==version (two = signs).")
        first, *others = map(str.strip, _parts(line))
        if first and not _OPTION.fullmatch(first):
            self._add_requirement(first, text)
            if others:
                self.notes.append(
                    f"{text.label}, line {number}: ignored {others[0].split()[0]} after a requirement, as pip does. "
                    "On a line of its own it would count."
                )
            return
        for option in filter(None, map(_OPTION.fullmatch, (first, *others))):
            self._add_option(option[1], option[2].strip("'\""), text, number)

    def _add_requirement(self, line: str, text: Text) -> None:
        if (egg := _EGG.search(line)) and requirement(line) is None and "://" in line:
            url = _EGG.sub("", line).replace("&subdirectory=", "#subdirectory=")
            line = f"{egg[1]}{egg[2] or ''} @ {url}"
        parsed = requirement(line)
        location = parsed.url if parsed and parsed.url and parsed.url.startswith("file:") else line
        path, _, extras = url2pathname(re.sub("^file:(//)?", "", location)).removesuffix("]").partition("[")
        is_named = pip_pin(line) or _ARCHIVE.fullmatch(line) or re.match(r"(git|hg|svn|bzr)\+|https?:", line)
        # pip starts at the working folder, so requirements/dev.txt may say '-e .'.
        starts = [text.folder, Path.cwd()] if text.folder.is_relative_to(Path.cwd()) else [text.folder]
        places = [Path(os.path.abspath(start / os.path.expanduser(path))) for start in starts]
        folder = next((own for own in places if any(os.path.isfile(own / name) for name in PROJECT_FILES)), None)
        if folder and (not is_named or location != line):
            chosen = tuple(filter(None, map(str.strip, extras.split(","))))
            needs = own_requirements(text, os.path.relpath(folder, text.folder), chosen)
            self.requirements += needs or ()
            self.projects.append(Project(folder, with_requirements=needs is None, extras=chosen))
        elif is_named and not parsed and not os.path.isfile(places[0]) and os.path.isfile(places[-1]):
            self.requirements.append(places[-1].as_uri())
        elif is_named:
            self.requirements.append(line)
        else:
            self.folders.append(line)
            self.notes.append(
                f"{text.label}: left out '{line}', which is no project on this machine. If the benchmark imports it, "
                "pass --env PYTHONPATH=FOLDER."
            )

    def _add_option(self, name: str, value: str, text: Text, number: int) -> None:
        if name in ("-r", "--requirement", "-c", "--constraint"):
            self.included.append(path := text.path.parent / value.removeprefix("file:"))
            if len(self.included) > MAX_INCLUDES:
                raise text.error(number, f"more than {MAX_INCLUDES} files are included", "Remove the loop of -r lines.")
            into = self.constraints if name in ("-c", "--constraint") else self.requirements
            replace(self, requirements=into).add_file(Text.read(path, text.fetch))
        elif name in ("-e", "--editable"):
            self._add_requirement(value if ":" in value or value.startswith((".", "/", "~")) else f"./{value}", text)
        elif name in _KEPT:
            if not is_url_sound(value):
                raise text.error(number, f"the URL of {name} cannot be read", "Percent-encode any [ or ] in it.")
            is_folder = name in ("-f", "--find-links") and value and "://" not in value
            if is_folder and self.included and os.path.exists(text.folder / value):
                value = str(text.folder / value)  # as with pip, it starts at the file that has the line
            self.options.append(f"{name} {value}".strip())
        else:
            self.notes.append(f"{text.label}: ignored the pip option {name}.")


def read_requirements(text: Text) -> EnvironmentSpec:
    lines = PipLines()
    lines.add_file(text)
    # People add the Python that they mean, although pip has no such package.
    python = next((p for p in map(pip_pin, lines.requirements) if p and p.name == "python" and p.is_exact), None)
    lines.requirements[:] = [line for line in lines.requirements if not (python and line == python.text)]
    pins = [pip_pin(line) for line in lines.requirements]
    is_frozen = sum(bool(pin and (pin.is_exact or " @ " in pin.text)) for pin in pins) >= max(
        RECORD_PINS, 0.9 * len(pins)
    )
    form = "pip freeze" if is_frozen else "requirements.txt"
    spec = EnvironmentSpec(text.label, text.folder, form, notes=tuple(lines.notes), **lines.as_fields())
    return replace(spec, is_record=is_frozen, python=str(python.version) if python else "")


def _joined(text: Text) -> Text:
    """A line that ends in a backslash takes in the next."""
    lines, start = list(text.lines), 0
    pieces: list[str] = []
    for index, line in enumerate(text.lines):
        start = start if pieces else index
        pieces.append(line.removesuffix("\\"))
        lines[index] = ""
        if not line.endswith("\\") or line.lstrip().startswith("#") or index == len(lines) - 1:
            lines[start], pieces = " ".join(pieces), []
    return Text(text.label, text.path, tuple(lines), text.fetch)
