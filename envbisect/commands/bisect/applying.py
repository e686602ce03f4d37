"""--apply: writes a bisection's fix into the user's own files."""

from dataclasses import replace
from pathlib import Path

from envbisect.commands.bisect.run import Applied, Result
from envbisect.editing.writing import write
from envbisect.errors import EnvbisectError, RunError


def apply(result: Result) -> list[Path]:
    """Only a fix in which the workload has passed, as those very files give it."""
    explanation = result.explanation
    if not (explanation and explanation.draft):
        raise RunError("No fix was found, so your files are as they were.", "")
    if result.fixed is None:
        raise RunError("The workload does not pass with that fix, so your files are as they were.", "")
    return write(explanation.draft)


def applied(result: Result) -> Result:
    """With what came of it, since a fix that cannot be written must not cost the answer."""
    try:
        return replace(result, applied=Applied(apply(result)))
    except EnvbisectError as error:
        return replace(
            result, applied=Applied(problem=" ".join(f"{error.cause.splitlines()[0]} {error.next_step}".split()))
        )
