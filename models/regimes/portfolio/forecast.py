"""A basket's forecast from one close: covariances, portfolio risk and scenarios."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.data.spacing import compute_half_life_scale, convert_days_to_bars
from regimes.errors import Note, RegimesError, format_names
from regimes.fitting import Fit
from regimes.forecasting.forecast import DEFAULT_SIMULATIONS, predict_next_return, simulate_bar_returns, validate_seed
from regimes.portfolio.conditional import estimate_regime_distribution
from regimes.portfolio.covariance_filter import (
    MIN_RETURNS,
    CovarianceFilterState,
    forecast_covariance_factors,
    select_forecast_assets,
)
from regimes.portfolio.regime_split import (
    condition_correlations,
    estimate_residual_elasticity,
    impose_correlation,
    split_by_index_variance,
)
from regimes.portfolio.risk import IndexShocks, JointReturnDistribution, Weights, validate_weights
from regimes.portfolio.synchronization import compute_synchronizing_map
from regimes.portfolio.unreliable_prices import UnreliablePrices
from regimes.results import Checkpoint, RegimeEstimate
from regimes.results.filter_state import ProfileState
from regimes.results.portfolio import PortfolioRisk, Risk
lazy from regimes.data.time_of_day import project_profiles

_MAX_HORIZON_BARS = 500  # Every simulated path is kept.
_MAX_HORIZON_DAYS = 63  # trading days
_ASYNCHRONOUS_NOTE = Note(
    "Some assets lag others by a bar, as when markets close at different hours. The correlations include that lag.",
    "asynchronous_closes",
)

type _Outcome = tuple[IndexShocks, JointReturnDistribution]


@dataclass(frozen=True, eq=False, repr=False)
class BasketForecast:
    """A basket's forecast from one close.

    Returns are log returns, as fractions, and are not annualized unless stated. Tables include only the assets that
    have a forecast. `reading` is the regime estimate of the basket's index.
    """

    reading: RegimeEstimate
    fit: Fit
    checkpoint: Checkpoint
    columns: pd.Index
    listed: NDArray[np.bool_]
    state: CovarianceFilterState
    arrivals: IntArray  # the assets that have had a return, earliest first
    history: tuple[tuple[Matrix, Matrix], ...]  # consecutive chunks of (returns, regime probabilities)
    early_returns: Matrix | None = None  # of the bars before `history`
    synchronizer: Matrix | None = None  # see `estimate_synchronizer`
    # Of intraday bars: the assets' time-of-day profiles, then the index's. `state` and `history` are divided by them.
    profiles: tuple[ProfileState, ...] = ()
    _futures: dict[int, _Outcome] = field(default_factory=dict, init=False)  # the cache of `_simulate_horizon`

    @cached_property
    def assets(self) -> list[str]:
        """The names of all assets, including those without a forecast."""
        return list(map(str, self.columns.tolist()))

    @property
    def nbytes(self) -> int:
        """The approximate memory use, in bytes, once all caches are full."""
        value_count = (4 * len(self.fit.states) + 6) * len(self.assets) ** 2
        value_count += (len(self.fit.states) + 1) * DEFAULT_SIMULATIONS * _MAX_HORIZON_DAYS
        return sum(returns.nbytes for returns, _ in self.history) + 8 * value_count

    @property
    def settings(self) -> dict[str, float]:
        """The covariance filter's hyperparameters, as fitted by the last close."""
        return self.state.settings

    @property
    def notes(self) -> list[Note]:
        """Notes on the unresolved anomalies at the last close, and on the assets that have no forecast."""
        return self._build_notes(self.assets)

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """The probability of each regime on the next bar. They mix the figures by regime into the forecast."""
        predicted = predict_next_return(self.fit, self.checkpoint).weights
        return dict(
            zip(self.fit.states, self.fit.parameters.aggregate_probabilities(predicted)[0].tolist(), strict=True)
        )

    @property
    def unreliable_assets(self) -> list[str]:
        """The assets whose latest prices are missing or anomalous."""
        return self._unreliable_prices.select_assets(self.assets)

    def covariance(self, horizon: int = 1, regime: str | None = None, *, historical: bool = False) -> pd.DataFrame:
        """Return the covariance of the assets' cumulative log returns.

        Parameters
        ----------
        horizon : int
            The number of bars ahead, up to a quarter.
        regime : str, optional
            Start from today's state, and condition on this regime on the next bar.
        historical : bool
            Use the past average of `regime` instead, as if it lasted throughout the horizon.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each asset. Not annualized.
        """
        distribution = self._get_distribution(horizon, regime, historical)
        return pd.DataFrame(distribution.covariance, self._labels, self._labels)

    def volatilities(self, *, historical: bool = False) -> pd.DataFrame:
        """Return each asset's volatility on the next bar, given each regime.

        Parameters
        ----------
        historical : bool
            Return each regime's past average instead.

        Returns
        -------
        pandas.DataFrame
            Annualized fractions, with a row for each asset and a column for each regime.
        """
        variances = {name: np.diag(self.covariance(1, name, historical=historical)) for name in self.fit.states}
        return pd.DataFrame(variances, self._labels).mul(self.fit.periods_per_year).pow(0.5)

    def correlations(self, regime: str | None = None, horizon: int = 1, *, historical: bool = False) -> pd.DataFrame:
        """Return the correlation matrix of `covariance`.

        Parameters
        ----------
        regime, horizon, historical
            As in `covariance`.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each asset.
        """
        return covariance_to_correlations(self.covariance(horizon, regime, historical=historical))

    def portfolio(self, weights: Weights, horizon: int = 1, *, historical: bool = False) -> PortfolioRisk:
        """Compute the risk of a portfolio, overall and given each regime on the next bar.

        The risk exceeds what `covariance` implies in two cases, each with a note: a held asset's latest prices are
        missing or anomalous, or the positions offset each other across markets that close at different hours.

        Parameters
        ----------
        weights : mapping of str to float, or pandas.Series
            Long or short positions by asset, in any units. Omitted assets have zero weight.
        horizon : int
            The number of bars ahead, up to a quarter.
        historical : bool
            Also compute `historical_by_regime`, the risk at each regime's past average.

        Returns
        -------
        PortfolioRisk
            Volatility, value at risk, expected shortfall and risk contributions, in the units of `weights`.
        """
        weight_by_asset = validate_weights(weights, self.assets)
        held = [name for name, weight in weight_by_asset.items() if weight]
        if notes := self._build_no_forecast_notes(held):
            raise _build_no_forecast_error(notes, "Remove that from `weights`.")
        names = [self.assets[asset] for asset in self._forecast_assets.tolist()]
        vector = np.array([weight_by_asset.get(name, 0.0) for name in names])
        reported = {index: name for index, name in enumerate(names) if name in weight_by_asset}
        hedge_factor, prices = self._compute_hedge_factor(vector, horizon), self._unreliable_prices
        notes, unseen = self._build_notes(held) + prices.build_notes(held), None
        if unreliable_assets := prices.select_assets(held):
            unseen = prices.compute_unseen_covariance(names, self._get_adjusted_distribution(1).covariance, horizon)
        if hedge_factor > 1:
            message = "The positions offset each other but are valued at different hours, which adds to their variance."
            notes.append(Note(message, "asynchronous_hedge", variance_factor=hedge_factor))

        def compute_risk(regime: str | None = None, is_historical: bool = False) -> Risk:
            shocks, distribution = self._get_outcome(horizon, regime, is_historical)
            if hedge_factor > 1:
                distribution = distribution.scale_variances(hedge_factor, hedge_factor)
            if unseen is not None:
                distribution = distribution.add_residual(unseen)
            return distribution.compute_risk(vector, reported, shocks)

        return PortfolioRisk(
            **dict(compute_risk()),
            as_of=self.reading.as_of,
            horizon=horizon,
            weights=weight_by_asset,
            by_regime={regime: compute_risk(regime) for regime in self.fit.states},
            probabilities=self.probabilities,
            historical_by_regime={name: compute_risk(name, True) for name in self.fit.states} if historical else None,
            unreliable_assets=unreliable_assets,
            notes=notes,
        )

    def scenarios(
        self, horizon: int = 1, paths: int = 1000, *, regime: str | None = None, historical: bool = False, seed: int = 0
    ) -> pd.DataFrame:
        """Draw equally likely joint outcomes of the assets' cumulative log returns.

        Parameters
        ----------
        horizon, regime, historical
            As in `covariance`.
        paths : int
            The number of scenarios, up to 20,000.
        seed : int
            The random seed.

        Returns
        -------
        pandas.DataFrame
            Log returns, as fractions, with a row for each scenario and a column for each asset.
        """
        if not 1 <= paths <= DEFAULT_SIMULATIONS:
            raise RegimesError(
                f"`paths` must be from 1 to {DEFAULT_SIMULATIONS:,}, not {paths}.",
                "invalid_paths",
                paths=paths,
                maximum=DEFAULT_SIMULATIONS,
            )
        validate_seed(seed)
        shocks, distribution = self._get_outcome(horizon, regime, historical)
        returns = distribution.sample_scenarios(shocks, paths, seed)
        return pd.DataFrame(returns, columns=self._labels).rename_axis("scenario")

    @cached_property
    def _unreliable_prices(self) -> UnreliablePrices:
        assert self.checkpoint.features.panel
        return UnreliablePrices.from_state(self.checkpoint.features.panel, self.assets)

    def _build_notes(self, names: Collection[str]) -> list[Note]:
        """Return the notes at the last close, without those that concern only assets other than `names`."""
        others = set(self.assets).difference(names)
        notes = [anomaly.message for anomaly in self.reading.doubts if anomaly.series not in others]
        is_any_unpriced = not self._unreliable_prices.unpriced_bars.keys() <= others
        notes += [note for note in self.reading.notes if note.code != "assets_without_price" or is_any_unpriced]
        notes += self._build_no_forecast_notes(names)
        return notes if self.synchronizer is None else [*notes, _ASYNCHRONOUS_NOTE]

    @cached_property
    def _forecast_assets(self) -> IntArray:
        return select_forecast_assets(self.state, self.listed)

    @property
    def _labels(self) -> pd.Index:
        return self.columns[self._forecast_assets]

    def _build_no_forecast_notes(self, names: Collection[str]) -> list[Note]:
        """Return a note for each reason why some of `names` have no forecast."""
        assets, requested = self.assets, set(names)
        excluded = np.setdiff1d(np.arange(len(assets)), self._forecast_assets).tolist()
        cases = (
            (True, "too_few_returns", f"fewer than {MIN_RETURNS} returns"),
            (False, "delisted_assets", "no accepted price in the last quarter"),
        )
        return [
            Note(f"There is no forecast for {format_names(affected)}, with {cause}.", code, assets=affected)
            for is_listed, code, cause in cases
            if (affected := [assets[k] for k in excluded if assets[k] in requested and self.listed[k] == is_listed])
        ]

    def _validate_horizon(self, horizon: int) -> None:
        max_horizon = min(convert_days_to_bars(_MAX_HORIZON_DAYS, self.fit.periods_per_year), _MAX_HORIZON_BARS)
        if not isinstance(horizon, int | np.integer) or not 1 <= horizon <= max_horizon:
            raise RegimesError(
                f"Cannot forecast {horizon} bars ahead. Use a `horizon` from 1 to {max_horizon}: a quarter, "
                f"and at most {_MAX_HORIZON_BARS} bars.",
                "invalid_horizon",
                horizon=horizon,
                maximum=max_horizon,
            )

    def _build_distribution(self, index_variances: Vector, shock_correlations: Matrix) -> JointReturnDistribution:
        time_scale = compute_half_life_scale(self.fit.periods_per_year)
        loadings, residual = forecast_covariance_factors(self.state, self._forecast_assets, index_variances, time_scale)
        return JointReturnDistribution(loadings, residual, shock_correlations)

    def _standardize_paths(self, returns: Matrix) -> IndexShocks:
        """Asynchronous closes make the index serially correlated, which the synchronizer already accounts for."""
        shocks = IndexShocks.from_returns(returns)
        return shocks if self.synchronizer is None else shocks.remove_serial_correlation()

    def _simulate_horizon(self, horizon: int) -> _Outcome:
        """Return the simulated index shocks and the filter's distribution. Only the latest `horizon` is cached."""
        if (result := self._futures.get(horizon)) is None:
            returns = simulate_bar_returns(self.fit, self.checkpoint, horizon)
            shocks = self._standardize_paths(returns)
            variances = np.append(self._index_variance, returns.var(axis=0)[1:])
            result = shocks, self._build_distribution(variances, shocks.correlations)
            self._futures.clear()
            self._futures[horizon] = result
        return result

    @cached_property
    def _next_bar_distribution(self) -> JointReturnDistribution:
        if not len(self._forecast_assets):
            raise _build_no_forecast_error(self._build_no_forecast_notes(self.assets))
        return self._build_distribution(np.array([self._index_variance]), np.ones((1, 1)))

    def _get_recorded_distribution(self, horizon: int) -> JointReturnDistribution:
        """Return the forecast before the correction for asynchronous closes."""
        distribution = self._get_filter_distribution(horizon)
        if self.fit.parameters.state_correlations is None:
            return distribution
        return impose_correlation(distribution, *self._condition_correlations(horizon))

    def _condition_correlations(self, horizon: int) -> tuple[Vector, Vector]:
        predicted = predict_next_return(self.fit, self.checkpoint).weights
        probabilities, correlations = condition_correlations(self.fit.parameters, predicted, horizon)
        return probabilities[0], correlations[0]

    def _get_filter_distribution(self, horizon: int) -> JointReturnDistribution:
        self._validate_horizon(horizon)
        one_bar = self._next_bar_distribution
        return one_bar if horizon == 1 else self._simulate_horizon(horizon)[1]

    def _get_distribution(self, horizon: int, regime: str | None, historical: bool) -> JointReturnDistribution:
        """Return the forecast with each asset's time-of-day profile. A regime's past average is for average bars."""
        distribution = self._get_adjusted_distribution(horizon, regime, historical)
        if historical or not self.profiles:
            return distribution
        profiles = [self.profiles[asset] for asset in self._forecast_assets.tolist()]
        return distribution.scale_bars(project_profiles(self.checkpoint.features.prices, profiles, horizon).T)

    def _get_adjusted_distribution(
        self, horizon: int, regime: str | None = None, historical: bool = False
    ) -> JointReturnDistribution:
        distribution = reference = self._get_recorded_distribution(horizon)
        if regime not in self.fit.states and (regime is not None or historical):
            raise RegimesError(
                f"{'`historical` needs a `regime`' if regime is None else f'There is no regime `{regime}`'}. "
                f"Use {format_names(self.fit.states)}.",
                "unknown_regime",
                regime=regime,
                choices=self.fit.states,
            )
        if regime and historical:
            distribution = reference = self._historical_distributions[regime].extend_horizon(reference.serial)
        elif regime:
            distribution = self._split_by_regime(horizon)[regime][1]
        if self.synchronizer is None:
            return distribution
        # All regimes share the forecast's map, so that they still mix back to it.
        synchronizer = self.synchronizer[np.ix_(self._forecast_assets, self._forecast_assets)]
        return distribution.transform(compute_synchronizing_map(reference.covariance, synchronizer, horizon))

    def _get_outcome(self, horizon: int, regime: str | None, historical: bool) -> _Outcome:
        """Return `_get_distribution`, with the simulated shocks that belong to it."""
        distribution = self._get_distribution(horizon, regime, historical)
        outcome = (
            self._split_by_regime(horizon)[regime] if regime and not historical else self._simulate_horizon(horizon)
        )
        return outcome[0], distribution

    def _compute_hedge_factor(self, weights: Vector, horizon: int) -> float:
        """Return the portfolio's variance at the recorded closes, relative to that at simultaneous ones.

        They differ only on the horizon's first and last bars, which amounts to one bar.
        """
        recorded, simultaneous = (
            weights @ distribution.covariance @ weights
            for distribution in (self._get_recorded_distribution(horizon), self._get_adjusted_distribution(horizon))
        )
        return float(1 + (recorded / simultaneous - 1) / horizon) if simultaneous else 1.0

    @cached_property
    def _splits(self) -> dict[int, dict[str, _Outcome]]:
        """The cache of `_split_by_regime`."""
        return {}

    def _split_by_regime(self, horizon: int) -> dict[str, _Outcome]:
        """Return the outcome given each regime on the next bar. Only the latest `horizon` is cached."""
        if (result := self._splits.get(horizon)) is None:
            is_by_variance = self.fit.parameters.state_correlations is None
            split = self._split_by_variance if is_by_variance else self._split_by_correlation
            result = dict(zip(self.fit.states, split(horizon), strict=True))
            self._splits.clear()
            self._splits[horizon] = result
        return result

    def _split_by_variance(self, horizon: int) -> Iterable[_Outcome]:
        returns = [simulate_bar_returns(self.fit, self.checkpoint, horizon, k) for k in range(len(self.fit.states))]
        distributions = split_by_index_variance(
            self._get_filter_distribution(horizon),
            np.array(list(self.probabilities.values())),
            np.array([paths.var(axis=0).sum() for paths in returns]),
            estimate_residual_elasticity(list(self._historical_distributions.values())),
        )
        return zip(map(self._standardize_paths, returns), distributions, strict=True)

    def _split_by_correlation(self, horizon: int) -> Iterable[_Outcome]:
        shocks, distribution = self._simulate_horizon(horizon)[0], self._get_filter_distribution(horizon)
        targets = self._condition_correlations(horizon)[1]
        return ((shocks, impose_correlation(distribution, np.ones(1), target)) for target in targets[:, None])

    @cached_property
    def _index_variance(self) -> float:
        """The regime model's forecast for the index's next return, divided by its time-of-day profile."""
        assert self.reading.next_volatility is not None
        if not self.profiles:
            return self.reading.next_volatility**2
        factor = project_profiles(self.checkpoint.features.prices, self.profiles[-1:], 1).item()
        return (self.reading.next_volatility / factor) ** 2

    @cached_property
    def _historical_distributions(self) -> dict[str, JointReturnDistribution]:
        """The average distribution of one bar's returns after each regime."""
        returns, filtered = (np.concatenate(chunks) for chunks in zip(*self.history, strict=True))
        asset_returns, index_returns = returns[1:, self._forecast_assets], returns[1:, -1]
        current_variance = self._index_variance
        return {
            summary.name: estimate_regime_distribution(
                asset_returns,
                index_returns,
                probabilities,
                (summary.annual_volatility or 0.0) ** 2 / self.fit.periods_per_year or current_variance,
                self._next_bar_distribution,
                current_variance,
            )
            for summary, probabilities in zip(self.fit.summaries, filtered[:-1].T, strict=True)
        }


def covariance_to_correlations(covariance: pd.DataFrame) -> pd.DataFrame:
    volatilities = np.sqrt(np.diag(covariance))
    return covariance.div(np.outer(volatilities, volatilities)).clip(-1, 1)


def _build_no_forecast_error(notes: Sequence[Note], *advice: str) -> RegimesError:
    """Combine notes of `_build_no_forecast_notes`. The error has a field for each note's code, with its assets."""
    assets_by_code = {note.code: note.fields["assets"] for note in notes}
    return RegimesError(" ".join([*notes, *advice]), "too_few_rows", (), reason="no_asset_forecast", **assets_by_code)
