"""What every command that reads or builds environments works with."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from envbisect.cli.live import live_progress
from envbisect.errors import Unavailable
from envbisect.progress import Progress
from envbisect.store import pruning
from envbisect.store.cache import Cache

TIDYING_SECONDS = 0.4  # after the answer. The next run removes the rest, beside its own work.


@contextmanager
def cache_and_progress(offline: bool = False, verbose: bool = False) -> Iterator[tuple[Cache, Progress]]:
    """Afterwards the hybrids are removed and the cache is brought under its cap, unless another run still needs it."""
    cache = Cache.default(offline)
    with live_progress(keeps_lines=verbose) as progress:
        with suppress(OSError):
            if pruning.spare_if_large(cache):
                progress.say("The cache is above the default cap, and stays whole. 'envbisect cache cap' sets one.")
        limit = pruning.cap(cache)
        with cache.in_use(), pruning.emptying_the_trash(cache):
            yield cache, progress
        with suppress(Unavailable, OSError):
            pruning.remove_hybrids(cache)
        with pruning.emptying_the_trash(cache) as wait:
            until = time.monotonic() + TIDYING_SECONDS
            if limit is not None and not offline:  # what is removed could not be fetched again
                with suppress(Unavailable, OSError):
                    pruning.keep_under(cache, limit, partial(progress.say, "The cache is above its cap: pruning it."))
            wait(max(0.0, until - time.monotonic()))
