import pytest

from envbisect.store.cache import Cache
from tests.support.desk import Desk
from tests.support.gpu_rig import GPU, on_the_cpu


@pytest.fixture(params=[GPU, pytest.param(on_the_cpu, marks=pytest.mark.network)])
def rig(request, tmp_path, monkeypatch):
    rig = request.param(Desk(tmp_path, None, None, Cache.default()))
    rig.desk.cache = Cache(tmp_path / "cache")
    monkeypatch.setenv("ENVBISECT_CACHE", str(rig.desk.cache.root))
    return rig
