"""`report_` agrees with an independent float64 check, whether or not the fit converged."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM, certify
from tests.estimators.svm_types import make_data

CASES = [
    (SVC, {"C": 3}),
    (SVC, {"probability": True, "class_weight": "balanced"}),
    (SVC, {"C": np.inf}),
    (NuSVC, {"nu": 0.3}),
    (SVR, {}),
    (NuSVR, {"nu": 0.3}),
    (OneClassSVM, {"nu": 0.3}),
    (SVDD, {"nu": 0.3, "kernel": "poly"}),
    (SVDD, {"nu": 0}),
]


def check_report(svm_type, parameters, n, **solver_parameters):
    X, y, _ = make_data(svm_type, n)
    y = np.c_[y, X[:, 1]] if svm_type in (SVR, NuSVR) else y
    weights = np.random.default_rng(0).uniform(0.5, 2, n)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = svm_type(**parameters, **solver_parameters).fit(X, y, weights)
    report = model.report_
    certificate = certify(model, X, y, weights)
    assert report.kkt_gap == pytest.approx(certificate.kkt_gap, rel=1e-3, abs=1e-7)
    assert report.duality_gap == pytest.approx(certificate.duality_gap, rel=1e-3, abs=1e-6)
    return report


@pytest.mark.parametrize(("svm_type", "parameters"), CASES)
def test_report_matches_certificate_after_convergence(svm_type, parameters, device):
    report = check_report(svm_type, parameters, 18, tol=0.02, device=device)
    assert report.converged
    assert report.kkt_gap <= 0.02
    assert min(report.rounds, report.steps, report.kernel_entries, report.seconds) > 0


@pytest.mark.parametrize(("svm_type", "parameters"), CASES)
def test_report_matches_certificate_after_max_iter(svm_type, parameters):
    assert not check_report(svm_type, parameters, 150, tol=1e-9, max_iter=60).converged
