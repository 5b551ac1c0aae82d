"""Validate user input, and convert it to the few formats that the solver accepts.

Plain arrays skip scikit-learn's checks, which cost more than a small fit, and its import, which costs more
than most commands. Other or invalid input goes through those checks, to raise scikit-learn's own errors.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse

from gpusvm.utils.arrays import (
    Array,
    Floats,
    Matrix,
    adopt_device_array,
    convert_to_host,
    get_namespace,
    is_on_device,
    move_to_device_of,
    use_device_of,
)

FLOAT_TYPES = (np.float64, np.float32)
MAX_ROWS = 10**9
"""Regression has two variables per row, and the solver's variable indices have 32 bits."""
MAX_FEATURES = 2**27
"""One dense row, such as a centre or a linear model's weights, then takes 1 GB."""

MAX_INDEX = 2**31 - 1
"""LIBSVM's limit on feature indices and class labels. Indices that a file does not use take no memory."""
MAX_ASYMMETRY = 1e-4
"""The largest accepted |K[i, j] − K[j, i]|, relative to the largest |K[i, j]|."""
SYMMETRY_TILE = 512


def check_matrix(X: Any, estimator: Any = None, *, finite: bool = True) -> Matrix:
    """X as C-contiguous float32 or float64 on its device, or as canonical CSR. The input is not modified.

    With `finite=False` the caller must call `check_finite`, perhaps on a copy that is faster to read.
    """
    X = adopt_device_array(X)
    _check_shape_limits(getattr(X, "shape", ()))
    if is_on_device(X) or (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        if X.ndim != 2 or not X.size or X.dtype.kind not in "biuf":
            raise ValueError(
                f"Expected a non-empty 2D array of real numbers; got {X.dtype} of shape {X.shape}."
            )
        if X.dtype not in FLOAT_TYPES or not X.flags.c_contiguous:
            with use_device_of(X):
                X = get_namespace(X).ascontiguousarray(X, _choose_float_type(X.dtype))
    elif not _is_float_csr(X):
        from sklearn.utils import check_array

        X = check_array(
            X,
            accept_sparse="csr",
            dtype=FLOAT_TYPES,
            order="C",
            ensure_all_finite=False,
            estimator=estimator,
            input_name="X",
        )
    if scipy.sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if finite:
        check_finite(X)
    return X


def check_finite(X: Matrix, name: str = "X") -> None:
    """Reject NaN and infinity. The usual case takes one pass and no temporary array."""
    values = X.data if scipy.sparse.issparse(X) else X
    xp = get_namespace(values)
    with use_device_of(values):
        if np.isfinite(float(values.sum() if is_on_device(values) else np.vdot(values, values))):
            return
        if xp.isnan(values).any():
            raise ValueError(f"Input {name} contains NaN. Impute the missing values, or drop their rows.")
        if not xp.isfinite(values).all():
            raise ValueError(f"Input {name} contains infinity or a value too large for {values.dtype}.")


def check_gram(gram: Array, name: str = "precomputed kernel") -> None:
    """Reject a training kernel matrix that is not square, finite, and symmetric up to float32 rounding."""
    rows, columns = gram.shape
    if rows != columns:
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {rows}x{columns} matrix.")
    with use_device_of(gram), np.errstate(all="ignore"):
        # Freivalds' test accepts a valid matrix at memory bandwidth. Only a failure needs the full check.
        probe = move_to_device_of(np.random.default_rng(0).uniform(1, 2, rows).astype(gram.dtype), gram)
        probe[::2] *= -1
        mismatch = float(abs(gram @ probe - probe @ gram).max())
        if mismatch < MAX_ASYMMETRY * float(abs(gram.diagonal()).max()) < np.inf:
            return
        check_finite(gram)
        asymmetry = _compute_asymmetry(gram)
        magnitude = max(float(gram.max()), -float(gram.min()))
    if asymmetry > MAX_ASYMMETRY * magnitude:
        raise ValueError(
            f"The {name} is not symmetric: K[i, j] and K[j, i] differ by up to {asymmetry:.3g}. Its rows "
            "and columns must be the same samples in the same order; (K + K.T) / 2 removes rounding noise."
        )


def _compute_asymmetry(gram: Array) -> float:
    # Square tiles keep the transposed reads in the cache; a GPU needs fewer, larger launches.
    tile = SYMMETRY_TILE * (8 if is_on_device(gram) else 1)
    tiles = [slice(start, start + tile) for start in range(0, len(gram), tile)]
    return max(
        float(abs(gram[a, b] - gram[b, a].T).max()) for a, b in combinations_with_replacement(tiles, 2)
    )


def check_sample_weight(sample_weight: Any, n_samples: int) -> Floats:
    """Finite, non-negative float64 weights on the host, not all zero. They may share the caller's memory."""
    if sample_weight is None:
        return np.ones(n_samples)
    weights = np.asarray(convert_to_host(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_samples} samples.")
    check_weights(weights, "sample_weight")
    return weights


def check_weights(weights: Floats, name: str) -> None:
    if not np.isfinite(weights).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    if weights.max() <= 0:
        raise ValueError(f"Invalid input - all samples have zero or negative weights. Check {name}.")
    if weights.min() < 0:
        raise ValueError(f"{name} contains a negative weight, {weights.min():g}. Use 0 to exclude rows.")


def check_targets(y: Any, n_samples: int) -> Floats:
    """Finite float64 regression targets on the host, in one dimension or two."""
    y = convert_targets_to_host(y)
    if not (type(y) is np.ndarray and y.ndim in (1, 2) and y.size and y.dtype.kind in "biuf"):
        from sklearn.utils import check_array

        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    y = y.astype(np.float64, copy=False)
    check_finite(y, "y")
    check_length(y, n_samples)
    return y


def convert_targets_to_host(y: Any) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return convert_to_host(y)


def check_length(y: np.ndarray, n_samples: int) -> None:
    if len(y) != n_samples:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_samples}, {len(y)}]"
        )


def _check_shape_limits(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        return
    if shape[0] > MAX_ROWS:
        raise ValueError(
            f"X.shape[0]={shape[0]:,} exceeds the maximum of {MAX_ROWS:,} rows. Split X into smaller batches."
        )
    if shape[1] > MAX_FEATURES:
        raise ValueError(
            f"X.shape[1]={shape[1]:,} exceeds the maximum of {MAX_FEATURES:,} features. Drop the all-zero "
            "columns, or hash the features into fewer columns."
        )


def _is_float_csr(X: Any) -> bool:
    is_csr = scipy.sparse.issparse(X) and X.format == "csr"
    return is_csr and X.ndim == 2 and all(X.shape) and X.dtype in FLOAT_TYPES


def _choose_float_type(dtype: np.dtype) -> type:
    """float32 if it represents every value of `dtype` exactly, and otherwise float64."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64
