"""LIBSVM's data, model and range files, in valid variants and with invalid content."""

import bz2
import gzip
import lzma
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.preprocessing import MinMaxScaler

from gpusvm import SVC, SVDD, SVR, io
from gpusvm.io.libsvm.estimators import convert_from_estimator
from gpusvm.io.libsvm.model_file import write_model

CLEAN = "1 1:0.5 3:-2\n-1\n2 2:1e-310\n"
MODEL = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 2
total_sv 2
rho 0.25
label 1 -1
nr_sv 1 1
SV
1 1:1 2:0.125
-1 2:1
"""
RANGES = "y\n0 1\n5 15\nx\n-1 1\n1 0 4\n3 -2 2\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "  \n\n \t\n"),
        "# données\n" + CLEAN.replace("\n", " # 4:4\n"),
        "+1 qid:3 1:.5 3:-2.\n-1.0 qid:3\n2 qid:4 2:1E-310\n",
    ],
)
def test_data_variants_parse_to_the_same_rows(path, text) -> None:
    path.write_bytes(text.encode())
    X, y = io.read_libsvm(path)
    assert X.toarray().tolist() == [[0.5, 0, -2], [0, 0, 0], [0, 1e-310, 0]]
    assert y.tolist() == [1, -1, 2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("My measurements", "title"),
        ("1 1:0,5", "decimal comma"),
        ("1,5 1:2", "decimal comma, or is several labels"),
        ("1,1:0.5,2:3", "separated by commas"),
        ("1;1:0.5;2:3", "semicolons"),
        ("1,0.5,3", "row of a table"),
        ("1 1:2\u00a02:3", "used as a separator"),
        ("1:2 2:3", "label is missing"),
        ("1 1:2 2", "truncated"),
        ("1 1:x", "no number"),
        ("1 2:1 1:1", "must ascend"),
        ("1 1:1 1:1", "must ascend"),
        ("1 -1:1", "not an integer"),
        ("1 2147483648:1", "from 0 to 2,147,483,647"),
        (f"1 {'9' * 5000}:1", "from 0 to 2,147,483,647"),
        ("1 2000000000:1", "beyond the limit of 134,217,728"),
        ("1 0:1", "zero-based"),
        ("nan 1:1", "label is nan"),
        ("1 1:1e999", "feature 1 is inf"),
        ("1\0 \0", "not UTF-8"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_line_error_names_the_line_and_cause(path, line, cause) -> None:
    path.write_bytes(f"# comment\n1 1:1\n\n{line}\n1 1:1\n".encode())
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}, line 4: .*{cause}"):
        io.read_libsvm(path)


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(path, suffix, module) -> None:
    path = path.with_suffix(suffix)
    io.write_libsvm([[0.5, 0, 2]], [1], path)
    assert module.decompress(path.read_bytes()) == b"1 1:0.5 3:2 \n"
    assert io.read_libsvm(path)[0].toarray().tolist() == [[0.5, 0, 2]]
    for corrupt in (path.read_bytes()[:-6], CLEAN.encode()):
        path.write_bytes(corrupt)
        with pytest.raises(ValueError, match="corrupt or truncated"):
            io.read_libsvm(path)


def test_n_features_and_zero_based_determine_the_columns(path) -> None:
    path.write_text("1 2:5\n")
    assert io.read_libsvm(path, n_features=3)[0].toarray().tolist() == [[0, 5, 0]]
    assert io.read_libsvm(path, zero_based=True)[0].toarray().tolist() == [[0, 0, 5]]
    with pytest.raises(ValueError, match="line 1: index 2 is beyond the 1 features"):
        io.read_libsvm(path, n_features=1)


@given(
    arrays(
        float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(allow_nan=False, allow_infinity=False)
    ),
    st.booleans(),
)
def test_data_round_trips_exactly(path, monkeypatch, X, zero_based) -> None:
    monkeypatch.setattr("gpusvm.io.libsvm.row_writer.BLOCK_NUMBERS", 5)
    io.write_libsvm(X, X[:, 0], path, zero_based=zero_based)
    loaded, y = io.read_libsvm(path, n_features=X.shape[1], zero_based=zero_based)
    assert_array_equal(loaded.toarray(), X)
    assert_array_equal(y, X[:, 0])


def test_model_file_matches_the_closed_form_decision_value(path) -> None:
    path.write_bytes(b"\xef\xbb\xbf" + MODEL.replace("\n", "\r\n\r\n").encode())
    model = io.read_libsvm_model(path)
    expected = np.exp(-0.5 * (1 + 0.125**2)) - np.exp(-0.5) - 0.25
    assert model.classes_.tolist() == [-1, 1]
    assert model.decision_function([[0, 0]]) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("total_sv 2", "total_sv 3", "line 5: total_sv is 3, but the file has 2"),
        ("total_sv 2", "total_sv 2000000000", "but the file has 2"),
        ("nr_sv 1 1", "nr_sv 2 1", "nr_sv adds up to 3"),
        ("nr_sv 1 1", "nr_sv 3 -1", "at least 0"),
        ("nr_class 2", "nr_class 2000000000", "rho has 1 values"),
        ("label 1 -1", "label 1 1", "twice"),
        ("gamma 0.5\n", "", "has no gamma"),
        ("gamma 0.5", "gamma 0,5", "decimal points"),
        ("rho 0.25", "rho nan", "finite"),
        ("rho 0.25", "rho 0.25\nprobA 1", "has no probB"),
        ("rbf", "precomputed", "line 10: .*0:serial_number"),
        ("-1 2:1\n", "2:1\n", "line 11: .*1 coefficient"),
        ("-1 2:1\n", "inf 2:1\n", "line 11: a coefficient"),
        ("-1 2:1\n", "-1 2:", "truncated"),
        ("-1 2:1\n", "-1", "truncated"),
        (MODEL, "", "ends before"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_model_file_is_rejected(path, old, new, cause) -> None:
    path.write_text(MODEL.replace(old, new))
    with pytest.raises(ValueError, match=cause):
        io.read_libsvm_model(path)


@given(st.permutations(range(3)))
def test_classes_may_be_in_any_order(path, order) -> None:
    X, y = load_iris(return_X_y=True)
    model = SVC(probability=True, decision_function_shape="ovo", random_state=0).fit(X, y)
    write_model(convert_from_estimator(model).reorder_classes(np.array(order)), path)
    loaded = io.read_libsvm_model(path).set_params(decision_function_shape="ovo")
    assert_allclose(loaded.decision_function(X), model.decision_function(X), atol=1e-9)
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-9)


def test_a_model_with_no_support_vectors(path) -> None:
    io.write_libsvm_model(SVR(epsilon=9).fit([[0], [1]], [1, 3]), path)
    assert io.read_libsvm_model(path).predict([[5]]).tolist() == [2]


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (SVC(), ["a", "b"], "labels are 32-bit integers"),
        (SVC(), [0, 2**40], "labels are 32-bit integers"),
        (SVC(kernel="cosine"), [0, 1], "no kernel 'cosine'"),
        (SVR(), [[0, 1], [1, 0]], "one output"),
        (SVDD(), None, "no SVDD"),
    ],
)
def test_unsupported_model_is_not_written(path, model, y, cause) -> None:
    with pytest.raises((TypeError, ValueError), match=cause):
        io.write_libsvm_model(model.fit(np.eye(2), y), path)
    assert not path.exists()


@pytest.mark.parametrize("limits", [(-1, 1), (0, 1)])
def test_ranges_match_min_max_scaler(path, monkeypatch, limits) -> None:
    monkeypatch.setattr("gpusvm.io.libsvm.ranges.BLOCK_ENTRIES", 20)
    random = np.random.default_rng(0)
    X, X_test = random.normal([5, 0, -5, 0], size=(2, 30, 4)) * (random.random((2, 30, 4)) < 0.7)
    X[:, 3] = 2
    io.write_ranges(io.Ranges.of(X, limits=limits), path)
    expected = MinMaxScaler(limits).fit(X).transform(X_test) * [1, 1, 1, 0]
    assert_allclose(io.read_ranges(path).transform(X_test).toarray(), expected, atol=1e-12)


def test_range_file_scales_features_and_targets(path) -> None:
    path.write_text(RANGES)
    ranges = io.read_ranges(path)
    assert ranges.transform([[1, 9]]).toarray().tolist() == [[-0.5, 0, 0]]
    assert ranges.transform_targets([10]).tolist() == [0.5]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("3 -2 2", "3 -2", "line 7: expected `index minimum maximum`"),
        ("3 -2 2", "3 -2,5 2", "line 7: .*decimal points"),
        ("3 -2 2", "1 -2 2", "line 7: indices must"),
        ("3 -2 2", "3e10 -2 2", "line 7: indices must"),
        ("-1 1", "1 1", "must be below"),
        ("x\n", "", "not a range file"),
    ],
)
def test_invalid_range_file_is_rejected(path, old, new, cause) -> None:
    path.write_text(RANGES.replace(old, new))
    with pytest.raises(ValueError, match=cause):
        io.read_ranges(path)


@pytest.mark.filterwarnings("error")
def test_model_file_needs_no_final_newline(path) -> None:
    path.write_text(MODEL.replace("-1 2:1\n", "-1 2:0.75"))
    assert io.read_libsvm_model(path).support_vectors_[[0]].toarray().tolist() == [[0, 0.75]]


def test_last_line_without_the_trailing_space_of_the_others_warns(path) -> None:
    path.write_text(MODEL.replace("0.125\n", "0.125 \n").rstrip())
    with pytest.warns(UserWarning, match="line 11: .*may be truncated"):
        io.read_libsvm_model(path)


def parse_model_tokens(path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        MODEL.replace("label 1 -1", "label -1 1"),
        "svm_type nu_svc\nkernel_type linear\nnr_class 3\ntotal_sv 3\nrho 1 2 3\nlabel 9 -4 5\n"
        "probA -1 -2 -3\nprobB 4 5 6\nnr_sv 1 1 1\nSV\n1 2 1:1\n-1 3 2:1\n-2 -3 3:1\n",
        "svm_type nu_svr\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 2\nprobA 0.75\nSV\n1 1:3\n",
        "svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 2\n"
        "prob_density_marks -5 -4 -3 -2 -1 1 2 3 4 5\nSV\n1 1:3\n",
    ],
    ids=["binary", "multiclass", "regressor", "one-class"],
)
def test_model_round_trip_is_lossless_until_a_refit(path, text) -> None:
    path.write_text(text)
    expected = parse_model_tokens(path)
    io.save(io.read_libsvm_model(path), path)
    io.write_libsvm_model(model := io.load(path), path)
    assert parse_model_tokens(path) == expected

    X, y = np.arange(20.0)[:, None], np.arange(20) // 10
    model.set_params(**{"probability": False} if hasattr(model, "classes_") else {})
    io.write_libsvm_model(clone(model).fit(X, y), path)
    expected = parse_model_tokens(path)
    io.write_libsvm_model(model.fit(X, y), path)
    assert parse_model_tokens(path) == expected
