"""Channel names -> URLs, by .condarc and --channel-map."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from rattler import Channel, ChannelConfig
from rattler.exceptions import InvalidChannelError

from envbisect.errors import BadInput
from envbisect.masking import masked
from envbisect.store.settings import condarc, remember_login

FALLBACK = "conda-forge"
ANY = "*"

_DEFAULTS = ("https://repo.anaconda.com/pkgs/main", "https://repo.anaconda.com/pkgs/r")


def channel_urls(names: Iterable[str], folder: Path) -> list[str]:
    urls = [url for name in names if name != "nodefaults" for url in _expand(name, folder)]
    return list(dict.fromkeys(urls or _expand(FALLBACK, folder)))


def short_name(channel: str) -> str:
    """What a user calls it: the path of a URL, and 'defaults' for the parts of that."""
    name = re.sub(r"^https?://[^/]*/?(t/[^/]+/)?", "", masked(channel)).rstrip("/")
    return "defaults" if name.startswith("pkgs/") or name in ("main", "r") else name


def mapped(channel: str, channel_map: Mapping[str, str]) -> str:
    """A map for 'nvidia' covers its labels too. '*' covers every channel that is not on this machine."""
    name, is_remote = short_name(channel), not channel.startswith(("file:", "/", ".", "~"))
    keys = [channel.rstrip("/"), *([name, name.partition("/label/")[0], ANY] if is_remote else [])]
    return next((channel_map[key] for key in keys if key in channel_map), channel)


def _expand(name: str, folder: Path) -> list[str]:
    settings, name = condarc(), os.path.expandvars(name)
    if unset := re.search(r"\$\{?(\w+)", name):
        raise BadInput(f"The channel {name} needs the variable {unset[1]}, which is not set.", "Export it.")
    # A lock file has a public channel by its URL, which the user's mirror should serve all the same.
    if name.startswith(usual := _url(FALLBACK, folder).removesuffix(f"{FALLBACK}/")):
        name = name.removeprefix(usual).strip("/")
    several = {"defaults": settings.get("default_channels") or _DEFAULTS, **settings.get("custom_multichannels", {})}
    urls = []
    for part in map(str, several.get(name) or [name]):
        host = settings.get("custom_channels", {}).get(part.partition("/")[0]) or settings.get("channel_alias")
        if mirrors := settings.get("mirrored_channels", {}).get(part):
            part = str(mirrors[0])
        elif host and "://" not in part and not part.startswith(("/", ".", "~")):
            part = f"{str(host).rstrip('/')}/{part}"
        urls.append(_url(part, folder))
    return urls


def _url(name: str, folder: Path) -> str:
    try:
        return Channel(remember_login(name), ChannelConfig(root_dir=str(folder))).base_url
    except InvalidChannelError as error:
        raise BadInput(f"'{name}' is not a channel: {error}.", "Give a name, a URL or a file:// URL.") from None
