"""Fitting and predicting with each estimator."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import sklearn.model_selection
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline

import gpusvm
from bench.implementations import IMPLEMENTATIONS, PEER_CACHE_MB, build_feature_map
from bench.interface.inputs import Inputs, Job
from gpusvm.kernels import Spectrum

PARAMETERS: dict[str, dict[str, Any]] = {
    "SVC": {},
    "NuSVC": {"nu": 0.3},
    "SVR": {},
    "NuSVR": {},
    "OneClassSVM": {"nu": 0.1},
    "SVDD": {"nu": 0.1},
}


def generate_jobs(inputs: Inputs) -> Iterator[Job]:
    X = inputs.X
    device = inputs.device
    for name, parameters in PARAMETERS.items():
        model = getattr(gpusvm, name)(**parameters, device=device)
        y = inputs.y_regression if is_regressor(model) else inputs.y
        yield from _generate_model_jobs(
            name, model, _build_peers(name, **parameters, cache_size=PEER_CACHE_MB), X, y
        )

    subset = inputs.slice_rows(0.4)
    for alpha in (1, 1e-6):
        model = gpusvm.KernelRidge(alpha, kernel="rbf", device=device)
        peers = _build_peers("KernelRidge", alpha=alpha, kernel="rbf")
        yield from _generate_model_jobs(
            f"KernelRidge({alpha:g})", model, peers, X[subset], inputs.y_regression[subset]
        )
    model = gpusvm.SVC(kernel="precomputed", device=device)
    gram = gpusvm.kernel_matrix(X[subset], device=device)
    yield from _generate_model_jobs(
        "precomputed", model, _build_peers("SVC", kernel="precomputed"), gram, inputs.y[subset]
    )

    texts = ["".join(row) for row in inputs.rng.choice(list("ACGT"), (len(X[subset]), 80))]
    vectorizer = build_feature_map("Spectrum", 4)
    peers = {
        name: make_pipeline(vectorizer, peer)
        for name, peer in _build_peers("SVC", kernel="linear", C=0.01).items()
    }
    model = gpusvm.SVC(kernel=Spectrum(4), C=0.01, device=device)
    yield from _generate_model_jobs("Spectrum", model, peers, texts, ["GAT" in text for text in texts])

    subset = inputs.slice_rows(0.15)
    grid = {"C": [0.5, 2, 8, 32], "gamma": [0.005, 0.02, 0.08]}
    searches = {
        name: partial(
            sklearn.model_selection.GridSearchCV(peer, grid, n_jobs=-1).fit, X[subset], inputs.y[subset]
        )
        for name, peer in _build_peers("SVC").items()
    }
    search = gpusvm.GridSearchCV(gpusvm.SVC(device=device), grid)
    yield Job("GridSearchCV.fit", partial(search.fit, X[subset], inputs.y[subset]), searches)
    yield Job("AutoSVC.fit", partial(gpusvm.AutoSVC(device=device).fit, X, inputs.y))
    yield Job("AutoSVR.fit", partial(gpusvm.AutoSVR(device=device).fit, X, inputs.y_regression))


def _build_peers(svm_type: str, **parameters: Any) -> dict[str, Any]:
    implementations = {name: IMPLEMENTATIONS[name] for name in ("intelex", "scikit-learn")}
    return {
        name: peer.build_estimator(svm_type, **parameters)
        for name, peer in implementations.items()
        if svm_type in peer.class_paths and peer.is_available("cpu")
    }


def _generate_model_jobs(name: str, model: Any, peers: dict[str, Any], X: Any, y: Any) -> Iterator[Job]:
    def bind_fit(model: Any) -> Any:
        return partial(model.fit, X, y)

    def bind_predict(model: Any) -> Any:
        fitted = cache(bind_fit(model))  # fitted in the first run, which is not timed
        return lambda: fitted().predict(X)

    for stage, bind in (("fit", bind_fit), ("predict", bind_predict)):
        peer_actions = {peer: bind(peer_model) for peer, peer_model in peers.items()}
        yield Job(f"{name}.{stage}", bind(model), peer_actions)
