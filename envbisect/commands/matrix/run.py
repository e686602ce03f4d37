"""Plans a matrix, and times its cells in rounds beside one reference."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from envbisect.commands.gaps import missing_sources
from envbisect.commands.given import Inputs
from envbisect.commands.matrix.axes import Axis, read_axes
from envbisect.commands.matrix.cells import Cell, Cells, is_version_of
from envbisect.commands.matrix.effects import Effect, effects
from envbisect.commands.options import RunOptions
from envbisect.errors import BadInput, OutOfTime, RunError
from envbisect.experiment.doubts import Doubt, doubts_about, is_pointless, notes
from envbisect.experiment.driver import Budget, Steps, drive
from envbisect.experiment.evidence import Evidence, Pair, interval_of
from envbisect.experiment.metric import Metric
from envbisect.experiment.references import Covered, Watched
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import Estimate, Noise
from envbisect.experiment.timing import Timing
from envbisect.measure import preflight
from envbisect.model.cuda_stack import axis_of
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.store.cache import Cache
from envbisect.store.prefix import downloads

CELLS_A_BLOCK = 3  # beside the reference; more would rarely fit on a GPU
_OUT_OF_TIME = Doubt("The budget ran out. The same command goes on from here.", "an all-clear")


@dataclass(frozen=True)
class Row:
    cell: Cell
    download: int = 0  # bytes, beyond the cache and the rows before it
    value: float | None = None
    ratio: Estimate | None = None  # to the reference
    samples: Sequence[Sample] = ()


@dataclass(frozen=True)
class Matrix:
    base: Resolved
    axes: Sequence[Axis]
    rows: Sequence[Row]
    options: RunOptions
    doubts: Sequence[Doubt] = ()  # the gravest first
    reference: Cell | None = None  # None until it is timed
    effects: Sequence[Effect] = field(default_factory=tuple)
    runtime: str = ""
    seconds: float = 0.0
    watched: Watched | None = None  # the least of any cell
    covered: Covered = field(default_factory=Covered)

    @property
    def metric(self) -> Metric:
        return self.options.conditions.metric


def plan(base: Path, varied: Sequence[str], options: RunOptions, resolver: Resolver) -> Matrix:
    if resolver.cache.offline:
        raise BadInput("matrix solves each of its cells, which takes the network.", "Leave out --offline.")
    (resolved,) = Inputs([base], resolver, options.conditions.runtime.name).rebuilt()
    axes = read_axes(varied, resolved.lock)
    remarks, rows = list(resolved.notes), []
    counted: dict[str, int] = {}
    device, checks = options.conditions.device, options.conditions.gpu_checks
    for cell in Cells(resolved, axes, resolver):
        for obstacle in preflight.obstacles({"it": cell.lock}, device, checks) if cell.lock else ():
            if obstacle.is_fatal:
                cell = replace(cell, lock=None, reason=obstacle.problem.removesuffix("."))
            else:
                remarks.append(f"{cell.name}: {obstacle.problem}")
        before = sum(counted.values())
        counted |= downloads(cell.lock, resolver.cache) if cell.lock else {}
        rows.append(Row(cell, sum(counted.values()) - before))
    return Matrix(
        resolved,
        axes,
        rows,
        options,
        [*missing_sources(resolved), *notes(r for r in remarks if r not in resolved.missing)],
    )


def measure(matrix: Matrix, rounds: int, cache: Cache, progress: Progress) -> Matrix:
    options, budget = matrix.options, Budget(matrix.options.budget)
    names = {row.cell.lock: row.cell.name for row in reversed(matrix.rows) if row.cell.lock}
    locks = list(dict.fromkeys(row.cell.lock for row in matrix.rows if row.cell.lock))
    if not locks:
        raise _nothing_ran("can be built", [row.cell for row in matrix.rows])
    comparer, is_complete = Timing(options.criterion, names.__getitem__), False
    with options.session(locks, budget, cache, progress) as session:
        session.names = {lock.id: names[lock] for lock in locks}
        with suppress(OutOfTime):
            drive(_time_cells(comparer, locks, rounds), session)
            is_complete = True
        unfinished = [] if is_complete else [_OUT_OF_TIME]
        doubts = [*session.doubts, *session.departures, *unfinished]
        timed = _Table(matrix, comparer, {lock: names[lock] for lock in locks}).filled(doubts)
        if is_complete and timed.reference is None:
            raise _nothing_ran("ran", [row.cell for row in timed.rows])
        if is_complete:
            session.journal.finish()
    seconds = budget.spent + session.replayed_seconds
    return replace(timed, runtime=session.executor.runtime.description, seconds=seconds)


def _nothing_ran(what: str, cells: Sequence[Cell]) -> RunError:
    reasons = "\n".join(f"    {cell.name}: {cell.reason}" for cell in cells[:8])
    return RunError(f"No combination {what}:\n{reasons}", "Choose other values, or mend the base or the benchmark.")


def _usable(evidence: Evidence, locks: Sequence[Lock]) -> list[Lock]:
    """A cell that timed out is not tried again, and cannot be the reference."""
    return [
        lock
        for lock in locks
        if not evidence.is_broken(lock) and all(s.outcome != "timed-out" for s in evidence.attempts(lock))
    ]


def _time_cells(comparer: Timing, locks: Sequence[Lock], rounds: int) -> Steps[None]:
    comparer.begin("ends", f"Round 1 of {rounds}")
    for start in range(0, len(locks), CELLS_A_BLOCK + 1):  # only a cell that runs tells how to time them
        yield from comparer.meet(some := locks[start : start + CELLS_A_BLOCK + 1])
        if usable := _usable(comparer.evidence, some):
            break
    first = [Pair(usable[0], lock) for lock in usable[1:]]
    yield from comparer.settle(first, partial(_take_rounds, comparer, locks, rounds))


def _take_rounds(comparer: Timing, locks: Sequence[Lock], rounds: int) -> Steps[list[Pair]]:
    """Until each cell has met the reference, the first one that runs, `rounds` times. Returns those pairs."""
    evidence = comparer.evidence
    while (usable := _usable(evidence, locks)) and not is_pointless(comparer, usable):
        reference, *others = usable
        met = {lock: len(comparer.differences(Pair(reference, lock))) for lock in others}
        done = min(met.values(), default=len(evidence.timed(reference, comparer.protocol)))
        if done >= rounds:
            return [Pair(reference, lock) for lock in others]
        due = [lock for lock in others if met[lock] == done]
        chosen, *ahead = [[reference, *due[n : n + CELLS_A_BLOCK]] for n in range(0, len(due) or 1, CELLS_A_BLOCK)]
        comparer.begin("ends", f"Round {done + 1} of {rounds}")
        comparer.blocks_left = 1 + len(ahead) + (rounds - done - 1) * math.ceil(len(others) / CELLS_A_BLOCK)
        yield from comparer.run(chosen, not all(map(evidence.is_measured, chosen)), repeats=True, ahead=ahead)
    return []


class _Table:
    def __init__(self, matrix: Matrix, comparer: Timing, names: Mapping[Lock, str]) -> None:
        self.matrix, self.comparer, self.evidence, self.names = matrix, comparer, comparer.evidence, names
        self.reference = next(filter(self.evidence.is_measured, _usable(self.evidence, list(names))), None)

    def filled(self, more: Sequence[Doubt]) -> Matrix:
        matrix, comparer, reference = self.matrix, self.comparer, self.reference
        rows = [self._row(row) for row in matrix.rows]
        if reference is None:
            return replace(matrix, rows=rows, doubts=[*more, *matrix.doubts])
        levels = {
            row.cell.lock: [found.value for found in comparer.differences(Pair(reference, row.cell.lock))]
            for row in rows
            if row.cell.lock and row.ratio and not row.ratio.at_least
        }
        seen = [comparer.watched([reference, lock]) for lock in levels]
        levels[reference] = [0.0] * max(map(len, levels.values()), default=0)
        timed_out = {row.cell.values for row in rows if any(sample.outcome == "timed-out" for sample in row.samples)}
        loaded = frozenset(key for row in rows for sample in row.samples for key in sample.loaded)
        own = doubts_about(comparer, {reference: self.names[reference], **self.names})
        doubts = sorted([*matrix.doubts, *own, *more], key=lambda doubt: doubt.rank)
        found = effects(matrix.axes, [row.cell for row in rows], levels, timed_out, loaded, comparer.criterion)
        return replace(
            matrix,
            rows=rows,
            doubts=doubts,
            reference=next(row.cell for row in rows if row.cell.lock == reference),
            effects=[effect.doubted(doubts) for effect in found],
            covered=comparer.references([reference]).covered,
            watched=min(filter(None, seen), key=lambda least: least.seconds) if seen and all(seen) else None,
        )

    def _row(self, row: Row) -> Row:
        lock, comparer, metric = row.cell.lock, self.comparer, self.matrix.metric
        if lock is None:
            return row
        first = [self.evidence.first(lock)] if self.evidence.is_measured(lock) else []
        row = replace(row, samples=(*first, *(s for s in self.evidence.attempts(lock) if s is not first[0])))
        if problem := self._problem(row, lock):
            return replace(row, cell=replace(row.cell, reason=problem))
        if self.reference is None:
            return replace(row, cell=replace(row.cell, reason=row.samples[0].problem))
        base, met = comparer.typical(self.reference), comparer.differences(Pair(self.reference, lock))
        if row.samples[0].outcome == "timed-out":  # it was not tried again
            met = self.evidence.differences(Pair(self.reference, lock), row.samples[0].protocol)
        elif not comparer.typical(lock):
            return replace(row, cell=replace(row.cell, reason="not timed"))
        if not (base and met):
            return replace(row, value=comparer.typical(lock) or metric.value(row.samples[0]))
        ratio = interval_of(met, 1 - comparer.criterion.confidence, Noise())
        # From the ratio, so that the column of times does not show the machine's drift between blocks.
        return replace(row, value=base * ratio.ratio**metric.sign, ratio=ratio)

    def _problem(self, row: Row, lock: Lock) -> str:
        if not row.samples:
            return "not timed"
        if self.evidence.is_broken(lock):
            return (self.evidence.failures(lock)[0].problem or "it does not give this metric").splitlines()[0]
        if row.cell.forced and not any(axis_of(key) == "cudnn" for key in row.samples[0].loaded):
            return "the swapped cuDNN was not loaded"
        for axis, value in zip(self.matrix.axes, row.cell.values, strict=True):
            for copy in (row.samples[0].seen.stack or {}).get(axis.kind.removesuffix(" wheel"), ()):
                if copy["version"] and not is_version_of(copy["version"], value):
                    return f"it loaded {axis.title} {copy['version']} from {copy['source']}"
        return ""
