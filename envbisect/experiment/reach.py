"""How far each process goes in a search for a failure or a difference. The two ends decide that, once.

A job runs to the interpreter's exit if it soon gets there. Otherwise it takes some steps, leaves its loops, and does
what comes after them. That is a shortcut, so it is only taken if old comes through it. So is running only the tests
that fail.
"""

import typing
from collections.abc import Sequence
from dataclasses import replace

from envbisect.experiment.driver import Steps
from envbisect.experiment.failures import Failures
from envbisect.experiment.protocol import Protocol, Untimed
from envbisect.experiment.sample import Sample, Seen
from envbisect.experiment.symptom import Symptom

TO_FINISH = 4  # times --watch, that a script is given to end. Also times what old took, that any other lock is given.
LEAST_STEPS, COMPARED_STEPS = 5, 100
LONG_RUN = 10.0  # seconds, from which a shorter way to the same failure is worth a try


class Run(typing.Protocol):
    def __call__(self, protocol: Untimed, only_old: bool = False, limit: float | None = None) -> Steps[list[Sample]]:
        """One process of each end. `limit` is shorter than the workload's timeout."""


Chosen = tuple[Untimed, Sequence[Sample]]  # with those samples so far that count under it


def choose_reach(symptom: Symptom, watch: float, run: Run) -> Steps[Chosen]:
    plain, ends = yield from _plainly(Untimed(symptom.steps, 0 if symptom.steps else watch), run)
    old, new = ends
    if symptom.find == "failure" and (alone := (yield from _with_the_failing_tests(symptom, plain, ends, run))):
        return alone
    if not old.seen.all_steps or (old.seen.stepping and old.seen.stepping.is_whole):
        return plain, ends
    if symptom.files and all(map(_was_stopped, ends)):  # they may have failed only by not writing those yet
        return (yield from _for_a_long_job(symptom, plain, ends, watch, run))
    if old.outcome != "ok" or (new.outcome != "ok" and symptom.find == "difference"):
        return plain, ends
    reading = Failures([old], [new], [], symptom.pattern)
    has_failed = new.outcome != "ok" or reading.is_bad(new)
    if has_failed and not symptom.steps and old.metrics["step"] > LONG_RUN:
        short = _leaving(replace(plain, steps=LEAST_STEPS, seconds=0), old)
        tried = yield from run(short, limit=TO_FINISH * watch)
        if tried[0].outcome == "ok" and reading.shown(tried[1]) == reading.shown(new) != reading.shown(tried[0]):
            return short, tried
    if old.seen.has_ended and not symptom.steps:
        whole = replace(plain, seconds=0, within=round(TO_FINISH * old.metrics["step"], 1))
        return whole, (yield from run(whole)) if new.seen.is_cut and not has_failed else ends
    if has_failed:
        steps = new.seen.all_steps or 0
        far_enough = replace(plain, steps=steps if new.seen.is_cut else 2 * steps + LEAST_STEPS, seconds=0)
        return far_enough if old.seen.is_cut else plain, ends
    return (yield from _for_a_long_job(symptom, plain, ends, watch, run))


def _plainly(plain: Untimed, run: Run) -> Steps[Chosen]:
    """To the exit, unless old cannot get through that. A benchmark may never stop a thread of its own."""
    old, new = yield from run(plain)
    if old.seen.failed_at_exit and old.outcome != "timed-out":  # perhaps by chance
        (old,) = yield from run(plain, only_old=True)
    if not old.seen.failed_at_exit:
        return plain, (old, new)
    killed = replace(plain, ending="kill")
    return killed, (yield from run(killed))


def _with_the_failing_tests(symptom: Symptom, plain: Untimed, ends: Sequence[Sample], run: Run) -> Steps[Chosen | None]:
    """If they fail alone too. Where pytest fails before its first test, any one will do."""
    old, new = ends
    whole = Failures([old], [new], [], symptom.pattern)
    passed = [name for name, outcome in old.seen.tests.items() if outcome == "passed"]
    tests = [f.name for f in whole.sought if f.name in new.seen.tests] if new.seen.tests else passed[:1]
    if not (whole.sought and 0 < len(tests) < len(old.seen.tests) and whole.is_testable(old)):
        return None
    tried = yield from run(alone := replace(plain, tests=tuple(tests)))
    part = Failures(tried[:1], tried[1:], [], symptom.pattern)
    is_alike = all(any(map(failure.is_like, whole.sought)) for failure in part.sought)
    return (alone, tried) if part.sought and is_alike and part.is_testable(tried[0]) else None


def _for_a_long_job(symptom: Symptom, plain: Untimed, ends: Sequence[Sample], watch: float, run: Run) -> Steps[Chosen]:
    """Both ends have taken their steps without a failure."""
    old, chosen = ends[0], plain
    if any(sample.seen.is_cut for sample in ends) and (old.seen.stepping or symptom.find == "difference"):
        taken = min(sample.seen.all_steps or 1 for sample in ends)
        most = COMPARED_STEPS if symptom.find == "difference" else round(taken * watch / old.metrics["step"])
        chosen = replace(plain, steps=min(taken, max(LEAST_STEPS, most)), seconds=0)
    if (leaving := _leaving(chosen, old)) != chosen and not old.seen.has_ended:
        (tried,) = yield from run(leaving, only_old=True, limit=TO_FINISH * watch)
        chosen = leaving if tried.outcome == "ok" else chosen
    return chosen, ends if chosen == plain else (yield from run(chosen))


def _was_stopped(sample: Sample) -> bool:
    """Only a probe that has taken its steps tells its Python."""
    return bool(sample.seen.python and sample.seen.stepping and not sample.seen.has_ended)


def _leaving(protocol: Untimed, old: Sample) -> Untimed:
    can_leave = protocol.ending == "exit" and old.seen.stepping and old.seen.stepping.within
    return replace(protocol, ending="leave") if can_leave else protocol


def left_early(protocol: Protocol) -> str:
    if not (isinstance(protocol, Untimed) and protocol.ending == "leave"):
        return ""
    return f"Each run left its loop after {protocol.steps:,} steps, and went on from there; --steps sets more."


def how_far(protocol: Protocol, last: Seen) -> str:
    """What an all-clear has to say of it. Nothing, if each process did all that the user's own would."""
    sentences = []
    if last.all_steps and not last.has_ended:
        unseen = ", so what comes after them never ran" if last.stepping else ""
        ended = f"Each was ended after {last.all_steps:,} steps or so{unseen}; --steps sets more."
        sentences.append(left_early(protocol) or ended)
    if isinstance(protocol, Untimed) and protocol.ending == "kill":
        sentences.append("The interpreter's exit was left out, since old fails there.")
    return " ".join(sentences)
