"""Posterior draws of the volatility HMM, aggregated to its regimes."""

import math

import numpy as np

from regimes.arrays import Vector
from regimes.data import Sample
from regimes.models.mcmc import McmcSettings, PosteriorDraws
from regimes.models.volatility_hmm.hamiltonian import sample_hamiltonian
from regimes.models.volatility_hmm.posterior import VolatilityPosterior
lazy from regimes.models.volatility_hmm.model import VolatilityHmmModel


def sample_volatility_posterior(
    sample: Sample, training_row_count: int, model: VolatilityHmmModel, periods_per_year: float, settings: McmcSettings
) -> PosteriorDraws:
    """Implement `RegimeModel.sample_posterior`. The baseline volatility, which defines the regimes, is held fixed."""
    training, drivers = sample[:training_row_count], tuple(driver.column for driver in model.drivers)

    def draw_models(posterior: VolatilityPosterior) -> tuple[list[VolatilityHmmModel], float]:
        lower, upper = posterior.bounds
        mode = posterior.maximize(posterior.compute_initial_guess(), 0.01).point.vector.clip(lower, upper)

        def compute_log_density(vector: Vector) -> tuple[float, Vector]:
            # A trajectory may cross a bound and return, but is rejected if it ends outside.
            point = posterior.evaluate(vector.clip(lower, upper))
            return point.value if (point.vector == vector).all() else -math.inf, point.gradient

        vectors, acceptance = sample_hamiltonian(compute_log_density, mode, posterior.approximate_deviations, settings)
        parameters = map(posterior.unpack_parameters, vectors.reshape(-1, len(mode)))
        return [model.model_copy(update=draw._asdict() | {"unaided": None}) for draw in parameters], acceptance

    # As in the fit, long-run quantities come from the price-only model, and current probabilities use the inputs.
    posterior = VolatilityPosterior.from_prices_only(training, model.returns, periods_per_year)
    price_only_models, acceptance = draw_models(posterior)
    full_models = (
        draw_models(VolatilityPosterior.from_sample(training, model.returns, drivers, periods_per_year))[0]
        if model.unaided
        else price_only_models
    )
    transitions = [
        draw.aggregate_transitions(
            draw.transition_component.baseline_matrix, draw.transition_component.stationary_distribution
        )
        for draw in price_only_models
    ]
    variances = [draw.compute_implied_return_moments()[1] for draw in price_only_models]
    filtered = [draw.filter(sample[-model.filter_memory_bars :])[-1] for draw in full_models]

    # The mean is fitted separately, so it is drawn independently, with the standard error of a sample mean.
    equation, residuals = model.returns, posterior.residuals[~np.isnan(posterior.residuals)]
    standard_error = (
        equation.usual_volatility * residuals.std() / math.sqrt(len(residuals)) / (1 - sum(equation.autoregression))
    )
    means = np.random.default_rng([settings.seed, 1]).normal(
        equation.mean, standard_error, (settings.chains, settings.draws, 1, 1)
    )
    shape = settings.chains, settings.draws, model.regimes
    return PosteriorDraws(
        ["return"],
        np.reshape(transitions, (*shape, -1)),
        np.broadcast_to(means, (*shape, 1)),
        np.reshape(variances, (*shape, 1)),
        np.reshape(filtered, shape),
        acceptance,
    )
