"""The connection to the Docker daemon, with its failures put into words."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import docker
from docker.errors import DockerException, ImageNotFound
from docker.types import Mount as DockerMount
from requests import RequestException

from envbisect.errors import RunError, Unavailable, excerpt
from envbisect.progress import Progress
from envbisect.runtimes.base import Mount

LABEL = "envbisect.run"
FAILURES = (DockerException, RequestException)
_GREETING_TIMEOUT = 5
_TIMEOUT = 600
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")  # Docker keeps these out of the image's history
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class NoDocker(Unavailable):
    """Docker cannot do what is asked of it here, whatever the environment."""


def explanation(error: Exception) -> str:
    return re.sub(r"\s+", " ", str(getattr(error, "explanation", None) or error))[:400]


class Daemon:
    def __init__(self) -> None:
        self.labels = {LABEL: uuid.uuid4().hex}  # of all that this run makes
        try:
            self.client = docker.from_env(timeout=_GREETING_TIMEOUT)
            self.info = self.client.info()
        except FAILURES as error:
            where = os.environ.get("DOCKER_HOST", "its default socket")
            denied = "PermissionError" in str(error)
            raise NoDocker(
                "you may not use the Docker daemon" if denied else f"no Docker daemon answers at {where}",
                "Join the docker group." if denied else "Start it, or set DOCKER_HOST.",
            ) from None
        self.client.api.timeout = _TIMEOUT

    @property
    def user(self) -> str:
        """Under rootless Docker, the container's root is the user."""
        is_rootless = any("rootless" in option for option in self.info.get("SecurityOptions") or ())
        return "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}"

    @contextmanager
    def explaining(self, what: str) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            raise Unavailable(
                f"Docker could not {what}: {explanation(error)}", "Check the daemon, then run the same command again."
            ) from None

    def image_id(self, reference: str, progress: Progress, offline: bool = False) -> str:
        try:
            with suppress(*[] if offline else [ImageNotFound]):
                return str(self.client.images.get(reference).id)
            progress.doing(f"Pulling {reference}")
            return str(self.client.images.pull(reference).id)
        except FAILURES as error:
            raise NoDocker(
                f"the image {reference} is not here and cannot be pulled: {explanation(error)}",
                "Name an image that has glibc and bash with --base-image.",
            ) from None

    def user_of(self, image: str) -> str:
        with self.explaining("inspect an image"):
            return str(self.client.api.inspect_image(image)["Config"].get("User") or "")

    def entry_point_of(self, image: str) -> list[str]:
        with self.explaining("inspect an image"):
            return list(self.client.api.inspect_image(image)["Config"].get("Entrypoint") or ())

    def build(self, context: IO[bytes], tag: str | None = None) -> str:
        """Builds from a tar archive, on the host's network, so that the host's proxy and mirrors are in reach."""
        log, image = "", None
        proxies = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
        with self.explaining("build an image"):
            for event in self.client.api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                rm=True,
                forcerm=True,
                network_mode="host",
                buildargs=proxies,
                decode=True,
            ):
                log += _COLOUR.sub("", event.get("stream", ""))
                image = event.get("aux", {}).get("ID", image)
                if "error" in event:
                    raise RunError(
                        f"The image could not be built:\n{excerpt(log, 8)}\n{excerpt(event['error'], 2)}",
                        "Check the base image, the network and Docker's free disk space.",
                    )
        return str(image)

    def output_of(self, image: str, command: list[str], mounts: Sequence[Mount] = ()) -> tuple[int, bytes, bytes]:
        """The status, output and errors of a command that is run in place of the image's entry point."""
        with self.explaining("run a container"):
            container = self.client.containers.create(
                image,
                entrypoint=command[:1],
                command=command[1:],
                mounts=[DockerMount(str(m.target), str(m.source), "bind", read_only=not m.writable) for m in mounts],
                user=self.user,
                labels=self.labels,
                network_mode="none",
                use_config_proxy=False,
            )
            try:
                stream = container.attach(stream=True, demux=True)
                container.start()
                chunks = list(stream)
                output, errors = (b"".join(chunk[index] or b"" for chunk in chunks) for index in (0, 1))
                return container.wait()["StatusCode"], output, errors
            finally:
                container.remove(force=True, v=True)

    def remove_own(self) -> None:
        """This run's containers, and its images that have no tag, which includes a build that was cut short."""
        own = {"label": f"{LABEL}={self.labels[LABEL]}"}
        with suppress(*FAILURES):
            for container in self.client.api.containers(all=True, filters=own):
                with suppress(*FAILURES):  # it may be removing itself
                    self.client.api.remove_container(container["Id"], force=True, v=True)
            self.client.api.prune_images(filters={**own, "dangling": True})
