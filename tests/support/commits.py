"""A package with a repository and releases, on a desk."""

import subprocess

from simulation.repositories import Generated

from tests.support.workloads import FAKE_CLOCK

FAILS = "import ours\nassert ours.value() < 5, 'too large'\n"
FINDS = {
    "failure": ["--script=work.py", "--find=failure"],
    "difference": ["--stmt=import ours; print(ours.value())", "--find=difference"],
    "slowdown": ["--bench=bench.py"],
}


class Project:
    """A row of commits from 1.0 on."""

    def __init__(self, desk):
        self.desk, self.history, self.tags = desk, Generated(), {}
        desk.wheels, self.folder = desk.folder / "wheels", desk.folder / "repository"
        desk.write("work.py", FAILS)
        desk.write("bench.py", FAKE_CLOCK + "import ours\ndef step(_): spend(0.01 * ours.value())\n")

    def begin(self, **settings):
        self.tip = self.tags["v1.0"] = self.history.commit(version="1.0", **settings)
        return self

    def add(self, **changes):
        self.tip = self.history.commit(self.tip, **changes)
        return self.tip

    def fill(self, count, file="ours/m1.py"):
        for _ in range(count):
            self.add(**{file: f"NUMBER = {self.tip}\n"})

    def tag(self, version):
        self.tags[f"v{version}"] = self.add(version=version)

    def publish(self, **patches):
        """The `patches` are in the wheel of 1.1 alone."""
        if "v1.1" not in self.tags:
            self.tag("1.1")
        self.history.write(self.folder, self.tip, self.tags)
        for tag, number in self.tags.items():
            self.history.release(number, self.desk.wheels, **(patches if tag == "v1.1" else {}))
        self.ends = [self.desk.env(f"{side}.yml", pip=[f"ours==1.{n}"]) for n, side in enumerate(("old", "new"))]

    def simple(self, fault=None, **settings):
        """Returns the culprit."""
        self.begin(**settings).fill(3)
        culprit = self.add(**(fault or {"python": 5}))
        self.fill(2)
        self.publish()
        return self.history.shas[culprit]

    def run(self, *options, find="failure", source="repository", **how):
        return self.desk.run(
            *self.ends, *FINDS[find], *([f"--source=ours={source}"] if source else []), *options, **how
        )

    def git(self, *arguments, folder=None):
        done = subprocess.run(["git", *arguments], cwd=folder or self.folder, capture_output=True, text=True)
        return done.stdout.strip()
