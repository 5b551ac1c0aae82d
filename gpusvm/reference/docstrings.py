"""The docstring sections that the reference programs share."""

from gpusvm.utils.docstrings import fill_docstring

fill_program_docstring = fill_docstring(
    K="""
    K : ndarray of shape (n_samples, n_samples)
        The kernel matrix, which must be positive semi-definite.
    """,
    X="""
    X : ndarray of shape (n_samples, n_features)
        The explicit features, such as `features(K)`.
    """,
    labels="""
    y : array-like of shape (n_samples,)
        Labels of any type, with exactly two distinct values. The greater is the positive class.
    """,
    targets="""
    y : ndarray of shape (n_samples,)
        The regression targets.
    """,
    C="""
    C : float, default=1.0
        The weight of the loss, relative to the regulariser.
    """,
    nu="""
    nu : float, default=0.5
        ν in (0, 1]: an upper bound on the weighted fraction of margin errors, and a lower bound on that of
        support vectors.
    """,
    svdd_nu="""
    nu : float, default=0.0
        ν in [0, 1]: an upper bound on the weighted fraction of rows outside the ball. With 0, the ball
        contains every row of positive weight.
    """,
    epsilon="""
    epsilon : float, default=0.1
        The half-width ε of the tube within which residuals have no loss.
    """,
    alpha="""
    alpha : float, default=1.0
        The regularisation strength α.
    """,
    sample_weight="""
    sample_weight : array-like of shape (n_samples,), default=None
        The weights w, including any class weights. If None, every weight is 1.
    """,
    dual_returns="""
    Returns
    -------
    optimum : Optimum
        The solution, with `coefficients` of shape (n_samples,).
    """,
    primal_returns="""
    Returns
    -------
    optimum : Optimum
        The solution, with `coefficients` of shape (n_features,).
    """,
)
