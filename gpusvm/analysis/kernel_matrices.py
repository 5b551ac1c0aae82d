"""Computing a kernel matrix, and checking Mercer's condition on one."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from gpusvm.analysis.docstrings import fill_parameters
from gpusvm.backends import choose_backend, get_cache_budget
from gpusvm.backends.protocol import Backend
from gpusvm.estimators.base import KERNEL_CONSTRAINTS
from gpusvm.kernels import Kernel
from gpusvm.kernels.callables import CallableKernel, count_samples
from gpusvm.kernels.fitted import FittedKernel
from gpusvm.operators.features import FeatureOperator
from gpusvm.utils._sklearn_compat import safe_indexing, validate_parameter_constraints
from gpusvm.utils.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Floats,
    Integers,
    Matrix,
    adopt_device_array,
    get_namespace,
    is_on_device,
    take_rows,
    to_host,
    use_device_of,
)

MAX_FLOAT32_ERROR = 1e-5
"""The largest cancellation error accepted in a float32 kernel value between 0 and 1."""


@fill_parameters
def kernel_matrix(
    X: Any,
    Z: Any = None,
    *,
    kernel: Any = "rbf",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    device: str = "auto",
) -> Array:
    """Compute the kernel between each sample of X and each sample of Z.

    With a built-in kernel, X, Z or both may have a leading batch axis. Each matrix of the resulting stack is
    computed as if on its own.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n, n_features) or (n_matrices, n, n_features)
        The samples of the result's rows. With a feature map or a callable, any sequence that it takes.
    Z : {array-like, sparse matrix} of shape (m, n_features) or (n_matrices, m, n_features), default=None
        The samples of the result's columns. None means X. Z acts as the training data: `gamma="scale"` and a
        feature map's columns are computed from it, so the result suits `kernel="precomputed"`.
    kernel : str, FeatureMap or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "cosine", a feature map or a function, as for `SVC`.
    $kernel_parameters
    device : str, default="auto"
        Where to compute the matrix: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    ndarray of shape (n, m) or (n_matrices, n, m)
        A dense array, on the GPU if X is. It is float32 if X and Z are and its values are within float32's
        range, and otherwise float64.

    Examples
    --------
    >>> from gpusvm import kernel_matrix
    >>> kernel_matrix([[0.0], [1.0]], [[0.0], [1.0], [2.0]], gamma=1).round(3)
    array([[1.   , 0.368, 0.018],
           [0.368, 1.   , 0.368]])
    """
    _check_parameters("kernel_matrix", kernel=kernel, gamma=gamma, degree=degree, coef0=coef0)
    if kernel == "precomputed":
        raise ValueError('kernel="precomputed" means that X already is the kernel matrix.')
    X, Z = adopt_device_array(X), adopt_device_array(Z)
    if not (isinstance(kernel, str) and (_is_batch(X) or _is_batch(Z))):
        fitted = FittedKernel.fit(X if Z is None else Z, kernel, gamma, degree, coef0)
        samples = fitted.training_samples if Z is None else fitted.transformer.read_samples(X)
        return _compute_matrices([(fitted, samples)], device)[0]

    if _is_batch(X) and _is_batch(Z) and len(X) != len(Z):
        raise ValueError(f"X is a batch of {len(X)} matrices, but Z is a batch of {len(Z)}.")
    count = len(X if _is_batch(X) else Z)
    if not count:
        raise ValueError("The batch is empty: the first axis of X or Z has length 0.")
    training_samples = X if Z is None else Z
    if _is_batch(training_samples):
        fitted_kernels = [
            FittedKernel.fit(training_samples[i], kernel, gamma, degree, coef0) for i in range(count)
        ]
    else:
        fitted_kernels = [FittedKernel.fit(training_samples, kernel, gamma, degree, coef0)] * count
    jobs = []
    for i, fitted in enumerate(fitted_kernels):
        if Z is None:
            jobs.append((fitted, fitted.training_samples))
        else:
            jobs.append((fitted, fitted.transformer.read_samples(X[i] if _is_batch(X) else X)))
    with use_device_of(X):
        return get_namespace(X).stack(_compute_matrices(jobs, device))


@dataclass(frozen=True)
class MercerReport:
    """The result of `check_mercer`. It is truthy if the kernel matrix meets Mercer's condition.

    Attributes
    ----------
    symmetric : bool
        Whether `asymmetry` is within rounding error.
    positive_semidefinite : bool
        Whether no eigenvalue is negative by more than rounding error.
    asymmetry : float
        The largest |K[i, j] − K[j, i]|.
    min_eigenvalue, max_eigenvalue : float
        The extreme eigenvalues of (K + Kᵀ) / 2.
    n_samples : int
        The number of samples that were checked.
    """

    symmetric: bool
    positive_semidefinite: bool
    asymmetry: float
    min_eigenvalue: float
    max_eigenvalue: float
    n_samples: int

    def __bool__(self) -> bool:
        return self.symmetric and self.positive_semidefinite


@fill_parameters
def check_mercer(
    kernel: Any,
    X: Any,
    *,
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    max_samples: int = 1000,
    random_state: Any = 0,
) -> MercerReport:
    """Check that a kernel is symmetric and positive semi-definite on X, so that training is convex.

    A failure proves that the kernel is invalid. A pass covers only the samples that were checked.

    Parameters
    ----------
    kernel : str, FeatureMap or callable
        Any kernel that `SVC` takes, including "precomputed".
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples. With "precomputed", the kernel matrix of shape (n_samples, n_samples); with a feature map
        or a callable, any sequence that it takes.
    $kernel_parameters
    max_samples : int, default=1000
        If X has more samples, a random subset of this size is checked.
    random_state : int, RandomState instance or None, default=0
        Determines that subset.

    Returns
    -------
    MercerReport
        Truthy if both conditions hold up to rounding error.

    Examples
    --------
    >>> from gpusvm import check_mercer
    >>> X = [[0.0], [1.0], [2.0]]
    >>> bool(check_mercer("rbf", X))
    True
    >>> report = check_mercer("sigmoid", X, gamma=1, coef0=-1)
    >>> report.symmetric, report.positive_semidefinite
    (True, False)
    """
    _check_parameters("check_mercer", kernel=kernel, gamma=gamma, degree=degree, coef0=coef0)
    check_scalar(max_samples, "max_samples", Integral, min_val=1)
    fitted = FittedKernel.fit(X, kernel, gamma, degree, coef0)
    indices = np.sort(check_random_state(random_state).permutation(len(fitted))[:max_samples])
    matrix = _compute_submatrix(fitted, indices)
    if not np.isfinite(matrix).all():
        raise fitted.kernel.create_overflow_error()
    rounding_error = (1e-6 if matrix.dtype == FLOAT32 else 1e-10) * float(abs(matrix).max())
    matrix = matrix.astype(float, copy=False)
    asymmetry = float(abs(matrix - matrix.T).max())
    min_eigenvalue, max_eigenvalue = np.linalg.eigvalsh((matrix + matrix.T) / 2)[[0, -1]].tolist()
    return MercerReport(
        symmetric=asymmetry <= 10 * rounding_error,
        positive_semidefinite=min_eigenvalue >= -rounding_error * len(matrix) ** 0.5,
        asymmetry=asymmetry,
        min_eigenvalue=min_eigenvalue,
        max_eigenvalue=max_eigenvalue,
        n_samples=len(matrix),
    )


def _check_parameters(caller: str, **parameters: Any) -> None:
    validate_parameter_constraints(KERNEL_CONSTRAINTS, parameters, caller)


def _is_batch(array: Any) -> bool:
    if isinstance(array, list | tuple):
        return bool(array) and np.ndim(array[0]) == 2
    return getattr(array, "ndim", 2) == 3


def _compute_matrices(jobs: list[tuple[FittedKernel, Any]], device: str) -> list[Array]:
    """For each job, its samples against its kernel's training samples, all on one backend."""
    first, samples = jobs[0]
    if first.transformer.function is not None:
        blocks = list(first.transformer.iterate_blocks(samples, count_samples(samples)))
        return [get_namespace(blocks[0]).concatenate(blocks)]
    work = float(len(jobs)) * samples.shape[0] * first.training_samples.size
    with choose_backend(device, work, samples, first.training_samples) as backend:
        return [
            _compute_matrix(backend, fitted.kernel, rows, fitted.training_samples) for fitted, rows in jobs
        ]


def _compute_matrix(backend: Backend, kernel: Kernel, X: Matrix, Z: Matrix) -> Array:
    if X.shape[1] != Z.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but Z has {Z.shape[1]}.")
    requested_dtype = dtype = np.result_type(X.dtype, Z.dtype)
    operator = FeatureOperator(backend, kernel, backend.make_resident(Z))
    if kernel.stationary:
        error = operator.estimate_rounding(dtype) * operator.estimate_magnitude(operator.typical_norm)
        if error > MAX_FLOAT32_ERROR:
            dtype = FLOAT64
    # A result that is returned on the host need not fit on the GPU.
    is_streamed = backend.traits.has_own_memory and not is_on_device(X)
    step = max(1, get_cache_budget(backend, None) // (8 * Z.shape[0])) if is_streamed else X.shape[0]
    if step < X.shape[0]:
        chunks = (operator.encode_against(X[i : i + step], dtype)[:2] for i in range(0, X.shape[0], step))
        block = np.concatenate([to_host(backend.compute_block(*points)) for points in chunks])
    elif X is Z:
        points = operator.get_points(dtype)
        block = backend.compute_block(points, points)
    else:
        block = backend.compute_block(*operator.encode_against(X, dtype)[:2])
    if block.dtype != requested_dtype and _fits_float32(block):
        block = block.astype(requested_dtype)
    with use_device_of(X):
        return get_namespace(X).asarray(block) if is_on_device(X) else to_host(block)


def _fits_float32(block: Array) -> bool:
    magnitude = max(float(block.max()), -float(block.min()))
    return magnitude == 0 or 1e-30 < magnitude < 1e38


def _compute_submatrix(fitted: FittedKernel, indices: Integers) -> Floats:
    """The kernel matrix of the training samples at `indices`, on the host. Its symmetry is not checked."""
    X, callable_kernel = fitted.training_samples, fitted.transformer.function
    if fitted.kernel.is_precomputed and callable_kernel is None and X.shape[1] != len(fitted):
        raise ValueError(f"A precomputed kernel matrix must be square; got the shape {X.shape}.")
    samples = take_rows(X, indices) if is_on_device(X) else safe_indexing(X, indices)
    if callable_kernel is not None:
        return to_host(CallableKernel(callable_kernel.function, samples).compute_rows(samples))
    samples = to_host(samples)
    with np.errstate(over="ignore"):
        return samples[:, indices] if fitted.kernel.is_precomputed else fitted.kernel(samples, samples)
