"""Drafts a fix for a file on a desk, as a bisection would ask for it."""

from pathlib import Path

from envbisect.editing.draft import Wanted
from envbisect.editing.drafting import drafted
from envbisect.model.lock import Key
from envbisect.progress import Progress
from envbisect.resolve.options import Resolving
from envbisect.resolve.resolver import Resolver


def draft_for(desk, new, like, **allowed):
    """`like` is an input with the packages as they were tested, and `allowed` has the range of each wanted one.
    Returns the draft, and the tested lock."""
    resolver = Resolver(desk.cache, Progress(), Resolving(channels=[desk.channel.url]))
    new, like = resolver.read(Path(new), Path(like))
    tested = like.lock.taking(new.lock.projects, new.lock)
    known = {key.name: key for key in (*new.lock.packages, *tested.packages)}
    keys = {known.get(name, Key("variable", name)): limit for name, limit in allowed.items()}
    wanted = [Wanted(key, tested.packages.get(key), limit) for key, limit in keys.items()]
    return drafted(new, wanted, tested, resolver), tested


def after(draft):
    return {str(file.path.relative_to(Path.cwd())): file.after.decode() for file in draft.files}


def versions(lock):
    return {package.name: package.version for package in lock.without(lock.projects).managed_by("pip")}


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
