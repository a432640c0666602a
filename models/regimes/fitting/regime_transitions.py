"""Transition probabilities between regimes, aggregated from those between hidden states.

Within a regime, hidden states are weighted by their filtered probabilities for the current matrix, and otherwise by
their stationary ones. The n-step matrix is aggregated from the hidden n-step matrix, so it is not a power of the
one-step matrix if a regime has several hidden states.
"""

import math
from datetime import date

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.interface import TransitionComponent
from regimes.markov.chain import MarkovChain
from regimes.models.base import RegimeModel
from regimes.results import Transitions

_COVARIATE_HORIZON = 1000  # bars, after which the current covariates are assumed to have no effect


def compute_regime_transitions(
    model: RegimeModel,
    names: list[str],
    steps: int,
    day: date,
    covariates: dict[str, float],
    label_transitions: list[list[float]] | None,
    filter_state: list[float] | None,
    deviations: dict[str, float],
) -> Transitions:
    """Return the transitions over `steps` bars from the close of `day`, given the `covariates` at that close.

    The current matrix also needs the `filter_state` at that close.
    """
    component, covariate_values = model.transition_component, np.array(list(covariates.values()))
    baseline = MarkovChain(component.forecast_matrix(np.full_like(covariate_values, np.nan), _COVARIATE_HORIZON))
    stationary = baseline.long_run(component.start.tolist())
    regime_chain = (
        baseline if model.membership is None else MarkovChain(model.aggregate_transitions(baseline.matrix, stationary))
    )
    durations = regime_chain.expected_durations.tolist()
    hidden_matrix = long_run_matrix = baseline.power(steps)  # This also validates `steps`.
    if component.is_time_varying and steps:
        later_steps = _multiply_later_matrices(component, covariate_values, steps)
        hidden_matrix = component.forecast_matrix(covariate_values, 0) @ later_steps
    else:
        later_steps = baseline.power(max(steps - 1, 0))
    current_matrix = None
    if filter_state is not None:
        # Unlike `forecast_matrix`, `predict_states` applies the last observed return.
        identity = np.eye(len(stationary))
        first_step = component.predict_states(identity, np.tile(covariate_values, (len(identity), 1)))
        filtered = component.to_probabilities(np.array([filter_state]))[0]
        current_matrix = model.aggregate_transitions(first_step @ later_steps if steps else identity, filtered).tolist()
    coefficients = model.compute_driver_coefficients()
    return Transitions(
        states=names,
        steps=steps,
        matrix=model.aggregate_transitions(hidden_matrix, stationary).tolist(),
        current_matrix=current_matrix,
        long_run_matrix=model.aggregate_transitions(long_run_matrix, stationary).tolist(),
        stationary=dict(zip(names, model.aggregate_probabilities(stationary[None])[0].tolist(), strict=True)),
        expected_duration={
            name: duration if math.isfinite(duration) else None for name, duration in zip(names, durations, strict=True)
        },
        has_memory=model.has_memory,
        counted_from_labels=None if label_transitions is None else MarkovChain(label_transitions).power(steps).tolist(),
        as_of=day if component.is_time_varying or current_matrix else None,
        drivers={name: None if math.isnan(covariates[name]) else covariates[name] for name in coefficients},
        coefficients={name: slopes.tolist() for name, slopes in coefficients.items()},
        deviations={name: deviations[name] for name in coefficients if name in deviations},
    )


def _multiply_later_matrices(component: TransitionComponent, covariates: Vector, steps: int) -> Matrix:
    """Return the (H, H) product of the next `steps` forecast transition matrices, without the first."""
    long_run_chain = MarkovChain(component.forecast_matrix(covariates, _COVARIATE_HORIZON))
    product = long_run_chain.power(max(steps - _COVARIATE_HORIZON, 0))
    for ahead in reversed(range(1, min(steps, _COVARIATE_HORIZON))):
        product = component.forecast_matrix(covariates, ahead) @ product
    return product
