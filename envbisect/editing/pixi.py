"""A pixi.lock."""

from functools import partial

from envbisect.editing.job import Job, then_locking
from envbisect.editing.pyproject import unblock_projects
from envbisect.editing.toml_files import TomlFile
from envbisect.inputs.manifests import list_at, requirement_lists
from envbisect.inputs.pixi_manifests import PixiManifest
from envbisect.inputs.text import Text


def _edit(job: Job, indirect: str) -> None:
    """`indirect` is the table for a conda package that the manifest does not name."""
    job.require_name("pixi.lock")
    manifest = PixiManifest.beside(Text.read(job.path, job.copy.fetch))
    environment = next(iter(job.spec.origin.names if job.spec.origin else ()), "default")
    file, features = TomlFile(job, job.path.with_name(manifest.name)), manifest.features(environment)
    workspace = (list_at(manifest.document, (*manifest.root, name, "platforms")) for name in ("workspace", "project"))
    has_others = any(len(platforms) > 1 for platforms in workspace)
    # A build is one platform's, and may be no other's.
    for_here = {hold for hold in job.of("conda") if has_others and (hold.build or hold.url)}
    for manager, keys in manifest.tables(environment, job.platform):
        holds = [hold for hold in job.holds if hold.key.manager == manager]
        file.rewrite_table(keys, [h.in_passing() if h in for_here and job.platform not in keys else h for h in holds])
    for part, keys in requirement_lists(file.document):
        if part in features:
            file.rewrite_list(keys, job.of("pip"))
    place = manifest.place_of(features[0] if features else "")
    for hold in job.lacking("conda", file.named):
        table = indirect if hold.instead_of and not hold.url else "dependencies"
        is_for_here = hold in for_here or (has_others and table == "dependencies")
        file.add_to_table((*place, *(("target", job.platform) if is_for_here else ()), table), hold)
    for hold in job.lacking("pip", file.named):
        file.add_to_table((*place, "pypi-dependencies"), hold)
    unblock_projects(job)


def _lock(job: Job) -> None:
    before = job.copy.text(job.path).partition("\n")[0]
    job.copy.run(["pixi", "lock"], job.path.parent, job.path)
    if (now := job.copy.text(job.path).partition("\n")[0]) != before:
        job.copy.notes.append(f"Your pixi writes the lock in another format ({now}), which an older pixi may not read.")


# An older pixi has no constraints.
WAYS = (
    *then_locking(partial(_edit, indirect="constraints"), _lock),
    *then_locking(partial(_edit, indirect="dependencies"), _lock),
)
