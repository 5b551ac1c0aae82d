"""What is to be trained."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpusvm.formulations import DualResults, Formulation
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.training.warm_start import PathPosition
from gpusvm.utils.arrays import Floats, Integers

type TrainingSteps[Result] = Generator[Formulation, DualResults, Result]
"""A fit in progress, which yields each batch that it needs solved and is sent the results.

It never calls the solver itself, so `train_batch` can concatenate the batches of many fits.
"""


@dataclass(frozen=True)
class SvmSpec:
    kind: Literal["classifier", "regressor", "outlier_detector"]
    formulate: Callable[[TrainingSets], Formulation]
    """Binds C, nu, epsilon and tol."""
    calibration_random_state: np.random.RandomState | None = None
    """If given, a classifier calibrates probabilities, on folds drawn from it."""


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """One fit, on some rows of a solver's kernel matrix. Its arrays and result number them from 0."""

    spec: SvmSpec
    targets: np.ndarray
    """For a classifier, indices into `classes`. Otherwise rows × outputs."""
    weights: Floats
    classes: np.ndarray | None = None
    rows: Integers | None = None
    """The solver's index of each row. None means all of its rows, in order."""
    initial_coefficients: Floats | None = None
    """For a warm start: laid out like `Model.coefficients`, with a column for every row."""
    path_position: PathPosition | None = None
    """For a fit on a regularisation path, whose result then has a `solved_batch` for the next."""
    class_weights: Floats | None = None
    """Each class's factor in `weights`. It is a misclassification cost, so calibration divides it out."""

    def get_solver_rows(self, indices: Integers) -> Integers:
        return indices if self.rows is None else self.rows[indices]
