"""The bundles, for programs."""

from collections.abc import Sequence
from typing import Any

from envbisect.explain.bundling import Bundled
from envbisect.explain.written import BUNDLE
from envbisect.report.words import estimate_json


def bundles_json(bundles: Sequence[Bundled]) -> dict[str, Any]:
    return {"bundle": next(map(_bundle, bundles), None)}


def _bundle(bundled: Bundled) -> dict[str, Any]:
    minimal = bundled.minimal
    return {
        "folder": BUNDLE,
        "locks": [lock.id for lock in minimal.pair],
        "packages": [len(lock.packages) for lock in minimal.pair],
        "ratio": estimate_json(minimal.estimate),
        "torch_commits": list(bundled.torch_commits),
    }
