"""Credible intervals from the posterior draws of any model that has a sampler."""

import numpy as np

from regimes.arrays import Matrix
from regimes.data import Market, Sample
from regimes.data.times import to_time
from regimes.errors import RegimesError
from regimes.filtering import feature_frame
from regimes.fitting import Fit
from regimes.models import MODEL_TYPES
from regimes.models.mcmc import McmcSettings, SamplerProfile
from regimes.recipe import Recipe
from regimes.results.uncertainty import CredibleInterval, Uncertainty
lazy from regimes.uncertainty.convergence import compute_r_hat_and_ess

MAX_CHAINS = 16
MAX_SWEEPS = 100_000  # over all chains, including burn-in
_MIN_DRAWS = 50
_MAX_R_HAT, _MIN_ESS = 1.05, 100
_MIN_TRAINING_ROW_SHARE = 0.9


def has_sampler(recipe: Recipe) -> bool:
    """Return whether `credible_intervals` supports fits of `recipe`.

    Parameters
    ----------
    recipe : Recipe
        The model configuration.
    """
    return recipe.get_model_class().get_sampler_profile(recipe) is not None


def has_fast_sampler(recipe: Recipe) -> bool:
    """Return whether `credible_intervals` is fast enough for fits of `recipe` to run within a request.

    Parameters
    ----------
    recipe : Recipe
        The model configuration.
    """
    profile = recipe.get_model_class().get_sampler_profile(recipe)
    return profile is not None and profile.is_fast


def require_sampler(recipe: Recipe) -> SamplerProfile:
    """Return the profile of the sampler for `recipe`, or raise `RegimesError` if there is none.

    Parameters
    ----------
    recipe : Recipe
        The model configuration.
    """
    if profile := recipe.get_model_class().get_sampler_profile(recipe):
        return profile
    if not recipe.criterion.needs_price:
        raise RegimesError(
            f"Credible intervals are not available for a panel, and this model is by {recipe.by}.",
            "kind_not_covered",
            reason="criterion_not_covered",
            by=recipe.by,
        )
    supported = [kind for kind in MODEL_TYPES if has_sampler(Recipe(kind=kind))]
    raise RegimesError(
        f"Credible intervals are not available for `{recipe.kind}`{' with drivers' if recipe.drivers else ''}. "
        f"Fit {' or '.join(f'`{kind}`' for kind in supported)} with its default settings to get them.",
        "kind_not_covered",
        kind=recipe.kind,
        drivers=recipe.drivers,
        supported_kinds=supported,
    )


def credible_intervals(
    fit: Fit,
    market: Market,
    *,
    level: float = 0.9,
    chains: int = 4,
    draws: int | None = None,
    burn_in: int | None = None,
    seed: int = 0,
) -> Uncertainty:
    """Compute credible intervals for a fit's parameters and current regime probabilities, by MCMC.

    Parameters
    ----------
    fit : Fit
        A ``volatility_hmm``, or a ``gaussian_hmm`` without drivers.
    market : Market
        Must contain the fit's training bars, which the parameters are conditioned on. Regime probabilities are those
        at its last bar.
    level : float
        The probability of each equal-tailed interval.
    chains : int
        The number of chains, from 2 to 16.
    draws, burn_in : int, optional
        The numbers of retained and discarded draws in each chain. The defaults depend on the sampler.
    seed : int
        The random seed.

    Returns
    -------
    Uncertainty
        Intervals for the one-bar transition probabilities, the expected durations in bars, the means and variances
        per bar, and the regime probabilities, with convergence diagnostics.
    """
    profile = require_sampler(fit.recipe)
    settings = McmcSettings(
        chains,
        profile.default_draws if draws is None else draws,
        profile.default_burn_in if burn_in is None else burn_in,
        seed,
    )
    _validate_settings(level, settings)
    frame = feature_frame(fit, market).loc[str(fit.trained_from) :]
    training = frame.loc[: str(fit.trained_through)]
    if len(training) < _MIN_TRAINING_ROW_SHARE * fit.periods or (training[fit.features].count() == 0).any():
        raise RegimesError(
            f"The fit was trained on {fit.periods} bars of {', '.join(fit.features)} from {fit.trained_from} to "
            f"{fit.trained_through}, and this market lacks them. Give the market that it was fitted on.",
            "too_few_rows",
            reason="training_data_missing",
            periods=fit.periods,
            features=fit.features,
            trained_from=fit.trained_from,
            trained_through=fit.trained_through,
        )
    observed, covariates = np.hsplit(frame.to_numpy(np.float64), [len(fit.features)])
    sample = Sample(observed, covariates, tuple(fit.features), tuple(fit.covariates))
    posterior = fit.parameters.sample_posterior(sample, len(training), fit.periods_per_year, settings)

    states = fit.states
    exit_probabilities = (posterior.transitions * (1 - np.eye(len(states)))).sum(axis=-1)
    durations, probabilities = (
        _summarize_draws(values, states, level) for values in (1 / exit_probabilities, posterior.filtered)
    )

    def summarize_by_state(values: Matrix, names: list[str]) -> dict[str, dict[str, CredibleInterval]]:
        return {state: _summarize_draws(values[:, :, k], names, level) for k, state in enumerate(states)}

    transitions = summarize_by_state(posterior.transitions, states)
    means = summarize_by_state(posterior.means, posterior.feature_names)
    variances = summarize_by_state(posterior.variances, posterior.feature_names)
    groups = *transitions.values(), durations, *means.values(), *variances.values(), probabilities
    intervals = [interval for group in groups for interval in group.values()]
    max_r_hat, min_ess = max(interval.r_hat for interval in intervals), min(interval.ess for interval in intervals)
    return Uncertainty(
        states=states,
        level=level,
        transitions=transitions,
        expected_duration=durations,
        mean=means,
        variance=variances,
        probabilities=probabilities,
        probabilities_date=to_time(market.bars.times[-1]),
        **settings._asdict(),
        acceptance=posterior.acceptance,
        max_r_hat=max_r_hat,
        min_ess=min_ess,
        converged=max_r_hat < _MAX_R_HAT and min_ess >= _MIN_ESS,
    )


def _summarize_draws(draws: Matrix, names: list[str], level: float) -> dict[str, CredibleInterval]:
    """Return an interval for each of the Q `names`, from (chains, draws, Q) `draws`."""
    quantiles = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=(0, 1))
    return {
        name: CredibleInterval(median=median, low=low, high=high, r_hat=r_hat, ess=ess)
        for name, median, low, high, r_hat, ess in zip(names, *quantiles, *compute_r_hat_and_ess(draws), strict=True)
    }


def _validate_settings(level: float, settings: McmcSettings) -> None:
    chains, draws, burn_in, _ = settings
    if not 0 < level < 1:
        raise RegimesError(
            f"`level` is {level}. Give a probability between 0 and 1, such as 0.9.", reason="invalid_level", level=level
        )
    if not (2 <= chains <= MAX_CHAINS and draws >= _MIN_DRAWS and burn_in >= 0):
        raise RegimesError(
            f"Cannot run {chains} chains of {draws} draws after a burn-in of {burn_in}. "
            f"Use 2 to {MAX_CHAINS} chains, at least {_MIN_DRAWS} draws and a burn-in of 0 or more.",
            reason="invalid_mcmc_settings",
            chains=chains,
            draws=draws,
            burn_in=burn_in,
        )
    if (sweep_count := chains * (draws + burn_in)) > MAX_SWEEPS:
        raise RegimesError(
            f"`chains` × (`draws` + `burn_in`) is {sweep_count:,}, and the limit is {MAX_SWEEPS:,}. "
            "Use fewer draws or chains.",
            reason="too_many_sweeps",
            sweep_count=sweep_count,
            limit=MAX_SWEEPS,
        )
