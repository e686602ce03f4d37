"""Requirements on the command line, such as "torch==2.1.2 numpy==1.26.4" for pip, or pytorch=2.1.2 for conda."""

import re
from pathlib import Path

from envbisect.errors import BadInput, quoted
from envbisect.inputs.pins import conda_pin, pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec

FORMAT = "requirement list"

_LIST = re.compile(r"(--?[\w-]+[ =]\S+ +)*[\w.:\[\], -]+([=<>~!]|@ *git\+\w+:/)")
_FILE = re.compile(r"(?!ruamel\.yaml$).*\.(ya?ml|txt|lock|toml|json|sif|py|ipynb)")
_INSTALL = re.compile(r"^!?(uv )?(pip3?|conda|mamba|micromamba) install( -[Uy])* ")
_OF_CONDA = re.compile(r".*(::|(?<![=<>!~])=(?!=))")
_OF_GIT = re.compile(r"\s*@\s*(?=git\+)")
_OPTIONS = re.compile(r"(?:^|\s)(?:(-[if]|--(?:extra-)?index-url|--find-links)[\s=]+(\S+)|(--pre|--no-index)\b)")


def is_list(text: str) -> bool:
    return bool(_LIST.match(text[:2000])) and not _FILE.fullmatch(re.split("[@#]", text.split()[0])[0])


def is_of_conda(text: str) -> bool:
    return bool(_OF_CONDA.match(text)) and not _OF_GIT.search(text)


def split(text: str, where: str) -> list[str]:
    text = _OF_GIT.sub("@", text)
    words = re.split(
        r",?\s+|,(?=[A-Za-z][\w.-]*(?:[=<>~!,\s]|$))(?![^\[]*\])", re.sub(r"\s*([=<>~!]+)\s*", r"\1", text.strip())
    )
    for word in filter(None, words):
        if (
            not (conda_pin(word) if is_of_conda(word) else requirement(word))
            or word.endswith("=")
            or _FILE.fullmatch(word)
            or re.fullmatch(r"and|or|with|v?[\d.]+", word)
        ):
            raise BadInput(
                f"{where}: {quoted(word)} is not a requirement.",
                'Write it like "torch==2.1.2 numpy<2" for pip, or like pytorch=2.1.2 for conda.',
            )
    return list(filter(None, words))


def read_list(text: str) -> EnvironmentSpec:
    """One that could be either manager's goes with the others."""
    text = re.sub(r"\b(https?|ssh):/(?!/)", r"\1://", text)  # a Path has eaten these slashes
    text = re.sub(r"\bfile:/(?!/)", "file:///", text)
    text = re.sub(r"(?i)\bpython ?(?:==?| )(?= ?\d)", "python=", _INSTALL.sub("", text))
    options = tuple(" ".join(filter(None, found)) for found in _OPTIONS.findall(text))
    words = split(_OPTIONS.sub("", text), quoted(text))
    python = next((word for word in words if re.match(r"python[=<>~]", word)), None)
    words = [word for word in words if word != python]
    is_conda = any(map(is_of_conda, words)) or not words
    conda = [word for word in words if is_of_conda(word) or (is_conda and not re.search(r"==|\[", word))]
    pin = python and (conda_pin(python) if is_of_conda(python) else pip_pin(python))
    conda += [f"python={pin.version}" if pin.is_exact else pin.text] if pin else []
    pip = tuple(word for word in words if word not in conda)
    return EnvironmentSpec(
        " ".join(filter(None, [python, *words])), Path.cwd(), FORMAT, (), tuple(conda), pip, (), options
    )
