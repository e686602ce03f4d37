"""Real builds from conda-forge."""

from envbisect.model.lock import Lock
from envbisect.resolve.channels import channel_urls
from envbisect.resolve.conda_solver import CondaSolver, host_platform
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix
from tests.support.paths import ROOT

NEWEST = "pytorch 2.14.* cpu_mkl*"

OLD = ROOT / "envs" / "old.yml"


def conda_forge(*specs):
    cache = Cache.default()
    packages = CondaSolver(cache).solve(channel_urls(["conda-forge"], cache.root), specs)
    return build_prefix(Lock.of(packages, host_platform()), cache).path
