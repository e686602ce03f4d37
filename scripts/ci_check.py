"""Checks an upgrade in a CI job: the GitHub Action and the GitLab job are both this script.

It finds the changed lock and the base, installs envbisect from the checkout that it lies in, and runs
`envbisect check --bisect` without the job's variables and git's logins. It needs only Python 3.11 and git.
"""

import argparse
import hashlib
import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAST_GREEN = "last-green"
EXIT_CODES = {"pass": 0, "unchanged": 0, "error": 1, "inconclusive": 4, "fail": 5}
CACHE_CAP = "4G"
LONGEST_SUMMARY = 900_000  # bytes; GitHub drops one of over 1 MiB
# A file of the second kind is often an export of one of the first.
LOCKS = (
    r"(.*/)?((uv|poetry|pdm|pixi|Pipfile)\.lock|pylock(\.[^/]+)?\.toml|[^/]*conda-lock\.ya?ml|conda-[^/]+\.lock)",
    r"(.*/)?([^/]*requirements[^/]*\.(txt|lock)|requirements/[^/]+\.txt|environment[^/]*\.ya?ml)",
)
_HARMLESS = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_[A-Z]+|TZ|TMPDIR|CI|LD_LIBRARY_PATH|CUDA_VISIBLE_DEVICES|OPENBLAS_(CORETYPE|L2_SIZE)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|CONDARC|PIP_(CONFIG_FILE|CERT|TRUSTED_HOST)"
    r"|UV_(NATIVE_TLS|SYSTEM_CERTS)|PIP_DEFAULT_TIMEOUT"
)
_SOURCES = re.compile(
    r"(?i:(https?|all|no)_proxy)|(PIP|UV)_((EXTRA_)?INDEX_URL|FIND_LINKS)|UV_(DEFAULT_)?INDEX|CONDA_CHANNEL_ALIAS"
)
_LOGIN_LINE = re.compile(rb"(?im)^[ \t]*(extraheader|sshcommand|helper)[ \t]*=.*\n?")
_LOGIN_IN_A_URL = re.compile(rb"(?i)(https?://)[^/\s]*@")


class Refused(Exception):
    """Carries the cause and the next step."""


def git(*arguments: str) -> str | None:
    done = subprocess.run(["git", *arguments], input=b"", capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def commit_of(revision: str) -> str | None:
    return git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def base_of_the_event() -> str:
    if file := os.environ.get("GITHUB_EVENT_PATH"):
        event = json.loads(Path(file).read_bytes())
        if request := event.get("pull_request"):
            # The test merge may be onto a later commit than the event names. A shallow clone hides its parents.
            header = (git("cat-file", "commit", "HEAD") or "").partition("\n\n")[0]
            parents = re.findall(r"(?m)^parent (\w+)$", header)
            return str(parents[0] if parents[1:] == [request["head"]["sha"]] else request["base"]["sha"])
        return str(event.get("merge_group", {}).get("base_sha") or event.get("before") or "")
    names = "CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA", "CI_COMMIT_BEFORE_SHA"
    return next(filter(None, map(os.environ.get, names)), "")


def base_commit(given: str) -> str:
    if not (revision := given or base_of_the_event()).strip("0"):
        raise Refused(f"This job has no commit to compare with. Give one as the base, or {LAST_GREEN}.")
    if not (commit := commit_of(revision)):
        depth = ["--depth=1"] if git("rev-parse", "--is-shallow-repository") == "true" else []
        is_fetched = git("fetch", "--no-tags", *depth, "--", "origin", revision.replace(":", " ")) is not None
        if not (is_fetched and (commit := commit_of("FETCH_HEAD"))):
            raise Refused(f"The base {revision} is not in the checkout, and origin does not give it. Fetch it first.")
    return git("merge-base", commit, "HEAD") or commit


def changed_lock(base: str) -> Path | None:
    """In the working folder or beneath it. Else in a folder above it, as that of a workspace is."""
    listed = git("diff", "--name-only", "--no-relative", "--no-renames", "--diff-filter=d", "-z", base, "--")
    if listed is None:
        raise Refused(f"git cannot compare the files with {base}. Fetch that commit whole.")
    here = git("rev-parse", "--show-prefix") or "."
    changed = [os.path.relpath(name, here) for name in listed.split("\0") if name]
    beneath = [name for name in changed if not name.startswith("../")]
    above = [name for name in changed if re.fullmatch(r"(\.\./)+[^/]+", name)]
    for names, pattern in product((beneath, above), LOCKS):
        found = [name for name in names if re.fullmatch(pattern, name, re.DOTALL)]
        if found[1:]:
            raise Refused(f"Several locks have changed: {', '.join(found)}. Name the one for the tests as the lock.")
        if found:
            return Path(found[0])
    return None


def variables_for_packages(passed: Sequence[str]) -> dict[str, str]:
    """Without a source's login, a package of the same name could come from a public index. So that is refused."""
    sources = {name: value for name, value in os.environ.items() if _SOURCES.fullmatch(name)}
    for name in (name for name, value in sources.items() if re.search("[@?]", value) and name not in passed):
        raise Refused(f"{name} holds a login, which the packages would see. Unset it, or name it in pass-env.")
    return sources | {name: value for name, value in os.environ.items() if _HARMLESS.fullmatch(name) or name in passed}


@contextmanager
def without_logins() -> Iterator[None]:
    """A checkout leaves its token in the repository's settings, in a file that they include, and in submodules'."""
    listed = git("config", "--local", "--includes", "--show-origin", "--name-only", "-z", "--list") or ""
    top, own = (Path(git("rev-parse", asked) or ".") for asked in ("--show-toplevel", "--absolute-git-dir"))
    files = {top / origin.removeprefix("file:") for origin in listed.split("\0")[:-1:2]}
    files |= {file for file in own.glob("modules/**/config") if file.is_file()}
    with ExitStack() as undo:
        for file in files:
            content = file.read_bytes()
            if (bare := _LOGIN_IN_A_URL.sub(rb"\1", _LOGIN_LINE.sub(b"", content))) != content:
                undo.callback(file.write_bytes, content)
                file.write_bytes(bare)
        yield


def run(command: Sequence[str | Path], variables: dict[str, str], answers: Collection[int] = (0,)) -> None:
    with subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        last = deque[str](maxlen=20)
        try:
            for line in process.stderr or ():
                last.append(line.decode(errors="replace"))
                print(last[-1], end="", flush=True)
        except BaseException:
            process.terminate()
            raise
    if process.returncode not in answers:
        raise Refused(
            "".join(last).rpartition("\nError: ")[2].strip() or f"{command[0]} ended with status {process.returncode}."
        )


def installed(folder: Path, variables: dict[str, str]) -> Path:
    """With the releases of its own lock. The cache keeps it until the checkout or the Python changes."""
    files = [ROOT / "requirements.lock", *sorted((ROOT / "envbisect").rglob("*.py"))]
    place = f"{folder} {os.path.realpath(sys.executable)} {sys.version}".encode()
    state = hashlib.sha256(b"".join([place, *(file.read_bytes() for file in files)])).hexdigest()
    program, stamp, pins = folder / "bin" / "envbisect", folder / state, folder / "constraints.txt"
    if not stamp.exists():
        run([sys.executable, "-m", "venv", "--clear", folder], variables)
        pins.write_text("\n".join(re.findall(r"(?m)^\S+==[^\\\n]+", files[0].read_text())))
        pip = [str(folder / "bin" / "python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
        run([*pip, "install", "--no-compile", "--constraint", pins, ROOT], variables)
        run([program, "cache", "cap", CACHE_CAP], variables)
        stamp.touch()
    return program


def green_copy(keep: Path, lock: Path) -> Path:
    """A lock that has been committed since is the later green one, so it is part of the name."""
    name = f"{git('rev-parse', '--show-prefix')}{lock} {git('rev-parse', '--verify', f'HEAD:./{lock}')}"
    return keep / LAST_GREEN / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


@contextmanager
def baseline_of(lock: Path, base: str, green: Path | None) -> Iterator[str | None]:
    if green and green.exists():
        beside = lock.with_name(f"{LAST_GREEN}.{lock.name}")  # the paths in a lock start at its folder
        if os.path.lexists(beside):
            raise Refused(f"{beside} is in the way of the last green lock. Remove it.")
        try:
            yield str(shutil.copyfile(green, beside))
        finally:
            beside.unlink(missing_ok=True)
    else:
        is_there = git("cat-file", "-e", f"{base}:./{lock}") is not None
        yield f"{lock}@{git('rev-parse', '--short=12', base)}" if is_there else None


def check(given: argparse.Namespace) -> tuple[str, str]:
    """The verdict and the summary."""
    if sys.version_info < (3, 11):  # noqa: UP036
        raise Refused("envbisect needs Python 3.11 or later. Run this script with one.")
    if not commit_of("HEAD"):
        raise Refused("git finds no commit in this folder. Check the repository out first, with git installed.")
    out, keep, is_nightly = given.out.absolute(), given.keep.absolute(), given.base == LAST_GREEN
    base = base_commit("HEAD" if is_nightly else given.base)
    name, hash_sign, parts = given.lock.partition("#")
    if not (lock := Path(os.path.relpath(name)) if name else changed_lock(base)):
        if is_nightly:
            raise Refused("No lock differs from the committed one. Upgrade it first, and name it as the lock.")
        return "unchanged", "No lock file has changed, so envbisect has checked nothing.\n"
    passed = [name for name in given.pass_env.split() if name in os.environ]
    variables = variables_for_packages(passed) | {"ENVBISECT_CACHE": str(keep / "cache")}
    try:
        options = [*(f"--env={name}" for name in passed), *shlex.split(given.options)]
    except ValueError as error:
        raise Refused(f"The options cannot be split into words: {error}.") from None
    options += [f"--command={given.command}"] if given.command else []
    green = green_copy(keep, lock) if is_nightly else None
    with without_logins(), baseline_of(lock, base, green) as baseline:
        if baseline:
            options += [f"--baseline={baseline}{hash_sign}{parts}", "--bisect"]
            options += [f"--find={find}" for find in given.find.replace(",", " ").split() or ["failure"]]
        else:  # a new lock can only be held to its tests
            options += [f"--save-baseline={out / 'baseline.json'}", "--find=failure"]
        program = installed(keep / "envbisect", variables)
        command = [
            str(program),
            "check",
            "--runtime=local",
            f"--out={out}",
            *options,
            "--",
            f"{lock}{hash_sign}{parts}",
        ]
        run(command, variables, answers=(0, 4, 5))
    answer = json.loads((out / "check.json").read_bytes())
    if green and answer["verdict"] == "pass":
        green.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(lock, green)
    elif green:  # the patch applies to it, and no commit has it
        (out / "upgraded").mkdir(exist_ok=True)
        shutil.copyfile(lock, out / "upgraded" / lock.name)
    if (fix := answer["fix"]) and fix["patch"] and set(fix["outcomes"].values()) == {"pass"}:
        shutil.copyfile(out / fix["folder"] / "fix.patch", out / "fix.patch")
    return answer["verdict"], (out / "check.md").read_text(encoding="utf-8")


def append(variable: str, text: str) -> None:
    """To the file that GitHub names in that variable."""
    if file := os.environ.get(variable):
        with open(file, "ab") as opened:
            opened.write(text.encode(errors="replace")[:LONGEST_SUMMARY])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default="", help="runs the tests, as in 'pytest -q'")
    parser.add_argument("--find", default="failure", help="any of failure, difference and slowdown")
    parser.add_argument("--lock", default="", help="default: the one that has changed")
    parser.add_argument("--base", default="", help=f"a revision, or {LAST_GREEN}; default: that of the job")
    parser.add_argument("--options", default="", help="any others of 'envbisect check'")
    parser.add_argument("--pass-env", default="", help="names of variables that the packages may see")
    parser.add_argument("--keep", type=Path, default=Path(".envbisect"), help="the folder for the job's cache")
    parser.add_argument("--out", type=Path, default=Path("envbisect-out"), help="the run folder")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled job gets its settings back too
    given.out.mkdir(parents=True, exist_ok=True)
    for stale in ("fix.patch", "junit.xml", "check.json"):
        (given.out / stale).unlink(missing_ok=True)
    with ExitStack() as ending:
        if "GITHUB_ACTIONS" in os.environ:  # which would obey a line like ::add-mask:: in a test's message
            print(f"::stop-commands::{(token := secrets.token_hex())}", flush=True)
            ending.callback(print, f"\n::{token}::", flush=True)
        try:
            verdict, summary = check(given)
        except Refused as error:
            quoted = textwrap.indent(str(error).encode(errors="replace").decode(), "    ")
            verdict, summary = "error", f"envbisect could not check the upgrade.\n\n{quoted}\n"
        if verdict in ("error", "unchanged"):
            print(summary)
    (given.out / "summary.md").write_text(summary, encoding="utf-8")
    append("GITHUB_STEP_SUMMARY", summary)
    patch = given.out.absolute() / "fix.patch"
    append("GITHUB_OUTPUT", f"verdict={verdict}\npatch={patch if patch.exists() else ''}\n")
    return EXIT_CODES[verdict]


if __name__ == "__main__":
    sys.exit(main())
