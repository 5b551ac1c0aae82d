"""scikit-learn's checks of its estimator interface."""

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
)

from gpusvm import NuSVC
from tests.estimators.svm_types import SVM_TYPES, each_svm_type


def get_check_name(check):
    return get_check_name(check.func) if hasattr(check, "func") else check.__name__


def get_check_parameters(svm_type, check):
    if "sample_weight_equivalence" in get_check_name(
        check
    ):  # these compare with repeated rows to seven digits
        return {"tol": 1e-11} | ({"nu": 0.2} if svm_type is NuSVC else {})
    return {}


CHECKS = [
    pytest.param(svm_type, check, id=f"{svm_type.__name__}-{get_check_name(check)}")
    for svm_type in SVM_TYPES
    for _, check in estimator_checks_generator(svm_type())
    if "array_api"
    not in get_check_name(check)  # it runs only where SciPy was imported with an environment variable
]


@pytest.mark.parametrize(("svm_type", "check"), CHECKS)
def test_estimator_check(svm_type, check):
    estimator = svm_type(device="cpu", **get_check_parameters(svm_type, check))
    if svm_type is NuSVC and get_check_name(check) == "check_class_weight_classifiers":
        # The class weights have a ratio of 1e7. scikit-learn's NuSVC also fails, by ignoring the weights.
        with pytest.raises(ValueError, match="nu is infeasible"):
            check(estimator)
    else:
        check(estimator)


@each_svm_type
def test_column_names(svm_type):
    check_dataframe_column_names_consistency(svm_type.__name__, svm_type())
