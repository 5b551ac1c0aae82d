"""The commands compared with LIBSVM's tools."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.io import read_libsvm, read_libsvm_model, write_libsvm_model
from tests.cli.conftest import write_data

NUMBER_PATTERN = r"-?\d+\.?\d*(?:e[-+]\d+)?"


def assert_same_lines(actual: str, expected: str, tolerance: float) -> None:
    assert re.sub(NUMBER_PATTERN, "#", actual) == re.sub(NUMBER_PATTERN, "#", expected)
    numbers = (np.array(re.findall(NUMBER_PATTERN, text), float) for text in (actual, expected))
    assert_allclose(*numbers, rtol=tolerance, atol=tolerance)


def assert_same_predictions(gpusvm, libsvm, model: str, flags: str = "", tolerance: float = 1e-9) -> None:
    actual = gpusvm(f"predict {flags} test {model} actual")
    expected = libsvm(f"svm-predict {flags} test {model} expected")
    assert_same_lines(actual, expected, 1e-5)
    assert_same_lines(Path("actual").read_text(), Path("expected").read_text(), tolerance)


@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize("svm_type", range(5))
def test_model_files_are_interchangeable(gpusvm, libsvm, svm_type, kernel) -> None:
    write_data(svm_type, kernel)
    flags = f"-q -s {svm_type} -t {kernel} -e 1e-6 -c 2 -n 0.6 -d 2 -r 0.25 {'-g 0.02' * (kernel == 3)}"
    gpusvm(f"train {flags} train")
    libsvm(f"svm-train {flags} train libsvm.model")

    assert_same_predictions(gpusvm, libsvm, "train.model")
    gpusvm_predictions = np.loadtxt("actual")
    assert_same_predictions(gpusvm, libsvm, "libsvm.model")
    tolerance = 1e-2 if kernel == 3 else 1e-3  # the sigmoid kernel's problem is not convex
    assert_allclose(gpusvm_predictions, np.loadtxt("expected"), atol=tolerance)


@pytest.mark.parametrize("kernel", [2, 4])
@pytest.mark.parametrize("svm_type", [0, 1, 3, 4])
def test_probability_models_are_interchangeable(gpusvm, libsvm, svm_type, kernel) -> None:
    write_data(svm_type, kernel)
    gpusvm(f"train -s {svm_type} -t {kernel} -b 1 train")
    libsvm(f"svm-train -s {svm_type} -t {kernel} -b 1 train libsvm.model")
    for model in ("train.model", "libsvm.model"):
        assert_same_predictions(gpusvm, libsvm, model, "-b 1", tolerance=2e-6)  # six digits are written
        assert_same_predictions(gpusvm, libsvm, model)


@pytest.mark.parametrize(
    ("svm_type", "labels", "flags"),
    [
        (0, (-1, 1), "-w-1 5 -w1 0.5 -w-1 0.5"),
        (0, (7, -3, 12), "-c 4 -h 0 -m 50 -w12 2"),
        (1, (0, 1), "-w1 5 -g 0"),
        (2, (1, 2), "-n 0.2"),
        (3, (1, 2), "-p 0.2 -b 1"),
        (4, (1, 2), "-t 1 -r -1e-3"),
    ],
)
def test_header_and_log_agree(gpusvm, libsvm, svm_type, labels, flags) -> None:
    write_data(svm_type, labels=labels)
    actual = gpusvm(f"train -s {svm_type} -e 1e-7 {flags} train actual")
    expected = libsvm(f"svm-train -s {svm_type} -e 1e-7 {flags} train expected")

    headers = (Path(name).read_text().partition("SV\n")[0] for name in ("actual", "expected"))
    assert_same_lines(*headers, 1e-4)
    logs = [re.findall(r"^(?:nu|C|epsilon|obj|nSV|Total|Prob|z:).*", log, re.M) for log in (actual, expected)]
    if "-b 1" in flags:  # LIBSVM logs the folds that estimate the noise first
        logs = [sorted(logs[0]), sorted(logs[1][-5:])]
    assert_same_lines(*map("\n".join, logs), 1e-4)


@pytest.mark.parametrize("flags", ["-v 5", "-v 3 -t 4", "-v 200 -c 8", "-v 4 -s 2", "-v 5 -s 3", "-v 7 -s 4"])
def test_cross_validation_draws_the_same_folds(gpusvm, libsvm, flags) -> None:
    write_data(int(flags[-1]) if "-s" in flags else 0, 4 if "-t 4" in flags else 2)
    line = f"train -q -e 1e-6 {flags} train"
    assert_same_lines(gpusvm(line), libsvm(f"svm-{line}"), 1e-4)
    assert not Path("train.model").exists()


def test_training_file_with_one_class(gpusvm, libsvm) -> None:
    write_data(labels=(5,))
    gpusvm("train train")
    assert "only one class" in gpusvm.stderr
    libsvm("svm-train train libsvm.model")
    for model in ("train.model", "libsvm.model"):
        assert_same_predictions(gpusvm, libsvm, model)


@pytest.mark.parametrize("kernel", [0, 2])
@pytest.mark.parametrize("test", ["0 2:1\n0\n", "0 1:1 9:1.5\n0 0:1 2:1\n0 1:1 2000000000:0.5\n"])
def test_prediction_with_a_different_feature_count(gpusvm, libsvm, kernel, test) -> None:
    write_data(3)
    gpusvm(f"train -s 3 -t {kernel} train")
    Path("test").write_text(test.replace("0", "1", 1))
    assert_same_predictions(gpusvm, libsvm, "train.model")


def test_zero_based_model_on_a_file_without_column_0(gpusvm, libsvm) -> None:
    Path("train").write_text("1 0:1 1:2\n2 0:-1 2:1\n3 1:1 2:3\n")
    Path("test").write_text("1 1:2\n3 2:1\n")
    gpusvm("train -s 3 train")
    assert "gamma 0.5\n" in Path("train.model").read_text()
    assert_same_predictions(gpusvm, libsvm, "train.model")


@pytest.mark.parametrize("flags", ["", "-l 0", "-l -2.5 -u 7 -y -1 1", "-l 1 -u 2 -y 0 10"])
def test_scale_writes_the_same_bytes(gpusvm, libsvm, flags) -> None:
    write_data(3)
    with open("train", "a") as train, open("test", "a") as test:
        train.write("1.5\n2 8:3\n")
        test.write("9 7:4 8:100 11:2\n")
    assert gpusvm(f"scale {flags} -s actual train") == libsvm(f"svm-scale {flags} -s expected train")
    assert Path("actual").read_text() == Path("expected").read_text()
    assert gpusvm("scale -r expected test") == libsvm("svm-scale -r actual test")
    assert "scaled to 0: 7, 11" in gpusvm.stderr


@pytest.mark.parametrize(
    "flags",
    ["-log2c -3,5,2 -log2g 1,-7,-2", "-log2c null -log2g -4,0,1 -v 3", "-log2c 0,2,0.5 -log2g null -t 0"],
)
def test_grid_output_matches_grid_py(gpusvm, libsvm, flags) -> None:
    write_data(labels=(2, 1))
    grid_py = f"{sys.executable} {shutil.which('svm-grid')} -svmtrain {shutil.which('svm-train')}"
    flags += " -gnuplot null -e 1e-6"
    assert gpusvm(f"grid {flags} train") == libsvm(f"{grid_py} {flags} -out expected train")
    assert Path("train.out").read_text() == Path("expected").read_text()


@pytest.mark.parametrize("kernel", [0, 1, 2, 4])
@pytest.mark.parametrize("svm_type", range(5))
def test_estimators_export_to_and_import_from_libsvm(libsvm, svm_type, kernel) -> None:
    write_data(svm_type, kernel, labels=(-1, 1) if svm_type else (7, -3, 12, 0))
    (X, y), (X_test, _) = (read_libsvm(name, zero_based=kernel == 4) for name in ("train", "test"))
    if kernel == 4:
        X, y = X.toarray()[::-1, 1:], y[::-1]
        X_test = X_test.toarray()[:, 1:]
    name = ["linear", "poly", "rbf", "sigmoid", "precomputed"][kernel]
    estimator = [SVC, NuSVC, OneClassSVM, SVR, NuSVR][svm_type](kernel=name, gamma="auto", tol=1e-6)
    write_libsvm_model(estimator.fit(X, y), "gpusvm.model")
    libsvm("svm-predict test gpusvm.model predictions")
    assert_allclose(estimator.predict(X_test), np.loadtxt("predictions"), atol=1e-9)

    libsvm(f"svm-train -s {svm_type} -t {kernel} -e 1e-6 -b {int(svm_type < 2)} train libsvm.model")
    loaded = read_libsvm_model("libsvm.model", n_features=X.shape[1])
    assert type(loaded) is type(estimator)
    assert_allclose(loaded.predict(X_test), estimator.predict(X_test), atol=1e-3)
    if svm_type < 2:
        libsvm("svm-predict -b 1 test libsvm.model predictions")
        labels = np.array(Path("predictions").read_text().split("\n")[0].split()[1:], int)
        expected = np.loadtxt("predictions", skiprows=1)[:, 1 + labels.argsort()]
        assert_allclose(loaded.predict_proba(X_test), expected, atol=3e-3)


@pytest.mark.parametrize("kernel", [0, 2, 4])
def test_one_class_model_with_infinite_rho(gpusvm, libsvm, kernel) -> None:
    write_data(2, kernel)
    libsvm(f"svm-train -s 2 -n 1 -t {kernel} train model")
    Path("test").write_text(40 * Path("test").read_text())  # enough rows for the compiled predictor
    assert gpusvm("predict test model actual") == libsvm("svm-predict test model expected")
    assert gpusvm.stderr == ""
    assert Path("actual").read_text() == Path("expected").read_text()
    with pytest.raises(ValueError, match="infinite rho, because nu=1"):
        read_libsvm_model("model")
