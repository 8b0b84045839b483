import threadpoolctl

from jaxstats.runner.blas import blas_threads


def counts():
    found = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return {library["num_threads"] for library in found}


def test_scopes_that_overlap_leave_the_threads_as_they_found_them():
    first, second = blas_threads(1), blas_threads(3)
    with threadpoolctl.threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {2}


def test_a_users_number_of_threads_is_not_exceeded(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with blas_threads(4):
        assert counts() == {2}
    with blas_threads(1):
        assert counts() == {1}
