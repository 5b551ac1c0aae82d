"""Kernel ridge candidates that differ only in alpha, fitted as the target columns of one regression."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone

from gpusvm.estimators.kernel_ridge import check_alphas, select_outputs
from gpusvm.search.candidates import Candidate
from gpusvm.search.folds import Fold
from gpusvm.search.scoring import Outcome, Scoring
from gpusvm.utils.arrays import to_host


class IdentityRegressor(RegressorMixin, BaseEstimator):
    """A regressor whose input is its own predictions, so that a scorer can be run on them."""

    def predict(self, X: Any) -> Any:
        return X


def solve_ridges(candidates: list[Candidate], fold: Fold, scoring: Scoring, device: str) -> Iterator[Outcome]:
    """The candidates share one kernel matrix, and one pass over the scored rows."""
    start_time = time.perf_counter()
    preprocessor = fold.preprocessor
    split_index = fold.split.index
    try:
        y = np.asarray(preprocessor.y)
        targets = y.reshape(len(y), -1)
        alphas = np.concatenate(
            [check_alphas(candidate.final_estimator.alpha, targets.shape[1]) for candidate in candidates]
        )
        joint_estimator = clone(candidates[0].final_estimator).set_params(alpha=alphas, device=device)
        joint_estimator.fit(preprocessor.X, np.tile(targets, len(candidates)), **preprocessor.fit_params)
        joint_predictions = {
            name: to_host(joint_estimator.predict(part.transformed)) for name, part in fold.parts.items()
        }
    except Exception as error:
        if len(candidates) == 1:
            yield scoring.record_failure(candidates[0].index, split_index, error)
        else:
            for candidate in candidates:
                yield from solve_ridges([candidate], fold, scoring, device)
        return
    seconds = (time.perf_counter() - start_time) / len(candidates)
    for candidate, outputs in zip(candidates, np.split(np.arange(len(alphas)), len(candidates)), strict=True):
        columns = outputs[0] if y.ndim == 1 else outputs
        estimator = select_outputs(joint_estimator, outputs)
        estimator.alpha = candidate.final_estimator.alpha
        estimator.dual_coef_ = joint_estimator.dual_coef_[:, columns]
        predictions = {name: matrix[:, columns] for name, matrix in joint_predictions.items()}
        record = scoring.compute_record(fold, estimator, IdentityRegressor(), predictions, seconds)
        yield Outcome(candidate.index, split_index, record)
