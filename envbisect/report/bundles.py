"""The bundles and the warnings, for programs."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from envbisect.explain.bundling import Bundle, Bundled
from envbisect.report.words import estimate_json


def bundles_json(found: Sequence[Bundled]) -> dict[str, Any]:
    """`found` is in the order of the culprits."""
    bundles = [{**_bundle(own.bundle), "culprit": number} for number, own in enumerate(found) if own.bundle]
    return {
        "bundle": next((bundle for bundle in bundles if bundle["culprit"] == 0), None),
        "bundles": bundles,
        "foretold": [{**asdict(told), "culprit": number} for number, own in enumerate(found) for told in own.foretold],
    }


def _bundle(bundle: Bundle) -> dict[str, Any]:
    return {
        "folder": bundle.folder,
        "locks": [lock.id for lock in bundle.pair],
        "packages": [len(lock.packages) for lock in bundle.pair],
        "ratio": estimate_json(bundle.estimate),
        "torch_commits": list(bundle.torch_commits),
        "installer": bundle.installer,
        "tests": list(bundle.tests),
        "files": dict(bundle.by_hand.files) if bundle.by_hand else {},
        "command": (bundle.by_hand and bundle.by_hand.command) or None,
    }
