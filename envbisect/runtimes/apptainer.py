"""The apptainer runtime: a prefix bound read-only into a base image, or an image's own environment."""

import csv
import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from envbisect import strays
from envbisect.errors import BadInput, Unavailable, excerpt
from envbisect.model.lock import Lock, digest
from envbisect.progress import Progress
from envbisect.runtimes.activation import PLAIN_SHELL, activated, jit_folder, kernel_cache, variables_for
from envbisect.runtimes.base import Mount, Runtime, RuntimeChoice, given_mounts, work_folders, work_mounts
from envbisect.runtimes.host import inherited_variables, lasting, whereabouts
from envbisect.runtimes.nccl_plugins import without_plugins
from envbisect.runtimes.process import Child, Process
from envbisect.runtimes.recipe import DEFAULT_BASE_IMAGE
from envbisect.store.cache import Cache, mark_used
from envbisect.store.prefix import Prefix
from envbisect.view.additions import TEMPORARY
from envbisect.view.base import Launch, Places, Protection, View
from envbisect.view.choose import choose, on_this_machine, status_of
from envbisect.view.files import remove

DRIVER_FOLDER = "/.singularity.d/libs"  # where --nv puts the driver's libraries
_NOT_INHERITED = ("HOME", "TMPDIR", "LD_LIBRARY_PATH")
_CHANGES_THE_CONTAINER = re.compile(
    r"(APPTAINER|SINGULARITY)(ENV_.*|_(ENV_FILE|OVERLAY(IMAGE)?|NV|NVCCLI|ROCM|FAKEROOT|CONTAIN(ALL)?|COMPAT|WRITABLE\w*))"
)
_BINDS = re.compile(r"(APPTAINER|SINGULARITY)_(BIND|BINDPATH|MOUNT)")  # a site's, which stay
_HEADER_BYTES = 2**20

# Apptainer's own ways to set a variable put its value through a shell. This reads them as they are from a file.
_WITH_VARIABLES = """
while IFS= read -r -d '' entry; do entries+=("$entry"); done <"$1"
shift
exec env -i "${entries[@]}" "$@"
"""


def is_installed() -> str | None:
    return shutil.which("apptainer") or shutil.which("singularity")


def apptainer() -> list[str]:
    if not (program := is_installed()):
        raise Unavailable("apptainer is not on PATH.", "Install it, or load its module.")
    return [program, "--silent", "--nocolor"]


def _apart() -> list[str]:
    """Root would otherwise ask for every capability, which a benchmark does not need and a CI job may not have."""
    return ["--cleanenv", "--no-home", *["--no-privs"] * (os.geteuid() == 0)]


def own_variables() -> dict[str, str]:
    """For apptainer itself. Those that it would pass into the container, or that would change it, are left out."""
    return {name: value for name, value in os.environ.items() if not _CHANGES_THE_CONTAINER.fullmatch(name)}


def _unpacking_in(folder: Path) -> dict[str, str]:
    return own_variables() | dict.fromkeys(("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"), str(folder))


def _options(mounts: Sequence[Mount], has_gpu: bool) -> list[str]:
    options = ["--nv"] * has_gpu
    by_target = {mount.target: mount for mount in mounts}
    for _, mount in sorted(by_target.items()):  # an outer folder would hide what is bound before it
        fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}", *["ro"] * (not mount.writable)]
        csv.writer(row := io.StringIO(), lineterminator="").writerow(fields)
        options += ["--mount", row.getvalue()]
    return options


def output_of(
    image: Path, command: Sequence[str], mounts: Sequence[Mount] = (), has_gpu: bool = False
) -> tuple[int, bytes, bytes]:
    arguments = [*apptainer(), "exec", *_apart(), *_options(mounts, has_gpu), str(image), *command]
    done = subprocess.run(arguments, cwd="/", env=own_variables(), input=b"", capture_output=True)
    return done.returncode, done.stdout, done.stderr


def state_of(image: Path) -> str:
    """A .sif begins with an id and a time of its own, so a copy has the same state and a rebuild has not."""
    if image.is_dir():
        return digest(str(image))
    with image.open("rb") as file:
        return digest(file.read(_HEADER_BYTES).hex(), image.stat().st_size)


def local_image(reference: str, cache: Cache, progress: Progress, pull: bool = False) -> Path:
    """A file or a sandbox folder as it is. Any other name is Docker's, and is converted: from the local daemon if that
    has it, else from its registry. A pulled one is kept, as Docker keeps it, so that a run can be resumed;
    `pull` replaces it, in case its tag has moved."""
    if os.path.exists(reference):
        return Path(reference).resolve()
    if reference.endswith(".sif") or reference.startswith(("/", ".")):
        raise BadInput(f"There is no image {reference}.", "Check the path.")
    name = reference.removeprefix("docker://")
    known = _id_in_docker(name)
    image = cache.folder("sif") / f"{digest(known or name)}.sif"
    with cache.exclusive(f"sif-{image.stem}"):
        may_move = not (known or "@" in name)
        if image.exists() and not (pull and may_move and not cache.offline):
            if may_move:
                progress.say(f"{reference} is as it was pulled before. To pull it again, remove {image}")
            return mark_used(image)
        if cache.offline and not known:
            raise Unavailable(f"With --offline, {reference} cannot be pulled.", "Give a .sif file.")
        progress.doing(f"Converting {reference} for Apptainer")
        tagged = name if ":" in name.rpartition("/")[2] else f"{name}:latest"
        partial = image.with_suffix(".partial")
        arguments = [
            *apptainer(),
            "build",
            "--force",
            str(partial),
            f"docker-daemon:{tagged}" if known else f"docker://{name}",
        ]
        variables = {"APPTAINER_CACHEDIR": str(mark_used(cache.folder("sif", "envbisect-layers"))), **own_variables()}
        done = strays.run(arguments, variables)
        if done.returncode:
            raise Unavailable(
                f"Apptainer could not fetch {reference}:\n{excerpt(done.stderr, 3)}",
                "Check the name and the network, or give a .sif file.",
            )
        return partial.replace(image)


def _id_in_docker(name: str) -> str:
    from envbisect.runtimes.docker.daemon import Daemon, NoDocker

    try:
        return Daemon().image_id(name, Progress(), offline=True)
    except NoDocker:
        return ""


class ApptainerRuntime(Runtime):
    name = "apptainer"
    advice = "A container does not see your home folder: add data with --mount, or use --runtime local."

    def __init__(
        self, choice: RuntimeChoice, gpus: Sequence[str], folders: Sequence[Path], cache: Cache, progress: Progress
    ) -> None:
        if choice.bake:
            raise BadInput("--bake builds Docker images.", "Leave it out, or use --runtime docker.")
        self.cache, self.has_gpu, self.program = cache, bool(gpus), apptainer()
        reference = choice.base_image or DEFAULT_BASE_IMAGE
        self.base = local_image(reference, cache, progress)
        self.description = f"apptainer (on {Path(reference).name})"
        inherited = without_plugins(inherited_variables(cache))
        self.inherited = {name: value for name, value in inherited.items() if name not in _NOT_INHERITED}
        self.identity: list[object] = [
            self.name,
            state_of(self.base),
            list(map(str, choice.mounts)),
            lasting(self.inherited),
        ]
        self.identity += sorted(value for name, value in os.environ.items() if _BINDS.fullmatch(name))
        self._folders, self._given = folders, given_mounts(choice, cache)
        self.mounts = [*work_mounts(folders), *self._given]
        self.inherited = {
            **whereabouts([m.source for m in self.mounts if str(m.source) == str(m.target)]),
            **self.inherited,
        }
        status, _, errors = output_of(self.base, ["bash", "-c", ":"], self.mounts, self.has_gpu)
        if status:
            raise Unavailable(
                f"Apptainer cannot start a container:\n{excerpt(errors.decode(errors='replace'), 3)}",
                "The image needs glibc and bash, and Singularity must be 3.9 or later. Or use --runtime local.",
            )
        place = os.environ.get("APPTAINER_TMPDIR") or os.environ.get("SINGULARITY_TMPDIR")
        self._scratch = Path(tempfile.mkdtemp(prefix="envbisect-", dir=place)).resolve()
        strays.remove_if_killed(self._scratch)
        self._home = cache.folder("home")  # it stays empty

    def places(self, variables: Mapping[str, str]) -> Places:
        """Apptainer itself writes to the user's HOME, and shows a container this machine's temporary folders."""
        near = map(os.path.realpath, (str(self._home), os.path.expanduser("~"), *TEMPORARY))
        return Places(work_folders(self._folders), tuple(near), writable=(str(self._scratch),))

    def protect(self, places: Places, spare: str) -> Protection:
        """A guard outside a container cannot read the paths within it. A copy is entered from within."""

        def attempt(view: View) -> str:
            if view.copy:
                return on_this_machine(view)
            command = [*self.program, "exec", *_apart(), *_options(self.mounts, False), str(self.base), "true"]
            return status_of(view.launch(command, strays.marked(_unpacking_in(self._scratch))))

        return choose(places, spare, attempt, may_guard=False)

    def start(
        self, lock: Lock, prefix: Prefix, command: Sequence[str], extra: Mapping[str, str], view: View
    ) -> Process:
        # Where it cannot mount an image, it unpacks it for each process, and we kill it before it can remove that.
        own = Path(tempfile.mkdtemp(dir=self._scratch))
        given, mark = {"HOME": str(self._home), **self.inherited, **extra}, {strays.MARK: strays.new_mark()}
        variables = variables_for(lock, prefix, self.cache, given, view, DRIVER_FOLDER * self.has_gpu) | mark
        options = [*_apart(), *_options(self._mounts_for(lock, prefix, view, own), self.has_gpu), "--pwd", os.getcwd()]
        outside = [*self.program, "exec", *options, lock.container or str(self.base)]
        if view.copy:
            inside = view.launch(activated(command), variables, str(prefix.python))
            launch = Launch([*outside, *inside.command], _unpacking_in(own) | mark, inside.descriptors)
        else:
            listed = own / "variables"
            listed.write_bytes(b"".join(os.fsencode(f"{name}={value}\0") for name, value in variables.items()))
            shell = [*PLAIN_SHELL, _WITH_VARIABLES, "envbisect", str(listed)]
            launch = view.launch([*outside, *shell, *activated(command)], _unpacking_in(own) | mark)
        return Child(*launch, partial(remove, str(own)))

    def _mounts_for(self, lock: Lock, prefix: Prefix, view: View, own: Path) -> list[Mount]:
        folders = work_mounts([*self._folders, *filter(None, [prefix.folder])])
        mounts = [replace(mount, writable=view.takes_writes(os.path.realpath(mount.source))) for mount in folders]
        written = (
            own,
            jit_folder(lock, self.cache),
            kernel_cache(self.cache),
            *([Path(view.copy).parent] if view.copy else []),
        )
        (own / "home").mkdir()
        is_overlaid = view.lying(str(self._home)) != str(self._home)
        home = Mount(self._home if is_overlaid else own / "home", self._home, True)
        return [*mounts, *self._given, *(Mount.in_place(folder, True) for folder in written), home]

    def as_chosen(self, choice: RuntimeChoice) -> RuntimeChoice:
        """The node may have neither the network nor the Docker daemon that the base image came from."""
        return replace(choice, name=self.name, base_image=str(self.base))

    def close(self) -> None:
        remove(str(self._scratch))
        strays.forget(self._scratch)
