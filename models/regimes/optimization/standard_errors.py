"""Standard errors from the observed information matrix, by central differences of the exact gradient."""

from collections.abc import Callable

import numpy as np

from regimes.optimization.em import ExpectationMaximization, Parameters

_DIFFERENCE_STEP = 1e-5  # as a fraction of a direction's length


def compute_standard_errors(
    em: ExpectationMaximization, parameters: Parameters, to_reported: Callable[[Parameters], Parameters]
) -> Parameters:
    """Return the standard errors of `to_reported(parameters)`, which must be an affine function.

    An entry is NaN if it is fixed or on a bound. All entries are NaN if `parameters` is not a maximum.
    """
    directions = em.list_free_directions(parameters)

    def shift_parameters(direction: Parameters, length: float) -> Parameters:
        return parameters | {name: parameters[name] + length * step for name, step in direction.items()}

    def compute_directional_derivatives(point: Parameters) -> list[float]:
        gradient = em.compute_gradient(point)
        return [
            sum(float(np.vdot(gradient[name], step)) for name, step in direction.items()) for direction in directions
        ]

    hessian = np.array(
        [
            np.subtract(
                compute_directional_derivatives(shift_parameters(direction, _DIFFERENCE_STEP)),
                compute_directional_derivatives(shift_parameters(direction, -_DIFFERENCE_STEP)),
            )
            for direction in directions
        ]
    )
    eigenvalues, eigenvectors = np.linalg.eigh(-(hessian + hessian.T) / (4 * _DIFFERENCE_STEP))
    # Where the likelihood is flat, the eigenvalue is rounding error of either sign.
    min_eigenvalue = 1e-10 * eigenvalues[-1]
    covariance_root = (
        eigenvectors / np.sqrt(np.maximum(eigenvalues, min_eigenvalue))
        if eigenvalues[0] > -1e3 * min_eigenvalue
        else eigenvectors * np.nan
    )

    estimates = to_reported(parameters)
    shifted = [to_reported(shift_parameters(direction, 1.0)) for direction in directions]
    errors = {}
    for name, values in estimates.items():
        jacobian = np.array([shifted_estimates[name] - values for shifted_estimates in shifted]).reshape(
            len(directions), values.size
        )
        deviations = np.linalg.norm(jacobian.T @ covariance_root, axis=1)
        errors[name] = np.where(deviations > 0, deviations, np.nan).reshape(values.shape)
    return errors
