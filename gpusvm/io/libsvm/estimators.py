"""Fitted estimators to and from LIBSVM's model files."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.classifiers import SVC, Classifier, NuSVC
from gpusvm.estimators.conversion import adopt_model, get_libsvm_header, get_model, set_libsvm_header
from gpusvm.estimators.outliers import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.io.libsvm.data import convert_to_indexed
from gpusvm.io.libsvm.model import KERNELS, SVM_TYPES, LibsvmModel, encode_labels, order_labels
from gpusvm.io.libsvm.model_file import read_model_and_rows, write_model
from gpusvm.io.streams import FilePath
from gpusvm.utils.arrays import Floats
from gpusvm.utils.docstrings import fill_docstring
from gpusvm.utils.validation import MAX_INDEX

ESTIMATOR_CLASSES: dict[str, type[SvmEstimator]] = dict(
    zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True)
)
_fill_docstring = fill_docstring(
    path="""
        path : str or path-like
            The model file. A name ending in `.gz`, `.bz2` or `.xz` selects that compression.
    """,
    zero_based="""
        zero_based : bool, default=False
            Whether the first column of X is feature index 0 in the file, instead of index 1.
    """,
)


@_fill_docstring
def read_libsvm_model(
    path: FilePath, *, n_features: int | None = None, zero_based: bool = False
) -> SvmEstimator:
    """Read a LIBSVM model file as a fitted estimator.

    The file does not store C, nu or epsilon, so the estimator has their defaults. Its `classes_` are
    sorted, so a tied vote goes to the smallest label. `write_libsvm_model` restores the file's label order
    and probability parameters.

    Parameters
    ----------
    $path
    n_features : int, default=None
        The number of features, which the file does not store; for a precomputed kernel, the number of
        training samples. None infers it from the largest index in the file.
    $zero_based

    Returns
    -------
    estimator : SVC, NuSVC, OneClassSVM, SVR or NuSVR
        The fitted estimator of the file's `svm_type`.

    Raises
    ------
    ValueError
        If the file is malformed, has only one class or an infinite `rho`, or uses an index beyond
        `n_features`.

    Examples
    --------
    >>> from gpusvm import SVC
    >>> from gpusvm.io import read_libsvm_model, write_libsvm_model
    >>> write_libsvm_model(SVC().fit([[1, 0], [2, 0]], [3, 7]), "example.model")
    >>> read_libsvm_model("example.model", n_features=2).predict([[1.9, 0]])
    array([7])
    """
    libsvm_model, rows = read_model_and_rows(path)
    if libsvm_model.labels is not None and len(libsvm_model.labels) == 1:
        raise ValueError(
            f"{path} has only one class, but an estimator requires two. "
            f"The model always predicts {libsvm_model.labels[0]}."
        )
    if np.isinf(libsvm_model.model.intercepts).any():
        raise ValueError(
            f"{path} has an infinite rho, because nu=1 put every coefficient at its bound. "
            "The model always predicts -1. Retrain it with a smaller nu."
        )
    if libsvm_model.model.kernel.is_precomputed:
        vectors = libsvm_model.model.support_vectors - 1
        column_count = int(vectors.max(initial=0)) + 1
        if n_features is not None and n_features < column_count:
            raise ValueError(
                f"{path} uses training row {column_count}, which is beyond n_features={n_features}."
            )
    else:
        vectors = rows.get_features(zero_based, n_features)
        column_count = vectors.shape[1]
    libsvm_model = replace(libsvm_model, model=replace(libsvm_model.model, support_vectors=vectors))
    header: dict[str, np.ndarray] = libsvm_model.calibration
    if libsvm_model.labels is not None:
        classes = np.sort(libsvm_model.labels)
        header = {"class_order": encode_labels(libsvm_model.labels, classes)}
        libsvm_model = libsvm_model.reorder_classes(classes)
    estimator = _convert_to_estimator(libsvm_model, n_features or column_count)
    set_libsvm_header(estimator, header)
    return estimator


@_fill_docstring
def write_libsvm_model(estimator: Any, path: FilePath, *, zero_based: bool = False) -> None:
    """Write a fitted estimator as a LIBSVM model file, at full precision, for `svm-predict`.

    Parameters
    ----------
    estimator : SVC, NuSVC, OneClassSVM, SVR or NuSVR
        A fitted estimator with a linear, polynomial, RBF, sigmoid or precomputed kernel. A classifier
        must have 32-bit integer labels, and a regressor one output.
    $path
    $zero_based

    Raises
    ------
    TypeError
        If LIBSVM has no equivalent of the estimator's class.
    ValueError
        If the format cannot represent its kernel, labels or outputs. `gpusvm.save` can.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpusvm import SVC
    >>> from gpusvm.io import write_libsvm_model
    >>> write_libsvm_model(SVC(gamma=0.5).fit([[1], [2]], [-1, 1]), "example.model")
    >>> Path("example.model").read_text().splitlines()[:3]
    ['svm_type c_svc', 'kernel_type rbf', 'gamma 0.5']
    """
    libsvm_model = convert_from_estimator(estimator, zero_based)
    if (labels := libsvm_model.labels) is not None:
        order = get_libsvm_header(estimator).get("class_order")
        libsvm_model = libsvm_model.reorder_classes(order_labels(labels) if order is None else labels[order])
    write_model(libsvm_model, path)


def convert_from_estimator(estimator: Any, zero_based: bool = False) -> LibsvmModel:
    svm_type = next((name for name, cls in ESTIMATOR_CLASSES.items() if isinstance(estimator, cls)), None)
    if svm_type is None:
        raise TypeError(f"LIBSVM has no {type(estimator).__name__}. Use gpusvm.save.")
    model = get_model(estimator)
    if not isinstance(estimator.kernel, str) or model.kernel.name not in KERNELS.values():
        raise ValueError(f"LIBSVM has no kernel {estimator.kernel!r}. Use gpusvm.save.")
    vectors = model.support_vectors
    vectors = vectors + 1 if model.kernel.is_precomputed else convert_to_indexed(vectors, zero_based)
    model = replace(model, support_vectors=vectors)
    if not isinstance(estimator, Classifier):
        if len(model.intercepts) > 1:
            raise ValueError("LIBSVM's regressors have one output. Use gpusvm.save.")
        return LibsvmModel(svm_type, model, calibration=get_libsvm_header(estimator))
    labels = estimator.classes_
    if labels.dtype.kind not in "biuf" or abs(labels.astype(float)).max() > MAX_INDEX:
        raise ValueError(f"LIBSVM's labels are 32-bit integers, unlike {labels[:3]}. Use gpusvm.save.")
    sigmoids: dict[str, Floats] = {"probA": estimator.probA_, "probB": estimator.probB_}
    return LibsvmModel(svm_type, model, labels.astype(np.int64), sigmoids if estimator.probA_.size else {})


def _convert_to_estimator(libsvm_model: LibsvmModel, n_features: int) -> SvmEstimator:
    """Requires sorted labels, and zero-based indices in the support vectors."""
    kernel = libsvm_model.model.kernel
    vectors = libsvm_model.model.support_vectors
    estimator = ESTIMATOR_CLASSES[libsvm_model.svm_type](
        kernel=kernel.name, gamma=kernel.gamma, degree=kernel.degree, coef0=kernel.coef0
    )
    if isinstance(estimator, Classifier):
        estimator.classes_ = np.asarray(libsvm_model.labels)
        estimator.probability = bool(libsvm_model.calibration)
        estimator.class_weight_ = np.ones(len(estimator.classes_))
    support = vectors if kernel.is_precomputed else np.arange(vectors.shape[0])
    estimator.n_features_in_ = n_features
    estimator.fit_status_ = 0
    estimator.shape_fit_ = (n_features if kernel.is_precomputed else len(support), n_features)
    sigmoids = [libsvm_model.calibration.get(key, np.empty(0)) for key in ("probA", "probB")]
    return adopt_model(estimator, libsvm_model.model, support, *sigmoids)
