"""SciPy's L-BFGS-B, preconditioned so that it needs few evaluations, each of which is a forward-backward pass."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from regimes.arrays import Matrix, Vector

_MAX_ITERATIONS = 200
_STOPPED_BY_CALLBACK = 99  # SciPy's status


class ObjectivePoint(NamedTuple):
    """The objective and its gradient at the parameters `vector`."""

    vector: Vector
    value: float  # the log posterior
    gradient: Vector
    log_likelihood: float  # of the residuals alone, each conditional on all earlier observations


class Optimum(NamedTuple):
    """The best point of one optimizer run."""

    point: ObjectivePoint
    iterations: int
    converged: bool  # False after a failed line search, or at the iteration limit


def maximize_objective(
    evaluate: Callable[[Vector], ObjectivePoint], start: Vector, hessian: Matrix, bounds: Matrix, tolerance: float
) -> Optimum:
    """Maximize until a Newton step predicts a gain below `tolerance`, in nats.

    `hessian` is the (P, P) approximate negative Hessian. The search is over y in x = start + L y, where L is the
    Cholesky factor of its inverse, so L-BFGS-B's first step is Newton's. `bounds` holds the (2, P) lower and upper
    limits. Those of a parameter that `hessian` couples to an earlier one move with that parameter.
    """
    start, factor, points = start.clip(*bounds), np.linalg.cholesky(np.linalg.inv(hessian)), []
    lower, upper = (bounds - start) / factor.diagonal()

    def compute_loss(whitened: Vector) -> tuple[float, Vector]:
        points.append(evaluate(start + factor @ whitened))
        return -points[-1].value, -points[-1].gradient @ factor

    def stop_if_converged(whitened: Vector) -> None:
        step = (points[-1].gradient @ factor).clip(lower - whitened, upper - whitened)
        if step @ step / 2 < tolerance:
            raise StopIteration

    result = minimize(
        compute_loss,
        np.zeros(len(start)),
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(lower, upper),
        callback=stop_if_converged,
        # SciPy's own test, on the largest component, is made no looser than the callback's.
        options={"gtol": (2 * tolerance / len(start)) ** 0.5, "ftol": 0.0, "maxiter": _MAX_ITERATIONS, "maxcor": 20},
    )
    is_converged = bool(result.success or result.status == _STOPPED_BY_CALLBACK)
    return Optimum(max(points, key=lambda point: point.value), result.nit, is_converged)
