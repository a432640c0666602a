"""Transition probabilities as a function of indicators, evaluated out of sample against a constant matrix."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import softmax

from regimes.arrays import IntArray, Matrix
from regimes.chains.analysis import ChainResult, to_nullable_list
from regimes.chains.choices import Period
from regimes.chains.indicators import Indicators, align_indicators, to_indicator_inputs
from regimes.chains.multinomial_logit import TransitionCounts, compute_column_scales, fit_logits, score_walk_forward
from regimes.chains.observations import ObservedStates, parse_observations
from regimes.chains.periods import AlignedObservations, align_to_periods
from regimes.data.days import to_date
from regimes.data.market import Market
from regimes.errors import Note, RegimesError
from regimes.markov.chain import MarkovChain
from regimes.markov.limits import check_fraction, check_range
from regimes.notes import NoteModel
from regimes.recipe import Recipe
lazy from regimes.evaluation import adopted, refits, walk_forward

_MIN_PERIODS = 20
_MAX_INDICATORS = 16
_MAX_STATES = 30
_MAX_TRANSITION_GROUPS = 200_000  # distinct (period, origin, target)


class Coefficients(ChainResult):
    """The log odds of `origin` → `target` relative to `origin` → `against`: intercept + sum(slope × indicator)."""

    origin: str
    target: str
    against: str = Field(description="The reference target: `origin`, or its most frequent target if it never repeats")
    moves: int = Field(description="Number of transitions from `origin` to `target`")
    intercept: float
    slopes: dict[str, float] = Field(description="Log odds per unit of each indicator")
    standardised: dict[str, float] = Field(description="Log odds per standard deviation of each indicator")


class IndicatorUse(ChainResult):
    """How an indicator enters the model."""

    transform: str
    lag: int = Field(description="Trading days from the date of an observation until it is used")
    latest: float | None = Field(description="The transformed value that was available in the last period")


class OutOfSample(ChainResult, NoteModel):
    """Mean log probability per test transition, under models fitted only to earlier transitions. Higher is better."""

    start: date = Field(description="First date of the test period")
    moves: int = Field(description="Number of test transitions")
    logistic: float
    constant: float
    gain: float = Field(description="`logistic` minus `constant`")
    standard_error: float = Field(description="Of `gain`, by batch means, which allow for correlation across dates")
    verdict: Note


class LogisticTransitions(ChainResult):
    """A multinomial logit of the next state for each origin state, and its out-of-sample score."""

    states: list[str]
    period: str = Field(description="The length of one step")
    moves: int = Field(description="Number of transitions used")
    moves_without_indicators: int = Field(description="Transitions excluded for an unpublished or stale indicator")
    indicators: dict[str, IndicatorUse]
    coefficients: list[Coefficients] = Field(
        description="Fitted to all transitions. Unobserved ones have probability 0"
    )
    constant_matrix: list[list[float | None]] = Field(description="The row of a state with no transitions is all None")
    as_of: date = Field(description="First date of the last period")
    latest_matrix: list[list[float | None]] | None = Field(
        description="At the latest indicators; None if any is missing"
    )
    score: OutOfSample

    def chain(self, values: Mapping[str, float]) -> MarkovChain:
        """Return the chain for fixed values of the indicators.

        Parameters
        ----------
        values : mapping of str to float
            The value of every indicator, after its transform.

        Returns
        -------
        MarkovChain
            One step is one `period`.
        """
        if set(values) != set(self.indicators) or not np.isfinite(list(values.values())).all():
            raise RegimesError(
                f"`values` must have a finite value for exactly these indicators: {', '.join(self.indicators)}.",
                "unknown_input",
                reason="invalid_indicator_values",
                indicators=list(self.indicators),
            )
        for state, row in zip(self.states, self.constant_matrix, strict=True):
            if row[0] is None:
                message = f"No transition from {state!r} was observed, so its row cannot be estimated."
                raise RegimesError(message, "unestimated_states", states=[state])
        constant_matrix = np.array(self.constant_matrix, dtype=np.float64)
        return MarkovChain(_predict_matrix(values, self.states, constant_matrix, self.coefficients), self.states)


def logistic_transitions(
    observed: ObservedStates,
    indicators: Indicators,
    *,
    states: Iterable[object] | None = None,
    period: Period = "auto",
    holdout: float = 0.5,
) -> LogisticTransitions:
    """Regress each transition on the indicator values that had been published when it began.

    Parameters
    ----------
    observed : Series or DataFrame
        Dated states, as for `estimate`, with 2 to 30 distinct states.
    indicators : mapping or DataFrame
        1 to 16 indicators by name, each an `Input` or a dated series. A plain series is used as a level, with a lag of
        2 trading days if daily, 5 if weekly, 10 if fortnightly, and 23 from the end of a month or quarter. A series
        with the name of a predefined input gets that input's transform, and at least its lag.
    states : iterable, optional
        All state names, in order. By default those observed, in natural order.
    period : str
        The length of one step, as for `estimate`.
    holdout : float
        The final fraction of the periods that is scored out of sample, between 0 and 1.

    Returns
    -------
    LogisticTransitions
        Coefficients in log odds, fitted to all periods, and the out-of-sample comparison with a constant matrix.
    """
    check_fraction("holdout", holdout)
    check_range("indicators", len(list(indicators)), 1, _MAX_INDICATORS)
    inputs = to_indicator_inputs(indicators)
    aligned = align_to_periods(parse_observations(observed, states), period)
    state_names = aligned.observations.states
    check_range("states", len(state_names), 2, _MAX_STATES)
    days, all_transitions = _count_transitions_by_period(aligned)
    indicator_values = align_indicators(days, inputs)
    transitions = all_transitions[np.isfinite(indicator_values.sum(axis=1))[all_transitions.period]]
    _check_indicators(list(inputs), indicator_values, np.unique(transitions.period))

    counts = np.zeros((len(state_names), len(state_names)))
    np.add.at(counts, (transitions.origin, transitions.target), transitions.count)
    constant_matrix = counts / np.where(counts.any(axis=1), counts.sum(axis=1), np.nan)[:, None]
    coefficients = _fit_coefficients(transitions, indicator_values, counts, state_names, list(inputs))
    latest_values = dict(zip(inputs, to_nullable_list(indicator_values[-1]), strict=True))
    latest_matrix = None
    if None not in latest_values.values():
        latest_matrix = to_nullable_list(_predict_matrix(latest_values, state_names, constant_matrix, coefficients))
    return LogisticTransitions(
        states=list(state_names),
        period=aligned.period,
        moves=int(counts.sum()),
        moves_without_indicators=int(all_transitions.count.sum() - counts.sum()),
        indicators={
            name: IndicatorUse(transform=source.transform, lag=source.lag, latest=latest_values[name])
            for name, source in inputs.items()
        },
        coefficients=coefficients,
        constant_matrix=to_nullable_list(constant_matrix),
        as_of=to_date(days[-1]),
        latest_matrix=latest_matrix,
        score=_evaluate_out_of_sample(transitions, indicator_values, days, len(state_names), holdout),
    )


def regime_transitions(
    market: Market, indicators: Indicators, recipe: Recipe | None = None, *, holdout: float = 0.5
) -> LogisticTransitions:
    """Apply `logistic_transitions` to the regimes of a model's walk-forward history, which has no look-ahead.

    Parameters
    ----------
    market : Market
        The prices and inputs of the model.
    indicators : mapping or DataFrame
        The indicators by name, as for `logistic_transitions`.
    recipe : Recipe, optional
        The model configuration. By default ``Recipe()``.
    holdout : float
        The final fraction of the walk-forward history that is scored out of sample, between 0 and 1.

    Returns
    -------
    LogisticTransitions
        One step is one bar.
    """
    check_fraction("holdout", holdout)
    fits = refits(market, recipe)
    regimes = walk_forward(fits, market)["regime"]
    return logistic_transitions(regimes, indicators, states=adopted(fits)[0].states, period="observed", holdout=holdout)


def _count_transitions_by_period(aligned: AlignedObservations) -> tuple[IntArray, TransitionCounts]:
    """Return each period's earliest day, which precedes no transition of that period, and the grouped transitions."""
    observations, state_count = aligned.observations, len(aligned.observations.states)
    times, state_indices = observations.times, observations.state_indices
    _, first_indices, period_by_time = np.unique(aligned.period_numbers, return_index=True, return_inverse=True)
    days = times[first_indices].astype("datetime64[D]").astype(np.int64) if times.dtype.kind == "M" else None
    if days is None or (np.diff(days) == 0).any():
        raise RegimesError("Indicators are matched by day, so the states need dates at least a day apart.", "no_dates")
    periods = period_by_time[observations.time_indices[:-1]]
    keys = (periods * state_count + state_indices[:-1]) * state_count + state_indices[1:]
    counts = pd.Series(keys[aligned.is_transition]).value_counts(sort=False).sort_index()
    if len(counts) > _MAX_TRANSITION_GROUPS:
        raise RegimesError(
            f"There are {len(counts):,} distinct combinations of period, origin and target, and the limit is "
            f"{_MAX_TRANSITION_GROUPS:,}. Use a longer `period` or fewer states.",
            "too_many_rows",
            reason="too_many_transition_groups",
            group_count=len(counts),
            maximum=_MAX_TRANSITION_GROUPS,
        )
    keys = counts.index.to_numpy()
    return days, TransitionCounts(
        keys // state_count**2, keys // state_count % state_count, keys % state_count, counts.to_numpy()
    )


def _check_indicators(names: list[str], indicator_values: Matrix, usable_periods: IntArray) -> None:
    """Raise `RegimesError` if there are too few `usable_periods`, or an indicator is constant over them."""
    if len(usable_periods) < _MIN_PERIODS:
        available_counts = np.isfinite(indicator_values).sum(axis=0).tolist()
        coverage = ", ".join(f"`{name}` in {count}" for name, count in zip(names, available_counts, strict=True))
        raise RegimesError(
            f"Only {len(usable_periods)} periods have transitions and every indicator, and {_MIN_PERIODS} are "
            f"required. Of {len(indicator_values)} periods, the indicators are available as follows: {coverage}. "
            "Use indicators that cover the dates of the states.",
            "too_few_rows",
            reason="too_few_indicator_periods",
            usable_period_count=len(usable_periods),
            minimum=_MIN_PERIODS,
            period_count=len(indicator_values),
            indicators=names,
            available_counts=available_counts,
        )
    for name, column in zip(names, indicator_values[usable_periods].T, strict=True):
        if compute_column_scales(column[:, None])[0] == np.inf:
            message = f"The indicator `{name}` is constant over the dates of the transitions. Remove it."
            raise RegimesError(message, "constant_column", reason="constant_indicator", indicator=name)


def _fit_coefficients(
    transitions: TransitionCounts,
    indicator_values: Matrix,
    counts: Matrix,
    states: Sequence[str],
    indicator_names: list[str],
) -> list[Coefficients]:
    """Fit the logits, and express each observed transition relative to the reference target of its origin."""
    intercepts, slopes = fit_logits(transitions, indicator_values, len(states))
    scales = compute_column_scales(indicator_values[np.unique(transitions.period)])
    coefficients = []
    for origin, target in np.argwhere(counts):
        reference = origin if counts[origin, origin] else counts[origin].argmax()
        if target != reference:
            relative_slopes = slopes[origin, target] - slopes[origin, reference]
            coefficients.append(
                Coefficients(
                    origin=states[origin],
                    target=states[target],
                    against=states[reference],
                    moves=int(counts[origin, target]),
                    intercept=intercepts[origin, target] - intercepts[origin, reference],
                    slopes=dict(zip(indicator_names, relative_slopes, strict=True)),
                    standardised=dict(zip(indicator_names, relative_slopes * scales, strict=True)),
                )
            )
    return coefficients


def _predict_matrix(
    values: Mapping[str, float], states: Sequence[str], constant_matrix: Matrix, coefficients: list[Coefficients]
) -> Matrix:
    """Return the (K, K) transition matrix at the indicator `values`, with the zeros and NaNs of `constant_matrix`."""
    log_odds = np.where(constant_matrix == 0, -np.inf, 0 * constant_matrix)
    for transition in coefficients:
        effect = sum(slope * values[name] for name, slope in transition.slopes.items())
        log_odds[states.index(transition.origin), states.index(transition.target)] = transition.intercept + effect
    return np.asarray(softmax(log_odds, axis=1))


def _evaluate_out_of_sample(
    transitions: TransitionCounts, indicator_values: Matrix, days: IntArray, state_count: int, holdout: float
) -> OutOfSample:
    """Compare the mean log probabilities over the last `holdout` of the periods. T test periods form √T batches."""
    periods = np.unique(transitions.period)
    test_periods = periods[min(max(round(len(periods) * (1 - holdout)), 2), len(periods) - 2) :]
    scores = score_walk_forward(transitions, indicator_values, state_count, test_periods)

    counts = np.bincount(transitions.period, transitions.count, minlength=len(days))[test_periods]
    logistic_score, constant_score = scores.sum(axis=1) / counts.sum()
    gain = logistic_score - constant_score
    residuals = (scores[0] - scores[1])[test_periods] - gain * counts
    batch_sums = np.array([batch.sum() for batch in np.array_split(residuals, max(int(len(test_periods) ** 0.5), 2))])
    standard_error = float(batch_sums.std(ddof=1) * len(batch_sums) ** 0.5 / counts.sum())
    if abs(gain) <= 2 * standard_error + 1e-9:
        comparison, code = "do not differ significantly from", "not_significant"
    elif gain > 0:
        comparison, code = "outperform", "outperforms_baseline"
    else:
        comparison, code = "underperform", "underperforms_baseline"
    return OutOfSample(
        start=to_date(days[test_periods[0]]),
        moves=int(counts.sum()),
        logistic=logistic_score,
        constant=constant_score,
        gain=gain,
        standard_error=standard_error,
        verdict=Note(f"Out of sample, the indicators {comparison} the constant matrix.", code),
    )
