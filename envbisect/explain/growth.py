"""Two profiles side by side, ranked by the time that was added."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from envbisect.explain.operators import Operators, Spent, Work
from envbisect.explain.profile import Line, Profile

_NAMED_SHARE = 0.1  # of a piece of work; an operator with less is not listed


@dataclass(frozen=True)
class Growth:
    """In seconds a step."""

    name: str
    old: float
    new: float
    old_operators: Sequence[str] = ()  # that do the work, longest first
    new_operators: Sequence[str] = ()
    line: str = ""


def ranked(old: Mapping[str, float], new: Mapping[str, float], steps: tuple[float, float]) -> list[Growth]:
    """The amounts are fractions of `steps`."""
    rows = (Growth(name, old.get(name, 0) * steps[0], new.get(name, 0) * steps[1]) for name in {**old, **new})
    return sorted(rows, key=lambda row: row.old - row.new)


def by_line(old: Profile, new: Profile, steps: tuple[float, float]) -> list[Growth]:
    """Each is named by its code."""
    codes = {line.place: line.code for line in (*old.lines, *new.lines)}
    before, after = ({line.place: share for line, share in side.lines.items()} for side in (old, new))
    return [replace(row, name=codes[row.name], line=row.name) for row in ranked(before, after, steps)]


def by_operator(old: Profile, new: Profile, steps: tuple[float, float], backward: Sequence[float] = ()) -> list[Growth]:
    """`steps` are the step times as they were compared, and `backward` that phase's, if there is one. A profiler slows
    the host, and one process has its own luck, so the host's times are only taken as shares of those. The GPU's are
    taken as they are, if it is there that the time grew."""
    if not (old.operators.by_work and new.operators.by_work):
        return []
    added = new.operators.total(on_device=True) - old.operators.total(on_device=True)
    on_device = added > 0 and added >= (steps[1] - steps[0]) / 2
    scales = [
        {False: 1.0, True: 1.0}
        if on_device
        else _scales(side.operators, steps[index], backward[index] if backward else 0)
        for index, side in enumerate((old, new))
    ]
    rows = []
    for work, tables in _matched(old.operators.by_work, new.operators.by_work).items():
        seconds = [sum(spent.seconds(on_device) for spent in table) for table in tables]
        before, after = (amount * scale[work.is_backward] for amount, scale in zip(seconds, scales, strict=True))
        names = [_longest(table, on_device) for table in tables]
        node = max(tables[1], key=lambda spent: spent.seconds(on_device)).node if tables[1] else ""
        title = work.name + (", backward" if work.is_backward and "Backward" not in work.name else "")
        line = new.line_of(node) if node else Line()
        rows.append(Growth(title, before, after, names[0], names[1], line.place))
    if not on_device:
        rest = steps[0] - sum(row.old for row in rows), steps[1] - sum(row.new for row in rows)
        rows.append(Growth("outside torch's operators", max(0, rest[0]), max(0, rest[1])))
    return sorted(rows, key=lambda row: row.old - row.new)


def _scales(operators: Operators, step: float, backward: float) -> dict[bool, float]:
    """For the rest of a step, and for its backward pass."""
    scale = operators.host_scale(step)
    tables = (table for work, table in operators.by_work.items() if work.is_backward)
    profiled = scale * sum(spent.host for table in tables for spent in table.values())
    if not (0 < backward < step and 0 < profiled < step):
        return {False: scale, True: scale}
    return {False: scale * (step - backward) / (step - profiled), True: scale * backward / profiled}


def _matched(*sides: Mapping[Work, Mapping[str, Spent]]) -> dict[Work, tuple[list[Spent], list[Spent]]]:
    """Where each side has work that the other lacks, one may stand for the other, so they make one row."""
    alone = [{work for work in side if work not in other} for side, other in zip(sides, sides[::-1], strict=True)]
    passes = set.intersection(*({work.is_backward for work in works} for works in alone))
    matched: defaultdict[Work, tuple[list[Spent], list[Spent]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate(sides):
        for work, table in side.items():
            is_merged = work in alone[index] and work.is_backward in passes
            matched[Work("calls that differ", work.is_backward) if is_merged else work][index].extend(table.values())
    return matched


def _longest(table: Sequence[Spent], on_device: bool) -> list[str]:
    least = _NAMED_SHARE * sum(spent.seconds(on_device) for spent in table)
    ordered = sorted(table, key=lambda spent: -spent.seconds(on_device))
    return list(dict.fromkeys(spent.name for spent in ordered if spent.seconds(on_device) > least))[:3]
