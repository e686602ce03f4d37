"""Packages that may be left out at no cost."""

import re

from envbisect.model.lock import Key

_OF_ANOTHER_OS = {
    "conda": re.compile(
        r"vc|vc14_runtime|vs20\d\d_runtime|vcomp14|ucrt|icc_rt|m2w64-.*|msys2-.*"
        r"|pywin32.*|pywinpty|winpty|wincertstore|win_inet_pton|pyreadline3?|(console|powershell)_shortcut"
        r"|appnope|libcxx(abi)?|pyobjc-.*|python\.app"
    ),
    "pip": re.compile(r"pywin32(-ctypes)?|pywinpty|pyreadline3?|wincertstore|windows-curses|pyobjc.*|pkg-resources"),
}
_SELECTORS = re.compile(r"cpuonly|pytorch-mutex|_pytorch_select|cuda\d+")


def is_of_another_os(key: Key) -> bool:
    return key.manager in _OF_ANOTHER_OS and bool(_OF_ANOTHER_OS[key.manager].fullmatch(key.name))


def only_selects(key: Key) -> bool:
    """A build of pytorch."""
    return key.manager == "conda" and bool(_SELECTORS.fullmatch(key.name))
