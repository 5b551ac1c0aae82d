"""Parameter descriptions that several analysis functions share."""

from gpusvm.utils.docstrings import fill_docstring

fill_parameters = fill_docstring(
    training_samples="""
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples that were passed to `fit`, in the same order. With `kernel="precomputed"`, the kernel
        matrix of shape (n_samples, n_samples); with a feature map or a callable, any sequence that it takes.
    """,
    sample_weight="""
    sample_weight : array-like of shape (n_samples,), default=None
        The weights that were passed to `fit`.
    """,
    kernel_parameters="""
    gamma : {"scale", "auto"} or float, default="scale"
        The coefficient of the "poly", "rbf", "sigmoid" and "laplacian" kernels, as for `SVC`. "scale" is
        1 / (n_features * the variance of the samples), and "auto" is 1 / n_features.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=0.0
        The constant term of the "poly" and "sigmoid" kernels.
    """,
)
