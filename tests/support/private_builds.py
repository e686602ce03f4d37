"""Wheels that no index has. `core` is a library as torch is, and each extension only loads beside one build of it."""

import platform
import shutil
import subprocess
import sysconfig

import pytest
from uv import find_uv_bin

from tests.support.channel import add_wheel

TAG = f"cp38-abi3-linux_{platform.machine()}"
_MODULE = """
#define Py_LIMITED_API 0x03080000
#include <Python.h>
%s
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "COST", %s);
    return made;
}
"""
# In milliseconds.
BENCH = """
import core, attention, helper
def step(_):
    spend((core.COST + attention.COST + helper.COST) / 1000)
"""


def _compiled(folder, source, *options):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", folder / "libcore.so"]
    subprocess.run([*command, *options], input=source, text=True, check=True)
    return (folder / "libcore.so").read_bytes()


def core(folder, abi, cost):
    library = _compiled(folder, f"int core_{abi} = 0;", "-Wl,-soname,libcore.so")
    (folder / "linked.so").write_bytes(library)
    files = {"core/__init__.py": f"COST = {cost}", "core/lib/libcore.so": library}
    return add_wheel(folder, "core", f"2.{abi}a0+g{abi}", contents=files, tag=TAG)


def extension(folder, name, abi, cost):
    """After `core`. Its version and its requirements say nothing of the build that it needs."""
    source = _MODULE % (f"extern int core_{abi};", f"{cost} + core_{abi}")
    library = _compiled(folder, source, "-xnone", folder / "linked.so", "-Wl,-rpath,$ORIGIN/../core/lib")
    files = {f"{name}/__init__.py": "from ._C import COST", f"{name}/_C.abi3.so": library}
    return add_wheel(folder, name, "1.0", requires=["core"], contents=files, tag=TAG)


def stack(folder, abi=1, of_core=5, attention=5, helper=0, others="1.0", more=()):
    folder.mkdir()
    found = [core(folder, abi, of_core), extension(folder, "attention", abi, attention)]
    found += [extension(folder, name, abi, 0) for name in more]
    source = f"COST = {helper}\ndef main():\n    import attention; print(attention.COST + COST, 'ms')"
    found.append(add_wheel(folder, "helper", others, source, script=True))
    return found + [add_wheel(folder, f"idle{number}", others) for number in range(3)]


def install(where, *wheels):
    subprocess.run(
        [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-index", "--no-deps", *where, *wheels], check=True
    )
