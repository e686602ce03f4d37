"""Docker build contexts for an environment: one that copies its prefix, and one that installs it from its lock.

Nothing from a user's file is written into the Dockerfile. Variables and URLs go into files of their own.
"""

import json
import re
import shlex
import shutil
import ssl
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import IO
from urllib.parse import urlsplit
from urllib.request import url2pathname

from envbisect import probe
from envbisect.errors import BadInput
from envbisect.masking import MASK, masked
from envbisect.model.lock import Lock, Package
from envbisect.resolve.tools import tool
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix
from envbisect.store.writers import explicit_list, pip_requirements

DEFAULT_BASE_IMAGE = "debian:12-slim"
INSTALLED_AT = "/opt/env"

_IMAGE_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)

# The installer and the certificates stay in this stage, and so out of the image.
_INSTALLER_STAGE = """
FROM {base_image} AS installer
LABEL {labels}
COPY install /install
RUN ["bash", "/install/install.sh"]
"""

_INSTALL = f"""set -euo pipefail
cd /install
if [ -f certificates.pem ]; then
    mkdir -p /etc/ssl/certs
    cat certificates.pem >>/etc/ssl/certs/ca-certificates.crt
    export PIP_CERT=/etc/ssl/certs/ca-certificates.crt
fi
./micromamba create --yes --no-rc --root-prefix /install/root --prefix {INSTALLED_AT} --file conda.txt
if [ -s requirements.txt ]; then
    {INSTALLED_AT}/bin/python -m pip install --no-deps --no-cache-dir --force-reinstall -r requirements.txt
fi
"""

_PACKAGE_VARIABLES = (
    "import json, shlex, sys; "
    "[print('export', shlex.quote('%s=%s' % v)) for f in sys.argv[1:] for v in json.load(open(f)).items()]"
)
_ACTIVATE = """export CONDA_PREFIX={prefix} CONDA_DEFAULT_ENV={prefix} CONDA_SHLVL=1 PYTHONNOUSERSITE=1
for file in "$CONDA_PREFIX"/etc/conda/env_vars.d/*.json; do
    [ ! -f "$file" ] || eval "$("$CONDA_PREFIX/bin/python" -c {package_variables} "$file")"
done
{exports}
export PATH="$CONDA_PREFIX/bin:/opt/envbisect/bin:$PATH:/usr/local/bin:/usr/bin:/bin"
activate() {{ for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done; }}
activate
exec "$@"
"""
_BENCH = '#!/bin/bash\nexec python /opt/envbisect/probe/standalone.py "$@"\n'


class _Template(Template):
    delimiter = "@"


def check_image_name(name: str, option: str) -> str:
    if not _IMAGE_NAME.fullmatch(name):
        raise BadInput(f"{option} '{name}' is not the name of an image.", "Write it as name or name:tag.")
    return name


@contextmanager
def copying_context(prefix: Prefix, base_image: str, labels: Mapping[str, str]) -> Iterator[IO[bytes]]:
    """The prefix keeps its path, which its files have been patched with. The runtime sets the variables."""
    # Docker expands $ and reads quotes and backslashes even inside a JSON list.
    target = re.sub(r"""([$\\'"])""", r"\\\1", str(prefix.path))
    with tempfile.TemporaryDirectory() as scratch:
        _write_common(Path(scratch), str(prefix.path), {}, base_image, labels, "", json.dumps(["env", target]))
        with archived(Path(scratch), prefix.path) as context:
            yield context


def write_installing_context(
    lock: Lock, folder: Path, base_image: str, cache: Cache, labels: Mapping[str, str] | None = None
) -> None:
    """Builds anywhere that reaches the lock's channels. Packages from local folders are put into the context."""
    install, lock = folder / "install", lock.without(lock.projects)
    install.mkdir(parents=True)
    portable = replace(lock, packages={key: _carried(package, install) for key, package in lock.packages.items()})
    (install / "conda.txt").write_text(explicit_list(portable))
    (install / "requirements.txt").write_text(pip_requirements(portable))
    (install / "install.sh").write_text(_INSTALL)
    shutil.copy(tool("micromamba", cache), install)
    if certificates := _host_certificates():
        shutil.copyfile(certificates, install / "certificates.pem")
    labels = {"envbisect.lock": lock.id, **(labels or {})}
    stage = _INSTALLER_STAGE.format(base_image=base_image, labels=_written(labels))
    copy = f"--from=installer {INSTALLED_AT} {INSTALLED_AT}"
    _write_common(folder, INSTALLED_AT, lock.variables, base_image, labels, stage, copy)
    (folder / "envbisect" / "lock.json").write_text(json.dumps(masked(lock.to_json()), indent=1))


@contextmanager
def archived(folder: Path, prefix: Path | None = None) -> Iterator[IO[bytes]]:
    """With a prefix, the archive is made beside it: it may be larger than a /tmp that lives in memory."""
    with tempfile.TemporaryFile(dir=prefix.parent if prefix else None) as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.add(folder, ".", filter=_readable_by_all)
            if prefix:
                archive.add(prefix, "env", filter=_readable_by_all)
        file.seek(0)
        yield file


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Docker gives copied files to root, and keeps modes that a strict umask made."""
    member.mode |= 0o555 if member.isdir() or member.mode & 0o100 else 0o444
    return member


def _write_common(
    folder: Path,
    prefix: str,
    variables: Mapping[str, str],
    base_image: str,
    labels: Mapping[str, str],
    stages: str,
    environment: str,
) -> None:
    # A wheel has it beside this file, and a checkout at its top.
    places = (Path(__file__).parents[depth] / "Dockerfile.template" for depth in (0, 2))
    template = _Template(next(filter(Path.exists, places)).read_text())
    written = _written(labels)
    dockerfile = template.substitute(stages=stages, base_image=base_image, labels=written, environment=environment)
    (folder / "Dockerfile").write_text(dockerfile)
    own = folder / "envbisect"
    shutil.copytree(Path(probe.__file__).parent, own / "probe", ignore=shutil.ignore_patterns("__pycache__"))
    exports = "\n".join(
        f"export {shlex.quote(f'{name}={value}')}" for name, value in variables.items() if MASK not in value
    )
    (own / "activate.sh").write_text(
        _ACTIVATE.format(prefix=shlex.quote(prefix), exports=exports, package_variables=shlex.quote(_PACKAGE_VARIABLES))
    )
    (own / "bin").mkdir()
    (own / "bin" / "bench").write_text(_BENCH)
    for path in (own, *own.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.name == "bench" else 0o644)


def _written(labels: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in labels.items())


def _carried(package: Package, install: Path) -> Package:
    if not package.url.startswith("file:"):
        return package
    source = Path(url2pathname(urlsplit(package.url).path))
    inside = Path("packages", package.details.get("subdir", "wheels"), source.name)
    (install / inside).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, install / inside)
    return replace(package, url=Path("/install", inside).as_uri())


def _host_certificates() -> str | None:
    """A slim base image has none, and a company's proxy is known only to the host's."""
    usual = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
    return next(
        (file for file in (ssl.get_default_verify_paths().cafile, *usual) if file and Path(file).is_file()), None
    )
