"""The forward filter of one fit over a range of bars, with lazily computed intermediate results."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.interface import EmissionComponent, TransitionComponent
from regimes.components.predictive import PredictiveDistribution
from regimes.data import Market, Sample
from regimes.data.features import Features, compute_features
from regimes.data.market import require_market
from regimes.data.spacing import infer_frequency
from regimes.data.times import to_time_number
from regimes.errors import RegimesError, Remedy
from regimes.fitting.fitted import Fit
from regimes.fitting.novelty import MAX_NORMAL_UNCHANGED_RUN, NOVELTY_MEMORY_BARS, compute_smoothed_squared_deviations
from regimes.fitting.training import validate_data_type, validate_input_names
from regimes.results import Checkpoint
lazy from regimes.data.panel import Panel
lazy from regimes.data.panel_features import compute_panel_features
lazy from regimes.fitting.panel_checks import validate_fitted_panel

# In missing bars. A shorter gap may be a week of holidays, over which little changes. After the maximum, the state
# distribution no longer depends on its start.
_MIN_PADDED_GAP, _MAX_PADDING = 8, 500


@dataclass(frozen=True)
class FilterWindow:
    """The filter of `fit` on the T bars [first, stop) of `features`.

    The recursion starts at bar `warm_up_start`, from the checkpoint `after` if there is one.
    """

    fit: Fit
    features: Features
    warm_up_start: int
    first: int
    stop: int
    after: Checkpoint | None = None

    @classmethod
    def from_market(cls, fit: Fit, market: Market, first: int, stop: int) -> FilterWindow:
        """Create a window that warms up from the fit's first training bar, or over the filter's memory if shorter."""
        market = market.read_as(fit.recipe.criterion.series_type)
        columns = get_required_columns(fit, market)
        if isinstance(market, Panel):
            features = compute_panel_features(market, columns)
        else:
            training_end = int(np.searchsorted(market.bars.times, to_time_number(fit.trained_through)))
            features = compute_features(market, columns, fit.periods_per_year, training_end).apply_leverage(
                fit.leverage
            )
        training_start = int(np.searchsorted(features.times, to_time_number(fit.trained_from)))
        warm_up_start = min(max(training_start, first - fit.parameters.filter_memory_bars), first)
        return cls(fit, features, warm_up_start, first, stop)

    @classmethod
    def from_training_start(cls, fit: Fit, market: Market, stop: int) -> FilterWindow:
        """Create a window from the fit's first training bar to `stop`."""
        first = int(np.searchsorted(market.bars.times, to_time_number(fit.trained_from)))
        return cls.from_market(fit, market, min(first, stop - 1), stop)

    @property
    def times(self) -> IntArray:
        return self.features.times[self.first : self.stop]

    @cached_property
    def sample(self) -> Sample:
        """The sample of bars [warm_up_start, stop)."""
        names = tuple(self.fit.features), tuple(self.fit.covariates)
        return self.features.build_sample(*names, self.warm_up_start, self.stop, self.fit.skips_zero_returns)

    @cached_property
    def components(self) -> tuple[TransitionComponent, EmissionComponent]:
        return self.fit.parameters.transition_component, self.fit.parameters.emission_component

    @property
    def initial_filter_state(self) -> Vector | None:
        return None if self.after is None else np.array(self.after.carried)

    @cached_property
    def padded_sample(self) -> tuple[Sample, IntArray | slice]:
        """`sample` with a NaN row for each bar of a long gap, so that the state evolves; and the rows of real bars."""
        if not (gaps := [gap for gap in self.features.gaps if gap.missing >= _MIN_PADDED_GAP]):
            return self.sample, slice(None)
        times, steps = self.features.times[self.warm_up_start : self.stop], np.ones(len(self.sample), np.int64)
        for gap in gaps:
            if times[0] + (self.after is None) <= (time := to_time_number(gap.next_bar)) <= times[-1]:
                steps[np.searchsorted(times, time)] += min(gap.missing, _MAX_PADDING)
        rows = np.cumsum(steps) - 1
        observed, covariates = (
            np.full((rows[-1] + 1, table.shape[1]), np.nan) for table in (self.sample.observed, self.sample.covariates)
        )
        observed[rows], covariates[rows] = self.sample.observed, self.sample.covariates
        return replace(self.sample, observed=observed, covariates=covariates), rows

    @cached_property
    def padded_filter_states(self) -> Matrix:
        """The filter's internal state after each row of `padded_sample`."""
        (transitions, emissions), sample = self.components, self.padded_sample[0]
        log_densities = emissions.compute_log_densities(sample)
        return transitions.filter_states(log_densities, sample.covariates, self.initial_filter_state)

    @cached_property
    def filter_states(self) -> Matrix:
        """The filter's internal state after each row of `sample`."""
        return self.padded_filter_states[self.padded_sample[1]]

    @cached_property
    def hidden_probabilities(self) -> Matrix:
        """The (T, H) filtered probabilities of the hidden states."""
        return self.components[0].to_probabilities(self.filter_states[self.first - self.warm_up_start :])

    @cached_property
    def filtered(self) -> Matrix:
        """The (T, K) filtered probabilities of the regimes."""
        return self.fit.parameters.aggregate_probabilities(self.hidden_probabilities)

    def predict_next_return(self) -> PredictiveDistribution:
        """Return the distribution of the return after each bar."""
        transitions, emissions = self.components
        covariates = self.features.get_values_at_close(tuple(self.fit.covariates), self.first, self.stop)
        by_state = emissions.predict_return(covariates)
        if self.features.profile:
            by_state = by_state.scale_rows(self.features.profile.following[self.first : self.stop])
        return PredictiveDistribution(transitions.predict_states(self.hidden_probabilities, covariates), by_state)

    def compute_novelty(self) -> tuple[Matrix, Matrix]:
        """Return each feature's smoothed squared deviation from its training mean (D, T), and the scores (D + 1, T).

        A score is the root of that deviation, divided by its maximum in training. The last row is the corresponding
        ratio for the run of unchanged closes.
        """
        means, max_deviations = np.array([self.fit.familiar[name] for name in self.fit.features]).T
        recent = self.sample.observed[max(self.first - self.warm_up_start - NOVELTY_MEMORY_BARS, 0) :]
        initial = self.after.strain if self.after else None
        squared_deviations = compute_smoothed_squared_deviations(recent, means, initial)[:, self.first - self.stop :]
        max_unchanged = max(self.fit.longest_unchanged, MAX_NORMAL_UNCHANGED_RUN)
        unchanged_scores = self.features.unchanged[self.first : self.stop] / max_unchanged
        return squared_deviations, np.vstack((np.sqrt(squared_deviations) / max_deviations[:, None], unchanged_scores))


def build_full_window(fit: Fit, market: Market) -> FilterWindow:
    """Create a window over every bar of `market`, after checking that its bar frequency matches that of `fit`."""
    require_market(market)
    times = market.bars.times
    validate_clock(fit, market)
    if (
        len(times) > 3
        and not fit.bar
        and not 0.6 < (periods_per_year := infer_frequency(times)) / fit.periods_per_year < 1.6
    ):
        raise RegimesError(
            f"The prices have about {periods_per_year:g} bars a year, but the model was fitted on "
            f"{fit.periods_per_year:g}. Give bars with the same spacing.",
            "spacing_mismatch",
            periods_per_year=periods_per_year,
            fitted_periods_per_year=fit.periods_per_year,
        )
    return FilterWindow.from_market(fit, market, 0, len(times))


def validate_clock(fit: Fit, market: Market) -> None:
    """Raise `RegimesError` unless `market` has the intraday bar length and zone of `fit`, or both are daily."""
    clock = market.clock
    if fit.bar != (bar := market.bar if clock.is_intraday else None):
        raise RegimesError(
            f"The model was fitted on {fit.bar or 'daily or longer'} bars, but these are {bar or 'daily or longer'}.",
            "spacing_mismatch",
            [Remedy("bar", "To build the market's bars as in the fit", fit.bar or "1d")],
            reason="bar_mismatch",
            bar=bar,
            fitted_bar=fit.bar,
        )
    if bar and fit.timezone != clock.zone:
        raise RegimesError(
            f"The model's time of day is that of {fit.timezone}, but the market's is that of {clock.zone}.",
            "spacing_mismatch",
            [Remedy("timezone", "To give the market the same zone", fit.timezone)],
            reason="timezone_mismatch",
            timezone=clock.zone,
            fitted_timezone=fit.timezone,
        )


def get_required_columns(fit: Fit, market: Market) -> frozenset[str]:
    """Return the columns that `fit` reads besides its inputs, after validating the inputs' transforms and names."""
    validate_data_type(market, fit.recipe)
    validate_clock(fit, market)
    if isinstance(market, Panel):
        validate_fitted_panel(market, fit.features, fit.periods_per_year)
    for name, fitted in fit.inputs.items():
        if name in market.inputs and (transform := market.inputs[name].transform) != fitted.transform:
            raise RegimesError(
                f"The model was fitted on the `{fitted.transform}` of `{name}`, not its `{transform}`. "
                "Use the same transform, or fit again.",
                "input_mismatch",
                input=name,
                transform=transform,
                fitted_transform=fitted.transform,
            )
    columns = [name for name in (*fit.features, *fit.covariates) if name not in fit.inputs]
    validate_input_names(columns, market.inputs)
    return frozenset(columns)
