"""The libraries that are benchmarked, and how each is configured for a case."""

import functools
import importlib
import importlib.util
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from bench.cases import Case

Parameters = dict[str, Any]
SUBJECT = "gpusvm"
UNRANKED_BASELINE = "LinearSVC"
"""Solves a different problem (squared hinge, one-vs-rest), so it is never the fastest peer."""
PEER_CACHE_MB = 4000
CUML_CACHE_MB = 8000
"""cuML's count of cache entries overflows above 8,191 MB."""


@dataclass(frozen=True)
class Implementation:
    package: str
    class_paths: dict[str, str]
    """The dotted class name for each supported SVM type."""
    get_parameters: Callable[[Case, str], Parameters]
    """The constructor's arguments, given the case and the device."""
    needs_gpu: bool = False
    uses_jit: bool = False
    """Whether it compiles code on first use, and so needs a warm-up large enough to reach all of it."""
    accepts_case: Callable[[str, Case], bool] = field(default=lambda name, case: True)

    def is_available(self, device: str) -> bool:
        return importlib.util.find_spec(self.package) is not None and (not self.needs_gpu or uses_gpu(device))

    def supports_case(self, name: str, case: Case) -> bool:
        return case.svm_type in self.class_paths and self.accepts_case(name, case)

    def build_estimator(self, svm_type: str, **parameters: Any) -> Any:
        module, _, name = self.class_paths[svm_type].rpartition(".")
        return getattr(importlib.import_module(module), name)(**parameters)

    def build_model(self, case: Case, device: str) -> Any:
        model = self.build_estimator(case.svm_type, **self.get_parameters(case, device))
        if case.grid is not None and self.package == SUBJECT:
            return importlib.import_module(SUBJECT).GridSearchCV(model, case.grid, error_score="raise")
        if case.grid is not None:  # a GPU peer runs one fit at a time
            return GridSearchCV(model, case.grid, error_score="raise", n_jobs=None if self.needs_gpu else -1)
        if case.structured_kernel is None:
            return model
        kernel, argument = case.structured_kernel
        if self.package == SUBJECT:
            return model.set_params(
                kernel=getattr(importlib.import_module("gpusvm.kernels"), kernel)(argument)
            )
        return make_pipeline(build_feature_map(kernel, argument), model.set_params(kernel="linear"))


@functools.cache
def uses_gpu(device: str) -> bool:
    """Probe in a subprocess, so that this process holds no CUDA context while memory is measured."""
    if device != "auto":
        return device != "cpu"
    probe = "import cupy; assert cupy.cuda.is_available()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def build_feature_map(kernel: str, argument: int) -> CountVectorizer:
    """Return a vectorizer of the counts whose dot product is `kernel`, for peers that lack the kernel."""
    if kernel == "Spectrum":
        return CountVectorizer(
            analyzer="char", ngram_range=(argument, argument), lowercase=False, dtype=float
        )
    return CountVectorizer(analyzer=functools.partial(_compute_subtree_hashes, rounds=argument), dtype=float)


def _compute_subtree_hashes(graph: Any, rounds: int) -> list[str]:
    import networkx  # only graph cases need it

    by_node = networkx.weisfeiler_lehman_subgraph_hashes(
        graph, node_attr="label", iterations=rounds, include_initial_labels=True
    )
    return [subtree for subtrees in by_node.values() for subtree in subtrees]


def _make_class_paths(module: str, *svm_types: str) -> dict[str, str]:
    return {svm_type: f"{module}.{svm_type}" for svm_type in svm_types}


def _add_cache_size(case: Case, device: str, megabytes: int = PEER_CACHE_MB) -> Parameters:
    return case.parameters if case.svm_type == "KernelRidge" else case.parameters | {"cache_size": megabytes}


def _adapt_to_thundersvm(case: Case, device: str) -> Parameters:
    is_polynomial = case.parameters.get("kernel") == "poly"
    return case.parameters | {"kernel": "polynomial"} if is_polynomial else case.parameters


def _is_supported_by_baseline(name: str, case: Case) -> bool:
    """The baseline has no probabilities, and densifying the wide sparse cases would be unfair to it."""
    unsupported = ("sector", "sparse-rbf", "sparse-100k", "probability", "hard-margin")
    return case.task == "fit" and name not in unsupported


_LIBSVM_TYPES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")

# Ordered by expected speed, so that --stop-slower can stop the slower peers early.
IMPLEMENTATIONS = {
    SUBJECT: Implementation(
        "gpusvm",
        _make_class_paths("gpusvm", *_LIBSVM_TYPES, "SVDD", "KernelRidge", "AutoSVC"),
        lambda case, device: case.parameters | {"device": device},
        uses_jit=True,
    ),
    "cuml": Implementation(
        "cuml",
        _make_class_paths("cuml.svm", "SVC", "SVR") | _make_class_paths("cuml.kernel_ridge", "KernelRidge"),
        functools.partial(_add_cache_size, megabytes=CUML_CACHE_MB),
        needs_gpu=True,
        uses_jit=True,
    ),
    "thundersvm": Implementation(
        "thundersvm", _make_class_paths("thundersvm", *_LIBSVM_TYPES), _adapt_to_thundersvm
    ),
    "cupy-baseline": Implementation(
        "cupy",
        _make_class_paths("bench.baseline", "SVC", "SVR"),
        lambda case, device: case.parameters,
        needs_gpu=True,
        uses_jit=True,
        accepts_case=_is_supported_by_baseline,
    ),
    "intelex": Implementation(
        "sklearnex", _make_class_paths("sklearnex.svm", "SVC", "NuSVC", "SVR", "NuSVR"), _add_cache_size
    ),
    "scikit-learn": Implementation(
        "sklearn",
        _make_class_paths("sklearn.svm", *_LIBSVM_TYPES)
        | _make_class_paths("sklearn.kernel_ridge", "KernelRidge")
        | {"SVDD": "sklearn.svm.OneClassSVM"},  # the same problem when the kernel is RBF
        _add_cache_size,
    ),
    UNRANKED_BASELINE: Implementation(
        "sklearn",
        {"SVC": "sklearn.svm.LinearSVC"},
        lambda case, device: {"C": case.parameters["C"]},
        accepts_case=lambda name, case: case.parameters.get("kernel") == "linear",
    ),
}
