"""Writes what pytest makes of each test to a file beside this one, as one JSON object a line.

The host copies it to a folder on PYTHONPATH, with an entry point. Named in PYTEST_PLUGINS instead, it would stop a
command that sets a PYTHONPATH of its own.
"""

import json
import os
from typing import Any

RESULTS = "results.jsonl"
WITHIN = "ENVBISECT_IN_PYTEST"  # is set for xdist's workers, and for a pytest that a test starts
LONGEST_TRACEBACK = 8000


def pytest_configure(config: Any) -> None:
    if WITHIN not in os.environ:
        os.environ[WITHIN] = "1"
        config.pluginmanager.register(Reporter(config), "envbisect-reporter")


class Reporter:
    def __init__(self, config: Any) -> None:
        self.config = config
        # Opened at once, since a test may replace the file system.
        self.file = open(os.path.join(os.path.dirname(__file__), RESULTS), "ab", buffering=0)  # noqa: SIM115

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.tell_of(report)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.tell_of(report)

    def pytest_keyboard_interrupt(self) -> None:
        """It is also how pytest stops after errors in collecting."""
        self.tell(is_stopped=True)

    def pytest_sessionfinish(self, session: Any) -> None:
        self.tell(is_stopped=bool(session.shouldstop or getattr(session, "shouldfail", False)))

    def pytest_unconfigure(self) -> None:
        os.environ.pop(WITHIN, None)
        self.file.close()

    def tell_of(self, report: Any) -> None:
        text = report.longreprtext if report.failed else ""
        raised = [line[1:].strip() for line in text.splitlines() if line.startswith("E  ")]
        reason = getattr(getattr(report.longrepr, "reprcrash", None), "message", "") if report.failed else ""
        self.tell(
            id=self.config.cwd_relative_nodeid(report.nodeid),
            outcome="xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome,
            reason=(reason or "".join(raised[-1:]) or text).strip().partition("\n")[0],
            # Whole lines, since half a secret is found no more.
            traceback=text[-LONGEST_TRACEBACK:].partition("\n")[2] if text[LONGEST_TRACEBACK:] else text,
        )

    def tell(self, **told: Any) -> None:
        self.file.write(json.dumps(told).encode() + b"\n")
