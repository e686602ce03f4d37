"""Secrets reach the workload and the servers, and nothing that is written. `masked` stands before each way out."""

import hmac
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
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
_NO_SECRETS = {"", "0", "1", "true", "false", "yes", "no", "none", "null"}
_SURELY = re.compile(r"(?i).*(passw(or)?d|passphrase|secret|_pwd|(api|secret|access|private)[_-]?key)")
_MAY_NAME_ONE = re.compile(r"(?i)pass|secret|key|token|pwd|auth|cred|sig|_pat|connection")

_LIKE_A_KEY = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){3}-")
_PLACEHOLDER = re.compile(r"\$[{(A-Z_\d]|\{|%[sr(]|<")

# Secrets that tell what they are: tokens by how they begin, and logins by where they stand.
_TOKENS = (
    r"(?:hf|gh[oprsu]|npm|r8|gsk|[rs]k_live)_[A-Za-z\d]{24,}",
    r"(?:github_pat_|glpat-|sk-|xox[abeprs]-|pypi-Ag|nvapi-|wandb_v1_|AIza|ya29\.)(?=[\w-]*[A-Z])(?=[\w-]*\d)[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z\d]{16}\b|dapi[\da-f]{32}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+",
)
_LOGINS = (
    r"(?:Bearer|Authorization: \w+) (?P<value>(?=[\w.~+/-]*\d)[\w.~+/-]{12,}=*)",
    r"PRIVATE KEY-----(?P<value>(?:[\w+/=:,\s]|\\n|-(?!-)){40,})",
    r"""\b(?i:(?:host|user|dbname|server|uid)=[^\s,()]{1,80}[ ;](?:[^\n,()"']{0,200}?[ ;])?(?:password|pwd))"""
    r"""=(?P<value>[^\s;,()"']+)""",
    r"""\b(?:auth=\(|BasicAuth\()[^,()\n]{1,80}, ?["'](?P<value>[^"'\n]+)["']\)""",
    r"""\bcurl\b[^\n|]{0,200}? (?:-u|--user) ["']?[\w.@-]+:(?P<value>[^\s"']+)""",
)
_BY_FORM = [re.compile(form) for form in (rf"(?<![A-Za-z\d])(?P<value>{'|'.join(_TOKENS)})", *_LOGINS)]
# A quote before a comma or an operator closes a text, as in print("password:", given, "is wrong").
_QUOTED = r"""\s{0,40}[rb]?(?P<quote>"{3}|["'])(?![ ,)\]}+."'])(?P<value>(?:(?!(?P=quote))[^\n]){1,4000})(?P=quote)"""
# NAME = "text" as code, a mapping or a repr has it; a variable's or an option's default; and NAME: KEY with no quotes.
_BY_NAME = [
    re.compile(form)
    for form in (
        r"""(?<![\w-])(?P<name>[\w-]{2,60})["']?\]?(?: ?: ?[\w.\[\] |]{1,30}?(?= ?=))?\s{0,40}(?:==?|:)""" + _QUOTED,
        r"""(?:getenv|environ\.get|setdefault)\(\s*["'](?P<name>\w+)["'],""" + _QUOTED,
        r"""["']--(?P<name>[\w-]+)["'],[^()]{0,120}?\bdefault ?=""" + _QUOTED,
        r"(?<![\w-])(?P<name>[\w-]{2,60})(?:: |=)"
        r"(?P<value>(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}[\w+/=-]*)(?![.(])",
    )
]
_SETTING = re.compile(r"""(?m)^[ \t-]*(?:export +)?([\w.-]+) *[:=] *(?:"([^"]*)"|'([^']*)'|(.*?)(?: +#.*)?) *\r?$""")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])(--[\w-]+(?= +[^- ])|[\w.-]+(?==))(=| +)("[^"]*"|'[^']*'|[^\s"';&|)]+)""")

# By a variable's name: each value that was hidden, under what stands for it.
vault: dict[str, dict[str, str]] = {}
# Secrets that were only seen, as in an argument or a file, and that no stand-in has to bring back.
seen: set[str] = set()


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
    is_key = last == "key" and (name.isupper() or before in _BEFORE_KEY or bool(_LIKE_A_KEY.search(value)))
    is_named = is_key or not _ALWAYS.isdisjoint([*others, last]) or (last in _AT_THE_END and before not in _OF_A_MODEL)
    is_named |= (name.isupper() and last.endswith(("password", "token", "secret"))) or (last == "pwd" and bool(before))
    # HF_TOKEN_READ is one, and MAX_TOKEN_LENGTH is a number.
    is_named |= bool(_ANYWHERE.search(name)) and before not in _OF_A_MODEL and not _WORD_OR_VERSION.fullmatch(value)
    is_a_count = value.isdigit() and len(value) < _SHORTEST_SOUGHT and not _SURELY.fullmatch(name)  # --max-token 512
    # AWS_SHARED_CREDENTIALS_FILE names a place.
    return is_named and last not in ("file", "path", "dir") and value.lower() not in _NO_SECRETS and not is_a_count


def hidden(variables: Mapping[str, str]) -> dict[str, str]:
    """With a stand-in for each secret, which `revealed` undoes. Two values of one name stay different."""
    found = {}
    for name, value in variables.items():
        shown = value if MASK in value else MASK if is_secret(name, value) else _by_form(value)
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


def remember(name: str, value: str) -> None:
    """Its value is masked wherever it turns up, if it is a secret or has a password in it."""
    if is_secret(name, value) and _is_a_value(value):
        seen.add(value)
    for url in _URL.findall(value) if "@" in value else ():
        password = Url.parse("".join(url)).login.partition(":")[2]
        seen.update(filter(None, [unquote(password)] if MASK not in password else []))


def remember_literals(code: str) -> None:
    for found in (found for form in _BY_NAME for found in form.finditer(code)):
        if _is_a_secret_literal(found["name"], found["value"]):
            remember(found["name"], found["value"])


def remember_settings(text: str, are_variables: bool) -> None:
    """Of lines like NAME=value or name: value."""
    for name, *values in _SETTING.findall(text):
        if are_variables or _is_a_secret_literal(name, "".join(values)):
            remember(name, "".join(values))


def _is_a_secret_literal(name: str, value: str) -> bool:
    """In code, a token or a key is mostly something else. So its value has to look like one too."""
    return bool(_SURELY.fullmatch(name) or _LIKE_A_KEY.search(value)) and is_secret(name, value) and _is_a_value(value)


def _is_a_value(text: str) -> bool:
    return MASK not in text and not _PLACEHOLDER.match(text)


def masked(value: T, is_output: bool = False) -> T:
    """A text, or each text in what will become JSON or YAML. A secret that could as well be a name or a version in a
    lock is only sought in a workload's output."""
    found: Any = value
    if isinstance(value, Mapping):
        found = {masked(key): masked(inner, is_output) for key, inner in value.items()}
    elif isinstance(value, list | tuple):
        found = [masked(inner, is_output) for inner in value]
    elif isinstance(value, str):
        found = _by_form(_by_value(value, is_output))
    result: T = found
    return result


def masked_result(text: str, salt: bytes) -> str:
    """Of output that is compared. A job may compute what looks like a secret, so two of them stay different."""

    def mask(secret: str) -> str:
        return f"{MASK}h{hmac.new(salt, secret.encode(errors='replace'), 'sha256').hexdigest()[:8]}"

    return _by_form(_by_value(text, True, mask), mask)


def _by_value(text: str, is_output: bool, mask: Callable[[str], str] = lambda _: MASK) -> str:
    hidden = {secret: shown for known in list(vault.values()) for shown, secret in known.items()}
    for secret in sorted({*hidden, *seen}, key=len, reverse=True):
        is_distinct = len(secret) >= _SHORTEST_SOUGHT and not _WORD_OR_VERSION.fullmatch(secret)
        for form in _forms_of(secret) if is_output or is_distinct else ():
            if form in text:
                whole = re.escape(form) if is_distinct else rf"(?<!\w){re.escape(form)}(?!\w)"
                text = (hidden.get(secret) or mask(secret)).join(re.split(whole, text))
    return text


@cache
def _forms_of(secret: str) -> set[str]:
    """As it is, and as a URL, a repr and JSON have it."""
    return {secret, quote(secret, safe="", errors="replace"), repr(secret)[1:-1], json.dumps(secret)[1:-1]}


def _by_form(text: str, mask: Callable[[str], str] = lambda _: MASK) -> str:
    def without_value(found: re.Match[str]) -> str:
        name, value = found.groupdict().get("name"), found["value"]
        if not (_is_a_secret_literal(name, value) if name else _is_a_value(value)):
            return found[0]
        return (
            found.string[found.start() : found.start("value")]
            + mask(value)
            + found.string[found.end("value") : found.end()]
        )

    for form in _BY_FORM if len(text) >= 2 * _SHORTEST_SOUGHT else ():
        text = form.sub(without_value, text)
    for form in _BY_NAME if _MAY_NAME_ONE.search(text) else ():
        text = form.sub(without_value, text)
    return _URL.sub(lambda match: _masked_url(Url.parse(match[0]), mask), text) if "://" in text else text


def _masked_url(url: Url, mask: Callable[[str], str]) -> str:
    """Over ssh a name alone is public. Over http it is how a token is sent."""

    def shown(secret: str) -> str:
        return secret if re.fullmatch(r"\*{3}(h[\da-f]{8})?", secret) else mask(secret)

    is_public = not url.login or ("ssh" in url.scheme and ":" not in url.login)
    place, mark, query = url.rest.partition("?")
    if url.scheme.startswith("http"):  # conda's tokens. A forum's topics look alike, and go on with a number.
        place = re.sub(r"(?<=/t/)[^/]+(?=/(?!\d+(\W|$)))", lambda found: shown(found[0]), place)
    query, sign, fragment = query.partition("#")
    fields = (field.partition("=") for field in query.split("&"))
    query = "&".join(
        name + eq + (shown(value) if is_secret(name.upper(), value) else value) for name, eq, value in fields
    )
    login = url.login if is_public else shown(url.login)
    return f"{url.scheme}{login}{'@' * bool(login)}{place}{mark}{query}{sign}{fragment}"


def without_secrets(command: str) -> str:
    """Less the values of its variables and options that are named like one. Those are remembered."""

    def assignment(found: re.Match[str]) -> str:
        name, sign, value = found.groups()
        if not is_secret(name, value) or value.lstrip("\"'").startswith("$"):
            return name + sign + without_secrets(value)  # it may be a command itself, or NAME=VALUE
        remember(name, value[1:-1] if value[0] in "\"'" else value)
        return name + sign + MASK

    return _ASSIGNMENT.sub(assignment, command)


def without_secret_words(words: Sequence[str]) -> list[str]:
    """Likewise, of a command's arguments."""

    def shown(before: str, word: str) -> str:
        name, sign, value = word.partition("=")
        if before.startswith("--") and "=" not in before and not word.startswith("--") and is_secret(before, word):
            remember(before, word)
            return MASK
        if sign and " " not in name and is_secret(name, value):
            remember(name, value)
            return f"{name}={MASK}"
        return without_secrets(word)

    return [shown(*pair) for pair in pairwise(["", *words])]
