"""The convergence report of a fit."""

from dataclasses import dataclass, field

from gpusvm.utils.arrays import Floats


@dataclass(frozen=True)
class Report:
    """The convergence status and solver counters of a fit, available as an estimator's `report_`.

    Both gaps are in the units of `dual_coef_`, as in the result of `certify`. The gaps and `steps` exclude
    calibration folds.

    Parameters
    ----------
    device : str
        The device of the fit: "cpu" or "cuda:N".
    converged : bool
        Whether the float64 KKT gap of every problem, including calibration folds, is within `tol`.
    kkt_gap : float
        The largest KKT gap of the model's problems, which are its class pairs or outputs. For
        `KernelRidge`, the largest absolute residual of the linear system.
    duality_gap : float
        Primal minus dual objective, summed over the model's problems.
    rounds : int
        Number of outer iterations. For `KernelRidge`, the number of float64 checks of the residual.
    steps : int
        Number of SMO steps, summed over the model's problems, or of conjugate-gradient steps.
    serial_steps : int
        Number of steps on the critical path, which more cores could not have run in parallel.
    kernel_entries : int
        Number of kernel values computed.
    seconds : float
        Wall-clock time of the fit.
    history : ndarray of shape (n_checks, 2)
        Up to 512 rows of (seconds, gap). The last is the float64 result, and the others are the solver's
        estimates, on the scale of `tol`.

    Examples
    --------
    >>> from gpusvm import SVC
    >>> report = SVC(device="cpu").fit([[0], [1], [4], [5]], [0, 0, 1, 1]).report_
    >>> report.device, report.converged, report.kkt_gap <= 1e-3
    ('cpu', True, True)
    """

    device: str
    converged: bool
    kkt_gap: float
    duality_gap: float
    rounds: int
    steps: int
    serial_steps: int
    kernel_entries: int
    seconds: float
    history: Floats = field(repr=False, compare=False)
