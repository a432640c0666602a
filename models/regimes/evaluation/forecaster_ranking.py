"""Ranking of forecasters by their log scores on the bars that they share."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from regimes.data.clock import DAILY_CLOCK, BarClock
from regimes.data.times import is_intraday, to_time, to_time_number
from regimes.errors import RegimesError
from regimes.evaluation.baselines import DensityForecasts
from regimes.evaluation.confidence_set import MIN_TESTED_BARS, compute_confidence_set_p_values
from regimes.evaluation.history import Refit
from regimes.evaluation.scores import MIN_SCORED_BARS, get_density_forecasts, score_baseline, summarize_labels
from regimes.filtering.causal_filter import FitSegment
from regimes.fitting import Fit
from regimes.results.recipe_ranking import RankedRecipe, RankingSummary
from regimes.results.risk_validation import SIGNIFICANCE_LEVEL

# Two copies of one market differ on some bars: by rounding, by a dividend, or by a correction between two reads.
_MAX_RELATIVE_RETURN_ERROR, _MAX_MISMATCHED_SHARE = 0.1, 0.1


class Forecaster(NamedTuple):
    """One model's one-bar forecasts.

    `rows` is indexed by the day number of each origin. It has the fields of `DensityForecasts`, the next bar's day
    number `end` and its `return`, and the `signal`, as an index into the states of `fit`.
    """

    rows: pd.DataFrame
    fit: Fit
    refits: Sequence[Refit] = ()

    @classmethod
    def from_segments(cls, segments: Sequence[FitSegment], refits: Sequence[Refit] = ()) -> Self:
        """Collect the forecasts of the causal filter, except the last, which has no next bar."""
        rows = pd.concat(map(_build_forecast_frame, segments))
        return cls(rows.iloc[:-1].assign(end=rows.index[1:]), segments[-1].fit, refits)

    @classmethod
    def from_record(cls, record: pd.DataFrame, fit: Fit) -> Self:
        """Collect the forecasts in a `record` of published forecasts."""
        signals = pd.Index(fit.states).get_indexer(pd.Index(record["signal"]))
        rows = record.assign(signal=signals).rename(columns={"pit": "cdf", "log_return": "return"})
        return cls(rows.set_index("as_of"), fit)


def rank_forecasters(
    forecasters: Mapping[str, Forecaster],
    start: date | str | None = None,
    end: date | None = None,
    clock: BarClock = DAILY_CLOCK,
) -> tuple[RankingSummary, dict[str, RankedRecipe]]:
    """Score `forecasters` on the origins that they share from `start` to `end`. Return the best first."""
    times = reduce(np.intersect1d, (forecaster.rows.index.to_numpy(np.int64) for forecaster in forecasters.values()))
    if is_intraday(times) and not clock.is_intraday:
        clock = BarClock(bar_seconds=60)  # Dates are then days in UTC.
    first_time = clock.parse_bound(start or date.min, "start")
    times = times[(times >= first_time) & (times <= clock.parse_bound(end or date.max))]
    frames = {name: forecaster.rows.loc[times] for name, forecaster in forecasters.items()}
    is_scored = _find_common_returns(frames)
    if (return_count := int(is_scored.sum())) < MIN_SCORED_BARS:
        raise RegimesError(
            f"Too few rows to compare: {return_count} returns were forecast by all, and {MIN_SCORED_BARS} are needed. "
            "Start earlier, or provide a longer history.",
            "too_few_rows",
            reason="too_short_to_compare",
            return_count=return_count,
            required_count=MIN_SCORED_BARS,
            start=to_time(times[0]) if len(times) else None,
        )
    first_frame = next(iter(frames.values()))
    returns = np.where(is_scored, first_frame["return"], np.nan)
    forecasts = {
        name: DensityForecasts(*frame.loc[is_scored, list(DensityForecasts._fields)].to_numpy(np.float64).T)
        for name, frame in frames.items()
    }
    order = sorted(forecasts, key=lambda name: -forecasts[name].log_density.mean())
    p_values = compute_confidence_set_p_values(-np.array([forecasts[name].log_density for name in order]))
    entries = {
        name: RankedRecipe(
            **dict(score_baseline(forecasts[name], forecasts[order[0]], returns[is_scored])),
            signal=summarize_labels(frames[name]["signal"].to_numpy(), returns, forecasters[name].fit),
            refits_rejected=sum(
                bool(refit.problems) for refit in forecasters[name].refits if to_time_number(refit.day) >= times[0]
            ),
            p_value=p_value if return_count >= MIN_TESTED_BARS else None,
            in_confidence_set=p_value >= SIGNIFICANCE_LEVEL,
        )
        for name, p_value in zip(order, p_values.tolist(), strict=True)
    }
    summary = RankingSummary(
        verdict=_format_verdict(entries, return_count),
        start=to_time(times[0]),
        end=to_time(first_frame["end"].iloc[-1]),
        periods=return_count,
    )
    return summary, entries


def _build_forecast_frame(segment: FitSegment) -> pd.DataFrame:
    columns = {**get_density_forecasts(segment)._asdict(), "return": segment.next_returns, "signal": segment.signal}
    return pd.DataFrame(columns, segment.times)


def _find_common_returns(frames: Mapping[str, pd.DataFrame]) -> np.ndarray:
    """Return a mask of the rows on which all `frames` have the same return. Raise an error if many differ."""
    returns = np.array([frame["return"] for frame in frames.values()], np.float64)
    is_present = ~np.isnan(returns).any(axis=0)
    if not is_present.any():
        return np.asarray(is_present)
    is_mismatch = np.abs(returns - returns[0]) > _MAX_RELATIVE_RETURN_ERROR * np.abs(returns[0, is_present]).mean()
    first_name = next(iter(frames))
    for name, share in zip(frames, is_mismatch[:, is_present].mean(axis=1).tolist(), strict=True):
        if share > _MAX_MISMATCHED_SHARE:
            raise RegimesError(
                f"`{first_name}` and `{name}` forecast different series: their returns differ on {share:.0%} of the "
                "dates that they share. Compare models of the same prices.",
                reason="different_returns",
                models=[first_name, name],
                share=share,
            )
    return np.asarray(is_present & ~is_mismatch.any(axis=0))


def _format_verdict(entries: Mapping[str, RankedRecipe], return_count: int) -> str:
    best, *others = entries
    headline = f"{best} forecast the next bar best."
    if others and return_count < MIN_TESTED_BARS:
        return f"{headline} Testing whether that is significant takes {MIN_TESTED_BARS} forecasts."
    worse = [name for name in others if not entries[name].in_confidence_set]
    groups = {"Not significantly worse": [name for name in others if name not in worse], "Significantly worse": worse}
    return " ".join([headline, *(f"{heading}: {'; '.join(names)}." for heading, names in groups.items() if names)])
