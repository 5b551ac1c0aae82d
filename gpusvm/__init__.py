"""Fast, exact kernel machines for the GPU and the CPU, with scikit-learn's interface."""

from typing import TYPE_CHECKING

from gpusvm.utils.lazy import create_lazy_exports
from gpusvm.utils.migrations import register_moved_modules

if TYPE_CHECKING:
    from gpusvm import io as io
    from gpusvm import kernels as kernels
    from gpusvm import plot as plot
    from gpusvm.analysis.bounds import error_bounds as error_bounds
    from gpusvm.analysis.certificate import certify as certify
    from gpusvm.analysis.kernel_matrices import check_mercer as check_mercer
    from gpusvm.analysis.kernel_matrices import kernel_matrix as kernel_matrix
    from gpusvm.automl.estimators import AutoSVC as AutoSVC
    from gpusvm.automl.estimators import AutoSVR as AutoSVR
    from gpusvm.estimators.classifiers import SVC as SVC
    from gpusvm.estimators.classifiers import NuSVC as NuSVC
    from gpusvm.estimators.conversion import from_sklearn as from_sklearn
    from gpusvm.estimators.kernel_ridge import KernelRidge as KernelRidge
    from gpusvm.estimators.outliers import SVDD as SVDD
    from gpusvm.estimators.outliers import OneClassSVM as OneClassSVM
    from gpusvm.estimators.regressors import SVR as SVR
    from gpusvm.estimators.regressors import NuSVR as NuSVR
    from gpusvm.estimators.report import Report as Report
    from gpusvm.io.archive.container import load as load
    from gpusvm.io.archive.container import save as save
    from gpusvm.search.grid import GridSearchCV as GridSearchCV

__version__ = "0.1.0"

register_moved_modules()
if not TYPE_CHECKING:  # a visible `__getattr__` would make every misspelt name type-check as Any
    __getattr__, __dir__, __all__ = create_lazy_exports(
        __name__,
        {
            "estimators.classifiers": "SVC NuSVC",
            "estimators.regressors": "SVR NuSVR",
            "estimators.outliers": "OneClassSVM SVDD",
            "estimators.kernel_ridge": "KernelRidge",
            "estimators.report": "Report",
            "estimators.conversion": "from_sklearn",
            "search.grid": "GridSearchCV",
            "automl.estimators": "AutoSVC AutoSVR",
            "io.archive.container": "save load",
            "analysis.certificate": "certify",
            "analysis.bounds": "error_bounds",
            "analysis.kernel_matrices": "check_mercer kernel_matrix",
            "io": "",
            "kernels": "",
            "plot": "",
        },
    )
