"""Leave-one-out contributions of the features to the regime probabilities at the last bar."""

import math
from dataclasses import replace

import numpy as np

from regimes.constants import MISSED_BARS_COLUMN
from regimes.fitting.window import FilterWindow
from regimes.results import FeatureContribution

_MIN_PROBABILITY = 1e-30  # keeps log odds finite


def compute_feature_contributions(window: FilterWindow) -> list[FeatureContribution]:
    """Filter the last bar again with each feature missing in turn, and return the differences, largest first.

    Correlated features substitute for each other, so the contributions need not sum to the total effect.
    """
    model, last_bar, states = window.fit.parameters, window.sample[-1:], window.fit.states
    transitions, emissions = window.components
    filter_states = window.padded_filter_states
    previous_state = filter_states[-2] if len(filter_states) > 1 else window.initial_filter_state

    names, observed_count = last_bar.observed_names + last_bar.covariate_names, len(last_bar.observed_names)
    values = np.concatenate((last_bar.observed[0], last_bar.covariates[0]))
    forecast_only_names = set(model.get_forecast_only_columns()).difference(last_bar.observed_names)
    distinct_names = [name for name in dict.fromkeys(names) if name not in forecast_only_names]
    variants = np.where([[name == omitted for name in names] for omitted in distinct_names], np.nan, values)
    observed, covariates = variants[:, :observed_count], variants[:, observed_count:]
    log_densities = emissions.compute_log_densities(replace(last_bar, observed=observed, covariates=covariates))
    variant_probabilities = model.aggregate_probabilities(
        transitions.to_probabilities(transitions.filter_scenarios(log_densities, covariates, previous_state))
    )

    probabilities = window.filtered[-1].tolist()
    regime = probabilities.index(max(probabilities))
    contributions = []
    for row, name in enumerate(distinct_names):
        value = values[names.index(name)]
        is_missing = math.isnan(value) and names.count(name) == 1
        if is_missing and name == MISSED_BARS_COLUMN:
            continue
        baseline = probabilities if is_missing else variant_probabilities[row].tolist()
        contributions.append(
            FeatureContribution(
                feature=name,
                value=None if math.isnan(value) else value,
                lag=int(name not in (*last_bar.observed_names, MISSED_BARS_COLUMN)),
                log_odds=_compute_log_odds(probabilities, regime) - _compute_log_odds(baseline, regime),
                probabilities={state: p - q for state, p, q in zip(states, probabilities, baseline, strict=True)},
            )
        )
    return sorted(contributions, key=lambda contribution: -round(abs(contribution.log_odds), 9))


def _compute_log_odds(probabilities: list[float], state: int) -> float:
    complement = sum(probabilities[:state] + probabilities[state + 1 :])
    return math.log(max(probabilities[state], _MIN_PROBABILITY) / max(complement, _MIN_PROBABILITY))
