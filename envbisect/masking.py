"""Secrets reach the workload and the servers, and nothing that is written. `masked` stands before each way out."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

MASK = "***"
_SHORTEST_SOUGHT = 8

T = TypeVar("T")

_URL = re.compile(r"""(?<![a-zA-Z+])([a-zA-Z][a-zA-Z\d+]{0,15}://)([^\s"<>]*[^\s"<>'),;])""")
_HOST = re.compile(r"(\[[\da-f:]+\]|[^:]*)(:\d*)?")
# What seems the host has no dot, and a real one follows a later @.
_LOGIN_WITH_A_SLASH = re.compile(r"[^/:.@]+:([^/]*@)?[^/.@]*/[^?#@]{0,200}(?<!\.git)@(?=[\w.:-]+/)")
_WORD_OR_VERSION = re.compile(r"[a-z]+([-_][a-z]+)*[-_]?[\d._]*|[\d.]+")
_ALWAYS = {
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "apikey",
    "signature",
}
_AT_THE_END = {"token", "auth", "authorization", "pat", "pass", "sig"}
_OF_A_MODEL = {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "start", "end", "stop", "first", "last", "next", "per"}
_BEFORE_KEY = {"api", "access", "private", "license", "app", "auth", "account", "subscription"}
_ANYWHERE = re.compile(r"_TOKEN_|API_KEY_|CONNECTION_STRING")
_NO_SECRETS = {"", "0", "1", "true", "false", "yes", "no", "none"}

# By a variable's name: each value that was hidden, under what stands for it.
vault: dict[str, dict[str, str]] = {}


class Url(NamedTuple):
    scheme: str  # with its ://
    login: str
    rest: str

    @classmethod
    def parse(cls, text: str) -> "Url":
        """People leave a / in a password unquoted. Then what seems the host has no number for a port."""
        scheme, sign, rest = text.partition("://")
        end = len(rest.partition("/")[0])
        if "@" not in rest[:end] and "@" in rest and not _HOST.fullmatch(rest[:end]):
            end = rest.index("@") + 1
        elif found := _LOGIN_WITH_A_SLASH.match(rest):
            end = found.end()
        at = rest.rfind("@", 0, end)
        return cls(scheme + sign, rest[: max(at, 0)], rest[at + 1 :])

    @property
    def host(self) -> str:
        return self.rest.partition("/")[0]

    def __str__(self) -> str:
        login = quote(unquote(self.login), safe=":*")
        return f"{self.scheme}{login}{'@' * bool(login)}{self.rest}"


def is_secret(name: str, value: str = "?") -> bool:
    """Of a variable, a parameter or an option."""
    *others, last = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]
    before = others[-1] if others else ""
    is_key = last == "key" and (name.isupper() or before in _BEFORE_KEY)
    is_named = is_key or not _ALWAYS.isdisjoint([*others, last]) or (last in _AT_THE_END and before not in _OF_A_MODEL)
    is_named |= (name.isupper() and last.endswith(("password", "token", "secret"))) or (last == "pwd" and bool(before))
    # HF_TOKEN_READ is one, and MAX_TOKEN_LENGTH is a number.
    is_named |= bool(_ANYWHERE.search(name)) and before not in _OF_A_MODEL and not _WORD_OR_VERSION.fullmatch(value)
    # AWS_SHARED_CREDENTIALS_FILE names a place.
    return is_named and last not in ("file", "path", "dir") and value.lower() not in _NO_SECRETS


def hidden(variables: Mapping[str, str]) -> dict[str, str]:
    """With a stand-in for each secret, which `revealed` undoes. Two values of one name stay different."""
    found = {}
    for name, value in variables.items():
        shown = value if MASK in value else MASK if is_secret(name, value) else _without_logins(value)
        if shown != value:
            known = vault.setdefault(name, {})
            numbered = f"{shown}{len(known) + 1}" if shown in known else shown
            shown = next((earlier for earlier in known if known[earlier] == value), numbered)
            known[shown] = value
        found[name] = shown
    return found


def revealed(variables: Mapping[str, str]) -> dict[str, str]:
    """A stand-in from a stored file is filled from our own environment, or else left unset."""
    found = {
        name: vault.get(name, {}).get(value, os.environ.get(name)) if MASK in value else value
        for name, value in variables.items()
    }
    return {name: value for name, value in found.items() if value is not None}


def masked(value: T, is_output: bool = False) -> T:
    """A text, or each text in what will become JSON or YAML. A secret that could as well be a name or a version in a
    lock is only sought in a workload's output."""
    found: Any = value
    if isinstance(value, Mapping):
        found = {masked(key): masked(inner) for key, inner in value.items()}
    elif isinstance(value, list | tuple):
        found = list(map(masked, value))
    elif isinstance(value, str):
        for secret, shown in ((s, shown) for known in vault.values() for shown, s in known.items()):
            is_sought = is_output or (len(secret) >= _SHORTEST_SOUGHT and not _WORD_OR_VERSION.fullmatch(secret))
            if is_sought and secret in found:
                found = shown.join(re.split(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", found))
        found = _without_logins(found)
    result: T = found
    return result


def _without_logins(text: str) -> str:
    return _URL.sub(lambda match: _masked_url(Url.parse(match[0])), text) if "://" in text else text


def _masked_url(url: Url) -> str:
    """Over ssh a name alone is public. Over http it is how a token is sent."""
    is_public = not url.login or ("ssh" in url.scheme and ":" not in url.login)
    place, mark, query = url.rest.partition("?")
    # conda's tokens. A forum's topics look alike, and go on with a number.
    place = re.sub(r"/t/[^/]+(?=/(?!\d+(\W|$)))", f"/t/{MASK}", place) if url.scheme.startswith("http") else place
    query, sign, fragment = query.partition("#")
    fields = (field.partition("=") for field in query.split("&"))
    query = "&".join(name + eq + (MASK if is_secret(name.upper(), value) else value) for name, eq, value in fields)
    login = url.login if is_public else MASK
    return f"{url.scheme}{login}{'@' * bool(login)}{place}{mark}{query}{sign}{fragment}"


_ASSIGNMENT = re.compile(r"""(--[\w-]+(?= [^-])|[\w-]+(?==))([= ])("[^"]*"|'[^']*'|[^\s"';&|)]+)""")


def without_secrets(command: str) -> str:
    """Less the values of its variables and options that are named like one."""
    return _ASSIGNMENT.sub(lambda m: f"{m[1]}{m[2]}{MASK}" if is_secret(m[1], m[3]) else m[0], command)
