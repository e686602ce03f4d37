"""Whether a slowdown is so stark that two turns of a process tell all about it."""

from itertools import pairwise
from statistics import fmean, median

from envbisect.experiment.sample import ALIKE_WITHIN, Sample
from envbisect.search.groups import MINOR_RATIO

STARK = 2.0


def shows_at_a_glance(old: Sample, new: Sample) -> bool:
    """Of two processes that were timed in full."""
    if not (_is_steady(old) and _is_steady(new)):
        return False
    return min(map(fmean, pairwise(new.facts["turns"]))) >= STARK * old.metrics["step"]


def _is_steady(sample: Sample) -> bool:
    """A glance would miss a periodic stall, and mistake a warm-up that holds its level for a while."""
    if sample.outcome != "ok" or "turns" not in sample.facts:
        return False
    typical = median(sample.facts["turns"])
    return bool(fmean(sample.facts["turns"]) < MINOR_RATIO * typical and sample.facts["early"] < ALIKE_WITHIN * typical)
