"""The result of a training task."""

from dataclasses import dataclass, field

import numpy as np

from gpusvm.kernels.functions import Kernel
from gpusvm.model import Model
from gpusvm.training.warm_start import SolvedBatch
from gpusvm.utils.arrays import Booleans, Floats, Integers, Matrix, to_host

PER_PROBLEM_FIELDS = (
    "intercepts",
    "kkt_gap",
    "duality_gap",
    "converged",
    "steps",
    "squared_norms",
    "attained",
)
"""Those that `FitResult` takes from `DualResults`."""


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """The coefficients have LIBSVM's layout and signs. The `PER_PROBLEM_FIELDS` are as in `DualResults`."""

    support: Integers
    coefficients: Floats
    intercepts: Floats
    kkt_gap: Floats
    duality_gap: Floats
    converged: Booleans
    steps: Integers
    squared_norms: Floats
    attained: Booleans
    class_sizes: Integers | None = None
    sigmoids: Floats = field(default_factory=lambda: np.empty((2, 0)))
    """Platt's slopes and offsets, for a calibrated classifier."""
    hint: str = ""
    """If it has not converged: the cause, where the gap alone does not show it, and what may help."""
    solved_batch: SolvedBatch | None = None
    """Its first batch, if the task has a `path_position`. Only very many class pairs make a second."""

    def build_model(self, kernel: Kernel, X: Matrix, *, is_temporary: bool = False) -> Model:
        """A temporary model leaves its support vectors where X is, unless weights are computed from them."""
        vectors = kernel.select_support_vectors(X, self.support)
        if not is_temporary or kernel.name == "linear":
            vectors = to_host(vectors)
        return Model(kernel, vectors, self.coefficients, self.intercepts, self.class_sizes)

    def describe_nonconvergence(self, tol: float, max_iter: int = -1, stop_reason: str | None = None) -> str:
        termination = describe_termination(int(self.steps.max()), max_iter, stop_reason)
        return f"{termination} The KKT gap is {self.kkt_gap.max():.3g}, for tol={tol:g}. {self.hint}"


def describe_termination(steps: int, max_iter: int, stop_reason: str | None) -> str:
    """The first sentences of the warning that a fit has not converged."""
    if stop_reason is not None:
        return f"Solver terminated early ({stop_reason}). Allow it more time."
    if 0 <= max_iter <= steps:
        return (
            f"Solver terminated early (max_iter={max_iter}).  Consider pre-processing your data with "
            "StandardScaler or MinMaxScaler."
        )
    return "The solver stalled: progress was too slow, or beyond float64 precision."
