"""The user's own settings for conda and pip: where packages come from, and how to get there."""

import configparser
import os
import ssl
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from rattler import Client, Config

from envbisect.errors import BadInput
from envbisect.model.lock import digest
from envbisect.store.cache import Cache, write_atomically

_CONDA_KEYS: dict[str, type | tuple[type, ...]] = {
    "channels": list,
    "default_channels": list,
    "channel_alias": str,
    "custom_channels": dict,
    "custom_multichannels": dict,
    "mirrored_channels": dict,
    "channel_priority": (str, bool),
    "proxy_servers": dict,
    "ssl_verify": (str, bool),
}
_logins: dict[str, str] = {}  # by host. They are kept out of locks, and added to a URL only as it is fetched.


def _condarc_files() -> Iterator[str]:
    """Each overrides those before it."""
    given = os.environ
    root = given.get("CONDA_ROOT") or (given.get("CONDA_EXE") and str(Path(given["CONDA_EXE"]).parent.parent))
    config = given.get("XDG_CONFIG_HOME") or "~/.config"
    for folder in filter(None, ("/etc/conda", "/var/lib/conda", root, f"{config}/conda", "~/.conda")):
        yield from (f"{folder}/.condarc", f"{folder}/condarc")
    yield from ("~/.condarc", "~/.mambarc")
    yield from (f"{given['CONDA_PREFIX']}/.condarc",) if given.get("CONDA_PREFIX") else ()
    yield given.get("CONDARC", "")


@cache
def condarc() -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for file in filter(os.path.isfile, map(os.path.expanduser, _condarc_files())):
        try:
            found = dict(yaml.safe_load(os.path.expandvars(Path(file).read_text())) or {})
        except (yaml.YAMLError, TypeError, ValueError):
            raise BadInput(f"{file} is not valid YAML.", "Mend it; 'conda config --validate' helps.") from None
        for key, value in ((key, found[key]) for key in _CONDA_KEYS if found.get(key) is not None):
            if not isinstance(value, _CONDA_KEYS[key]):
                raise BadInput(f"{file}: {key} has the wrong form.", "Mend it; 'conda config --validate' helps.")
            earlier = merged.get(key, type(value)())
            merged[key] = (
                earlier | value if isinstance(value, dict) else value + earlier if isinstance(value, list) else value
            )
    return merged | {
        key: value
        for key in ("channel_alias", "channel_priority", "ssl_verify")
        if (value := os.environ.get(f"CONDA_{key.upper()}"))
    }


@cache
def pip_settings() -> dict[str, str]:
    given = os.environ
    files = [f"{folder}/pip/pip.conf" for folder in (given.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    files += ["/etc/pip.conf", "~/.pip/pip.conf", f"{given.get('XDG_CONFIG_HOME') or '~/.config'}/pip/pip.conf"]
    chosen = given.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if chosen == os.devnull else map(os.path.expanduser, [*files, chosen]))
    except (configparser.Error, UnicodeError) as error:
        raise BadInput(
            f"{getattr(error, 'source', 'A pip.conf')} cannot be read.", "Mend it; see 'pip config debug'."
        ) from None
    pairs = [pair for section in ("global", "install") if parser.has_section(section) for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in given.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value.strip() for name, value in pairs}


def is_true(setting: object) -> bool:
    return str(setting).lower() in ("true", "yes", "on", "1")


def verifies_conda() -> bool:
    return str(condarc().get("ssl_verify")).lower() not in ("false", "no", "off", "0")


def conda_client() -> Client:
    return Client.default_client() if verifies_conda() else Client.from_config(Config.from_toml("tls-no-verify = true"))


def apply_network_settings(cache_: Cache) -> None:
    """Through the variables that rattler, uv and Python all read. The user's own proxy variables win."""
    proxies = {scheme: pip_settings().get("proxy") for scheme in ("http", "https")} | condarc().get("proxy_servers", {})
    for scheme in ("http", "https"):
        if proxies.get(scheme) and not {f"{scheme}_proxy", f"{scheme.upper()}_PROXY"} & os.environ.keys():
            os.environ[f"{scheme}_proxy"] = str(proxies[scheme])
    usual = ssl.get_default_verify_paths().cafile
    named = [os.path.expanduser(str(path)) for path in (usual, condarc().get("ssl_verify"), pip_settings().get("cert"))]
    bundles = list(dict.fromkeys(filter(os.path.isfile, named)))
    if bundles not in ([], [usual]):
        content = b"\n".join(Path(file).read_bytes() for file in bundles)
        write_atomically(merged := cache_.folder("certificates") / f"{digest(bundles)}.pem", content)
        os.environ["SSL_CERT_FILE"] = str(merged)


def remember_login(url: str) -> None:
    login, _, host = _authority(url).rpartition("@")
    if login:
        _logins[host] = login


def with_login(url: str) -> str:
    host = _authority(url)
    return url.replace(f"//{host}", f"//{_logins[host]}@{host}", 1) if host in _logins else url


def _authority(url: str) -> str:
    return url.partition("://")[2].partition("/")[0]
