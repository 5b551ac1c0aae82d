"""`gpusvm.save` and `gpusvm.load` of pipelines and meta-estimators from scikit-learn."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.feature_selection import SelectKBest, SelectPercentile, VarianceThreshold, chi2
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union

import gpusvm
from gpusvm import SVC, SVR
from gpusvm.io.archive.serialization import Deserializer

y = np.arange(30) % 3
X = np.random.default_rng(0).random((30, 3)) + y[:, None]
TEXTS = [f"the {['red', 'green', 'blue'][label]} item{index % 7}" for index, label in enumerate(y)]
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "category": list("uvwuv") * 6, "text": TEXTS})


def assert_round_trips(model, rows, path) -> None:
    gpusvm.save(model, path)
    loaded = gpusvm.load(path)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            np.testing.assert_array_equal(getattr(loaded, method)(rows), getattr(model, method)(rows))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ([TfidfVectorizer(ngram_range=(1, 2), stop_words="english"), SelectKBest(chi2, k=4)], TEXTS),
        ([CountVectorizer(stop_words=["the"], max_features=5), TfidfTransformer()], TEXTS),
        ([make_union(HashingVectorizer(n_features=16), TfidfVectorizer(analyzer="char"))], TEXTS),
        ([VarianceThreshold(), SelectPercentile(percentile=70), Nystroem(n_components=5), RBFSampler()], X),
        ([make_column_transformer((preprocessing.StandardScaler(), slice(2)), remainder="passthrough")], X),
        (
            [
                make_column_transformer(
                    (
                        preprocessing.FunctionTransformer(np.log1p),
                        make_column_selector(dtype_include=np.number),
                    ),
                    (preprocessing.OneHotEncoder(), make_column_selector("category", dtype_exclude=float)),
                    (preprocessing.TargetEncoder(), FRAME.columns[2:3]),
                    (TfidfVectorizer(), "text"),
                    ("drop", [0]),
                )
            ],
            FRAME,
        ),
    ],
)
def test_transformers_round_trip(path, steps, rows) -> None:
    assert_round_trips(make_pipeline(*steps, SVC()).fit(rows, y), rows, path)


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (CalibratedClassifierCV(SVC(), cv=2), y),
        (CalibratedClassifierCV(SVC(), cv=2, method="isotonic"), y),
        (CalibratedClassifierCV(SVC(), cv=2, method="temperature", ensemble=False), y),
        (OneVsRestClassifier(SVC()), y),
        (OneVsOneClassifier(SVC()), y),
        (MultiOutputClassifier(SVC()), np.c_[y, y % 2]),
        (MultiOutputRegressor(SVR()), X),
        (TransformedTargetRegressor(SVR(), func=np.log1p, inverse_func=np.expm1), X[:, 0]),
    ],
)
def test_meta_estimators_round_trip(path, model, targets) -> None:
    assert_round_trips(model.fit(X, targets), X, path)


def test_calibrated_frozen_estimator_round_trips(path) -> None:
    assert_round_trips(CalibratedClassifierCV(FrozenEstimator(SVC().fit(X, y))).fit(X, y), X, path)


def test_vocabulary_terms_are_not_archive_members(path) -> None:
    gpusvm.save(CountVectorizer(max_features=90).fit([f"term{index}" for index in range(100)]), path)
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["model.json"]


@pytest.mark.parametrize(
    ("encoded", "cause"),
    [
        ({"constant": "load"}, "'load' is not supported"),
        ({"inline_scalar": ["O", 1]}, "expected an integer or a string"),
        ({"instance": ["CountVectorizer", {"vocabulary_": {"dict": [["a", 7]]}}]}, "each index below 1"),
        ({"instance": ["HashingVectorizer", {"n_features": 0}]}, "n_features must be"),
        ({"instance": ["TfidfVectorizer", {"input": "filename"}]}, "would open the paths"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_invalid_component_is_rejected(encoded, cause) -> None:
    with pytest.raises(ValueError, match=cause):
        Deserializer([].__getitem__).deserialize(encoded)


def test_function_is_not_saved_under_an_allowlisted_name(path) -> None:
    def log1p(rows):
        return rows

    with pytest.raises(TypeError, match="func cannot be saved"):
        gpusvm.save(make_pipeline(preprocessing.FunctionTransformer(log1p), SVC()).fit(X, y), path)
