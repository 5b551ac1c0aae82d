"""The data-dependent range of gamma, and the selection of a candidate that is not degenerate."""

from typing import Any

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from gpusvm.search.grid import GridSearchCV
from gpusvm.utils._sklearn_compat import get_response_method
from gpusvm.utils.arrays import Floats, Matrix

LARGE_GAMMAS = 2.0 ** np.arange(5, 23, 2)
SMALL_GAMMAS = 2.0 ** np.arange(-25, -13, 2)
MAX_QUERY_ROWS = 100
NEIGHBOUR_COUNT = 5
MIN_SQUARED_DISTANCE = 1e-10
"""Rows that are closer are duplicates, up to rounding error."""
MIN_MEAN_MARGIN = 0.75
MIN_RECALL_GAIN_FRACTION = 0.9


def list_extra_gammas(features: Matrix, min_gamma: float) -> list[float]:
    """Return the values outside the coarse grid that the distances between rows of `features` call for.

    They extend up to a kernel that spans `NEIGHBOUR_COUNT` rows, and down from `min_gamma` to one that is
    nearly linear at the median distance.
    """
    queries = features[:: -(-features.shape[0] // MAX_QUERY_ROWS)]
    distances = euclidean_distances(queries, features, squared=True)
    is_duplicate = distances < MIN_SQUARED_DISTANCE
    if is_duplicate.all():
        return []
    median_distance = np.median(distances[~is_duplicate])
    distances[is_duplicate] = np.inf
    rank = min(NEIGHBOUR_COUNT, distances.shape[1]) - 1
    neighbour_distance = np.median(np.partition(distances, rank)[:, rank])
    small = SMALL_GAMMAS[(min_gamma > SMALL_GAMMAS) & (SMALL_GAMMAS * median_distance > 1 / 64)]
    return [*small.tolist(), *LARGE_GAMMAS[LARGE_GAMMAS * neighbour_distance <= 1].tolist()]


class ClassifierSearch(GridSearchCV):
    """A search over an `SVC` whose best candidate is not degenerate, where the scores allow.

    The highest score alone can select a constant classifier: a ranking metric ignores the intercept, and
    accuracy rewards the majority class.
    """

    @staticmethod
    def _diagnose_fit(classifier: Any, y: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return the mean recall in excess of a constant classifier's, and whether the fit is saturated.

        In a saturated fit, C is so small that all rows are inside the margin. Its intercept depends on the
        exact balance of the classes, so one more row can make the refit constant.
        """
        labels = np.unique(y, return_inverse=True)[1]
        recalls = np.bincount(labels, predictions == y) / np.bincount(labels)
        # ‖w‖² / Σα is the mean of y·f(x) over the support vectors, weighted by α.
        is_saturated = (
            len(classifier.support_) == classifier.shape_fit_[0]
            and (classifier.margin_**-2.0).sum() < MIN_MEAN_MARGIN * abs(classifier.dual_coef_).sum()
        )
        return {"recall_gain": (recalls.sum() - 1) / len(recalls), "is_saturated": is_saturated}

    def _select_best_index(self, refit: Any, metric: str, results: dict[str, Any]) -> int:
        scores = np.nan_to_num(results["mean_test_score"], nan=-np.inf, neginf=-np.inf)
        if not np.isfinite(scores.max()):
            return int(scores.argmax())
        # Rounded, so that the order of summation does not break a tie.
        gains = np.nan_to_num(self._average_diagnostic("recall_gain")).round(12)
        is_stable = np.isfinite(scores) & (self._average_diagnostic("is_saturated") == 0)
        if (is_stable & (gains > 0)).any():
            scores = np.where(is_stable, scores, -np.inf)
        best = scores.argmax()
        standard_error = results["std_test_score"][best] / np.sqrt(self.n_splits_)
        is_eligible = (scores >= scores[best] - standard_error - 1e-12) & (gains > 0)
        if not is_eligible.any():
            return int(best)
        if get_response_method(self.scorer_) not in ("predict", "score"):
            is_eligible &= gains >= MIN_RECALL_GAIN_FRACTION * gains[is_eligible].max()
        return int(np.lexsort((-gains, -scores, ~is_eligible))[0])

    def _average_diagnostic(self, name: str) -> Floats:
        """Return each candidate's mean over the splits, or NaN if one of its fits failed."""
        values = [diagnostics.get(name, np.nan) for diagnostics in self._diagnostics]
        return np.reshape(values, (-1, self.n_splits_)).mean(axis=1)
