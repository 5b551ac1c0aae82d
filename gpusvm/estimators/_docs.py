"""The numpydoc entries that several estimators share, which a docstring includes as `$name`."""

from gpusvm.utils.docstrings import fill_docstring

MAX_TIME = """\
max_time : float, default=None
    Time limit of the whole fit, in seconds. Reaching it gives a usable model and a `ConvergenceWarning`."""

DEVICE = """\
device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    Where to fit and predict. "auto" uses a GPU for large problems and for arrays that are already on one."""

VERBOSE = """\
verbose : bool or int, default=False
    Whether to show a progress bar, and print `report_` after the fit."""

SVM_PARAMETERS = f"""\
kernel : str, callable or FeatureMap, default="rbf"
    One of "linear", "poly", "rbf", "sigmoid", "laplacian", "cosine" and "precomputed"; a function
    `f(A, B)` that returns the kernel matrix of shape (len(A), len(B)); or a `gpusvm.kernels.FeatureMap`.
degree : int, default=3
    Degree of the "poly" kernel.
gamma : {{"scale", "auto"}} or float, default="scale"
    Coefficient of the "poly", "rbf", "sigmoid" and "laplacian" kernels. "auto" is 1 / n_features.
    "scale" is 1 / (n_features * the weighted variance of X), or 1 if X is constant.
coef0 : float, default=0.0
    Constant term of the "poly" and "sigmoid" kernels.
tol : float, default=1e-3
    The KKT gap at which the solver stops, verified in float64.
shrinking : bool, default=True
    Whether to remove variables that stay at a bound from the active set.
cache_size : float, default=None
    Limit on the stored kernel values, in MB. None uses a fraction of the free memory, as needed.
max_iter : int, default=-1
    Limit on the SMO steps of each problem, or -1 for no limit. Reaching it gives a usable model and a
    `ConvergenceWarning`.
{MAX_TIME}
warm_start : bool, default=False
    Whether to start from the previous fit's coefficients. They are ignored if the number of samples,
    classes or outputs has changed.
{VERBOSE}
{DEVICE}"""

CLASS_WEIGHT = """\
class_weight : dict or "balanced", default=None
    Weight of each class, which multiplies `sample_weight`. "balanced" gives every class the same total
    weight, and None gives every class a weight of 1."""

CLASSIFIER_PARAMETERS = f"""\
{CLASS_WEIGHT}
probability : bool, default=False
    Whether to enable `predict_proba` and `predict_log_proba`, by Platt scaling on held-out folds.
random_state : int, RandomState instance or None, default=None
    Seeds the calibration folds. It has no effect unless `probability=True`.
decision_function_shape : {{"ovr", "ovo"}}, default="ovr"
    Whether `decision_function` returns a score for each class or a value for each class pair.
    Training is always one-vs-one.
break_ties : bool, default=False
    Whether `predict` breaks tied votes by the "ovr" scores, rather than by the order of `classes_`."""

INPUT_ATTRIBUTES = """\
n_features_in_ : int
    Number of columns of X in `fit`. Not defined for a callable kernel or a feature map.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Column names of X in `fit`. Defined only if they are all strings."""

FIT_ATTRIBUTES = f"""\
gamma_ : float
    The numeric value of `gamma`, for the kernels that use it.
fit_status_ : int
    0 if the fit converged, and 1 otherwise.
report_ : Report
    The device, the optimality gaps and the solver's counters.
{INPUT_ATTRIBUTES}"""

SVM_ATTRIBUTES = f"""\
support_ : ndarray of shape (n_SV,)
    Indices of the support vectors in X.
support_vectors_ : {{ndarray, sparse matrix}} of shape (n_SV, n_features)
    The support vectors in float64. Empty for a precomputed or callable kernel.
feature_map_ : FeatureMap
    The fitted clone of `kernel`. Defined only if `kernel` is a feature map.
shape_fit_ : tuple of int
    Shape of the training input.
{FIT_ATTRIBUTES}"""

CLASSIFIER_ATTRIBUTES = f"""\
classes_ : ndarray of shape (n_classes,)
    The sorted class labels. They form n_pairs = n_classes * (n_classes - 1) / 2 class pairs.
class_weight_ : ndarray of shape (n_classes,)
    Weight of each class, computed from `class_weight`.
n_support_ : ndarray of shape (n_classes,)
    Number of support vectors of each class.
dual_coef_ : {{ndarray, sparse matrix}} of shape (n_classes - 1, n_SV)
    Coefficients of the support vectors, in scikit-learn's layout. Sparse if `support_vectors_` is.
intercept_ : ndarray of shape (n_pairs,)
    Constant terms of the decision functions.
coef_ : {{ndarray, sparse matrix}} of shape (n_pairs, n_features)
    Feature weights, read-only. Defined only for the linear kernel and feature maps.
margin_ : ndarray of shape (n_pairs,)
    1 / ‖w‖, the distance in feature space from the decision boundary to either margin.
probA_, probB_ : ndarray of shape (n_pairs,)
    Platt's parameters: the first class of a pair has probability 1 / (1 + exp(A * value + B)), where
    the value is positive for that class. Empty unless `probability=True`.
n_iter_ : ndarray of shape (n_pairs,)
    Number of SMO steps of each class pair.
{SVM_ATTRIBUTES}"""

REGRESSOR_ATTRIBUTES = f"""\
n_support_ : ndarray of shape (1,)
    Number of samples that are a support vector of any output.
dual_coef_ : {{ndarray, sparse matrix}} of shape (n_outputs, n_SV)
    Coefficients of the support vectors. Sparse if `support_vectors_` is.
intercept_ : ndarray of shape (n_outputs,)
    Constant terms of the regression functions.
coef_ : {{ndarray, sparse matrix}} of shape (n_outputs, n_features)
    Feature weights, read-only. Defined only for the linear kernel and feature maps.
n_iter_ : int
    Largest number of SMO steps of any output.
{SVM_ATTRIBUTES}"""

OUTLIER_ATTRIBUTES = f"""\
offset_ : ndarray of shape (1,)
    `decision_function` equals `score_samples` minus `offset_`.
n_support_ : ndarray of shape (1,)
    Number of support vectors.
coef_ : {{ndarray, sparse matrix}} of shape (1, n_features)
    `dual_coef_ @ support_vectors_`, read-only. Defined only for the linear kernel and feature maps.
n_iter_ : int
    Number of SMO steps.
{SVM_ATTRIBUTES}"""

TRAINING_X = """\
X : {array-like, sparse matrix} of shape (n_samples, n_features)
    Training samples, on the host or a GPU. For `kernel="precomputed"`, the symmetric kernel matrix of
    shape (n_samples, n_samples). For a callable kernel or a feature map, any sequence of samples."""

TEST_X = """\
X : {array-like, sparse matrix} of shape (n_samples, n_features)
    Samples, on the host or a GPU. For `kernel="precomputed"`, their kernel values, of shape
    (n_samples, n_training_samples). For a callable kernel or a feature map, any sequence of samples.
    If X is a dense GPU array, an array of numbers is returned as a CuPy array."""

SAMPLE_WEIGHT = """\
sample_weight : array-like of shape (n_samples,), default=None
    Non-negative weights. A weight of k is equivalent to k copies of the sample."""

fill_estimator_docstring = fill_docstring(
    max_time=MAX_TIME,
    device=DEVICE,
    verbose=VERBOSE,
    svm_parameters=SVM_PARAMETERS,
    classifier_parameters=CLASSIFIER_PARAMETERS,
    fit_attributes=FIT_ATTRIBUTES,
    classifier_attributes=CLASSIFIER_ATTRIBUTES,
    regressor_attributes=REGRESSOR_ATTRIBUTES,
    outlier_attributes=OUTLIER_ATTRIBUTES,
    training_X=TRAINING_X,
    test_X=TEST_X,
    sample_weight=SAMPLE_WEIGHT,
)
