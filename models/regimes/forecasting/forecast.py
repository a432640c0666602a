"""Forecasts of regimes, returns and losses up to a year ahead: exact where possible, and otherwise simulated."""

from collections.abc import Sequence
from datetime import date
from itertools import islice

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.interface import TransitionComponent
from regimes.components.predictive import PredictiveDistribution
from regimes.data import Market
from regimes.data.market import require_market
from regimes.data.spacing import MAX_HORIZON_BARS, compute_max_horizon
from regimes.errors import RegimesError
from regimes.filtering.causal_filter import follow
from regimes.filtering.regime_probabilities import forecast_state_probabilities
from regimes.fitting import Fit
from regimes.forecasting.return_summary import TAIL_LEVELS, summarize_distribution, summarize_simulations
from regimes.results import Checkpoint
from regimes.results.forecast import Forecast, Outlook, Scenario
lazy from regimes.data.time_of_day import project_profiles

DEFAULT_SIMULATIONS = 20_000  # gives a sampling error of about 2% in a 1% value at risk
MAX_PATHS = 1_000
MIN_SIMULATIONS, MAX_SIMULATIONS = MAX_PATHS, 1_000_000  # the returned paths are a subset of the simulations
_RETURN_FIELDS = ("expected_return", "volatility", "value_at_risk", "expected_shortfall", "quantiles")


def forecast(
    fit: Fit | Sequence[Fit],
    checkpoint: Checkpoint | Market,
    horizon: int = 1,
    *,
    as_of: date | str | None = None,
    paths: int = 0,
    seed: int = 0,
    simulations: int = DEFAULT_SIMULATIONS,
) -> Forecast:
    """Forecast the regime probabilities and the distribution of the cumulative return.

    Parameters
    ----------
    fit : Fit or sequence of Fit
        A fit, or walk-forward fits, oldest first, such as ``adopted(refits)``.
    checkpoint : Checkpoint or Market
        The forecast's origin: a checkpoint of `follow`, or a market's last close.
    horizon : int
        The number of bars ahead, up to one year and at most 2,000.
    as_of : date or str, optional
        Forecast from this date, using only the market's data and the latest fit as of then. Requires a market.
    paths : int
        The number of simulated paths to return, up to 1,000.
    seed : int
        The random seed. For a given seed, the figures of each step do not depend on `horizon` or `paths`.
    simulations : int
        The number of paths from which multi-bar quantiles are estimated, from 1,000 to 1,000,000.

    Returns
    -------
    Forecast
        The figures at `horizon`, and in `steps` those for every bar up to it. Returns, volatilities and losses are
        cumulative log returns, as fractions and not annualized; with ``by="level"``, they are in the series' units.
        A panel has only regime probabilities and paths.
    """
    fit, checkpoint = _resolve_origin([fit] if isinstance(fit, Fit) else fit, checkpoint, as_of)
    _validate_options(fit, horizon, paths, seed, simulations)
    model, states, covariates = fit.parameters, fit.states, fit.get_covariates(checkpoint)
    if not (has_price := fit.recipe.criterion.needs_price):
        simulations = MIN_SIMULATIONS
    next_return = predict_next_return(fit, checkpoint)
    predicted, summaries = next_return.weights[0], [summarize_distribution(next_return)]
    factors = _project_profile(checkpoint, horizon)
    path_states, path_returns = np.empty((paths, horizon), np.int64), np.empty((paths, horizon))
    if horizon > 1 or paths:
        cumulative_returns = np.zeros(simulations)
        bars = islice(model.simulate(predicted, covariates, simulations, seed), horizon)
        for bar, (hidden_states, model_returns) in enumerate(bars):
            returns = model_returns if factors is None else factors[bar] * model_returns
            cumulative_returns += returns
            path_states[:, bar], path_returns[:, bar] = hidden_states[:paths], returns[:paths]
            if bar:
                summaries.append(summarize_simulations(cumulative_returns, summaries[-1]))

    hidden_probabilities, stress_probabilities = forecast_state_probabilities(fit, predicted, covariates, horizon)
    means, variances = model.compute_cumulative_moments(hidden_probabilities, covariates)
    if factors is not None:
        means = np.cumsum(np.diff(means, prepend=0) * factors)
        variances = None if variances is None else np.cumsum(np.diff(variances, prepend=0) * factors**2)
    regime_probabilities = model.aggregate_probabilities(hidden_probabilities).tolist()
    steps = [
        Outlook(
            horizon=bar + 1,
            probabilities=dict(zip(states, probabilities, strict=True)),
            stress_probability=stress_probabilities[bar] if model.has_memory or not bar else None,
            expected_return=means[bar],
            volatility=summary.volatility if variances is None else np.sqrt(variances[bar]),
            value_at_risk={tail: -summary.quantiles[tail] for tail in TAIL_LEVELS},
            expected_shortfall={tail: -summary.tail_means[tail] for tail in TAIL_LEVELS},
            quantiles=summary.quantiles,
        )
        for bar, (summary, probabilities) in enumerate(zip(summaries, regime_probabilities, strict=True))
    ]
    if not has_price:
        steps = [step.model_copy(update=dict.fromkeys(_RETURN_FIELDS)) for step in steps]
    path_regimes = np.array(states, dtype=object)[model.map_states_to_regimes(path_states)].tolist()
    return Forecast(
        **dict(steps[-1]),
        as_of=checkpoint.day,
        simulations=simulations if horizon > 1 and has_price else 0,
        seed=seed,
        steps=steps,
        paths=[
            Scenario(regimes=regimes, returns=returns if has_price else None)
            for regimes, returns in zip(path_regimes, path_returns.tolist(), strict=True)
        ],
    )


def predict_next_return(fit: Fit, checkpoint: Checkpoint) -> PredictiveDistribution:
    """Return the distribution of the return on the bar after `checkpoint`, as one row."""
    model, covariates = fit.parameters, fit.get_covariates(checkpoint)
    predicted = _predict_next_states(model.transition_component, checkpoint, covariates)
    by_state, factors = model.emission_component.predict_return(covariates[None]), _project_profile(checkpoint, 1)
    return PredictiveDistribution(predicted[None], by_state if factors is None else by_state.scale_rows(factors))


def simulate_bar_returns(fit: Fit, checkpoint: Checkpoint, horizon: int, next_regime: int | None = None) -> Matrix:
    """Return the (DEFAULT_SIMULATIONS, horizon) one-bar log returns of the paths that `forecast` uses with seed 0.

    With `next_regime`, an index into `fit.states`, the paths are conditional on that regime on the first bar.
    Intraday returns are in the model's units: divided by the time-of-day profile.
    """
    transitions, covariates = fit.parameters.transition_component, fit.get_covariates(checkpoint)
    predicted = _predict_next_states(transitions, checkpoint, covariates)
    if next_regime is not None:
        # The offset covers a regime whose probability has underflowed.
        joint = (predicted + 1e-300) * fit.parameters.aggregate_probabilities(np.eye(len(predicted)))[:, next_regime]
        predicted = joint / joint.sum()
    bars = fit.parameters.simulate(predicted, covariates, DEFAULT_SIMULATIONS, 0)
    return np.array([returns for _, returns in islice(bars, horizon)]).T


def validate_seed(seed: int) -> None:
    if seed < 0:
        raise RegimesError(f"`seed` must be 0 or more, not {seed}.", "invalid_seed", seed=seed)


def _resolve_origin(
    fits: Sequence[Fit], origin: Checkpoint | Market, as_of: date | str | None
) -> tuple[Fit, Checkpoint]:
    """Return the fit and the checkpoint to forecast from."""
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise RegimesError("`fit` must be a `Fit`, or walk-forward fits such as `adopted(refits)`.", "no_fit")
    if isinstance(origin, Checkpoint):
        if as_of is not None:
            raise RegimesError(
                f"`as_of` requires a market: a checkpoint has only its own close, {origin.day}.",
                reason="as_of_with_checkpoint",
                checkpoint_date=origin.day,
            )
        return fits[-1], origin
    require_market(origin)
    if as_of is not None and (time := origin.clock.parse_time(as_of)) < fits[0].trained_through:
        raise RegimesError(
            f"The model was fitted on bars up to {fits[0].trained_through}, so its forecast as of {time} would use "
            "later data. Give walk-forward fits, such as `adopted(refits)`, or a later `as_of`.",
            "too_few_rows",
            reason="as_of_before_training_end",
            as_of=time,
            trained_through=fits[0].trained_through,
        )
    track = follow(fits, origin if as_of is None else origin.through(as_of))
    return track.legs[-1].fit, track.checkpoint


def _project_profile(checkpoint: Checkpoint, horizon: int) -> Vector | None:
    """Return the time-of-day factors of the next `horizon` bars, or None unless the bars are intraday."""
    prices = checkpoint.features.prices
    return project_profiles(prices, [prices.profile], horizon)[0] if prices.profile else None


def _predict_next_states(transitions: TransitionComponent, checkpoint: Checkpoint, covariates: Vector) -> Vector:
    """Return the hidden states' probabilities on the bar after `checkpoint`."""
    filtered = transitions.to_probabilities(np.array([checkpoint.carried]))
    predicted: Vector = transitions.predict_states(filtered, covariates[None])[0]
    return predicted


def _validate_options(fit: Fit, horizon: int, paths: int, seed: int, simulations: int) -> None:
    max_horizon = compute_max_horizon(fit.periods_per_year)
    if not 1 <= horizon <= max_horizon:
        raise RegimesError(
            f"Cannot forecast {horizon} bars ahead. Use a `horizon` from 1 to {max_horizon}: one year, and at most "
            f"{MAX_HORIZON_BARS:,} bars.",
            "invalid_horizon",
            horizon=horizon,
            maximum=max_horizon,
        )
    if not 0 <= paths <= MAX_PATHS:
        raise RegimesError(
            f"`paths` must be from 0 to {MAX_PATHS}, not {paths}. For more, repeat the call with another `seed`.",
            "invalid_paths",
            paths=paths,
            maximum=MAX_PATHS,
        )
    if not MIN_SIMULATIONS <= simulations <= MAX_SIMULATIONS:
        raise RegimesError(
            f"`simulations` must be from {MIN_SIMULATIONS} to {MAX_SIMULATIONS}, not {simulations}.",
            "invalid_simulations",
            simulations=simulations,
            minimum=MIN_SIMULATIONS,
            maximum=MAX_SIMULATIONS,
        )
    validate_seed(seed)
