"""How many tests a process has passed. With none, its exit status of 0 says nothing of the environment."""

import re
from collections.abc import Mapping

from envbisect.measure.printed import without_colours

_OF_UNITTEST = re.compile(r"(?m)^Ran (\d+) tests? in .*\n\n(.*)")
_OF_PYTEST = re.compile(
    r"(?m)^=* ?(no tests \w+|\d+ (?:passed|failed|skipped|deselected|xfailed|warning|error)).* in [\d.]+ ?s.*"
)


def passed_tests(told: Mapping[str, str], output: str) -> int | None:
    """None if no test runner has spoken. What pytest has `told` counts before what was printed."""
    if told:
        return list(told.values()).count("passed")
    text = without_colours(output)
    counts = [max(0, int(ran) - _sum(r"=(\d+)", others)) for ran, others in _OF_UNITTEST.findall(text)]
    counts += [_sum(r"(\d+) passed", line[0]) for line in _OF_PYTEST.finditer(text)]
    return sum(counts) if counts else None


def _sum(pattern: str, line: str) -> int:
    return sum(map(int, re.findall(pattern, line)))
