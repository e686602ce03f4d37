"""Why the samples may not mean what they seem to. Every command reads this one list, and so does every report."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from envbisect.errors import listing, quoted
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.evidence import Pair
from envbisect.experiment.metric import PHASE, Metric
from envbisect.experiment.other_metrics import NOTABLE_LEAK, also_worse, leaked
from envbisect.experiment.outputs import Outputs
from envbisect.experiment.references import References
from envbisect.experiment.sample import Sample, losses_agree
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.traces import Watch
from envbisect.model.changes import changes_between
from envbisect.model.loaded_stack import cudnn_faults
from envbisect.model.lock import Lock

# A warm-up is mentioned when it is this much longer.
NOTABLE_SECONDS = 0.5
NOTABLE_SHARE = 0.1

Labels = Mapping[Lock, str]
# The short answer has only what may change what its reader does. The reports have all.
Shown = Literal["first", "always", "without a culprit", "in the details"]


@dataclass(frozen=True)
class Doubt:
    text: str
    # An all-clear is "no slowdown", a pass, or "no difference". One that rules out anything is said first.
    rules_out: Literal["nothing", "an all-clear", "any verdict"] = "nothing"
    find: str = ""  # the symptom that it tells of, which can be bisected itself
    shown: Shown = "always"  # unless it is grave
    metric: str = ""  # likewise, a figure that can be bisected

    @property
    def is_grave(self) -> bool:
        return self.rules_out != "nothing"

    @property
    def rank(self) -> int:
        return ("any verdict", "an all-clear", "nothing").index(self.rules_out)


def notes(texts: Iterable[str], shown: Shown = "always") -> list[Doubt]:
    return [Doubt(text, shown=shown) for text in texts]


def doubts_about(comparer: Comparer, labels: Labels) -> list[Doubt]:
    """Each lock of `labels` is compared with the first. The gravest come first."""
    evidence = comparer.evidence
    locks = [lock for lock in labels if evidence.is_measured(lock) and not evidence.is_broken(lock)]
    found = [doubt for lock in locks for doubt in _about_one(comparer, lock, labels)]
    found += _about_crashes(comparer, locks, labels)
    if isinstance(comparer, Sorting):
        found += _about_the_symptom(comparer)
    for pair in (Pair(locks[0], other) for other in locks[1:] if comparer.is_timed):
        found += _about_what_ran(comparer, pair, labels)
        found += _about_long_runs(comparer, pair, labels)
        found += _about_other_metrics(comparer, pair, labels)
        found += _about_files(comparer, pair, labels)
    found += [
        *_about_the_script(comparer),
        *_about_links(comparer),
        *_about_the_calibration(comparer),
        *_about_the_gpu(comparer),
    ]
    return sorted(dict.fromkeys(found), key=lambda doubt: doubt.rank)


def rules_out(doubts: Iterable[Doubt], is_all_clear: bool) -> bool:
    """The one rule for whether a verdict falls."""
    return any(doubt.rules_out == "any verdict" or (is_all_clear and doubt.is_grave) for doubt in doubts)


def is_pointless(comparer: Comparer, locks: Sequence[Lock]) -> bool:
    """Whether no further sample could lead to a verdict."""
    return rules_out(doubts_about(comparer, dict.fromkeys(locks, "")), is_all_clear=False)


def _about_one(comparer: Comparer, lock: Lock, labels: Labels) -> Iterator[Doubt]:
    first, label, metric = comparer.evidence.first(lock), labels[lock], comparer.criterion.metric
    if first.outcome == "timed-out" and comparer.is_timed:
        where = f", though the time may have gone elsewhere than to {metric.name.removeprefix(PHASE)}"
        unsure = where * metric.name.startswith(PHASE)
        yield Doubt(f"In {label}, {first.problem}. It is at least this slow{unsure}; --timeout raises the limit.")
    if outside := first.seen.shadowed:
        yield Doubt(f"{label} has its own copy of these, but they were loaded from elsewhere: {listing(outside, 3)}.")
    if any(sample.seen.short_of_memory == "refused" for sample in comparer.evidence.samples[lock.id]):
        yield Doubt(
            f"{label} ran short of GPU memory even alone, so cuDNN may have taken slower algorithms. Free the GPU's "
            "memory, or give the workload a smaller batch.",
            "an all-clear",
        )
    if fitted := first.seen.fitted:
        yield Doubt(
            f"To suit the GPU, the benchmark ran with {listing(map('='.join, fitted.items()))}.", shown="in the details"
        )
    if python := first.seen.foreign_python:
        # Variables reach any Python.
        only_variables = all(key.manager == "variable" for other in labels for key in changes_between(lock, other))
        yield Doubt(
            f"The command ran {_short(python)}, which is no part of {label}: it may not have used it. Write the "
            "command so that it runs plain 'python', as in 'python -m pytest', with no 'uv run', 'poetry run' or "
            "virtualenv in front.",
            "an all-clear" if only_variables else "any verdict",
        )
    timed = comparer.evidence.timed(lock, comparer.protocol)
    if sum(sample.seen.settled is False for sample in timed) > len(timed) / 2:
        yield Doubt(f"In {label} the step time was still changing when warm-up ended.", shown="without a culprit")
    yield from notes(cudnn_faults(label, lock, first.seen.stack, first.seen.cudnn_error))


def _about_crashes(comparer: Comparer, locks: Sequence[Lock], labels: Labels) -> Iterator[Doubt]:
    evidence = comparer.evidence

    for lock in filter(evidence.failures, locks):
        # Only the reference's own crashes can excuse as many.
        failures, excused = evidence.failures(lock), 2 * len(evidence.failures(locks[0])) * (len(locks) > 1)
        is_worse = len(failures) > excused + bool(excused)
        yield Doubt(
            f"{len(failures)} of {len(evidence.attempts(lock))} processes of {labels[lock]} failed: {_why(failures)}",
            "an all-clear" if is_worse else "nothing",
            "failure" * (is_worse and comparer.is_timed),
            "without a culprit",
        )
    others = (lock for lock in comparer.locks.values() if lock not in labels and not evidence.is_broken(lock))
    if forgiven := [sample for lock in others for sample in evidence.failures(lock)]:
        yield Doubt(
            f"In environments that otherwise ran, {len(forgiven)} process(es) failed: {_why(forgiven)}",
            shown="in the details",
        )
    if crowded := evidence.crowded_out:
        yield Doubt(
            f"{len(crowded)} processes failed only beside others, so each then ran alone: {_why(crowded)}",
            shown="in the details",
        )


def _about_what_ran(comparer: Comparer, pair: Pair, labels: Labels) -> Iterator[Doubt]:
    (old, new), (before, after) = map(labels.__getitem__, pair), (comparer.evidence.first(lock).seen for lock in pair)
    if before.python and after.python and not losses_agree(before.loss, after.loss):
        yield Doubt(
            f"The first step returned {shown_loss(before.loss)} in {old} and {shown_loss(after.loss)} in {new}: "
            "the two sides may not be doing the same work.",
            find="difference",
        )
    elif step := divergence(comparer, pair):
        yield Doubt(
            f"Step {step:,} returned a finite number in {old} and none in {new}: the two do not do the same work.",
            "an all-clear",
            "difference",
        )
    if before.threads and after.threads and before.threads != after.threads:
        yield Doubt(
            f"torch uses {before.threads} thread(s) in {old} and {after.threads} in {new}.", shown="without a culprit"
        )
    if before.unit is not None and after.unit is not None and before.unit != after.unit:
        yield Doubt(
            f"The printed number is followed by '{before.unit}' in {old} and by '{after.unit}' in {new}, so the two "
            "may be in different units. Print it in one unit, or put what follows it into the pattern.",
            "any verdict",
        )


def shown_loss(loss: float | None) -> str:
    return "no finite number" if loss is None else f"{loss:.6g}"


def diverged_at(comparer: Comparer, lock: Lock) -> int | None:
    return min(filter(None, (sample.seen.diverged_at for sample in comparer.evidence.samples[lock.id])), default=None)


def divergence(comparer: Comparer, pair: Pair) -> int | None:
    """The step at which the slow side's loss stops being finite, if the fast side's stays so well beyond it."""
    step, own = diverged_at(comparer, pair.slow), diverged_at(comparer, pair.fast)
    reached = max(sample.seen.finite_at or 0 for sample in comparer.evidence.samples[pair.fast.id])
    return step if step and reached >= (2 * step - 1 if own else step) else None


def _about_long_runs(comparer: Comparer, pair: Pair, labels: Labels) -> Iterator[Doubt]:
    references = References(comparer.evidence, comparer.criterion, pair)
    for old, new in references.samples:
        if new.outcome != "ok" and (old.outcome == "ok" or old.steps > 2 * new.steps):
            # It may only be faster, and so have reached the end of its data.
            text = f"Left to run, {labels[pair.slow]} failed after {new.steps + 1:,} step(s): {_why([new])}"
            yield Doubt(text, "an all-clear", "failure") if new.steps < old.steps else Doubt(text)
            break
        if old.outcome != "ok":
            yield Doubt(f"Left to run, {labels[pair.fast]} failed after {old.steps + 1:,} step(s): {_why([old])}")
            break
    if (lengths := references.unequal_passes) and not references.may_finish:
        yield Doubt(
            f"The loop has {lengths[0]:,} passes in {labels[pair.fast]} and {lengths[1]:,} in {labels[pair.slow]}, so "
            "only whole runs compare. Raise --watch to let it end, give it less work, or use --command.",
            "any verdict",
        )
    for old, new in references.samples[:1] if references.some_ended else ():
        is_training = old.seen.stepping and old.seen.stepping.kind == "optimizer"
        if is_training and old.seen.has_ended and new.seen.has_ended and new.steps < old.steps:
            yield Doubt(
                f"{labels[pair.slow]} ends after {new.steps + 1:,} updates, and {labels[pair.fast]} after "
                f"{old.steps + 1:,}. To compare the time of one update: --metric step",
                "an all-clear",
            )
    if references.have_failed and not references.all:
        yield Doubt("The timing could not be checked, because no uninterrupted run got going.", "an all-clear")
    if references.full:
        yield from _about_warming_and_leaking(comparer, references.full, labels[pair.slow])


def _about_warming_and_leaking(comparer: Comparer, runs: Sequence[Watch], label: str) -> Iterator[Doubt]:
    # The machine's drift can make a part of one run slower, but hardly in each.
    lost = min(run.traces[1].warm_up[1] - run.traces[0].warm_up[1] for run in runs)
    if lost > NOTABLE_SECONDS and (runs[1:] or comparer.calibration.why):
        yield Doubt(
            f"{label} has a longer warm-up: its early steps take {Metric().show(lost)} more in all.",
            shown="without a culprit",
        )
    before, after = (leaked(runs[0], side, "memory") for side in (0, 1))
    if comparer.criterion.metric.unit != "bytes" and after > NOTABLE_LEAK + 2 * before:
        grown = f"{Metric('memory').show(after)} in {runs[0].late.steps:,} steps"
        yield Doubt(
            f"The memory of {label} keeps growing, by {grown}. To bisect that: --metric memory", metric="memory"
        )


def _about_the_calibration(comparer: Comparer) -> Iterator[Doubt]:
    if (calibration := comparer.calibration).why:
        yield Doubt(f"{calibration.why} So each process was timed {calibration.description}.", shown="in the details")


def _about_other_metrics(comparer: Comparer, pair: Pair, labels: Labels) -> Iterator[Doubt]:
    for worse in also_worse(comparer, pair):
        figures = " -> ".join(map(worse.metric.show, (worse.before, worse.after)))
        where = f" in {labels[pair.slow]}" * (len(labels) > 2)
        text = f"{worse.title} got worse{where}, {figures}. To bisect that: {worse.flag}"
        yield Doubt(
            text,
            "any verdict" if worse.takes_over else "an all-clear" if worse.is_the_work else "nothing",
            shown="without a culprit",
            metric=worse.flag.removeprefix("--metric "),
        )


def _about_the_symptom(comparer: Sorting) -> Iterator[Doubt]:
    reading = comparer.evidence.reading
    if isinstance(reading, Outputs) and (others := reading.left_over(comparer.evidence.all_attempts)):
        yield Doubt(
            f"Something else changes {listing(others, 3)}, and was not followed. To bisect a file: --compare FILE"
        )
    if reading.sought or not all(comparer.evidence.tally(lock).runs for lock in comparer.ends):
        return
    if isinstance(reading, Outputs):
        yield from _about_outputs(reading)
    else:
        yield from (Doubt(text, "an all-clear") for text in reading.reservations())


def _about_outputs(outputs: Outputs) -> Iterator[Doubt]:
    if lines := outputs.lines_of(outputs.unsure):
        yield Doubt(
            f"These may differ, and could not be compared closely: {listing(map(quoted, lines), 3)}. Print the result "
            "that matters on a line of its own, with its random numbers seeded. If the order of lines matters, "
            "name their file with --compare.",
            "an all-clear",
        )
    if not outputs.has_steady_words:
        yield Doubt(
            "The workload puts out nothing that repeats, so there is nothing to compare. Print its results, write them "
            "to a file or return them from the step; and seed its random numbers.",
            "any verdict",
        )
    for places, why in (
        (outputs.varying, "These vary between runs of old, so only their steady parts and far larger changes count"),
        (outputs.excused, "These differ, and are a package's version or move with the clock"),
        (outputs.mentioned, "Only one side has these warnings, log lines or files, or has them in this order"),
    ):
        if lines := outputs.lines_of(places):
            yield Doubt(f"{why}: {listing(map(quoted, lines), 3)}.", shown="without a culprit")


def _about_the_script(comparer: Comparer) -> Iterator[Doubt]:
    if not (stepping := comparer.evidence.stepping):
        return
    if stepping.left_out:
        yield Doubt(
            f"The notebook's line {quoted(stepping.left_out)} was not run. Give that program as --script.",
            "an all-clear",
        )
    if stepping.paces_itself and stepping.is_whole and comparer.is_timed:
        yield Doubt(
            f"The script repeats its work for a fixed time ({stepping.paces_itself}), so a run takes as long however "
            "slow that work is. Time the work itself with --stmt and --setup.",
            "an all-clear",
        )


def _about_files(comparer: Comparer, pair: Pair, labels: Labels) -> Iterator[Doubt]:
    """How a timing in a view may differ from one on the real files."""
    old, new = (comparer.evidence.timed(lock, comparer.protocol) for lock in pair)
    before, after = ({folder for sample in side for folder in sample.seen.cached} for side in (old, new))
    if only := sorted(after - before):
        yield Doubt(
            f"Only {labels[pair.slow]} wrote to {listing(only, 3)}, and each of its processes started without that. If "
            "it is a cache that a first run fills, run the workload once in that environment, and then this again."
        )
    shares = [(sample.seen.held or 0) / sample.seconds for sample in (*old, *new) if sample.seconds]
    if shares and median(shares) > NOTABLE_SHARE:
        yield Doubt(
            f"The workload changes files so often that guarding them took {median(shares):.0%} of its time, which "
            "blurs the ratio. In a container, or with --writable / on a copy of the files, nothing is added."
        )


def _about_links(comparer: Comparer) -> Iterator[Doubt]:
    links = (link for block in comparer.evidence.blocks for sample in block for link in sample.seen.links)
    if link := next(links, None):
        yield Doubt(
            f"Large files or folders, such as {_short(link)}, were links in the private copy. A workload that passes "
            "over links, as 'find -type f' does, has not read them.",
            shown="without a culprit",
        )


def _about_the_gpu(comparer: Comparer) -> Iterator[Doubt]:
    states = [sample.seen.gpu_state for block in comparer.evidence.blocks for sample in block]
    if disturbed := [state["disturbed"] for state in states if state and state["disturbed"]]:
        causes = listing(sorted({cause for causes in disturbed for cause in causes}))
        yield Doubt(f"{len(disturbed)} of {len(states)} samples were kept although the GPU was disturbed ({causes}).")


def _why(failures: Sequence[Sample]) -> str:
    return (failures[0].problem or "no result").splitlines()[0].rstrip(".") + "."


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + "/")
