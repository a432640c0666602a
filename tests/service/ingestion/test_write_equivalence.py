"""Under any sequence of uploads, pushes, decisions, reverts and crashes, no row is lost and no false price is `ok`."""

from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from regime_service import limits
from regime_service.store import datasets
from tests.regimes.bars import make_ohlc_bars, replace_close_with_open
from tests.service.harness import FAST_SPEC, assert_success, get_note_codes, make_price_frame

TRUE_PRICES = pd.DataFrame(
    {name: make_price_frame("2019-01-02", "2020-12-31", seed)["close"] for seed, name in enumerate("AB")}
)
FIRST_INDEX = TRUE_PRICES.index.get_loc("2020-02-03")
ROUNDS = max(settings.default.max_examples // 100, 1)


class SimulatedVendor:
    """A data source that knows the true returns, injects errors, and sends its prices by every write path."""

    def __init__(self, service, random):
        self.service, self.random, self.today = service, random, FIRST_INDEX
        self.prices = TRUE_PRICES.copy()  # with the vendor's splits and dividend adjustments
        self.error_factors = {}  # by ticker: the erroneous factor in today's price
        self.stored = dict.fromkeys(TRUE_PRICES, TRUE_PRICES.index[: FIRST_INDEX + 1])
        service.set_time(TRUE_PRICES.index[FIRST_INDEX] + pd.Timedelta(hours=22))
        assert_success(service.upload_dataset("wide", self.build_file()))
        for name in TRUE_PRICES:
            service.declare_model(name, prices="dataset:wide", column=name, auto_retrain=False, **FAST_SPEC)

    def build_file(self):
        rows = self.prices[: self.today + 1].copy()
        rows.iloc[-1] *= [self.error_factors.get(name, 1) for name in rows]
        return rows

    def send_prices(self):
        rows, write_path = self.build_file(), self.random.choice(["push", "push", "whole", "window", "one ticker"])
        if write_path == "push":
            return self.service.push_rows("wide", rows[-1:], correction=True)
        if write_path == "one ticker":
            return [self.service.upload_dataset("wide", rows[[name]][-40:]) for name in rows]
        return self.service.upload_dataset(
            "wide", rows[-self.random.choice([12, 60]) if write_path == "window" else 0 :]
        )

    def advance_day(self):
        self.today += 1
        self.service.set_time(TRUE_PRICES.index[self.today] + pd.Timedelta(hours=22))
        self.send_prices()

    def send_bad_tick(self):
        self.error_factors = {self.random.choice(list(TRUE_PRICES)): self.random.choice([100, 0.01, 0.1, 0])}
        self.advance_day()
        self.check_invariants()
        self.error_factors = {}
        self.send_prices()

    def send_split(self):
        name, ratio = self.random.choice(list(TRUE_PRICES)), self.random.choice([4, 10, 0.2])
        self.error_factors = {name: 1 / ratio}
        self.advance_day()
        self.check_invariants()
        self.error_factors = {}
        self.prices.iloc[self.today :, TRUE_PRICES.columns.get_loc(name)] /= ratio
        resolution = {
            "date": f"{TRUE_PRICES.index[self.today]:%Y-%m-%d}",
            "column": name,
            "verdict": "split",
            "ratio": ratio,
        }
        assert_success(self.service.admin.post("/v1/admin/datasets/wide/settle", json=resolution))

    def send_dividend(self):
        """Rescale the whole history of one ticker, and send only the last rows."""
        self.prices[self.random.choice(list(TRUE_PRICES))] *= 0.98
        assert_success(self.service.upload_dataset("wide", self.build_file()[-30:]))

    def send_corrupt_file(self):
        rows, name = self.build_file(), self.random.choice(list(TRUE_PRICES))
        unrelated = make_price_frame("2019-01-02", "2020-12-31", 7)["close"]
        corruptions = [rows[-3:], rows[:-20], rows.drop(rows.index[50:90]), rows.assign(**{name: rows[name][:-4]})]
        self.service.upload_dataset("wide", self.random.choice([*corruptions, rows.assign(**{name: unrelated})]))

    def revert_mistake(self):
        """Confirm another series or settle a correct value as missing, and undo that."""
        path, name = "/v1/admin/datasets/wide", self.random.choice(list(TRUE_PRICES))
        revision, rows = assert_success(self.service.admin.get(path))["revision"], self.build_file()
        if self.random.random() < 0.5:
            unrelated = make_price_frame("2019-01-02", "2020-12-31", 7)["close"]
            assert_success(self.service.upload_dataset("wide", rows.assign(**{name: unrelated}), confirm=True))
        else:
            resolution = {
                "date": f"{self.random.choice(rows.index[-5:]):%Y-%m-%d}",
                "column": name,
                "verdict": "missing",
            }
            assert_success(self.service.admin.post(f"{path}/settle", json=resolution))
        assert_success(self.service.admin.post(f"{path}/revert", json={"revision": revision}))

    def crash_before_model_update(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(limits, "WRITE_UPDATE_TIMEOUT_SECONDS", 0)
            self.advance_day()
        self.service.restart()

    def check_invariants(self):
        with self.service.database.read() as db:
            stored_frame = datasets.load_frame(db, "wide", list(TRUE_PRICES))
        for name, true_prices in TRUE_PRICES.items():
            days = stored_frame[name].dropna().index
            assert self.stored[name].isin(days).all()
            self.stored[name], response = days, self.service.get_response(f"{name}/regime")
            if name in self.error_factors:
                assert response.status_code == 503, response.text
                continue
            answer, rows = assert_success(response), self.service.get_json(f"{name}/history", view="filtered")["rows"]
            assert (answer["status"], answer["as_of"]) == ("ok", f"{TRUE_PRICES.index[self.today]:%Y-%m-%d}")
            assert answer["probabilities"]["stress"] == pytest.approx(rows[-1]["p_stress"], abs=2e-6)
            returns = np.diff(np.log([row["close"] for row in rows]))
            np.testing.assert_allclose(returns, np.diff(np.log(true_prices[: self.today + 1])), atol=1e-9)


@pytest.mark.parametrize("seed", range(3 * ROUNDS))
def test_random_writes_lose_no_rows_and_serve_no_false_prices(service, seed):
    random = Random(seed)
    vendor = SimulatedVendor(service, random)
    faults = [
        vendor.send_bad_tick,
        vendor.send_split,
        vendor.send_dividend,
        vendor.send_corrupt_file,
        vendor.revert_mistake,
        vendor.crash_before_model_update,
    ]
    steps = [*faults, *random.choices(faults, k=8), *[vendor.advance_day] * 5]
    for step in random.sample(steps, len(steps)):
        logged = service.get_json("A/history", view="published")["rows"]
        step()
        vendor.check_invariants()
        published = service.get_json("A/history", view="published")["rows"]
        assert all(row in published for row in logged), step.__name__


def test_early_closing_bars_give_the_same_history_by_any_write_path(service):
    bars = replace_close_with_open(make_ohlc_bars(TRUE_PRICES.index[:FIRST_INDEX]))[["close", "high", "low"]]
    service.set_time(TRUE_PRICES.index[FIRST_INDEX] + pd.Timedelta(hours=8))
    for name, rows in {"whole": bars, "incremental": bars[:-6]}.items():
        assert_success(service.upload_dataset(name, rows))
        service.declare_model(name)
    assert_success(service.upload_dataset("incremental", bars[-20:-3]))
    for row in range(-3, 0):
        assert_success(service.push_rows("incremental", bars.iloc[[row]]))
    assert service.get_json("incremental/history")["rows"] == service.get_json("whole/history")["rows"]
    assert get_note_codes(service.get_json("incremental/regime"))[0] == "early_closes"
