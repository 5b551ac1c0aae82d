"""Converting a raw table to a matrix of numbers and category codes."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusvm.automl.columns import CATEGORY, UNUSED, Column, infer_column_type
from gpusvm.utils._sklearn_compat import safe_indexing
from gpusvm.utils.arrays import Integers, Matrix, convert_to_host
from gpusvm.utils.sparse_columns import find_used_columns, search_columns
from gpusvm.utils.versioning import Versioned


class TableReader(TransformerMixin, Versioned, BaseEstimator):
    """Output the usable columns, in order. Those of a sparse matrix are the ones with stored entries.

    `categorical` lists the names or indices of columns to treat as categorical, regardless of their values.
    """

    # These defaults also apply to state version 1.
    _used_indices: Integers | None = None
    _integer_names: tuple[int, ...] = ()
    """A data frame's integer column names, which `feature_names_in_` does not record."""

    def __init__(self, categorical: Sequence[str | int] | None = None) -> None:
        self.categorical = categorical

    def fit(self, X: Any, y: Any = None) -> Self:
        X = _check_table(X)
        validate_data(self, X, skip_check_array=True)
        self.is_sparse_ = scipy.sparse.issparse(X)
        self.columns_: list[Column] = []
        input_names = list(getattr(X, "columns", []))
        has_integer_names = all(isinstance(name, Integral) for name in input_names)
        self._integer_names = tuple(map(int, input_names)) if has_integer_names else ()
        if self.is_sparse_:
            if self.categorical is not None and len(self.categorical):
                raise ValueError("A sparse matrix cannot have categorical columns. Pass a dense table.")
            self._used_indices = find_used_columns(X) if X.nnz else np.zeros(1, int)
            return self
        names = [str(name) for name in getattr(X, "columns", [f"x{index}" for index in range(X.shape[1])])]
        categorical_indices = self._find_categorical_indices(names)
        for index, name in enumerate(names):
            values, has_category_dtype = _get_column(X, index)
            is_category = has_category_dtype or index in categorical_indices
            self.columns_.append(infer_column_type(name, values, is_category))
        if not self.used_columns:
            raise ValueError(
                f"No column of X is usable, with {X.shape[0]} sample(s): {_format_columns(self.columns_)}."
            )
        if flagged := [column for column in self.columns_ if column.is_doubtful]:
            warnings.warn(
                f"Some columns are dropped or partly imputed: {_format_columns(flagged)}.", stacklevel=4
            )
        return self

    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        X = _check_table(X)
        names = list(getattr(self, "feature_names_in_", self._integer_names))
        input_names = list(getattr(X, "columns", []))
        if names and set(names) <= set(input_names) and names != input_names:
            X = X[names]  # X may have reordered or extra columns, such as the target
        elif self._integer_names and input_names and names != input_names:
            absent = sorted(set(names) - set(input_names))
            raise ValueError(f"X lacks the training columns {absent[:20]}. To match by index, pass an array.")
        validate_data(self, X, reset=False, skip_check_array=True)
        if self.is_sparse_:
            numbers = check_array(
                X, accept_sparse="csr", dtype=float, ensure_all_finite="allow-nan", copy=True
            )
            numbers = scipy.sparse.csr_matrix(numbers)
            numbers.sum_duplicates()
            return numbers if self._used_indices is None else _keep_columns(numbers, self._used_indices)
        X = X.toarray() if scipy.sparse.issparse(X) else X
        outputs = [
            column.convert_values(_get_column(X, index)[0])
            for index, column in enumerate(self.columns_)
            if column.kind != UNUSED
        ]
        return np.column_stack(outputs)

    @property
    def used_columns(self) -> list[Column]:
        return [column for column in self.columns_ if column.kind != UNUSED]

    @property
    def category_indices(self) -> tuple[int, ...]:
        """The indices of the categorical columns in the output."""
        return tuple(index for index, column in enumerate(self.used_columns) if column.kind == CATEGORY)

    def _find_categorical_indices(self, names: list[str]) -> set[int]:
        indices: dict[Any, int] = {key: index for index, name in enumerate(names) for key in (index, name)}
        keys = [] if self.categorical is None else self.categorical
        if unknown := [key for key in keys if key not in indices]:
            raise ValueError(f"categorical names columns that X does not have: {unknown}.")
        return {indices[key] for key in keys}


def _check_table(X: Any) -> Any:
    """Return a data frame unchanged, and any other input as a sparse matrix or a two-dimensional array."""
    X = convert_to_host(X)
    if hasattr(X, "columns") and all(X.shape):
        return X
    if isinstance(X, list | tuple):
        X = np.array(X, object)  # otherwise one string would convert every number to a string
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")


def _keep_columns(X: Any, indices: Integers) -> Any:
    """Return `X[:, indices]` for sorted `indices`. SciPy's indexing allocates an array of size X.shape[1]."""
    if len(indices) == X.shape[1]:
        return X
    columns = search_columns(indices, X).clip(max=len(indices) - 1)
    is_used = indices[columns] == X.indices
    row_offsets = np.append(0, is_used.cumsum())[X.indptr]
    return scipy.sparse.csr_matrix(
        (X.data[is_used], columns[is_used], row_offsets), (X.shape[0], len(indices))
    )


def _get_column(X: Any, index: int) -> tuple[np.ndarray, bool]:
    """Return a column's values, and whether it has a data frame's categorical dtype."""
    if hasattr(type(X), "to_series"):  # polars, for which `safe_indexing` takes time linear in X.shape[1]
        column = X.to_series(index)
    else:
        column = X[:, index] if isinstance(X, np.ndarray) else safe_indexing(X, index, axis=1)
    values = np.asarray(column)
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {index}.")
    dtype_name = str(column.dtype).lower()
    return values, dtype_name.startswith(("categor", "enum"))


def _format_columns(columns: list[Column], max_count: int = 20) -> str:
    text = ", ".join(f"{column.name!r} ({column.note})" for column in columns[:max_count])
    return text if len(columns) <= max_count else f"{text}, …"
