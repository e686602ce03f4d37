"""One environment as a Dockerfile with its lock, a built image, an environment.yml or a conda-lock.yml."""

import shutil
import tempfile
from pathlib import Path

from envbisect.errors import BadInput, Unavailable, listing
from envbisect.masking import MASK, masked
from envbisect.model.lock import Lock
from envbisect.model.needs import unmet_needs
from envbisect.progress import Progress
from envbisect.runtimes.base import is_dockers
from envbisect.runtimes.images.recipe import DEFINITION, write_recipe
from envbisect.runtimes.recipe import DEFAULT_BASE_IMAGE, archived, check_image_name, write_installing_context
from envbisect.store.cache import Cache
from envbisect.store.writers import conda_lock_yml, environment_yml


def export(lock: Lock, form: str, to: str | None, base_image: str, cache: Cache, progress: Progress) -> list[str]:
    """Returns what to tell the user. Nothing that exists is overwritten."""
    if lock.image and not lock.apart:
        raise BadInput(
            f"This environment is the image {lock.image.version} as it is.", "Export that image by its name."
        )
    if lock.image and (form not in ("dockerfile", "image") or (form == "image" and not is_dockers(lock.container))):
        raise BadInput(f"This environment is {lock.image.version} with other files in it.", "Use --format dockerfile.")
    for source in lock.managed_by("source"):
        raise BadInput(
            f"This environment has the commit {source.version} of {source.name}, which no lock can describe.",
            "Export first-bad, and install that commit into it.",
        )
    if lock.uses_host_files:
        raise BadInput(
            "This environment uses an interpreter or folders of this machine, which no lock can describe.",
            "Export one that is made of packages.",
        )
    check_image_name(base_image or DEFAULT_BASE_IMAGE, "--base-image")
    name = f"envbisect-{lock.id[:8]}"
    if form == "image" and _has_credentials(lock):
        raise BadInput(
            "Its URLs need credentials, which never go into a build.", "Use --format dockerfile, and fill them in."
        )
    if form == "image":
        tag = check_image_name(to or f"envbisect:{lock.id[:8]}", "--to")
        _build_image(lock, tag, lock.container if lock.image else base_image or DEFAULT_BASE_IMAGE, cache, progress)
        return [f"Built {tag}." + f" Try: docker run --rm {tag} bench unet3d" * (not lock.image), *_notes(lock, form)]
    path = Path(to or name + {"dockerfile": "", "environment": ".yml", "conda-lock": ".conda-lock.yml"}[form])
    if path.exists() and not (form == "dockerfile" and path.is_dir() and not any(path.iterdir())):
        raise BadInput(f"{path} exists.", "Remove it, or choose another place with --to.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "dockerfile":
        with tempfile.TemporaryDirectory() as scratch:
            if lock.image:
                write_recipe(lock, Path(scratch, "context"), cache, path)
            else:
                write_installing_context(lock, Path(scratch, "context"), base_image or DEFAULT_BASE_IMAGE, cache)
            shutil.copytree(Path(scratch, "context"), path, symlinks=True, dirs_exist_ok=True)
        if not (path / "Dockerfile").exists():
            return [f"Wrote {path}. Use it there with: apptainer build new.sif {DEFINITION}"]
    else:
        path.write_text(environment_yml(lock, name) if form == "environment" else conda_lock_yml(lock))
    use = {"dockerfile": "docker build", "environment": "conda env create -f", "conda-lock": "conda-lock install"}
    return [f"Wrote {path}. Use it with: {use[form]} {path}", *_notes(lock, form)]


def _build_image(lock: Lock, tag: str, base_image: str, cache: Cache, progress: Progress) -> None:
    from envbisect.runtimes.docker.daemon import Daemon, NoDocker

    try:
        daemon = Daemon()
        daemon.image_id(base_image, progress)
    except NoDocker as error:
        raise Unavailable(
            f"Docker cannot be used: {error.cause}", f"{error.next_step} Or use --format dockerfile."
        ) from None
    progress.doing(f"Building {tag}")
    with tempfile.TemporaryDirectory() as scratch:
        if lock.image:
            write_recipe(lock, Path(scratch), cache)
        else:
            write_installing_context(lock, Path(scratch), base_image, cache, daemon.labels)
        try:
            with archived(Path(scratch)) as context:
                daemon.build(context, tag)
        finally:
            daemon.remove_own()


def _has_credentials(lock: Lock) -> bool:
    return any(MASK in masked(package.url) for package in lock.packages.values())


def _notes(lock: Lock, form: str) -> list[str]:
    notes = []
    if _has_credentials(lock):
        notes.append("Credentials in URLs are masked with ***. Fill them in before you install.")
    if secrets := [name for name, value in lock.variables.items() if MASK in value]:
        notes.append(f"These variables hold secrets, so set them yourself: {listing(secrets)}.")
    if form in ("dockerfile", "image") and lock.projects:
        notes.append(f"Your own code is not in it: {listing(lock.projects.values())}.")
    if form == "conda-lock" and lock.variables:
        notes.append(f"conda-lock sets no variables. Set these yourself: {', '.join(lock.variables)}.")
    if form == "environment" and (unmet := unmet_needs(lock)):
        notes.append(f"It is a forced mix ({unmet[0]}), which solvers refuse. The other formats install it.")
    return [f"Note: {note}" for note in notes]
