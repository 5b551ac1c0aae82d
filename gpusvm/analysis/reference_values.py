"""A model's values on its training samples, from the float64 definitions in `kernels/`.

They use NumPy or CuPy alone, and so none of the backend code that trained the model.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import scipy.sparse

from gpusvm.backends import choose_backend
from gpusvm.kernels.fitted import FittedKernel
from gpusvm.kernels.rows import find_centre, sample_rows, subtract_row
from gpusvm.model import Model, Predictor, create_predictor
from gpusvm.model.predictor import KernelPredictor
from gpusvm.utils.arrays import Floats, Integers, Matrix, to_device, to_host
from gpusvm.utils.blas_threads import limit_blas_threads

BLOCK_ROWS = 2**15
"""The number of rows that are centred, or passed to a callable kernel, at a time."""
CACHED_VALUES = 2**18
"""The number of kernel values in one thread's chunk of rows, chosen to fit in the CPU cache."""
MAX_CHUNK_ROWS = 256
"""Wide rows get larger chunks, up to this, since each chunk reads all the support vectors."""
MIN_THREADED_VALUES = 2**22


def compute_training_values(
    fitted: FittedKernel, model: Model, device: str, labels: Integers | None = None
) -> Floats:
    """Training samples × outputs, or, given `labels`, × the class pairs that include the sample's class.

    A linear model is evaluated about a centre of the samples, so that its rounding error is the same for all.
    """
    centre = _find_linear_centre(fitted)
    if centre is not None:
        model = replace(model, intercepts=_evaluate_model(model, centre[None], device, None)[0])
    parts = []
    start = 0
    for block in fitted.transformer.iterate_blocks(fitted.training_samples, BLOCK_ROWS):
        stop = start + block.shape[0]
        rows = block if centre is None else subtract_row(block, centre)
        parts.append(_evaluate_model(model, rows, device, None if labels is None else labels[start:stop]))
        start = stop
    return np.concatenate(parts)


def compute_squared_distances(
    fitted: FittedKernel, support: Integers, weights: Floats, device: str
) -> Floats:
    """In feature space, from each training sample to the combination `weights` of those in `support`."""
    if (centre := _find_linear_centre(fitted)) is not None:
        # Distances do not depend on the origin, but their terms would cancel far from it.
        fitted = replace(fitted, training_samples=subtract_row(fitted.training_samples, centre))
    vectors = fitted.kernel.select_support_vectors(fitted.training_samples, support)
    model = Model(fitted.kernel, vectors, weights[None], np.zeros(1))
    products = compute_training_values(fitted, model, device)[:, 0]
    return fitted.compute_diagonal() - 2 * products + weights @ products[support]


def _find_linear_centre(fitted: FittedKernel) -> Floats | None:
    return find_centre(sample_rows(fitted.training_samples)) if fitted.kernel.name == "linear" else None


def _evaluate_model(model: Model, X: Matrix, device: str, labels: Integers | None) -> Floats:
    row_count = X.shape[0]
    vector_count = model.coefficients.shape[1]

    def evaluate_chunk(predictor: Predictor, chunk: Matrix, rows: slice, device: str) -> Floats:
        if labels is None:
            return to_host(predictor.compute_values(chunk))
        return predictor.compute_own_pair_values(chunk, labels[rows], device)

    predictor = create_predictor(model, fused=False)
    if device != "cpu":
        with choose_backend(device, row_count * model.support_vectors.size) as backend:
            if backend.traits.has_own_memory and _supports_gpu(predictor, X):
                predictor = KernelPredictor(
                    replace(model, support_vectors=to_device(backend.xp, model.support_vectors))
                )
                return evaluate_chunk(predictor, to_device(backend.xp, X), slice(None), backend.name)
    if row_count * vector_count < MIN_THREADED_VALUES:
        return evaluate_chunk(predictor, X, slice(None), "cpu")
    step = max(1, CACHED_VALUES // vector_count, min(X.size // row_count, MAX_CHUNK_ROWS))
    chunks = [slice(start, start + step) for start in range(0, row_count, step)]
    return _map_in_threads(lambda rows: evaluate_chunk(predictor, X[rows], rows, "cpu"), chunks)


def _supports_gpu(predictor: Predictor, X: Matrix) -> bool:
    return (
        type(predictor) is KernelPredictor and not scipy.sparse.issparse(X) and predictor.columns.supports_gpu
    )


def _map_in_threads(function: Callable[[slice], Floats], chunks: list[slice]) -> Floats:
    """NumPy's exp uses one core, so the threads take chunks, and BLAS runs on one core in each."""
    from gpusvm.backends.cpu.threads import count_usable_cores

    first = function(chunks[0])  # which prepares the support vectors for all threads
    executor = ThreadPoolExecutor(count_usable_cores(), "gpusvm")
    with limit_blas_threads(1):
        try:
            return np.concatenate([first, *executor.map(function, chunks[1:])])
        finally:
            executor.shutdown(cancel_futures=True)
