"""Finds the environment in a text, which may be a whole issue with code, logs and several listings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations

from envbisect.errors import BadInput, listing
from envbisect.inputs.choice import Choice
from envbisect.inputs.formats import Reader, document_reader, listing_reader
from envbisect.inputs.listings import TABLE_HEADER
from envbisect.inputs.pins import NAME, pins_of, pip_pin
from envbisect.inputs.pip_lines import read_requirements
from envbisect.inputs.reports import read_report, reports_in
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.text import Text

_PIN = rf"{NAME}==?\d\S*$"
_CODE = r"(import|from) \w[\w.]*( import .*| as \w+)?$|def \w+\(|print\(|Traceback "


@dataclass(frozen=True)
class _Part:
    line: int
    outcome: EnvironmentSpec | BadInput
    is_report: bool
    is_loose: bool  # a few pins among prose

    @property
    def is_whole(self) -> bool:
        """And not a line or two that someone quotes."""
        spec = self.outcome
        return isinstance(spec, EnvironmentSpec) and (
            spec.is_record or spec.format not in ("requirements.txt", "conda specs")
        )


def find_environment(text: Text, platform: str, choice: Choice) -> EnvironmentSpec:
    numbers = [name for name in choice.names if name.isdigit()]
    inner = Choice([name for name in choice.names if name not in numbers])
    parts = sorted(_parts(text.only(1, len(text.lines)), platform, inner), key=lambda part: part.line)
    choice.was_offered, choice.others = inner.was_offered or not inner.names, inner.others
    if not parts:  # Bare names could be conda's or pip's. Files like that are nearly always pip's.
        return read_requirements(text.only(1, len(text.lines)))
    whole = [part for part in parts if part.is_whole]
    offered = whole or [part for part in parts if isinstance(part.outcome, EnvironmentSpec)] or parts[:1]
    if number := Choice(numbers).one_of(text.label, [str(n + 1) for n in range(len(offered))]):
        offered = [offered[int(number) - 1]]
    elif not _are_one(offered):
        for part in (part for part in offered if part.is_loose):
            raise text.error(part.line, "a package stands outside the code block", "Move it inside, or remove it.")
        choices = ", ".join(f"#{n} for the one on line {part.line}" for n, part in enumerate(offered[:8], 1))
        raise text.error(
            offered[1].line, "a second environment begins here", f"After the file's name, write {choices}."
        )
    specs = []
    for part in sorted(offered, key=lambda part: part.is_report):
        if isinstance(part.outcome, BadInput):
            raise part.outcome
        specs.append(part.outcome)
    spec = reduce(_merged, specs)
    if others := [part.line for part in parts if part not in offered]:
        note = f"{text.label}: read the environment on line {offered[0].line}, and not what is listed on line "
        spec = replace(spec, notes=(*spec.notes, f"{note}{listing(others)}."))
    return spec


def _parts(text: Text, platform: str, choice: Choice) -> Iterator[_Part]:
    def part(own: Text, reader: Reader, is_report: bool = False, is_loose: bool = False) -> _Part:
        try:
            return _Part(own.first, reader(), is_report, is_loose)
        except BadInput as error:
            return _Part(own.first, error, is_report, is_loose)

    # A script's docstring, or a project's description, may hold a fence too.
    signs, fences = text.find(r"# /// script$|\[\[packages?\]\]|\[project\]"), text.find(r"```|~~~")
    is_one = signs and signs[:1] < fences[:1]
    segments = [text] if is_one else text.between_fences()
    for index, segment in enumerate(segments):
        is_prose = len(segments) > 1 and index % 2 == 0
        reader = None if is_prose else document_reader(segment, platform, choice)
        found = part(segment, reader) if reader else None
        # A report's facts can pass for YAML.
        is_read = found and isinstance(found.outcome, EnvironmentSpec) and not is_empty(found.outcome)
        reports = [] if is_read or segment.find(r"dependencies:|package:|environments:|\[\[") else reports_in(segment)
        yield from (part(report, partial(read_report, report), is_report=True) for report in reports)
        if found and not reports:
            yield from (
                [] if len(segments) > 1 and isinstance(found.outcome, EnvironmentSpec) and not is_read else [found]
            )
        elif reports or is_prose:
            rest = segment.without({number for report in reports for number, _ in report.numbered()})
            for run in _runs(rest):
                if reader := listing_reader(run):
                    yield part(run, reader, is_loose=is_prose and not run.find(TABLE_HEADER))
        elif len(segments) == 1 or not segment.find(_CODE):
            for piece in segment.split_at(_second_listings(segment)):
                if (reader := listing_reader(piece)) and (len(segments) == 1 or piece.find(r".*\d")):
                    yield part(piece, reader)


def _runs(text: Text) -> Iterator[Text]:
    """The paragraphs among prose that begin as a listing does."""
    starts, last = text.find(rf"{TABLE_HEADER}|{NAME}==\d\S*$|[a-z][\w.-]*=\d\S*$|[├└]── "), 0
    for start in starts:
        if start > last:
            last = next((n for n in range(start, len(text.lines)) if not text.lines[n]), len(text.lines))
            yield text.only(start, last)


def _second_listings(text: Text) -> list[int]:
    """Where another table begins, or a paragraph that pins the packages of an earlier one anew."""
    starts, seen, paragraph = text.find(TABLE_HEADER)[1:], dict[str, str | None](), 0
    pinned = set(text.find(_PIN))
    for number, line in enumerate(text.lines, 1):
        if not line or line.startswith("#"):
            paragraph = number + 1
        elif number in pinned and (pin := pip_pin(line.strip())):
            if paragraph == number and pin.name in seen:
                starts, seen = [*starts, number], {}
            seen[pin.name] = pin.version
    return sorted(starts)


def _are_one(parts: Sequence[_Part]) -> bool:
    """A report and a listing are of one environment, if they agree."""
    specs = [part.outcome for part in parts if isinstance(part.outcome, EnvironmentSpec)]
    if (
        sum(not part.is_report for part in parts) > 1
        or sum(bool(p.is_report and getattr(p.outcome, "python", "")) for p in parts) > 1
    ):
        return False
    versions = [{pin.name: (pin.version or "").partition("+")[0] for pin in pins_of(spec)} for spec in specs]
    return all(one[name] == other[name] for one, other in combinations(versions, 2) for name in one.keys() & other)


def _merged(listed: EnvironmentSpec, report: EnvironmentSpec) -> EnvironmentSpec:
    """The report adds the Python, and the +cu118 that a listing may lack."""
    has = {"torch" if pin.name == "pytorch" else pin.name: pin for pin in pins_of(listed)}
    pip, conda = list(listed.pip), list(listed.conda)
    for pin in pins_of(report):
        own = has.get("torch" if pin.name == "pytorch" else pin.name)
        if own is None:
            (pip if pin.manager == "pip" else conda).append(pin.text)
        elif own.text in pip and "+" in pin.text:
            pip[pip.index(own.text)] = pin.text
    python, channels = listed.python or report.python, listed.channels or report.channels
    return replace(listed, pip=tuple(pip), conda=tuple(conda), python=python, channels=channels, gpu=report.gpu)


def is_empty(spec: EnvironmentSpec) -> bool:
    return not (spec.conda or spec.has_pip or spec.locked or spec.interpreter or spec.python)
