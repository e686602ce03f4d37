"""Inputs and benchmarks on the stand-ins for the CUDA stack."""

import textwrap


def planted(axis, since):
    return ["--bench", "bench.py", "--param", f"axis={axis}", "--param", f"since={since}"]


def conda_pair(desk):
    return [
        desk.env("old.yml", "pytorch=2.3.1=cuda118*", "cuda-version=11.8", "cudnn=9.1", "plots=1.0"),
        desk.env("new.yml", "pytorch=2.5.1=cuda126*", "cuda-version=12.6", "cudnn=9.10", "plots=2.0"),
    ]


def wheel_pair(desk):
    return [desk.env("old.yml", pip=["torch==2.4.0"]), desk.env("new.yml", pip=["torch==2.7.0"])]


TORCH = "import os, torch, plots\nfrom fake_cuda import *\nIS_NEW = plots.VERSION == '2.0'\n"


def files(desk, **variables):
    return [
        desk.env(name, "pytorch=2.5.1=cuda126*", f"plots={version}", variables={"RUN": name, **variables})
        for name, version in (("old.yml", 1), ("new.yml", 2))
    ]


def bench(desk, source):
    return ["--bench", desk.bench(TORCH + textwrap.dedent(source))]


FALLS_BACK = """
def step(_):
    convolve(0.01) if is_available() and "UNUSED" not in os.environ else spend(1)
"""
