"""The textbook quadratic programs, solved by cvxpy: slow, for small problems, and independent of the solver.

Each `*_dual` takes a positive semi-definite kernel matrix, and each `*_primal` takes explicit features, such
as `features(K)`. Results have the signs and the scale of scikit-learn's `dual_coef_` and `intercept_`.
"""

try:
    import cvxpy  # noqa: F401
except ImportError as error:
    raise ImportError("gpusvm.reference needs cvxpy: pip install 'gpusvm[reference]'") from error

from gpusvm.reference.classification import nu_svc_dual, nu_svc_primal, svc_dual, svc_primal
from gpusvm.reference.outliers import one_class_dual, one_class_primal, svdd_dual, svdd_primal
from gpusvm.reference.program import Optimum, features
from gpusvm.reference.regression import (
    kernel_ridge_dual,
    kernel_ridge_primal,
    nu_svr_dual,
    nu_svr_primal,
    svr_dual,
    svr_primal,
)

__all__ = [
    "Optimum",
    "features",
    "kernel_ridge_dual",
    "kernel_ridge_primal",
    "nu_svc_dual",
    "nu_svc_primal",
    "nu_svr_dual",
    "nu_svr_primal",
    "one_class_dual",
    "one_class_primal",
    "svc_dual",
    "svc_primal",
    "svdd_dual",
    "svdd_primal",
    "svr_dual",
    "svr_primal",
]
