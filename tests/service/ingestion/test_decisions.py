"""A decision on a value stands until that value changes, by any write path and across a rescaled history."""

import numpy as np
import pytest

from tests.service.harness import assert_success
from tests.service.ingestion.test_anomalies import NEXT, PRICES, Feed, format_prices, make_scaled_prices

LATER_DAYS = ("2020-06-26", "2020-06-29", "2020-06-30")


def send_history(feed, prices):
    """Send every row, rounded as a vendor does, and return the closes that the model reads, by date."""
    service, prices = feed.service, prices.round(2)
    service.set_time(f"{prices.index[-1]:%Y-%m-%d} 22:00")
    if "push" in feed.write_path:
        assert not assert_success(service.push_rows("desk", format_prices(prices, feed.column), correction=True))[
            "held_back"
        ]
    elif response := feed.send_prices(prices):
        assert not assert_success(response)["held_back"]
    assert service.get_json("desk/regime")["status"] == "ok"
    return {row["date"]: row["close"] for row in service.get_json("desk/history", view="filtered")["rows"]}


@pytest.mark.parametrize("write_path", ["upload", "wide push", "provider"])
def test_value_settled_as_missing_stays_excluded_until_it_is_corrected(service, write_path):
    feed, prices = Feed(service, write_path), PRICES.copy()
    prices.loc[NEXT] *= 1.2
    feed.send_prices(prices[:NEXT])
    assert_success(feed.resolve_anomaly("missing"))
    for last_day, scale in zip(LATER_DAYS, (1, 0.98, 0.24), strict=True):
        assert NEXT not in send_history(feed, prices[:last_day] * scale)
    assert NEXT in send_history(feed, PRICES[: LATER_DAYS[-1]] * 0.24)


@pytest.mark.parametrize("verdict", ["real", "split"])
@pytest.mark.parametrize("write_path", ["upload", "push", "provider"])
def test_confirmation_and_split_survive_a_rescaled_history(service, write_path, verdict):
    feed = Feed(service, write_path)
    feed.send_prices(make_scaled_prices(0.25))
    assert_success(feed.resolve_anomaly(verdict, ratio=4 if verdict == "split" else None))
    for last_day, scale in zip(LATER_DAYS, (1, 0.98, 0.9), strict=True):
        send_history(feed, make_scaled_prices(0.25, last_day, scale))
        volatility_ratio = service.get_json("desk/regime")["next_volatility"] / feed.initial_answer["next_volatility"]
        assert verdict == "real" or volatility_ratio < 3
    if verdict == "split":  # The vendor adjusts the history itself.
        closes = send_history(feed, PRICES[: LATER_DAYS[-1]] * 0.225)
        assert np.abs(np.diff(np.log(list(closes.values())))).max() < 0.1


def test_value_settled_as_missing_can_be_settled_as_real(service):
    feed = Feed(service, "push")
    feed.send_prices(make_scaled_prices(0.25))
    assert_success(feed.resolve_anomaly("missing"))
    assert not assert_success(feed.send_prices(make_scaled_prices(0.25)))["changed"]
    assert assert_success(feed.resolve_anomaly("real"))["added"] == 1
    assert service.get_json("desk/regime")["as_of"] == NEXT
