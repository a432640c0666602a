"""Invariants under random operations, checked over HTTP against the library run from scratch."""

from datetime import date
from random import Random

import pandas as pd
import pytest
from hypothesis import settings

from regime_service.predictions.inputs import build_input
from regime_service.store.versions import Version
from regimes.data import Market
from regimes.evaluation import get_fit_chain, refits, walk_forward
from regimes.filtering import follow
from tests.service.harness import (
    assert_success,
    make_price_frame,
    make_spread_frame,
)

MODEL_TYPES = ["gaussian_hmm", "gaussian_mixture", "student_hmm", "jump"]
# Prices and an input in one table. The days that follow FIRST cross Veterans Day and two refits.
TABLE = make_price_frame("2018-06-01", "2020-02-28", seed=4)
TABLE = TABLE.assign(spread=make_spread_frame(TABLE.index)["spread"] + 5)
FIRST = "2019-10-25"
ROUNDS = max(settings.default.max_examples // 100, 1)


class SimulatedClient:
    """Sends data to a service, and tracks what the service must have stored."""

    def __init__(self, service, random, *, shared, **spec):
        self.service, self.random, self.expected, self.refits = service, random, TABLE[:FIRST].copy(), []
        self.columns = {"desk": list(TABLE)} if shared else {"desk": ["close", "high", "low"], "rates": ["spread"]}
        self.scale, self.today = 1.0, pd.Timestamp(FIRST)
        service.set_time(self.today + pd.Timedelta(hours=22))
        self.upload_table(self.expected)
        source = {"source": "dataset:desk" if shared else "dataset:rates", "column": "spread"}
        inputs = {"term_10y2y": {**source, **spec.pop("input", {})}}
        job = service.declare_model("desk", inputs=inputs, states=2, starts=2, refit="half_yearly", **spec)
        assert_success(service.promote_version("desk", job["version"]))

    def upload_table(self, table):
        for name, columns in self.columns.items():
            assert_success(self.service.upload_dataset(name, table[columns].dropna(how="all"), confirm=True))
        self.expected = table

    def push_rows(self, rows, **flags):
        for name, columns in self.random.sample(sorted(self.columns.items()), len(self.columns)):
            if len(part := rows.filter(columns).dropna(how="all").dropna(axis="columns")):
                assert_success(self.service.push_rows(name, part, **flags))
        self.expected = rows.combine_first(self.expected)[list(TABLE)]

    def get_source_rows(self):
        return TABLE[: self.today] * [self.scale, self.scale, self.scale, 1]

    def advance_days(self):
        """Advance the clock, and push all new rows, only some of their columns, or only the last row."""
        new_days = TABLE.index[TABLE.index > self.today][: self.random.choice([1, 1, 2, 9])]
        self.today = new_days[-1] if len(new_days) else self.today
        self.service.set_time(self.today + pd.Timedelta(hours=22))
        columns = self.random.choice([list(TABLE), list(TABLE), ["close"], ["close", "high", "low"], ["spread"]])
        self.push_rows(self.get_source_rows().loc[new_days[self.random.choice([0, 0, -1]) :], columns])

    def backfill_values(self):
        missing = self.get_source_rows().mask(self.expected.reindex(self.get_source_rows().index).notna())
        for column in self.random.sample(list(TABLE), 3):
            self.push_rows(missing[[column]].dropna())

    def correct_value(self):
        column = self.random.choice(["close", "spread"])
        known = self.expected[[column]].dropna()
        self.push_rows(known.iloc[[-self.random.choice([1, 2, 5, 150])]] * 1.004, correction=True)

    def adjust_for_dividend(self):
        self.scale *= 0.99
        self.upload_table(self.expected * [0.99, 0.99, 0.99, 1])

    def withdraw_row(self):
        self.upload_table(self.expected.drop(self.expected.index[-self.random.choice([1, 3])]))

    def retrain_model(self):
        self.service.retrain_model("desk")

    def promote_random_version(self):
        listed = self.service.get_json("desk/versions")["versions"]
        assert_success(self.service.promote_version("desk", self.random.choice(listed)["version"]))

    def get_published_rows(self):
        rows = self.service.get_json("desk/history", view="published")["rows"]
        return {(row["date"], row["revision"]): row for row in rows}

    def assert_matches_library(self):
        answer = self.service.get_json("desk/regime", allow_stale=True)
        version = Version.model_validate(self.service.get_json(f"desk/versions/{answer['version']}"))
        rates = build_input("term_10y2y", self.expected["spread"].dropna(), version.spec.inputs["term_10y2y"])
        market = Market(self.expected[["close", "high", "low"]].dropna(subset="close"), {"term_10y2y": rates})
        last = market.prices.index[-1].date()
        self.refits = refits(market, version.recipe, self.refits)
        last_fit = version.model_copy(update={"trained_through": min(version.trained_through, last)})
        expected = follow(get_fit_chain(self.refits, last_fit), market).latest
        assert date.fromisoformat(answer["as_of"]) == last
        assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=2e-6)
        assert answer["next_volatility"] == pytest.approx(expected.next_volatility, rel=2e-6)
        assert (answer["signal"], answer["signal_since"]) == (expected.signal, str(expected.signal_since))
        served = [row["p_stress"] for row in self.service.get_json("desk/history")["rows"]]
        assert served == pytest.approx(walk_forward(self.refits, market)["p_stress"].tolist(), abs=1e-6)


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
@pytest.mark.long
def test_answer_equals_a_fresh_computation_after_any_operations(service, seed):
    random = Random(seed)
    client = SimulatedClient(service, random, shared=seed % 2 == 0, kind=MODEL_TYPES[(seed // 2 + 2 * seed) % 4])
    operations = [
        client.backfill_values,
        client.correct_value,
        client.adjust_for_dividend,
        client.withdraw_row,
        client.retrain_model,
        client.promote_random_version,
        service.restart,
    ]
    steps = [*operations, *operations[:2], *random.choices(operations, k=3), *[client.advance_days] * 16]
    for step in random.sample(steps, len(steps)):
        logged = client.get_published_rows()
        step()
        service.run_jobs()
        client.assert_matches_library()
        assert logged.items() <= client.get_published_rows().items(), step.__name__


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(
    ("kind", "transform"), list(zip(MODEL_TYPES, ["change", "log_return", "smoothed_range", "change"], strict=True))
)
@pytest.mark.long
def test_changing_later_data_never_alters_an_earlier_answer(service, kind, transform, seed):
    random = Random(f"{kind}{seed}")
    client = SimulatedClient(service, random, shared=False, kind=kind, input={"transform": transform})
    days = TABLE["2019-10-28":"2019-11-08"].index
    for day in days:
        service.set_time(day + pd.Timedelta(hours=22))
        client.push_rows(TABLE.loc[[day]])
    cutoff = random.choice(days[2:-2])

    def get_earlier_results():
        queries = [{"as_of": f"{day:%Y-%m-%d}"} for day in (pd.Timestamp("2019-08-15"), days[0], cutoff)]
        answers = [
            service.get_json("desk/regime", **query) for query in (*queries, {"known_at": f"{cutoff:%Y-%m-%d}T23:00Z"})
        ]
        return answers, service.get_json("desk/history", end=f"{cutoff:%Y-%m-%d}")["rows"]

    expected_results, later = get_earlier_results(), client.expected.index > cutoff
    shocked = client.expected.mul([random.uniform(0.8, 1.2) if is_later else 1 for is_later in later], axis="index")
    for change in (
        lambda: client.upload_table(shocked),
        client.retrain_model,
        lambda: client.upload_table(shocked[: days[-2]]),
    ):
        change()
        service.run_jobs()
        assert get_earlier_results() == expected_results
    # The cutoff day is served again, which adds a revision to the log.
    logged = client.get_published_rows()
    client.upload_table(shocked[:cutoff])
    service.run_jobs()
    assert logged.items() < client.get_published_rows().items() and get_earlier_results()[1] == expected_results[1]
