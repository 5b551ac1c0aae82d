"""The SVM tests that ship with scikit-learn, run with gpusvm's classes substituted."""

import importlib.util
import inspect
import re
from types import SimpleNamespace
from unittest import mock

import sklearn.svm
import sklearn.svm.tests.test_svm  # test_sparse imports it, and must not do so while the classes are swapped

import gpusvm

GPUSVM_CLASSES = {name: getattr(gpusvm, name) for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")}
PRIVATE = "it alters private attributes"
DEPRECATION = "probability=True is not deprecated here"
NEGATIVE = "negative weights are rejected"
MIXING = "dense and sparse input can be mixed"
ROUNDING = "it requires bitwise equality or the same solver path, but results agree only to tol"
EXCLUDED_TESTS = {
    "test_svm.test_tweak_params": PRIVATE,
    "test_svm.test_svc_raises_error_internal_representation": PRIVATE,
    "test_svm.test_probability_raises_futurewarning": DEPRECATION,
    "test_svm.test_svc_nusvc_probA_probB_deprecated": DEPRECATION,
    "test_svm.test_negative_weights_svc_leave_just_one_label": NEGATIVE,
    "test_svm.test_negative_weights_svc_leave_two_labels": NEGATIVE,
    "test_svm.test_negative_weight_equal_coeffs": NEGATIVE,
    "test_svm.test_svr_errors": "a kernel function's wrong shape is rejected by fit, not later by predict",
    "test_svm.test_precomputed": ROUNDING,
    "test_svm.test_svc_clone_with_callable_kernel": ROUNDING,
    "test_svm.test_custom_kernel_not_array_input": ROUNDING,
    "test_svm.test_bad_input": MIXING,
    "test_sparse.test_svc": MIXING,
    "test_sparse.test_sparse_oneclasssvm": MIXING,
}


def load_patched_module(name):
    """A private copy of one of scikit-learn's test modules, which leaves `sklearn.svm` as it was."""
    spec = importlib.util.find_spec(f"sklearn.svm.tests.{name}")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.multiple(sklearn.svm, **GPUSVM_CLASSES):
        spec.loader.exec_module(module)
        module.svm = SimpleNamespace(**vars(sklearn.svm))
    return module


def import_tests(module_name):
    for name, test in vars(load_patched_module(module_name)).items():
        is_test = name.startswith("test_") and inspect.isfunction(test)
        uses_svm_class = is_test and re.search(rf"\b({'|'.join(GPUSVM_CLASSES)})\b", inspect.getsource(test))
        if uses_svm_class and f"{module_name}.{name}" not in EXCLUDED_TESTS:
            globals()[f"{module_name}_{name.removeprefix('test_')}"] = test


import_tests("test_svm")
import_tests("test_sparse")


def test_most_tests_are_imported_and_few_are_excluded():
    assert sum(name.startswith(("test_svm_", "test_sparse_")) for name in globals()) > 35
    assert len(EXCLUDED_TESTS) <= 16
    assert sklearn.svm.SVC is not gpusvm.SVC
