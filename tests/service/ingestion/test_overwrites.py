"""A write that changes more than a small share of stored values needs confirmation, by any write path."""

import numpy as np
import pandas as pd
import pytest

from regime_service.store import datasets
from tests.service.harness import assert_reason, assert_success, make_price_frame

PRICES = make_price_frame("2018-01-02", "2020-09-30")[["close"]].round(2)
OTHER_PRICES = make_price_frame("2018-01-02", "2020-09-30", seed=5)[["close"]].round(2)
ROWS = np.arange(len(PRICES))[:, None]
ROUTINE_WRITES = {
    "dividend": PRICES * np.where(ROWS < 680, 0.993, 1),
    "quarterly dividends": PRICES * 0.99 ** (10 - ROWS // 63),
    "split": PRICES / 7,
    "one-bar correction": PRICES * np.where(ROWS == 300, 1.03, 1),
}
LARGE_WRITES = {
    "another share": OTHER_PRICES,
    "every tenth value": PRICES * np.where(ROWS % 10 == 5, 1.01, 1),
    "a block in the middle": PRICES * np.where(abs(ROWS - 300) < 40, 1.05, 1),
    "the last fifth": PRICES.where(ROWS < 550, OTHER_PRICES * PRICES.iloc[550] / OTHER_PRICES.iloc[550]),
}


def send_prices(service, write_path, prices, **options):
    rows = prices.round(2)
    if "wide" in write_path:
        rows = rows.set_axis(["AAA"], axis="columns").assign(BBB=OTHER_PRICES["close"])
    if "push" in write_path:
        return service.push_rows("desk", rows, correction=True, **options)
    return service.upload_dataset("desk", rows, **options)


@pytest.mark.parametrize("write_path", ["upload", "wide push"])
def test_only_a_large_overwrite_needs_confirmation(service, write_path):
    assert_success(send_prices(service, write_path, PRICES))
    for name, prices in (ROUTINE_WRITES | LARGE_WRITES).items():
        response = send_prices(service, write_path, prices)
        if name in LARGE_WRITES:
            assert (response.status_code, "confirm" in response.json()["remedies"]) == (409, True), name
            response = send_prices(service, write_path, prices, confirm=True)
        result = assert_success(response)
        assert result["corrected"] and not result["held_back"], name
        assert_success(service.admin.post("/v1/admin/datasets/desk/revert", json={"revision": 1}))


def test_large_overwrite_of_one_series_rejects_only_that_series(service):
    assert_success(send_prices(service, "wide upload", PRICES[:-1]))
    result = assert_success(send_prices(service, "wide upload", LARGE_WRITES["every tenth value"]))
    assert (list(result["held_back"]), result["added"], result["corrected"]) == (["AAA"], 1, 0)


def test_dividend_that_rounding_hides_in_the_earliest_prices_needs_no_confirmation(service):
    prices = PRICES * np.geomspace(0.004, 1, len(PRICES))[:, None]
    for scale in (1, np.where(ROWS < 680, 0.993, 1)):
        assert_success(send_prices(service, "upload", prices * scale))


@pytest.mark.parametrize("write_path", ["upload", "push"])
def test_similar_rate_is_not_a_rescaling(service, write_path):
    discount_rate = (PRICES / 25).set_axis(["rate"], axis="columns")
    assert_success(send_prices(service, "upload", discount_rate))
    response = send_prices(service, write_path, discount_rate * (1 + discount_rate / 150))
    assert (response.status_code, "confirm" in response.json()["remedies"]) == (409, True)


def test_revision_of_a_monthly_statistic_needs_no_confirmation(service):
    random = np.random.default_rng(0)
    growth = random.normal(0.001, 0.005, 300)
    dates = pd.date_range("2000-01-31", periods=300, freq="ME", name="date")
    for revision in (0, np.where(np.arange(300) >= 240, random.normal(0, 0.0015, 300), 0)):
        frame = pd.DataFrame({"INDEX": 100 * np.exp(np.cumsum(growth + revision))}, dates).round(3)
        result = assert_success(service.upload_dataset("desk", frame))
    assert result["corrected"] > 55


def test_another_spread_needs_confirmation_and_the_right_file_then_leaves_none_of_its_rows(service, data_directory):
    def upload_file(name, **params):
        content = (data_directory / "macro" / f"{name}.csv").read_bytes()
        return service.admin.put("/v1/admin/datasets/desk", content=content, params=params)

    def load_rows():
        with service.database.read() as db:
            return datasets.load_frame(db, "desk", columns)

    columns = assert_success(upload_file("T10Y2Y"))["columns"]
    expected = load_rows()
    for name in ("T10Y3M", "T10Y2Y"):
        assert_reason(upload_file(name), 409, "different_series")
        assert_success(upload_file(name, confirm=True))
    pd.testing.assert_frame_equal(load_rows(), expected)
