"""The dual of each SVM type as data for a solver, and the conversion of a solution to model coefficients.

Each `formulate_*` function takes a batch of training sets. A parameter is a scalar or an array with one value
per set, so that class pairs, folds and values of C can share a batch:

    formulation = formulate_c_svc(sets, C, tol)
    results = formulation.read(solver.solve_problems(formulation.problems))
"""

from gpusvm.formulations.base import DualResults, Formulation
from gpusvm.formulations.classification import formulate_c_svc, formulate_hard_margin, formulate_nu_svc
from gpusvm.formulations.outlier_detection import formulate_enclosing_ball, formulate_one_class
from gpusvm.formulations.regression import formulate_epsilon_svr, formulate_hard_tube, formulate_nu_svr

__all__ = [
    "DualResults",
    "Formulation",
    "formulate_c_svc",
    "formulate_enclosing_ball",
    "formulate_epsilon_svr",
    "formulate_hard_margin",
    "formulate_hard_tube",
    "formulate_nu_svc",
    "formulate_nu_svr",
    "formulate_one_class",
]
