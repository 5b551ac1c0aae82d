"""The benchmark cases. Each has a data set, an SVM type, its parameters and a task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, Literal

from bench import datasets, generated
from bench.datasets import Dataset

Task = Literal["fit", "cross-validate", "new-process", "first-run", "serve", "search", "automatic"]


@dataclass(frozen=True)
class Case:
    load: Callable[[Path | None], Dataset]
    """Takes the data directory, or None to download."""
    svm_type: str = "SVC"
    parameters: dict[str, Any] = field(default_factory=dict)
    task: Task = "fit"
    has_test_set: bool = True
    """False if the case trains on every row, so that its score is a training score."""
    structured_kernel: tuple[str, int] | None = None
    """For data that is not vectors: a class in `gpusvm.kernels`, and its argument."""
    grid: dict[str, list[float]] | None = None
    """For a search: the values of the parameters, each candidate scored on five folds."""


def _make_case(load: Callable[[Path | None], Dataset], svm_type: str = "SVC", **parameters: Any) -> Case:
    return Case(load, svm_type, parameters)


def _make_covtype_case(row_count: int | None) -> Case:
    return Case(
        partial(datasets.load_covtype, row_count=row_count),
        "SVC",
        {"C": 32, "gamma": 32},
        has_test_set=bool(row_count),
    )


def _make_bundled_case(name: str, task: Task = "fit") -> Case:
    return Case(partial(datasets.load_bundled, name), "SVC", {"gamma": "auto"}, task, has_test_set=False)


def _make_cluster_loader(
    row_count: int, feature_count: int, **options: Any
) -> Callable[[Path | None], Dataset]:
    return partial(generated.make_clusters, row_count=row_count, feature_count=feature_count, **options)


def _make_search_case(
    load: Callable[[Path | None], Dataset], svm_type: str = "SVC", **exponents: range
) -> Case:
    grid = {name: [2.0**exponent for exponent in values] for name, values in exponents.items()}
    return Case(load, svm_type, task="search", grid=grid)


_load_ijcnn1 = partial(datasets.load_libsvm, "ijcnn1")
_load_outliers = partial(generated.make_outliers, row_count=60_000, feature_count=16)

GROUPS: dict[str, dict[str, Case]] = {
    "public": {
        "a9a": _make_case(partial(datasets.load_libsvm, "a9a"), C=32, gamma=2**-7),
        "w8a": _make_case(partial(datasets.load_libsvm, "w8a", sparse=True), C=32, gamma=2**-7),
        "ijcnn1": _make_case(_load_ijcnn1, C=32, gamma=2),
        "ijcnn1-poly": _make_case(_load_ijcnn1, kernel="poly", degree=3, C=1, gamma=1, coef0=1),
        "covtype-50k": _make_covtype_case(50_000),
        "letter": _make_case(partial(datasets.load_libsvm, "letter.scale"), C=16, gamma=4),
        "mnist": _make_case(datasets.load_mnist, C=10, gamma=0.02),
        "sector": _make_case(
            partial(datasets.load_libsvm, "sector.scale", sparse=True), kernel="linear", C=10
        ),
        "cadata": Case(
            datasets.load_cadata, "SVR", {"C": 10, "gamma": 0.5, "epsilon": 0.1}, has_test_set=False
        ),
    },
    "generated": {
        "wide-dense": _make_case(_make_cluster_loader(12_000, 2_000), C=10, gamma=1 / 2_000),
        "few-vectors": _make_case(
            _make_cluster_loader(200_000, 32, class_sep=3, flip_y=0), C=10, gamma=1 / 32
        ),
        "imbalanced": _make_case(
            _make_cluster_loader(40_000, 40, n_classes=10, weights=[2.0**-k for k in range(1, 10)]),
            C=10,
            gamma=1 / 40,
        ),
        "wide-poly": _make_case(
            _make_cluster_loader(16_000, 1_000), kernel="poly", degree=3, C=1, gamma=1e-3, coef0=1
        ),
        "sparse-rbf": _make_case(partial(generated.make_documents, row_count=15_000), C=4, gamma=1),
        "noisy-regression": _make_case(
            partial(generated.make_noisy_surface, row_count=25_000), "SVR", C=1, gamma=0.1
        ),
        "float64": _make_case(_make_cluster_loader(40_000, 64, dtype=float, flip_y=0.05), C=4, gamma=1 / 64),
        "embeddings": _make_case(
            partial(generated.make_embeddings, class_count=1_000, rows_per_class=8, feature_count=256),
            C=10,
            gamma=1,
        ),
        "million": _make_case(
            _make_cluster_loader(1_000_000, 16, weights=[500 / 501], class_sep=2, flip_y=0), C=1, gamma=1 / 16
        ),
    },
    "large": {
        "mnist-parity": _make_case(datasets.load_mnist_parity, C=10, gamma=0.02),
        "narrow-1m": _make_case(
            partial(generated.make_overlapping_classes, row_count=1_000_000, feature_count=18, noise=0.7),
            C=1,
            gamma=1 / 18,
        ),
        "wide-200k": _make_case(
            partial(generated.make_overlapping_classes, row_count=200_000, feature_count=768, noise=0.4),
            C=1,
            gamma=1 / 768,
        ),
        "sparse-100k": _make_case(partial(generated.make_documents, row_count=100_000), C=4, gamma=1),
    },
    "machines": {
        "nu-svc": _make_case(_load_ijcnn1, "NuSVC", nu=0.05, gamma=2),
        "nu-svr": _make_case(
            partial(generated.make_noisy_surface, row_count=20_000), "NuSVR", nu=0.5, C=1, gamma=0.1
        ),
        "one-class": _make_case(_load_outliers, "OneClassSVM", nu=0.05, gamma=1 / 16),
        "svdd": _make_case(_load_outliers, "SVDD", nu=0.05, gamma=1 / 16),
        "kernel-ridge": _make_case(
            partial(generated.make_noisy_surface, row_count=10_000),
            "KernelRidge",
            kernel="rbf",
            alpha=1,
            gamma=0.1,
        ),
        "hard-margin": _make_case(_make_cluster_loader(30_000, 32, flip_y=0), C=inf, gamma=1 / 8),
        "probability": _make_case(_make_cluster_loader(20_000, 32), C=4, gamma=1 / 32, probability=True),
        "splice": Case(datasets.load_splice, task="cross-validate", structured_kernel=("Spectrum", 5)),
        "mutag": Case(datasets.load_mutag, task="cross-validate", structured_kernel=("WeisfeilerLehman", 3)),
    },
    "search": {
        "guide-grid": _make_search_case(datasets.load_svmguide1, C=range(-5, 16, 2), gamma=range(-15, 4, 2)),
        "a9a-grid": _make_search_case(
            partial(datasets.load_first_rows, partial(datasets.load_libsvm, "a9a"), 10_000),
            C=range(-1, 6, 2),
            gamma=range(-9, -2, 2),
        ),
        "letter-grid": _make_search_case(
            partial(datasets.load_first_rows, partial(datasets.load_libsvm, "letter.scale"), 5_000),
            C=range(0, 7, 2),
            gamma=range(-3, 4, 2),
        ),
        "cadata-grid": _make_search_case(
            partial(datasets.load_cadata_sample, row_count=5_000),
            "SVR",
            C=range(-2, 5, 2),
            gamma=range(-5, 2, 2),
        ),
    },
    "automatic": {
        "auto-svmguide1": Case(partial(datasets.load_libsvm, "svmguide1"), "AutoSVC", task="automatic"),
        "auto-adult": Case(datasets.load_adult, "AutoSVC", task="automatic"),
    },
    "growth": {
        "covtype-50k": _make_covtype_case(50_000),
        "covtype-100k": _make_covtype_case(100_000),
        "covtype-200k": _make_covtype_case(200_000),
        "covtype": _make_covtype_case(None),
    },
    "small": {
        "iris": _make_bundled_case("iris"),
        "breast-cancer": _make_bundled_case("breast_cancer"),
        "digits": _make_bundled_case("digits"),
    },
    "startup": {
        "new-process": _make_bundled_case("iris", "new-process"),
        "new-process-digits": _make_bundled_case("digits", "new-process"),
        "first-run": _make_bundled_case("digits", "first-run"),
    },
    "serving": {
        "serve-breast-cancer": _make_bundled_case("breast_cancer", "serve"),
        "serve-digits": _make_bundled_case("digits", "serve"),
        "serve-clusters": replace(
            _make_case(_make_cluster_loader(8_000, 64), C=4, gamma=1 / 64), task="serve"
        ),
    },
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


def expand_case_names(names: Iterable[str]) -> list[str]:
    """Expand group names and "all" to case names, in order and without duplicates."""
    groups = GROUPS | {"all": CASES}
    return list(dict.fromkeys(case for name in names for case in groups.get(name, [name])))
