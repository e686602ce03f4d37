"""A changed value shows in any kind of file, and a stamp does not."""

import bz2
import dataclasses
import gzip
import io
import json
import os
import pickle
import random
import sqlite3
import string
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from contextlib import closing

import numpy as np
import pytest

from envbisect.measure.outputs import text
from envbisect.probe.clock import sitecustomize
from envbisect.probe.values import lines_of
from tests.support.outputs import file_lines, reader, text_lines, verdict


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def zipped(year, **members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0)), data)
    return file.getvalue()


def tarred(data, time):
    member = tarfile.TarInfo("a")
    member.size, member.mtime = len(data), time
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def png(software, pixels):
    chunks = {b"tEXt": software, b"IDAT": zlib.compress(pixels)}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + kind + data + bytes(4) for kind, data in chunks.items()
    )


def safetensors(numbers, version):
    tensor = {"dtype": "F32", "shape": [len(numbers)], "data_offsets": [0, 4 * len(numbers)]}
    header = json.dumps({"__metadata__": {"torch": version}, "w": tensor}).encode()
    return len(header).to_bytes(8, "little") + header + np.float32(numbers).tobytes()


def event(value):
    record = b"\x10\x07\x2a\x0d\x0a\x0b\x0a\x04loss\x15" + struct.pack("<f", value)
    return len(record).to_bytes(8, "little") + bytes(4) + record + bytes(4)


def database(value):
    with closing(sqlite3.connect(":memory:")) as own:
        own.execute(f"create table results as select {value} as loss")
        return own.serialize()


@dataclasses.dataclass
class Model:
    weights: object
    version: str


def one_of(count, value):
    return np.where(np.arange(count) == count * 2 // 3, value, np.arange(count) / 7)


FORMATS = {
    "a.json": lambda x, v: json.dumps({"torch": v, "w": one_of(3000, x).tolist()}).encode(),
    "latin.txt": lambda x, v: f"{v} caf".encode() + bytes([200 + int(x)]),
    "a.npy": lambda x, _: npy(one_of(1000, x)),
    "large.npy": lambda x, _: npy(one_of(1_500_000, x).astype("f4")),
    "a.npz": lambda x, v: zipped(2000 + int(v[2]), **{"w.npy": npy(one_of(1000, x))}),
    "a.pkl": lambda x, v: pickle.dumps(Model({"w": one_of(100, x).reshape(10, 10)}, v)),
    "old.pkl": lambda x, v: pickle.dumps([v, np.float32(x)], 2),
    "a.pt": lambda x, v: zipped(2000, **{"a/data.pkl": pickle.dumps({"best": x}, 2), "a/version": v}),
    "a.csv.gz": lambda x, v: gzip.compress(f"a,{x}".encode(), mtime=int(v[2])),
    "class.pkl": lambda x, _: pickle.dumps(Model(0, "")).replace(b"Model", b"Model" if x == 1 else b"Other"),
    "a.bz2": lambda x, _: bz2.compress(f"a,{x}".encode()),
    "a.tgz": lambda x, v: tarred(f"a,{x}".encode(), int(v[2])),
    "a.png": lambda x, v: png(f"Software\0torch {v}".encode(), bytes([int(x)])),
    "a.safetensors": lambda x, v: safetensors(one_of(100, x), v),
    "events.out.tfevents.1": lambda x, _: event(x),
    "a.db": lambda x, _: database(x),
    "a.parquet": lambda x, v: b"PAR1" + struct.pack("d", x) + f"by {v}".encode() + struct.pack("<i", 8) + b"PAR1",
    "a.bin": lambda x, _: bytes(200_000) + struct.pack("d", x) + bytes(200_000),
    "damaged.zip": lambda x, _: b"PK\3\4" + struct.pack("d", x),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_value_counts_and_a_version_does_not(tmp_path, name):
    def run(value, version):
        (tmp_path / name).write_bytes(FORMATS[name](value, version))
        return [{name: file_lines(tmp_path / name)}]

    assert verdict(run(1.0, "2.1.2"), run(1.0, "2.3.0")) == "same"
    assert verdict(run(1.0, "2.1.2"), run(2.0, "2.3.0")) == "differs"


@pytest.mark.parametrize("packed", [bytes, zlib.compress])
def test_unknown_bytes_beside_another_version_may_only_have_moved(tmp_path, packed):
    def run(data):
        (tmp_path / "a").write_bytes(packed(data))
        return [{"a": file_lines(tmp_path / "a")}]

    assert verdict(run(b"\0\5 2.1.2 a"), run(b"\0\5 2.3.0 a")) == "same"
    assert verdict(run(b"\0\5 2.1.2 a"), run(b"\0\x09 2.3.0+cpu a")) == "unsure"


@pytest.mark.parametrize("name", [".env", ".netrc", "settings.yaml"])
def test_a_secret_that_is_written_is_compared_and_not_kept(tmp_path, name):
    def lines(secret):
        (tmp_path / name).write_text(f"password: {secret}")
        return file_lines(tmp_path / name)

    assert lines("wrS3cret!one") != lines("wrS3cret!two") and "S3cret" not in str(lines("wrS3cret!one"))


def test_nothing_in_a_pickle_is_run(tmp_path):
    class Removing:
        def __reduce__(self):
            return os.remove, (str(tmp_path / "a.pkl"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Removing()))
    assert "a.pkl" in file_lines(tmp_path / "a.pkl")[1] and (tmp_path / "a.pkl").exists()


def test_any_change_in_a_large_array_shows():
    array = np.arange(100_000.0)
    swapped, nudged = array.copy(), array.copy()
    swapped[[500, 501]], nudged[77_777] = array[[501, 500]], np.nextafter(array[77_777], 0)
    assert len({tuple(lines_of("a", each)) for each in (array, swapped, nudged, array.astype("float32"))}) == 4


class Plain:
    def __init__(self, inner):
        self._inner, self.itself = inner, self


@pytest.mark.parametrize(
    "holder",
    [
        lambda x: "a" * 5000 + str(x),
        lambda x: [[[[[[[[[x]]]]]]]]],
        lambda x: [0] * 9000 + [x],
        Plain,
        lambda x: Model([x], ""),
        lambda x: np.ma.array([1, 1], mask=[x == 1, x == 2]),
        lambda x: map(abs, [x]),
    ],
    ids=range(7),
)
def test_no_part_of_a_returned_value_is_passed_over(holder):
    assert list(lines_of("a", holder(1))) == list(lines_of("a", holder(1))) != list(lines_of("a", holder(2)))


@pytest.mark.parametrize("kinds", [3, 5000])
def test_a_long_text_gives_the_same_few_lines_wherever_its_blocks_end(monkeypatch, kinds):
    rng = random.Random(0)
    names = ["".join(rng.choices(string.ascii_uppercase[6:20], k=8)) for _ in range(kinds)]
    lines = [f"é {rng.choice(names)} {rng.gauss(0, 1e6)}" for _ in range(20_000)]
    whole = text_lines("\n".join(lines))
    monkeypatch.setattr(text, "BLOCK", 9973)
    assert text_lines("\n".join(lines)) == whole and len(whole) < 70
    lines[12_345] += "1"
    assert text_lines("\n".join(lines)) != whole


def test_many_files_are_one_source_and_caches_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [*(f"{n}.csv" for n in range(30)), "a.txt", ".pytest_cache/v"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
    sources, left_out = reader().files({str(tmp_path / name): str(tmp_path / name) for name in names})
    assert (list(sources), left_out) == (["*.csv", "a.txt"], [".pytest_cache"]) and "17.csv: 1" in sources["*.csv"]


def test_clocks_jump_and_deadlines_and_the_users_own_sitecustomize_hold(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    code = """if True:
        import datetime, pickle, queue, threading, time
        for clock in (time.time, time.perf_counter, lambda: datetime.datetime.now().timestamp()):
            began = clock()
            print(round(clock() - began, -2))
        waiting = queue.Queue()
        threading.Timer(0.1, waiting.put, ["waited"]).start()
        print(waiting.get(timeout=30), pickle.loads(pickle.dumps(time.time)) is time.time)
    """
    variables = {"PYTHONPATH": f"{os.path.dirname(sitecustomize.__file__)}:{tmp_path}", sitecustomize.JUMP: "1000"}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["own", *["1000.0"] * 3, "waited", "True"], done.stderr
