"""The search for similar periods."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import regimes
from regimes.models import MODEL_TYPES
from tests.errors import raises_error
from tests.regimes.markets import make_market, make_price_frame

PRICES = make_price_frame(1500)
RETURNS_ONLY = {"kind": "gaussian_hmm", "features": ["return"]}


def test_periods_and_outcomes_match_a_brute_force_search():
    result = regimes.find_similar_periods(PRICES, length=20, horizon=30, count=6, **RETURNS_ONLY)
    returns = np.log(PRICES["close"]).diff().dropna()
    values = returns.to_numpy() / returns.clip(*returns.quantile([0.01, 0.99])).std()
    windows = {end: values[end - 19 : end + 1] for end in range(19, len(values) - 30)}
    distances = {
        end: np.hypot(w.mean() - values[-20:].mean(), w.std() - values[-20:].std()) for end, w in windows.items()
    }
    ends = []
    for end in sorted(distances, key=distances.get):
        if len(ends) < 6 and all(abs(end - other) >= 30 for other in ends):
            ends.append(end)
    outcomes = [returns.iloc[end + 1 : end + 31].sum() for end in ends]
    assert list(result.frame.index) == list(returns.index[ends])
    np.testing.assert_allclose(result.frame[["distance", "outcome_close"]].T, [[*map(distances.get, ends)], outcomes])
    summary = result.outcomes["close"]
    assert summary.baseline == pytest.approx(returns.iloc[1:].rolling(30).sum().mean())
    expected = stats.ttest_1samp(np.array(outcomes) - summary.baseline, 0).confidence_interval()
    assert (summary.excess.low, summary.excess.high) == pytest.approx(tuple(expected))
    assert str(result.periods[0].end) in result.to_html()


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_later_data_changes_nothing(kind):
    market, assets = make_market(900, ["change"]), make_price_frame(900, seed=5)["close"]
    day, by = market.prices.index[600], MODEL_TYPES[kind].declaration.criteria[0]
    full = regimes.find_similar_periods(market, day, assets, kind=kind, by=by)
    assert full == regimes.find_similar_periods(market.through(day), None, assets[:day], kind=kind, by=by)
    assert max(period.outcome_end for period in full.periods) <= day.date()


def test_month_dated_at_its_start_is_unknown_until_its_end():
    monthly = make_price_frame(200, freq="MS")
    result = regimes.find_similar_periods(monthly, "2012-06-15", **RETURNS_ONLY)
    assert (str(result.as_of), result.length) == ("2012-05-31", 3)


def test_periods_without_prices_are_not_tested():
    result = regimes.find_similar_periods(PRICES, assets=PRICES[-30:])
    assert [finding.code for finding in result.findings] == ["too_few_outcomes"]


def test_excess_is_claimed_only_when_its_interval_excludes_zero():
    noise = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (1500, 30)), PRICES.index).add_prefix("asset_")
    result = regimes.find_similar_periods(PRICES, assets=np.exp(noise.cumsum()))
    assert [finding.code for finding in result.findings] == ["no_excess"]
    for period in result.periods:
        noise.loc[str(period.end) : str(period.outcome_end), "asset_3"] += 0.01
    result = regimes.find_similar_periods(PRICES, assets=np.exp(noise.cumsum()))
    assert [finding.fields["asset"] for finding in result.findings] == ["asset_3"]


def test_asset_without_prices_has_no_outcome():
    result = regimes.find_similar_periods(PRICES, assets=PRICES["close"].shift(9000, "D").to_frame("late"))
    assert result.outcomes["late"].count == 0 and result.frame["outcome_late"].isna().all()


def test_invalid_requests_are_rejected():
    for as_of in ("1990-01-01", PRICES.index[30]):
        with raises_error("no_earlier_period", required_count=42):
            regimes.find_similar_periods(PRICES, as_of)
    with raises_error("invalid_similar_periods_option", parameter="horizon"):
        regimes.find_similar_periods(PRICES, horizon=0)


def test_monthly_asset_is_measured_from_its_next_close():
    monthly = PRICES["close"].resample("ME").last()
    period = regimes.find_similar_periods(PRICES, assets=monthly, horizon=63).periods[0]
    first, last = (monthly[str(day) :].iloc[0] for day in (period.end, period.outcome_end))
    assert period.outcomes["close"] == pytest.approx(np.log(last / first))
