"""The everyday `nearest_pd`."""

from typing import Any, TypedDict, Unpack

from jaxstats import core
from jaxstats.api.arrays import (
    finite_array,
    in_float64,
    require_count,
    require_number,
    require_square,
)
from jaxstats.api.failures import check_status
from jaxstats.api.labels import align, labels_of, relabel
from jaxstats.core.docstrings import explained_by


class _Limits(TypedDict, total=False):
    eig_tol: float
    conv_tol: float
    posd_tol: float
    max_iter: int


@explained_by(core.nearest_pd, keywords=_Limits)
def nearest_pd(
    A: Any, corr: bool = False, keep_diag: bool = False, **limits: Unpack[_Limits]
) -> Any:
    """Return the positive definite matrix nearest to `A`, as R's `Matrix::nearPD`.

    >>> nearest_pd([[1, 1, 0], [1, 1, 1], [0, 1, 1]], corr=True)[0].round(4)
    array([1.    , 0.7607, 0.1573])
    """
    if labels_of(A, 1) is not None and set(A.index) == set(A.columns):
        A = align("the columns of A", A, A.index, "its rows", axis=1)
    matrix = finite_array("A", A, 2)
    require_square("A", matrix)
    if keep_diag and not corr and (matrix.diagonal() <= 0).any():
        raise ValueError("keep_diag needs a positive diagonal. Fix it, or pass keep_diag=False.")
    for name, value in limits.items():
        if name == "max_iter":
            require_count(name, value, 1)
        else:
            require_number(name, value, lambda x: 0 < x < 1, "between 0 and 1")
    result = in_float64(core.nearest_pd, matrix, bool(corr), bool(keep_diag), **limits)
    check_status("nearest_pd", result.status)
    return relabel(result.matrix, A)
