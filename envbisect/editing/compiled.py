"""A requirements file that a tool has written."""

from pathlib import Path

from envbisect.editing.draft import NotTried
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job
from envbisect.editing.requirements import Requirements, is_generated


def edit(job: Job) -> None:
    if is_generated(job.copy.text(job.path)):
        compile_again(job, job.path)
        return
    lines = Requirements(job, compile_again)
    lines.rewrite(job.path)
    lines.add_lacking(job.path)


def compile_again(job: Job, path: Path) -> set[Hold]:
    raise NotTried(f"{path.name} was written by a tool.")
