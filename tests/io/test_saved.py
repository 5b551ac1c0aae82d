"""`gpusvm.save` and `gpusvm.load`, and the pickles that carry the same state."""

import io
import json
import pickle
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import gpusvm
from gpusvm.io import load_with_notes
from gpusvm.io.archive.serialization import CLASS_MODULES, import_class
from gpusvm.utils.versioning import STATE_VERSION
from tests.io.examples import (
    CURRENT_VERSION_DIRECTORY,
    DATA_DIRECTORY,
    EXAMPLES,
    SIGNS,
    VALUES,
    X,
    compute_outputs,
)

PREPROCESSING_MODULES = ("sklearn.preprocessing", "sklearn.decomposition")
VERSION_DIRECTORIES = sorted(DATA_DIRECTORY.glob("version_*"))


@cache
def fit_example(name: str) -> Any:
    estimator, rows, targets = EXAMPLES[name]
    return clone(estimator).fit(rows, targets)


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "model"


def write_mutated_archive(
    path: Path, name: str, mutate: Callable[[dict[str, Any], dict[str, bytes]], Any]
) -> Path:
    """Save an example, apply `mutate` to its document and members, and rewrite it with valid checksums."""
    gpusvm.save(fit_example(name), path)
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    mutate(document := json.loads(members.pop("model.json")), members)
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in {"model.json": json.dumps(document), **members}.items():
            archive.writestr(member, content)
    return path


def get_state(encoded: dict[str, Any]) -> dict[str, Any]:
    return encoded["instance"][1]


def encode_npy(array: Any) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("name", EXAMPLES)
def test_model_round_trips(path, name) -> None:
    model = fit_example(name)
    gpusvm.save(model, path)
    for restored in (gpusvm.load(path), pickle.loads(pickle.dumps(model))):
        assert repr(restored) == repr(model)
        assert restored.__getstate__().keys() == model.__getstate__().keys()
        assert restored.__getstate__()["_state_version"] == STATE_VERSION
        assert compute_outputs(restored, name) == compute_outputs(model, name)
    with np.load(path, allow_pickle=False) as archive:
        assert all(archive[member] is not None for member in archive)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("directory", VERSION_DIRECTORIES, ids=lambda directory: directory.name)
def test_stored_archive_reproduces_its_predictions(directory, name) -> None:
    model, expected = load_with_notes(directory / f"{name}.model")
    actual = compute_outputs(model, name)
    for method, values in expected.items():
        assert np.ravel(actual[method]).tolist() == pytest.approx(np.ravel(values).tolist(), abs=1e-4)


def test_every_state_version_has_stored_archives() -> None:
    assert any(CURRENT_VERSION_DIRECTORY.glob("*.model")), "Run `python -m tests.io.examples` and commit."
    directory_names = {directory.name for directory in VERSION_DIRECTORIES}
    assert directory_names == {f"version_{version}" for version in range(1, STATE_VERSION + 1)}


def test_every_estimator_has_an_example() -> None:
    estimators = {name for name in gpusvm.__all__ if hasattr(getattr(gpusvm, name), "fit")}
    assert estimators == {type(estimator).__name__ for estimator, *_ in EXAMPLES.values()}


@pytest.mark.parametrize(
    "name", [name for name, module in CLASS_MODULES.items() if module in PREPROCESSING_MODULES]
)
def test_preprocessing_step_round_trips(path, name) -> None:
    rows = pd.DataFrame(np.sign(X), columns=[*"abc"])
    step = import_class(name)(**{"QuantileTransformer": {"n_quantiles": 5}}.get(name, {}))
    gpusvm.save(model := make_pipeline(step, gpusvm.SVR()).fit(rows, SIGNS), path)
    assert gpusvm.load(path).predict(rows).tolist() == model.predict(rows).tolist()


def test_named_kernel_on_a_data_frame_round_trips(path) -> None:
    rows = pd.DataFrame(abs(X), columns=[*"abc"])
    gpusvm.save(clone(fit_example("kernel-ridge-chi2")).fit(rows, VALUES), path)
    np.testing.assert_allclose(
        gpusvm.load(path).predict(rows), fit_example("kernel-ridge-chi2").predict(abs(X))
    )


def test_loaded_search_scores_and_loaded_estimator_warm_starts(path) -> None:
    gpusvm.save(fit_example("grid-search"), path)
    assert gpusvm.load(path).score(X, SIGNS) == fit_example("grid-search").score(X, SIGNS)
    gpusvm.save(gpusvm.SVC(warm_start=True, random_state=np.random.RandomState(0)).fit(X, SIGNS), path)
    assert gpusvm.load(path).fit(X, SIGNS).n_iter_ < gpusvm.SVC().fit(X, SIGNS).n_iter_


def test_model_from_any_device_predicts_on_the_cpu(path, device) -> None:
    model = gpusvm.SVC(device=device).fit(X, SIGNS)
    gpusvm.save(model, path)
    values = gpusvm.load(path).set_params(device="cpu").decision_function(X)
    np.testing.assert_allclose(values, model.decision_function(X), atol=1e-9)


def test_unsupported_model_is_not_saved(path) -> None:
    with pytest.raises(ValueError, match="not fitted"):
        gpusvm.save(gpusvm.SVC(), path)
    with pytest.raises(TypeError, match=r"SVC\.kernel cannot be saved: type 'function'"):
        gpusvm.save(gpusvm.SVC(kernel=lambda A, B: A @ B.T).fit(X, SIGNS), path)
    (altered := gpusvm.SVC().fit(X, SIGNS)).classes_ = np.arange(3)
    with pytest.raises(ValueError, match="fails validation on load"):
        gpusvm.save(altered, path)
    assert not path.exists()


def test_newer_state_version_is_rejected(path) -> None:
    write_mutated_archive(
        path, "svc", lambda document, _: document.update(version=99, written_by="7.1", model="new")
    )
    with pytest.raises(ValueError, match=r"from gpusvm 7\.1, was saved in state version 99.*Upgrade"):
        gpusvm.load(path)


def test_load_executes_no_code(path) -> None:
    class SideEffectPayload:
        def __reduce__(self):
            return Path.touch, (path.with_name("marker"),)

    path.write_bytes(pickle.dumps(SideEffectPayload()))
    with pytest.raises(ValueError, match="not written by"):
        gpusvm.load(path)
    with pytest.raises(ValueError, match="declares object"):
        gpusvm.load(
            write_mutated_archive(
                path, "svc", lambda _, members: members.update({"0.npy": encode_npy([SideEffectPayload()])})
            )
        )
    with pytest.raises(ValueError, match="'Popen' is not supported"):
        gpusvm.load(
            write_mutated_archive(
                path, "svc", lambda document, _: document.update(model={"instance": ["Popen", {}]})
            )
        )
    assert not path.with_name("marker").exists()


def test_declared_size_is_not_allocated(path) -> None:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(ValueError, match="but holds 0 bytes"):
        gpusvm.load(
            write_mutated_archive(
                path, "svc", lambda _, members: members.update({"0.npy": header.getvalue()})
            )
        )


@pytest.mark.parametrize(
    ("name", "field", "corrupt_array", "cause"),
    [
        ("svc", "support_vectors", lambda array: array[:-1], "support_vectors has shape"),
        ("svc", "support_vectors", lambda array: array[:, :-1], "must have 3 columns"),
        ("svc", "class_sizes", lambda array: array + 1, "class_sizes must sum to"),
        ("svc", "intercepts", lambda array: array[:1], "intercepts has shape"),
        ("svc", "coefficients", lambda array: array * np.nan, "must contain finite floats"),
        ("svc", "classes_", lambda array: array[:2], "classes_ has shape"),
        ("svc", "probB_", lambda array: array[:2], "probB_ has shape"),
        ("svc-precomputed", "support_vectors", lambda array: array + 24, "is not below 24"),
        ("nu-svc-sparse", "support_vectors", lambda array: array + 3, "must be < 3"),
    ],
)
def test_shapes_are_checked(path, name, field, corrupt_array, cause) -> None:
    def mutate(document: dict[str, Any], members: dict[str, bytes]) -> None:
        state = get_state(document["model"])
        entry = (state | get_state(state["_model"]))[field]
        member = f"{entry.get('csr_array', [None, entry])[1]['array']}.npy"
        members[member] = encode_npy(corrupt_array(np.load(io.BytesIO(members[member]))))

    with pytest.raises(ValueError, match=f"corrupt.*{cause}"):
        gpusvm.load(write_mutated_archive(path, name, mutate))
