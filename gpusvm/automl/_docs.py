"""The numpydoc entries that `AutoSVC` and `AutoSVR` share, which a docstring includes as `$name`."""

from gpusvm.estimators._docs import CLASS_WEIGHT, DEVICE
from gpusvm.utils.docstrings import fill_docstring

PARAMETERS = f"""\
scaling : {{"symmetric", "unit", "standard"}}, default="symmetric"
    Scales numeric columns to [-1, 1], to [0, 1] or to unit variance. A sparse matrix is not shifted.
    Extreme outliers are clipped first.
impute : {{"mean", "neighbours"}}, default="mean"
    Imputes a missing number with the training mean, or with the mean of the five nearest training
    rows. "neighbours" requires dense X.
unseen : {{"most_frequent", "random"}}, default="most_frequent"
    Replaces a category that did not occur in training with the most frequent one, or with one drawn
    according to the training frequencies.
categorical : sequence of str or int, default=None
    Names or indices of columns to treat as categorical whatever their values, such as numeric codes.
scoring : str or callable, default=None
    The scorer to maximise, as in `GridSearchCV`. None uses the estimator's `score`.
cv : int, cross-validation splitter or iterable, default=5
    As in `GridSearchCV`, except that an int shuffles the rows and keeps each of `groups` in one fold.
search_rows : int or None, default=4000
    Larger data is searched on a subsample of about this many rows, which preserves rare classes.
    None searches on all rows.
n_jobs : int, default=None
    Number of parallel workers, as in `GridSearchCV`.
random_state : int, RandomState instance or None, default=0
    Seeds the subsample, the folds, any calibration and `unseen="random"`.
verbose : bool or int, default=False
    Whether to show the progress of the search, and print `summary()` after the fit.
{DEVICE}"""

ATTRIBUTES = """\
best_params_ : dict of str to float
    The parameters of the best candidate of the fine grid. `AutoSVC` skips degenerate candidates.
best_score_ : float
    Its mean cross-validated score.
cv_results_ : dict of str to ndarray of shape (n_candidates,)
    "param_<name>" for each parameter, "mean_test_score" and "std_test_score". The candidates of the
    coarse grid precede those of the fine grid.
n_search_rows_ : int
    Number of rows that the search used.
columns_ : list of Column of length n_features_in_
    Each column's `name`, `kind` ("number", "category" or "unused") and `note`. Empty for sparse X.
reader_ : TableReader
    The fitted transformer from a table to numbers and category codes.
pipeline_ : Pipeline
    `reader_`, the encoder and the final estimator with `best_params_`. It accepts the same X as `predict`.
n_features_in_ : int
    Number of columns of X in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Column names of X in `fit`. Defined only if they are all strings."""

TABLE = """\
X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
    A table of numbers, strings or objects, which may have missing values."""

fill_auto_docstring = fill_docstring(
    parameters=PARAMETERS, class_weight=CLASS_WEIGHT, attributes=ATTRIBUTES, table=TABLE
)
