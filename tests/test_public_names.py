"""The documented names stay importable from their documented modules."""

from importlib import import_module

import pytest

SVM_TYPES = ("svc", "nu_svc", "svr", "nu_svr", "one_class", "svdd", "kernel_ridge")
PUBLIC_NAMES = {
    "gpusvm": "SVC NuSVC SVR NuSVR OneClassSVM SVDD KernelRidge Report GridSearchCV AutoSVC AutoSVR "
    "kernel_matrix check_mercer certify error_bounds save load from_sklearn",
    "gpusvm.kernels": "Kernel FeatureMap Spectrum WeisfeilerLehman",
    "gpusvm.io": "read_libsvm write_libsvm read_libsvm_model write_libsvm_model Ranges read_ranges "
    "write_ranges read_table save load load_with_notes",
    "gpusvm.plot": "decision_boundary regression_tube search_scores convergence kernel_matrix",
    "gpusvm.reference": " ".join(["features", *(f"{name}_dual {name}_primal" for name in SVM_TYPES)]),
    "gpusvm.estimators.regressors": "Regressor",
    "gpusvm.estimators.classifiers": "Classifier",
    "gpusvm.formulations": "Formulation",
    "gpusvm.problems": "Problems",
    "gpusvm.cli": "main",
}
QUALIFIED_NAMES = [(module, name) for module, names in PUBLIC_NAMES.items() for name in names.split()]


@pytest.mark.parametrize(("module", "name"), QUALIFIED_NAMES)
def test_public_name_is_importable(module, name):
    assert callable(getattr(import_module(module), name))
