"""Writes what pytest makes of each test to a file beside this one, as one JSON object a line.

The host copies it to a folder on PYTHONPATH, with an entry point. Named in PYTEST_PLUGINS instead, it would stop a
command that sets a PYTHONPATH of its own.
"""

import json
import os
import re
import sys
from typing import Any

RESULTS = "results.jsonl"
CHOSEN = "chosen.json"  # if it is there, only these tests run
WITHIN = "ENVBISECT_IN_PYTEST"  # is set for xdist's workers, and for a pytest that a test starts
LONGEST_TRACEBACK = 8000


def pytest_configure(config: Any) -> None:
    is_outermost, chosen = WITHIN not in os.environ, os.path.join(os.path.dirname(__file__), CHOSEN)
    if is_outermost:
        os.environ[WITHIN] = "1"
        config.pluginmanager.register(Reporter(config), "envbisect-reporter")
    if os.path.exists(chosen) and (is_outermost or hasattr(config, "workerinput")):
        with open(chosen) as file:
            config.pluginmanager.register(Chooser(config, json.load(file)), "envbisect-chooser")


def name_of(config: Any, nodeid: Any) -> str:
    """From the folder in which pytest was started. Its own method for that has changed its argument."""
    path, mark, rest = str(nodeid).partition("::")
    root = getattr(config, "rootpath", None) or config.rootdir
    start = config.invocation_params.dir if hasattr(config, "invocation_params") else config.invocation_dir
    return (os.path.relpath(os.path.join(str(root), path), str(start)) if path else "") + mark + rest


class Chooser:
    def __init__(self, config: Any, ids: Any) -> None:
        self.config, self.ids = config, set(ids)
        self.has_failed = False
        self.files = {name.partition("::")[0] for name in ids}

    def pytest_make_collect_report(self, collector: Any) -> Any:
        """Other files are not even imported. The hook that is meant for that has changed its arguments."""
        nodes, runner = sys.modules["_pytest.nodes"], sys.modules["_pytest.runner"]
        name = name_of(self.config, collector.nodeid)
        is_a_file = isinstance(collector, nodes.File) and type(collector).__name__ != "Package"
        if is_a_file and not self.names_in(name, self.files):
            return runner.CollectReport(collector.nodeid, "passed", None, [])
        return None

    def pytest_collection_modifyitems(self, items: Any) -> None:
        """Of a file or folder that could not be collected, one test is enough to show that it can."""
        first = {}  # type: Any
        for item in items:
            for name in self.names_in(name_of(self.config, item.nodeid), self.ids):
                first.setdefault(name, item)
        kept = set(first.values())
        items[:] = [item for item in items if item in kept]

    def pytest_sessionfinish(self, session: Any) -> None:
        """A demand on the whole suite, such as its coverage, cannot be met by a part."""
        if session.exitstatus in (1, 5) and not self.has_failed:
            session.exitstatus = 0

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.has_failed = self.has_failed or report.failed

    pytest_collectreport = pytest_runtest_logreport

    @staticmethod
    def names_in(name: str, names: Any) -> Any:
        """Its own, and those of the classes, the file and the folders around it."""
        around = [name[: found.start()] for found in re.finditer("::|/", name)]
        return names.intersection([name] + around)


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
            id=name_of(self.config, report.nodeid),
            outcome="xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome,
            reason=(reason or "".join(raised[-1:]) or text).strip().partition("\n")[0],
            # Whole lines, since half a secret is found no more.
            traceback=text[-LONGEST_TRACEBACK:].partition("\n")[2] if text[LONGEST_TRACEBACK:] else text,
        )

    def tell(self, **told: Any) -> None:
        self.file.write(json.dumps(told).encode() + b"\n")
