"""Plans a matrix, and times its cells in rounds beside one reference."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbisect.commands.given import Inputs
from envbisect.commands.matrix.axes import Axis, read_axes
from envbisect.commands.matrix.cells import Cell, Cells, is_version_of
from envbisect.commands.matrix.effects import Effect, effects
from envbisect.errors import BadInput, RunError
from envbisect.experiment.evidence import Evidence, Pair
from envbisect.experiment.sample import Block, Metric, Sample, losses_agree
from envbisect.experiment.statistics import Estimate, Noise
from envbisect.measure import preflight
from envbisect.measure.executor import Conditions
from envbisect.measure.session import Session, open_session
from envbisect.model.cuda_stack import axis_of
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.store.cache import Cache
from envbisect.store.prefix import downloads

CELLS_A_BLOCK = 3  # beside the reference; more would rarely fit on a GPU


@dataclass(frozen=True)
class Options:
    conditions: Conditions
    out: Path = Path("envbisect-out")
    rounds: int = 5
    threshold: float = 1.05
    confidence: float = 0.95
    budget: float | None = None
    fresh: bool = False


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
    options: Options
    notes: Sequence[str] = ()
    reference: Cell | None = None  # None until it is timed
    effects: Sequence[Effect] = field(default_factory=tuple)
    runtime: str = ""
    seconds: float = 0.0

    @property
    def metric(self) -> Metric:
        return self.options.conditions.metric


def plan(base: Path, varied: Sequence[str], options: Options, resolver: Resolver) -> Matrix:
    if resolver.cache.offline:
        raise BadInput("matrix solves each of its cells, which takes the network.", "Leave out --offline.")
    (resolved,) = Inputs([base], resolver, options.conditions.runtime.name).rebuilt()
    axes = read_axes(varied, resolved.lock)
    notes, rows = list(resolved.notes), []
    counted: dict[str, int] = {}
    for cell in Cells(resolved, axes, resolver):
        for obstacle in preflight.obstacles({"it": cell.lock}, options.conditions.device) if cell.lock else ():
            if obstacle.is_fatal and options.conditions.gpu_checks:
                cell = replace(cell, lock=None, reason=obstacle.problem.removesuffix("."))
            else:
                notes.append(f"{cell.name}: {obstacle.problem}")
        before = sum(counted.values())
        counted |= downloads(cell.lock, resolver.cache) if cell.lock else {}
        rows.append(Row(cell, sum(counted.values()) - before))
    return Matrix(resolved, axes, rows, options, notes)


def measure(matrix: Matrix, cache: Cache, progress: Progress) -> Matrix:
    started, options = time.monotonic(), matrix.options
    names = {row.cell.lock: row.cell.name for row in reversed(matrix.rows) if row.cell.lock}
    locks = list(dict.fromkeys(row.cell.lock for row in matrix.rows if row.cell.lock))
    if not locks:
        raise _nothing_ran("can be built", [row.cell for row in matrix.rows])
    evidence = Evidence(matrix.metric)
    with open_session(locks, options.conditions, options.out, options.fresh, cache, progress) as session:
        session.names = {lock.id: names[lock] for lock in locks}
        is_complete = _take_rounds(session, evidence, locks, options.rounds, started + (options.budget or math.inf))
        timed = _Table(matrix, evidence, locks).filled()
        if is_complete and timed.reference is None:
            raise _nothing_ran("ran", [row.cell for row in timed.rows])
        if is_complete:
            session.journal.finish()
    notes = [*timed.notes, *session.executor.runtime.notes]
    notes += [] if is_complete else ["The budget ran out. The same command goes on from here."]
    seconds = time.monotonic() - started + session.replayed_seconds
    return replace(timed, notes=notes, runtime=session.executor.runtime.description, seconds=seconds)


def _nothing_ran(what: str, cells: Sequence[Cell]) -> RunError:
    reasons = "\n".join(f"    {cell.name}: {cell.reason}" for cell in cells[:8])
    return RunError(f"No combination {what}:\n{reasons}", "Choose other values, or mend the base or the benchmark.")


def _usable(evidence: Evidence, locks: Sequence[Lock]) -> list[Lock]:
    """A cell that timed out is not tried again, and cannot be the reference."""
    return [
        lock
        for lock in locks
        if not evidence.is_broken(lock) and all(s.outcome != "timed-out" for s in evidence.samples.get(lock.id, ()))
    ]


def _take_rounds(session: Session, evidence: Evidence, locks: Sequence[Lock], rounds: int, deadline: float) -> bool:
    """Until each cell has met the reference, the first one that runs, `rounds` times. False if time ran out."""
    while usable := _usable(evidence, locks):
        reference, *others = usable
        met = {lock: len(evidence.differences(Pair(reference, lock))) for lock in others}
        done = min(met.values(), default=len(evidence.samples.get(reference.id, ())))
        if done >= rounds:
            break
        chosen = [reference, *[lock for lock in others if met[lock] == done][:CELLS_A_BLOCK]]
        block = Block(tuple(chosen), inspect=not all(map(evidence.is_measured, chosen)), repeats=True)
        left = sum(max(0, rounds - count) for count in met.values()) * (CELLS_A_BLOCK + 1) // CELLS_A_BLOCK
        if (samples := session.take(block, f"Round {done + 1} of {rounds}", left, deadline)) is None:
            return False
        evidence.add(sorted(samples, key=lambda sample: [lock.id for lock in chosen].index(sample.lock)))
    return True


class _Table:
    def __init__(self, matrix: Matrix, evidence: Evidence, locks: Sequence[Lock]) -> None:
        self.matrix, self.evidence = matrix, evidence
        self.reference = next(filter(evidence.is_measured, _usable(evidence, locks)), None)
        self.error_rate = 1 - matrix.options.confidence

    def filled(self) -> Matrix:
        rows = [self._row(row) for row in self.matrix.rows]
        if self.reference is None:
            return replace(self.matrix, rows=rows)
        levels = {
            row.cell.lock: [found.value for found in self.evidence.differences(Pair(self.reference, row.cell.lock))]
            for row in rows
            if row.cell.lock and row.ratio and not row.ratio.at_least
        }
        levels[self.reference] = [0.0] * max(map(len, levels.values()), default=0)
        timed_out = {row.cell.values for row in rows if any(sample.outcome == "timed-out" for sample in row.samples)}
        loaded = frozenset(key for row in rows for sample in row.samples for key in sample.loaded)
        return replace(
            self.matrix,
            rows=rows,
            notes=[*self.matrix.notes, *self._doubts(rows, self.reference)],
            reference=next(row.cell for row in rows if row.cell.lock == self.reference),
            effects=effects(self.matrix.axes, [row.cell for row in rows], levels, timed_out, loaded, self.error_rate),
        )

    def _row(self, row: Row) -> Row:
        lock, evidence = row.cell.lock, self.evidence
        if lock is None:
            return row
        row = replace(row, samples=tuple(evidence.samples.get(lock.id, ())))
        if problem := self._problem(row, lock):
            return replace(row, cell=replace(row.cell, reason=problem))
        if self.reference is None:
            return replace(row, cell=replace(row.cell, reason=row.samples[0].problem))
        if lock == self.reference:
            return replace(row, value=evidence.typical(lock))
        ratio = evidence.compare(Pair(self.reference, lock), self.error_rate, Noise())
        # From the ratio, so that the column of times does not show the machine's drift between blocks.
        direction = -1 if self.matrix.metric.higher_is_better else 1
        value = evidence.typical(self.reference) * ratio.ratio**direction if ratio.pairs else evidence.typical(lock)
        return replace(row, value=value, ratio=ratio if ratio.pairs else None)

    def _problem(self, row: Row, lock: Lock) -> str:
        if not row.samples:
            return "not timed"
        if self.evidence.is_broken(lock):
            return (self.evidence.failures(lock)[0].problem or "it does not give this metric").splitlines()[0]
        if row.cell.forced and not any(axis_of(key) == "cudnn" for key in row.samples[0].loaded):
            return "the swapped cuDNN was not loaded"
        for axis, value in zip(self.matrix.axes, row.cell.values, strict=True):
            for copy in row.samples[0].facts.get("stack", {}).get(axis.kind.removesuffix(" wheel"), ()):
                if copy["version"] and not is_version_of(copy["version"], value):
                    return f"it loaded {axis.title} {copy['version']} from {copy['source']}"
        return ""

    def _doubts(self, rows: Sequence[Row], reference: Lock) -> Iterator[str]:
        loss = self.evidence.samples[reference.id][0].facts.get("loss")
        for row in (row for row in rows if row.value):
            facts = row.samples[0].facts
            if row.samples[0].outcome == "ok" and not losses_agree(facts.get("loss"), loss):
                yield f"{row.cell.name} returns another loss than the reference: it may not be doing the same work."
            if facts.get("shadowed"):
                yield f"{row.cell.name} has its own copy of {facts['shadowed'][0]}, and did not use it."
            if any(sample.facts.get("gpu_state", {}).get("disturbed") for sample in row.samples):
                yield f"{row.cell.name} has samples that were taken while the GPU was throttled or shared."
