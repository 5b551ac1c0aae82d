"""`cupy.linalg` and `cupyx.scipy.linalg`. A failed factorisation raises only under `cupyx.errstate`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy.linalg

from .array import count_operation, ndarray, store_result, unwrap_operand
from .devices import count_read_back
from .routines import wrap_routine

_on_failure = ContextVar("on_failure", default="ignore")


@contextlib.contextmanager
def errstate(*, linalg: str) -> Iterator[None]:
    token = _on_failure.set(linalg)
    try:
        yield
    finally:
        _on_failure.reset(token)


def _suppress_linalg_error(compute: Callable) -> Callable:
    @functools.wraps(compute)
    def wrapper(*matrices: np.ndarray) -> np.ndarray:
        if _on_failure.get() == "raise":
            count_read_back(4)
            return compute(*matrices)
        try:
            return compute(*matrices)
        except np.linalg.LinAlgError:
            return np.full_like(matrices[-1], np.nan)  # in CuPy the values are undefined

    return wrapper


def _solve_triangular(a: np.ndarray, b: np.ndarray, trans: Any = 0, lower: bool = False, **options: Any):
    return scipy.linalg.solve_triangular(a, b, trans, lower, **{**options, "check_finite": False})


cholesky = wrap_routine(_suppress_linalg_error(np.linalg.cholesky), "a")
norm = wrap_routine(np.linalg.norm, "x ord axis keepdims")
solve_triangular = wrap_routine(
    _solve_triangular, "a b trans lower * unit_diagonal overwrite_b check_finite", array_count=2, order="F"
)


def lu_factor(a: ndarray, overwrite_a: bool = False, check_finite: bool = True) -> tuple[ndarray, ndarray]:
    count_operation("lu_factor")
    count_read_back(4)  # to warn of a zero pivot
    factors, pivots = scipy.linalg.lu_factor(unwrap_operand(a), check_finite=check_finite)
    return store_result(factors, "F"), store_result(pivots.astype(np.intc))
