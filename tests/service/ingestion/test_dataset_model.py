"""Random writes, decisions and reverts, checked against an independent model of the dataset in plain dicts."""

from copy import deepcopy
from dataclasses import dataclass, field
from random import Random

import pandas as pd
import pytest
from hypothesis import settings

from regime_service.store import datasets
from regime_service.store.series import get_series_columns, get_verdicts
from tests.service.harness import assert_success, make_price_frame

TRUE_PRICES = pd.DataFrame(
    {name: make_price_frame("2020-01-02", "2020-12-31", seed)["close"] for seed, name in enumerate("ABC")}
)
DAYS = list(TRUE_PRICES.index.date)
PATH = "/v1/admin/datasets/wide"
ROUNDS = max(settings.default.max_examples // 100, 1)


@dataclass
class DatasetModel:
    """The expected state, by (series, date). The vendor's prices belong to it, so that a revert restores them too."""

    vendor_prices: dict = field(default_factory=dict)
    confirmed: set = field(default_factory=set)
    missing: set = field(default_factory=set)
    splits: dict = field(default_factory=dict)

    def get_values(self):
        return {key: value for key, value in self.vendor_prices.items() if key not in self.missing}

    def list_series(self):
        return sorted({series for series, _ in self.vendor_prices})

    def list_days(self):
        return sorted({day for _, day in self.vendor_prices})


class RandomOperator:
    """Applies each operation to the service and to the model."""

    def __init__(self, service, random):
        self.service, self.random, self.revisions = service, random, []
        self.model = DatasetModel(
            {(name, day): TRUE_PRICES[name].iloc[row] for name in "AB" for row, day in enumerate(DAYS[:100])}
        )
        service.set_time("2020-12-31 23:00")
        self.check_write(self.send_file())

    def build_frame(self):
        frame = pd.Series(self.model.vendor_prices).unstack(0)
        return frame.set_axis(pd.DatetimeIndex(frame.index, name="date"))

    def send_file(self):
        return self.service.upload_dataset("wide", self.build_frame())

    def send_prices(self):
        """Send all of the vendor's prices, including those that were settled as missing."""
        if self.random.random() < 0.5:
            return self.send_file()
        return self.service.push_rows("wide", self.build_frame(), correction=True)

    def select_key(self):
        """Prefer a value that already has a decision."""
        decided = sorted(self.model.confirmed | self.model.missing)
        if decided and self.random.random() < 0.6:
            return self.random.choice(decided)
        return self.random.choice(self.model.list_series()), self.random.choice(DAYS[5:95:6])

    def settle_value(self, key, verdict, **fields):
        body = {"column": key[0], "date": str(key[1]), "verdict": verdict, **fields}
        return self.service.admin.post(f"{PATH}/settle", json=body)

    def append_day(self):
        prices, row = self.model.vendor_prices, len(self.model.list_days())
        for name in self.model.list_series():
            prices[name, DAYS[row]] = (
                prices[name, DAYS[row - 1]] * TRUE_PRICES[name].iloc[row] / TRUE_PRICES[name].iloc[row - 1]
            )
        return self.send_prices()

    def add_series(self):
        if "C" not in self.model.list_series():
            self.model.vendor_prices |= {("C", day): TRUE_PRICES["C"][str(day)] for day in self.model.list_days()}
        return self.send_prices()

    def correct_value(self):
        key = self.select_key()
        self.model.vendor_prices[key] *= self.random.choice([0.997, 1.003])
        self.model.confirmed.discard(key)
        self.model.missing.discard(key)
        return self.send_prices()

    def rescale_history(self):
        series, scale = self.random.choice(self.model.list_series()), self.random.choice([0.98, 0.5, 10])
        self.model.vendor_prices |= {
            key: value * scale for key, value in self.model.vendor_prices.items() if key[0] == series
        }
        return self.send_prices()

    def settle_as_real(self):
        self.model.confirmed.add(key := self.select_key())
        self.model.missing.discard(key)
        return self.settle_value(key, "real")

    def settle_as_missing(self):
        self.model.missing.add(key := self.select_key())
        self.model.confirmed.discard(key)
        return self.settle_value(key, "missing")

    def settle_as_split(self):
        """Send a new day on which one series has split, and settle it."""
        prices, row, series = self.model.vendor_prices, len(self.model.list_days()), self.random.choice("AB")
        for name in self.model.list_series():
            prices[name, DAYS[row]] = prices[name, DAYS[row - 1]] * (1.002 / 4 if name == series else 1.002)
        self.check_write(self.send_file())
        self.model.splits[series, DAYS[row]] = 4
        return self.settle_value((series, DAYS[row]), "split", ratio=4)

    def revert_dataset(self):
        index = self.random.randrange(len(self.revisions))
        self.model = deepcopy(self.revisions[index])
        return self.service.admin.post(f"{PATH}/revert", json={"revision": index + 1})

    def check_write(self, response):
        result, model = assert_success(response), self.model
        assert not result["held_back"]
        old, new = self.revisions[-1].get_values() if self.revisions else {}, model.get_values()
        if result["changed"]:
            self.revisions.append(deepcopy(model))
        assert (result["revision"], result["columns"]) == (len(self.revisions), model.list_series())
        corrected = [key for key in old.keys() & new.keys() if new[key] != pytest.approx(old[key], rel=1e-13)]
        expected_counts = [
            len({day for _, day in keys}) for keys in (new.keys() - old.keys(), corrected, old.keys() - new.keys())
        ]
        assert [result[name] for name in ("added", "corrected", "removed")] == expected_counts

        with self.service.database.read() as db:
            frame = datasets.load_frame(db, "wide", list(TRUE_PRICES))
            points = datasets.load_points(db, "wide", [get_series_columns(name).verdicts for name in TRUE_PRICES])
        assert list(frame.index.date) == model.list_days()
        assert {(name, day.date()): value for (name, day), value in frame.unstack().dropna().items()} == pytest.approx(
            new, rel=1e-12
        )
        for name in TRUE_PRICES:
            assert get_verdicts(name, points) == (
                sorted(day for series, day in model.confirmed if series == name),
                {day: ratio for (series, day), ratio in model.splits.items() if series == name},
            )


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_dataset_equals_its_model_after_random_writes_decisions_and_reverts(service, seed):
    operator = RandomOperator(service, random := Random(seed))
    operations = [
        operator.append_day,
        operator.add_series,
        operator.correct_value,
        operator.rescale_history,
        operator.settle_as_real,
        operator.settle_as_missing,
        operator.settle_as_split,
        operator.revert_dataset,
    ]
    for operation in random.sample(operations * 3, 3 * len(operations)):
        operator.check_write(operation())
