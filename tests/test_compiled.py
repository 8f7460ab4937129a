import numba
from numba.core import caching

from sar_edges.compiled import kernel


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)

    @kernel
    def doubled(value):
        return 2 * value

    assert numba.extending.is_jitted(doubled) and doubled(4) == 8
    assert doubled.stats.cache_path is None
