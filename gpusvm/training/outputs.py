"""Training a regressor or an outlier detector: one problem for each output."""

import numpy as np

from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.training.result import PER_PROBLEM_FIELDS, FitResult
from gpusvm.training.task import TrainingSteps, TrainingTask


def train_outputs(task: TrainingTask) -> TrainingSteps[FitResult]:
    sets = TrainingSets.from_columns(task.weights, task.targets)
    formulation = task.spec.formulate(sets)
    if task.initial_coefficients is not None:
        formulation = formulation.with_warm_start(task.initial_coefficients[:, task.weights > 0].ravel())
    results = yield formulation
    if formulation.is_hard and not results.attained.all():
        raise ValueError(
            "C=inf asks for every target within epsilon of the model, which this kernel cannot do. "
            "Use a finite C or a larger epsilon."
        )
    coefficients = results.coefficients.reshape(len(sets), -1)
    support_columns = np.flatnonzero(coefficients.any(axis=0))
    return FitResult(
        support=sets.rows[support_columns],
        coefficients=coefficients.take(support_columns, axis=1),
        hint=formulation.hint,
        **{name: getattr(results, name) for name in PER_PROBLEM_FIELDS},
    )
