import numba.core.caching

from installcast.solver import kernels


def doubled(number):
    return 2 * number


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch, caplog):
    def refuse(_locator):
        raise PermissionError

    assert kernels.kernel(doubled).stats.cache_path
    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    assert [kernels.kernel(doubled)(4) for _ in range(2)] == [8, 8]
    assert caplog.text.count("set NUMBA_CACHE_DIR") == 1
