"""Places in the checkout, and beside it."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
TESTS = ROOT / "tests"
SUPPORT = TESTS / "support"
STORED = TESTS / "stored"
