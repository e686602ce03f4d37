"""Compiles a prefix's source files into another folder. The job comes as JSON on standard input."""

import json
import os
import py_compile
import sys
import warnings
from importlib.util import MAGIC_NUMBER, cache_from_source


def has_bytecode(source: str) -> bool:
    """Whether the package shipped bytecode that Python will accept."""
    try:
        with open(cache_from_source(source), "rb") as file:
            header = file.read(12)
    except OSError:
        return False
    if header[:4] != MAGIC_NUMBER:
        return False
    has_flags = sys.version_info >= (3, 7)
    if has_flags and header[4] & 1:  # validated by hash, not by date
        return True
    date = header[8:12] if has_flags else header[4:8]
    return int.from_bytes(date, "little") == int(os.stat(source).st_mtime) & 0xFFFFFFFF


def main() -> None:
    warnings.simplefilter("ignore")
    job = json.load(sys.stdin)
    for relative in job["sources"]:
        source = os.path.join(job["prefix"], relative)
        if os.path.isfile(source) and not has_bytecode(source):
            try:
                py_compile.compile(source, cache_from_source(os.path.join(job["output"], relative)), doraise=True)
            except py_compile.PyCompileError:
                continue  # templates, and code for other Pythons


if __name__ == "__main__":
    main()
