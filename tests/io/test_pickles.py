"""Pickles written by state version 1 load in a process that has not imported gpusvm."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone

import gpusvm
from gpusvm.io import Ranges
from tests.io.examples import CALLABLE_EXAMPLES, DATA_DIRECTORY, EXAMPLES, SIGNS, X, compute_outputs

VERSION_1_DIRECTORY = DATA_DIRECTORY / "version_1"
EXPECTED_OUTPUTS = json.loads((VERSION_1_DIRECTORY / "pickle-outputs.json").read_text())
ROUND_TRIP_SCRIPT = """
import pickle, sys
for path in sys.argv[1:]:
    for name in [name for name in sys.modules if name.partition(".")[0] == "gpusvm"]:
        del sys.modules[name]
    with open(path, "rb") as file:
        pickle.dump(pickle.load(file), sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def loaded():
    """Each pickle by name, after a new process has loaded it as its first use of gpusvm."""
    paths = sorted(VERSION_1_DIRECTORY.glob("*.pickle"))
    with subprocess.Popen(
        [sys.executable, "-c", ROUND_TRIP_SCRIPT, *paths], stdout=subprocess.PIPE
    ) as process:
        return {path.stem: pickle.load(process.stdout) for path in paths}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", EXAMPLES | CALLABLE_EXAMPLES)
def test_estimator_keeps_its_attributes_and_predictions(loaded, name):
    estimator, rows, targets = (EXAMPLES | CALLABLE_EXAMPLES)[name]
    assert loaded[name].__getstate__().keys() == clone(estimator).fit(rows, targets).__getstate__().keys()
    actual = compute_outputs(loaded[name], name)
    for method, expected in EXPECTED_OUTPUTS[name].items():
        assert np.ravel(actual[method]).tolist() == pytest.approx(np.ravel(expected).tolist(), abs=1e-10)


def test_pickle_of_a_moved_class_loads_in_a_new_interpreter():
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)))"
    content = (VERSION_1_DIRECTORY / "auto-svc.pickle").read_bytes()
    assert b"gpusvm.search.auto" in content
    stdout = subprocess.check_output([sys.executable, "-c", script], input=content)
    assert stdout.decode().strip() == str(gpusvm.AutoSVC)


def test_analysis_results_and_ranges_load(loaded):
    certificate, bounds, mercer_report, ranges = loaded["results"]
    model = gpusvm.SVC().fit(X, SIGNS)
    assert type(certificate) is type(gpusvm.certify(model, X, SIGNS))
    assert 0 <= certificate.kkt_gap <= model.tol
    assert bounds == gpusvm.error_bounds(model, X, SIGNS)
    assert mercer_report and mercer_report.n_samples == len(X)
    assert (ranges.transform(X) != Ranges.of(X).transform(X)).nnz == 0
