"""Seeded synthetic data in shapes that the public sets lack. Each function ignores `directory`."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.datasets import make_classification, make_friedman1
from sklearn.preprocessing import normalize, scale

from bench.datasets import Dataset, convert_indices_to_int32


def make_clusters(
    directory: Path | None, *, row_count: int, feature_count: int, dtype: type = np.float32, **options: Any
) -> Dataset:
    """Gaussian clusters, standardised; `options` are passed to `make_classification`."""
    test_row_count = 3_000
    defaults = {"n_informative": min(feature_count, 16), "n_redundant": max(feature_count - 16, 0) // 2}
    options = defaults | options
    X, y = make_classification(row_count + test_row_count, feature_count, random_state=0, **options)
    return _split_test_rows(np.ascontiguousarray(scale(X), dtype), y, test_row_count)


def make_outliers(directory: Path | None, *, row_count: int, feature_count: int) -> Dataset:
    """One class of clusters, labelled 1, and 5% of rows scattered over a wider box, labelled −1."""
    rng = np.random.default_rng(0)
    X, y, X_test, y_test = make_clusters(directory, row_count=row_count, feature_count=feature_count)
    for points, labels in ((X, y), (X_test, y_test)):
        labels[:] = np.where(rng.random(len(labels)) < 0.05, -1, 1)
        points[labels < 0] = rng.uniform(-3, 3, points[labels < 0].shape)
    return Dataset(X, y, X_test, y_test)


def make_documents(
    directory: Path | None, *, row_count: int, vocabulary_size: int = 50_000, document_length: int = 80
) -> Dataset:
    """Unit-length bags of words with Zipf's frequencies, labelled by a noisy linear rule."""
    rng = np.random.default_rng(0)
    test_row_count = 3_000
    total_row_count = row_count + test_row_count
    frequencies = 1 / np.arange(10, vocabulary_size + 10)
    words = rng.choice(vocabulary_size, total_row_count * document_length, p=frequencies / frequencies.sum())
    counts = np.ones(len(words), np.float32), (np.arange(total_row_count).repeat(document_length), words)
    X = normalize(scipy.sparse.csr_matrix(counts, shape=(total_row_count, vocabulary_size)))
    scores = scale(X @ rng.normal(size=vocabulary_size)) + rng.normal(scale=0.2, size=total_row_count)
    return _split_test_rows(convert_indices_to_int32(X), np.where(scores > 0, 1, -1), test_row_count)


def make_overlapping_classes(
    directory: Path | None, *, row_count: int, feature_count: int, noise: float
) -> Dataset:
    """A nonlinear rule on 18 latent features, with noise: a third to a half of the rows are support vectors.

    If `feature_count` is larger, the features are noisy linear mixtures of the latent ones.
    """
    rng = np.random.default_rng(0)
    test_row_count = 10_000
    latent_count = 18
    X: Any = rng.standard_normal((row_count + test_row_count, latent_count), np.float32)
    y = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + noise * rng.standard_normal(len(X)) > 0
    if feature_count > latent_count:
        X = X @ (rng.standard_normal((latent_count, feature_count), np.float32) / 6)
        X += 0.7 * rng.standard_normal(X.shape, np.float32)
    return _split_test_rows(X, y.astype(int), test_row_count)


def make_noisy_surface(directory: Path | None, *, row_count: int) -> Dataset:
    """Friedman's first function, with noise large enough that most rows become support vectors."""
    test_row_count = 3_000
    X, y = make_friedman1(row_count + test_row_count, noise=2.5, random_state=0)
    return _split_test_rows(scale(X).astype(np.float32), scale(y), test_row_count)


def make_embeddings(
    directory: Path | None, *, class_count: int, rows_per_class: int, feature_count: int
) -> Dataset:
    """Unit vectors in float16 around one direction per class, like the output of a neural encoder."""
    rng = np.random.default_rng(0)
    test_row_count = 200
    y = np.arange(class_count * rows_per_class + test_row_count) % class_count
    X = rng.normal(size=(class_count, feature_count))[y] + 2 * rng.normal(size=(len(y), feature_count))
    return _split_test_rows(normalize(X).astype(np.float16), y, test_row_count)


def _split_test_rows(X: Any, y: Any, test_row_count: int) -> Dataset:
    return Dataset(X[:-test_row_count], y[:-test_row_count], X[-test_row_count:], y[-test_row_count:])
