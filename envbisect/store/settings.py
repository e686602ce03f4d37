"""The user's own settings for conda and pip: where packages come from, and how to get there."""

import configparser
import glob
import math
import os
import re
import ssl
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from rattler import Client, Config

from envbisect.errors import BadInput
from envbisect.masking import MASK, Url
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
    "remote_read_timeout_secs": (int, float),
}
_logins: dict[str, str] = {}  # by host. They are kept out of locks, and added to a URL only as it is fetched.
_tokens: dict[str, str] = {}
_TOKEN = re.compile(r"/t/[^/]+/")


def _condarc_files() -> Iterator[str]:
    """Each overrides those before it."""
    given = os.environ
    root = given.get("CONDA_ROOT") or (given.get("CONDA_EXE") and str(Path(given["CONDA_EXE"]).parent.parent))
    config = given.get("XDG_CONFIG_HOME") or "~/.config"
    for folder in filter(None, ("/etc/conda", "/var/lib/conda", root, f"{config}/conda", "~/.conda")):
        yield from (f"{folder}/.condarc", f"{folder}/condarc")
        yield from sorted(glob.glob(f"{glob.escape(os.path.expanduser(folder))}/condarc.d/*.y*ml"))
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


def conda_client(timeout: float | None = None) -> Client:
    """It tries a request again, with back-off. `timeout` limits a whole request."""
    seconds = None if timeout is None else math.ceil(timeout)
    if verifies_conda():
        return Client.default_client(timeout=seconds)
    return Client.from_config(Config.from_toml("tls-no-verify = true"), timeout=seconds)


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


def remember_login(url: str) -> str:
    """Returns the URL with its login quoted."""
    if "://" not in url:
        return url
    parsed = Url.parse(url)
    if parsed.login and MASK not in parsed.login:
        _logins[parsed.host] = parsed.login
    if (token := _TOKEN.search(parsed.rest)) and MASK not in token[0]:
        _tokens[parsed.host] = token[0]
    return str(parsed)


def with_login(url: str) -> str:
    """For a URL that has none, or a masked one. rattler masks those of a record's channel, and we those we store."""
    parsed = Url.parse(url)
    if parsed.host in _logins and (not parsed.login or MASK in parsed.login):
        parsed = parsed._replace(login=_logins[parsed.host])
    if parsed.host in _tokens and (token := _TOKEN.search(parsed.rest)) and MASK in token[0]:
        parsed = parsed._replace(rest=parsed.rest.replace(token[0], _tokens[parsed.host], 1))
    return str(parsed) if "://" in url else url
