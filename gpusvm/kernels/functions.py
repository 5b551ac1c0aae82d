"""The built-in kernel functions, with their float64 reference definitions."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from gpusvm.kernels.rows import (
    MAX_DENSIFIED_ENTRIES,
    compact_columns,
    compute_squared_norms,
    find_centre,
    find_used_features,
    normalize_rows,
    sample_rows,
    subtract_row,
)
from gpusvm.utils.arrays import (
    Floats,
    Integers,
    Matrix,
    densify_if_full,
    get_namespace,
    take_block,
    take_rows,
    to_dense,
    to_host,
    use_device_of,
)

PAIR_BLOCK_SIZE = 1 << 14
CANCELLATION_LIMIT = 500
"""Above this γ‖x‖², ‖x‖² + ‖z‖² − 2x·z loses three digits, so distances are computed from x − z instead."""


@dataclass(frozen=True)
class Kernel:
    """A built-in kernel function with numeric parameters, evaluated in float64.

    The formulas are scikit-learn's; docs/estimators.md lists them.

    Parameters
    ----------
    name : {"linear", "poly", "rbf", "sigmoid", "laplacian", "cosine", "precomputed"}
        The kernel type. "precomputed" marks rows that already hold kernel values.
    gamma : float, default=1.0
        Coefficient of the "poly", "rbf", "sigmoid" and "laplacian" kernels.
    degree : int, default=3
        Degree of the "poly" kernel.
    coef0 : float, default=0.0
        Constant term of the "poly" and "sigmoid" kernels.

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.kernels import Kernel
    >>> X = np.array([[1.0, 0.0], [1.0, 2.0]])
    >>> Kernel("poly", degree=2, coef0=1.0)(X, X)
    array([[ 4.,  4.],
           [ 4., 36.]])
    """

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def stationary(self) -> bool:
        """Whether it depends on x − z alone."""
        return self.name in ("rbf", "laplacian")

    @property
    def is_precomputed(self) -> bool:
        """Whether a row holds its kernel values against the training samples, rather than features."""
        return self.name == "precomputed"

    @property
    def norm_order(self) -> int:
        return 1 if self.name == "laplacian" else 2

    def __call__(self, X: Matrix, Z: Matrix) -> Floats:
        """Compute the kernel matrix between two sets of rows on the host.

        Parameters
        ----------
        X : {ndarray, CSR matrix} of shape (n_samples_X, n_features)
        Z : {ndarray, CSR matrix} of shape (n_samples_Z, n_features)

        Returns
        -------
        K : ndarray of shape (n_samples_X, n_samples_Z)
        """
        return KernelColumns(self, Z)(X)

    def compute_diagonal(self, X: Matrix) -> Floats:
        """Compute K(x, x) for each row.

        Parameters
        ----------
        X : {ndarray, CSR matrix} of shape (n_samples, n_features)
            Rows on the host or a GPU. For "precomputed", the square kernel matrix.

        Returns
        -------
        diagonal : ndarray of shape (n_samples,)
            In float64, on the host.
        """
        if self.stationary:
            return np.ones(X.shape[0])
        with use_device_of(X), np.errstate(over="ignore"):
            if self.is_precomputed:
                return to_host(X.diagonal()).astype(np.float64)
            squared_norms = to_host(compute_squared_norms(X))
            if self.name == "cosine":
                diagonal = (squared_norms > 0).astype(np.float64)
            else:
                diagonal = self.apply_to_products(squared_norms)
        if not np.isfinite(diagonal).all():
            raise self.create_overflow_error()
        return diagonal

    def select_samples(self, X: Matrix, indices: Integers) -> Matrix:
        """The training matrix of only these samples; X itself if they are all of them, in order."""
        if _is_identity_selection(indices, X):
            return X
        return take_block(X, indices, indices) if self.is_precomputed else take_rows(X, indices)

    def select_support_vectors(self, X: Matrix, support: Integers) -> Matrix:
        """The rows `support` of X; for a precomputed kernel, the column indices `support` themselves."""
        return support if self.is_precomputed else take_rows(X, support)

    def create_overflow_error(self) -> ValueError:
        hint = "Scale the features" + (", or lower gamma or degree." if self.name == "poly" else ".")
        return ValueError(f"The {self.name} kernel's values overflow float64 on this data. {hint}")

    def apply_to_products(self, products: Floats) -> Floats:
        """The kernel values for the inner products x·z, for a kernel that depends only on those."""
        if self.name == "poly":
            return (self.gamma * products + self.coef0) ** self.degree
        if self.name == "sigmoid":
            return get_namespace(products).tanh(self.gamma * products + self.coef0)
        return products


class KernelColumns:
    """A kernel against fixed rows Z, using only array operations: no compilation, and no per-call set-up."""

    def __init__(self, kernel: Kernel, Z: Matrix) -> None:
        self.kernel = kernel
        self.features = find_used_features(Z)
        Z = densify_if_full(compact_columns(Z, self.features, kernel.norm_order), MAX_DENSIFIED_ENTRIES)
        self.centre = find_centre(sample_rows(Z)) if kernel.stationary else None
        self.Z = self._prepare_rows(Z)
        self.norms = compute_squared_norms(self.Z)
        self.Z_transposed = self.Z.T.tocsr() if scipy.sparse.issparse(Z) else self.Z.T
        self.has_cancellation = kernel.gamma * to_host(self.norms).max(initial=0) > CANCELLATION_LIMIT
        needs_scipy = kernel.stationary and (self.has_cancellation or kernel.norm_order == 1)
        self.supports_gpu = not scipy.sparse.issparse(Z) and not needs_scipy
        """Whether dense rows need only operations that CuPy has."""

    def __call__(self, X: Matrix) -> Floats:
        kernel = self.kernel
        X = compact_columns(X, self.features, kernel.norm_order)
        if not scipy.sparse.issparse(self.Z):
            X = densify_if_full(X, MAX_DENSIFIED_ENTRIES)
        X = self._prepare_rows(X)
        if kernel.stationary:
            if kernel.name == "laplacian":
                distances = self._compute_manhattan_distances(X)
            else:
                distances = self._compute_squared_distances(X)
            distances *= -kernel.gamma
            return get_namespace(distances).exp(distances, out=distances)
        try:
            with np.errstate(over="raise"):
                return kernel.apply_to_products(to_dense(X @ self.Z_transposed))
        except FloatingPointError:
            raise kernel.create_overflow_error() from None

    def _prepare_rows(self, X: Matrix) -> Matrix:
        X = X.astype(np.float64, copy=False)
        if self.kernel.name == "cosine":
            return normalize_rows(X)
        return X if self.centre is None else subtract_row(X, self.centre)

    def _compute_squared_distances(self, X: Matrix) -> Floats:
        if self.has_cancellation and not scipy.sparse.issparse(self.Z):
            from scipy.spatial.distance import cdist

            return cdist(to_dense(X), self.Z, "sqeuclidean")
        distances = to_dense((-2 * X) @ self.Z_transposed)
        distances += self.norms
        distances += compute_squared_norms(X)[:, None]
        if self.has_cancellation:
            # Sparse rows: recompute from x − z the pairs whose kernel value may exceed exp(−40).
            rows, columns = np.nonzero(distances < 40 / self.kernel.gamma + 1e-12 * self.norms)
            for start in range(0, len(rows), PAIR_BLOCK_SIZE):
                block = slice(start, start + PAIR_BLOCK_SIZE)
                differences = scipy.sparse.csr_array(X[rows[block]]) - self.Z[columns[block]]
                distances[rows[block], columns[block]] = compute_squared_norms(differences)
        return get_namespace(distances).maximum(distances, 0, out=distances)

    def _compute_manhattan_distances(self, X: Matrix) -> Floats:
        from sklearn.metrics.pairwise import manhattan_distances

        return manhattan_distances(_narrow_indices(X), _narrow_indices(self.Z))


def _narrow_indices(X: Matrix) -> Matrix:
    """`manhattan_distances` needs 32-bit indices. `csr_matrix`, unlike `csr_array`, downcasts to them."""
    if not scipy.sparse.issparse(X):
        return X
    return scipy.sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)


def _is_identity_selection(indices: Integers, X: Matrix) -> bool:
    return len(indices) == X.shape[0] and np.array_equal(indices, np.arange(len(indices)))
