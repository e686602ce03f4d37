"""What libraries print for a bug report: collect_env, `transformers env`, `show_versions()` and their kin.

All are rows of a name and a version, among facts of the same look that are no packages.
"""

import re
from dataclasses import replace
from itertools import pairwise

from packaging.utils import canonicalize_name

from envbisect.errors import quoted
from envbisect.inputs.listings import Row, conda_row, from_rows, pip_row
from envbisect.inputs.pins import NAME, requirement
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.text import Text

_FACT = re.compile(r"[>*\s-]*([^:\[]{1,60}?)\s*:(?:\s+(.*))?")
_TAGGED = re.compile(r"[>\s]*\[(pip3?|conda)\]\s*(.*)")
_RULE = re.compile(r"[=-]{4,}.*|INSTALLED VERSIONS|</?(details|summary)>.*")
_PYTHON, _TORCH = ("python", "python version"), "pytorch version"
_NO_PACKAGE = re.compile(
    r"python(-bits)?|os(-.*)?|platform|system|kernel|version|release|commit|machine|processor|architecture|.*(bits|threads)"
    r"|cuda|cudnn|nccl|rocm|hip|miopen|driver|gcc|clang|cmake|g?libc|libhdf5|libnetcdf|conda|java|git|[cgt]pus?|ram|memory"
    r"|ubuntu|debian|centos|macos|windows|wsl|bazel|docker|node|xcode"
)
_IMPORTED_AS = {
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "lxml-etree": "lxml",
    "pil": "pillow",
    "pytorch": "torch",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}

Rows = dict[tuple[str, bool], tuple[int, Row]]  # by name, and by whether they are pip's


def reports_in(text: Text) -> list[Text]:
    """Each with its own lines only."""
    facts = _facts(text)
    anchors = max(
        (
            [n for n, (key, value) in facts.items() if key in keys and value[:1].isdigit()]
            for keys in (_PYTHON, [_TORCH])
        ),
        key=len,
    )
    starts = []
    for before, after in pairwise(anchors[:100]):
        seen = {key for number, (key, _) in facts.items() if number <= before}
        starts.append(next((n for n, (key, _) in facts.items() if before < n <= after and key in seen), after))
    parts = (part.without(set(range(len(part.lines) + 1)) - _own_lines(part)) for part in text.split_at(starts))
    return [part for part in parts if _tagged(part) or len(_packages(part)) > 1 or _value(part, _TORCH)[:1].isdigit()]


def read_report(text: Text) -> EnvironmentSpec:
    rows = _tagged(text)
    is_collect_env = bool(rows) and bool(_value(text, _TORCH))
    for name, (number, row) in _packages(text).items():
        own = {key: other for key, (_, other) in rows.items() if key[0] == name}
        in_use = next((key for key in own if _release(own[key].version) == _release(row.version)), None)
        # The header is of the package that is imported, and has the +cu118 that a row may lack.
        if in_use is None or (own[in_use].is_pip and "+" in row.version):
            rows[name, True] = (rows[in_use][0] if in_use else number, row)
    python = re.match(r"\d+\.\d+(\.\d+)?", _value(text, _PYTHON[1]) or _value(text, _PYTHON[0]))
    note = f"{text.label} may list only some packages. The others are solved afresh, so a change in them is not seen."
    cuda = _value(text, "cuda used to build pytorch")
    return replace(
        from_rows(text, "collect_env" if is_collect_env else "a library's report", sorted(rows.values()), (note,)),
        python=python[0] if python else "",
        gpu=True if cuda[:1].isdigit() else False if cuda == "None" else None,
    )


def _facts(text: Text) -> dict[int, tuple[str, str]]:
    found = ((number, _FACT.fullmatch(line[:300])) for number, line in text.numbered())
    return {
        n: (re.sub(r"^\W+|[`*]| \(.*\)", "", fact[1]).lower(), (fact[2] or "").strip("`* "))
        for n, fact in found
        if fact
    }


def _value(text: Text, wanted: str) -> str:
    return next((value for key, value in _facts(text).values() if key == wanted), "")


def _own_lines(text: Text) -> set[int]:
    """The rows that name their installer, the facts that say 'version', and the run of facts round the Python."""
    facts = _facts(text)
    own = {number for number, line in text.numbered() if _TAGGED.fullmatch(line)}
    own |= {number for number, (key, _) in facts.items() if key.endswith(" version") or key.startswith("cuda used")}
    run: list[int] = []
    for number, line in enumerate((*text.lines, "."), 1):
        is_inside = not line[:1].strip() or line.startswith(("- ", "* ")) or _RULE.fullmatch(line)
        if number in facts or is_inside:
            run.append(number)
            continue
        if any(n in facts and facts[n][0] == "python" and facts[n][1][:1].isdigit() for n in run):
            own.update(n for n in run if n in facts)
        run = []
    return own


def _packages(text: Text) -> dict[str, tuple[int, Row]]:
    found: dict[str, tuple[int, Row]] = {}
    for number, (key, value) in _facts(text).items():
        name, version = canonicalize_name(key.removesuffix(" version")), re.match(r"\d+\.[\w.+!]*\w|\d{3,}$", value)
        name_on_pypi = _IMPORTED_AS.get(name, name)
        is_package = re.fullmatch(NAME, name) and not _NO_PACKAGE.fullmatch(name)
        if version and is_package and requirement(f"{name}=={version[0]}"):
            found.setdefault(name_on_pypi, (number, Row(name_on_pypi, version[0])))
    return found


def _tagged(text: Text) -> Rows:
    """conda's packages are listed under [pip] too: only a row of another version is a wheel that lies over one."""
    rows: Rows = {}
    for number, line in text.numbered():
        if (match := _TAGGED.fullmatch(line)) and not re.match("Could not|No relevant", match[2]):
            row = conda_row(match[2]) if match[1] == "conda" else pip_row(match[2].replace("==", " "))
            if row is None:
                raise text.error(number, f"{quoted(line)} is not a package", "Correct that line, or remove it.")
            rows.setdefault((re.sub("^pytorch$", "torch", canonicalize_name(row.name)), row.is_pip), (number, row))
    of_conda = {(name, _release(row.version)) for (name, is_pip), (_, row) in rows.items() if not is_pip}
    return {
        key: found for key, found in rows.items() if not (key[1] and (key[0], _release(found[1].version)) in of_conda)
    }


def _release(version: str) -> str:
    """conda-forge's 1.9.0 calls itself 1.9.0.post3, or 1.9.0a0+git."""
    return re.split(r"\.?[^\d.]", version)[0]
