"""SVC and SVR on the baseline GPU solver, with the fitted attributes that `gpusvm.certify` reads.

Class pairs are solved sequentially, and sparse input is densified.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, Self

import cupy
import numpy as np
import scipy.sparse

from bench.baseline_solver import AugmentedRows, solve_dual

MAX_BLOCK_ENTRIES = 2**28


@dataclass
class _BaseSvm:
    C: float = 1.0
    kernel: str = "rbf"
    gamma: float | str = "auto"
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3

    def _load_rows(self, X: Any) -> AugmentedRows:
        gamma = 1 / X.shape[1] if self.gamma == "auto" else float(self.gamma)
        dense = X.toarray() if scipy.sparse.issparse(X) else X
        return AugmentedRows.load(dense, self.kernel, gamma, self.degree, float(self.coef0))

    def _set_fitted_attributes(
        self, X: Any, rows: AugmentedRows, support: np.ndarray, dual_coef: np.ndarray, intercepts: Any
    ) -> Self:
        """`dual_coef` has a column for every training row; `support` selects the columns to keep."""
        self.support_ = support
        self.support_vectors_ = X[support]
        self.dual_coef_ = dual_coef[:, support]
        self.intercept_ = np.array(intercepts)
        self._support_rows = rows[cupy.asarray(support)]
        self._coefficients = cupy.asarray(self.dual_coef_, np.float32)
        return self

    def _iterate_kernel_blocks(self, X: Any) -> Iterator[Any]:
        """Yield the kernel matrix between the support vectors and each batch of rows of `X`."""
        rows = self._load_rows(X)
        step = MAX_BLOCK_ENTRIES // max(len(self._support_rows), 1)
        for start in range(0, len(rows), step):
            yield self._support_rows.compute_kernel(rows[start : start + step])


@dataclass
class SVR(_BaseSvm):
    epsilon: float = 0.1

    def fit(self, X: Any, y: np.ndarray) -> Self:
        rows = self._load_rows(X)
        linear = np.concatenate([self.epsilon - y, -self.epsilon - y])
        beta, intercept = solve_dual(rows, linear, np.repeat([self.C, -self.C], len(y)), self.tol)
        dual_coef = beta.reshape(2, -1).sum(axis=0, keepdims=True)
        return self._set_fitted_attributes(X, rows, np.flatnonzero(dual_coef), dual_coef, [intercept])

    def predict(self, X: Any) -> np.ndarray:
        sums = [(self._coefficients @ block).get()[0] for block in self._iterate_kernel_blocks(X)]
        return np.concatenate(sums) + self.intercept_


class SVC(_BaseSvm):
    def fit(self, X: Any, y: np.ndarray) -> Self:
        rows = self._load_rows(X)
        self.classes_, labels = np.unique(y, return_inverse=True)
        class_rows = [np.flatnonzero(labels == label) for label in range(len(self.classes_))]
        dual_coef = np.zeros((len(class_rows) - 1, len(y)))
        intercepts = []
        for first, second in combinations(range(len(class_rows)), 2):
            pair = np.concatenate([class_rows[first], class_rows[second]])
            signs = np.where(labels[pair] == first, self._first_sign, -self._first_sign)
            beta, intercept = solve_dual(rows[cupy.asarray(pair)], -signs, self.C * signs, self.tol)
            dual_coef[np.where(labels[pair] == first, second - 1, first), pair] = beta
            intercepts.append(intercept)
        is_support = np.count_nonzero(dual_coef, axis=0) > 0
        support = [indices[is_support[indices]] for indices in class_rows]
        self.n_support_ = np.array([len(indices) for indices in support])
        return self._set_fitted_attributes(X, rows, np.concatenate(support), dual_coef, intercepts)

    def predict(self, X: Any) -> np.ndarray:
        first, second = np.triu_indices(len(self.classes_), 1)
        class_slices = [slice(*bounds) for bounds in pairwise([0, *np.cumsum(self.n_support_).tolist()])]
        predicted_indices = []
        for block in self._iterate_kernel_blocks(X):
            sums = np.stack([(self._coefficients[:, rows] @ block[rows]).get() for rows in class_slices])
            values = sums[first, second - 1] + sums[second, first] + self.intercept_[:, None]
            wins = np.zeros((len(class_slices), len(class_slices), block.shape[1]), bool)
            wins[first, second] = self._first_sign * values > 0
            wins[second, first] = ~wins[first, second]
            predicted_indices.append(wins.sum(axis=1).argmax(axis=0))
        return self.classes_[np.concatenate(predicted_indices)]

    @property
    def _first_sign(self) -> float:
        """In scikit-learn's layout a pair's first class is positive, unless there are only two."""
        return -1.0 if len(self.classes_) == 2 else 1.0
