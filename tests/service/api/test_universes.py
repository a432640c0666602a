"""The universe routes: screen, breadth history and signals."""

import io

import numpy as np
import pandas as pd
import pytest

import regimes
from regime_service.store import tables
from tests.service.api.problems import assert_problem_fields
from tests.service.harness import FAST_SPEC, ServiceHarness, assert_problem, assert_success, make_price_frame

WIDE = pd.DataFrame(
    {name: make_price_frame("2018-01-02", seed=seed).close for seed, name in enumerate(["A", "B", "=C", "D"])}
)
WIDE.loc[:"2018-09", "B"] = np.nan  # listed late
WIDE.loc["2020-03":"2020-04", "B"] = np.nan  # halted
WIDE.loc["2020-06-10", "A"] *= 100  # a bad tick
WIDE.loc["2020-06-15", "=C"] = np.nan  # its own holiday
WIDE.loc["2020-10":, "D"] = np.nan  # delisted
MODELS = ["a", "b", "c", "d"]


def add_universe(service, prices):
    assert_success(service.upload_dataset("wide", prices))
    assert_success(service.admin.post("/v1/admin/universe", json={"dataset": "wide", "spec": FAST_SPEC}))
    service.run_jobs()
    return service


@pytest.fixture(scope="module")
def historical_service(tmp_path_factory):
    with ServiceHarness(tmp_path_factory.mktemp("home")) as service:
        yield add_universe(service, WIDE)


def get_universe(service, path="", **params):
    return service.reader.get(f"/v1/universes/wide{path}", params=params)


def get_signal_frame(service):
    encoded = assert_success(get_universe(service, "/signals", columns=10_000))
    cells = {
        model: [None if code == "." else encoded["signals"][int(code, 36)] for code in row]
        for model, row in encoded["rows"].items()
    }
    return pd.DataFrame(cells, pd.DatetimeIndex(encoded["dates"]), dtype=object)


def test_screen_counts_a_delisted_stock_as_stale_and_omits_its_signal(historical_service):
    screen, answers = (
        assert_success(get_universe(historical_service)),
        [historical_service.get_json(f"{model}/regime") for model in MODELS],
    )
    assert [screen[name] for name in ("models", "counted", "stale", "unanswered")] == [4, 3, 1, 0]
    signals = [answer["signal"] for answer in answers]
    assert [row["signal"] for row in screen["rows"]] == [*signals[:3], None]
    assert screen["breadth"] == {name: signals[:3].count(name) / 3 for name in ("calm", "stress")}
    assert "2020-09-30" in screen["rows"][3]["detail"]
    with_stale = assert_success(get_universe(historical_service, allow_stale=True))
    assert (with_stale["rows"][3]["signal"], with_stale["breadth"]) == (signals[3], screen["breadth"])
    assert assert_success(historical_service.reader.get("/v1/universes")) == {
        "universes": [{"dataset": "wide", "models": 4, "owners": [], "tags": []}]
    }


def test_screen_sorts_filters_and_escapes_csv_formulas(historical_service):
    rows = assert_success(get_universe(historical_service, sort="-p_stress"))["rows"]
    probabilities = [row["probabilities"]["stress"] for row in rows[:3]]
    assert (probabilities, rows[3]["model"]) == (sorted(probabilities, reverse=True), "d")
    subset = assert_success(get_universe(historical_service, sort="-p_stress", signal=rows[0]["signal"], limit=1))
    assert (subset["rows"], subset["counted"]) == (rows[:1], 3)
    table = pd.read_csv(
        io.StringIO(get_universe(historical_service, format="csv", sort="-p_stress").text), index_col="model"
    )
    assert (table["column"]["c"], table.p_stress.tolist()[:3]) == ("'=C", pytest.approx(probabilities))
    problem = assert_problem_fields(
        get_universe(historical_service, sort="colour"), 422, "invalid_input", "unknown_sort_field"
    )
    assert "p_stress" in problem["fields"]["choices"]
    assert_problem_fields(
        get_universe(historical_service, signal="bull"),
        422,
        "invalid_input",
        "unknown_signal",
        choices=["calm", "stress"],
    )
    assert_problem(get_universe(historical_service, prefix="z"), 404, "unknown_dataset")


def test_history_is_the_walk_forward_signals_without_gaps_and_anomalies(historical_service):
    actual = get_signal_frame(historical_service)
    replays = {
        model: pd.DataFrame(historical_service.get_json(f"{model}/history")["rows"]).set_index("date").signal
        for model in MODELS
    }
    expected = pd.DataFrame(replays).sort_index().astype(object)
    expected.loc["2020-06-15", "c"] = expected.loc["2020-06-12", "c"]
    expected.loc["2020-06-10", "a"] = None
    assert actual.fillna("").to_numpy().tolist() == expected.fillna("").to_numpy().tolist()

    history, changes = assert_success(get_universe(historical_service, "/history", changes=10_000)), []
    for row, (day, signals) in zip(history["rows"], expected.iterrows(), strict=True):
        started_count = sum(replay.index[0] <= day for replay in replays.values())
        shares = {name: (signals == name).sum() / signals.count() for name in ("calm", "stress")}
        assert row == {
            "date": day,
            "counted": signals.count(),
            "stale": started_count - signals.count(),
            "breadth": shares,
        }
    for model, signals in expected.items():
        pairs = zip(signals.dropna()[1:].items(), signals.dropna(), strict=False)
        changes += [
            {"date": day, "model": model, "signal": signal, "previous": previous}
            for (day, signal), previous in pairs
            if signal != previous
        ]
    assert history["changes"] == sorted(changes, key=lambda change: (change["date"], change["model"]), reverse=True)
    assert history["rows"][-1]["breadth"] == assert_success(get_universe(historical_service))["breadth"]

    subset = assert_success(get_universe(historical_service, "/signals", columns=3, start="2020-01-01"))
    assert (subset["dates"][0], len(subset["dates"]), subset["dates"][-1]) == ("2020-01-02", 3, "2020-12-31")
    assert assert_success(get_universe(historical_service, "/signals", start="2030-01-01"))["dates"] == []
    assert assert_success(get_universe(historical_service, "/history", start="2030-01-01"))["rows"] == []


def test_breadth_matches_the_library(historical_service):
    actual = regimes.universe(WIDE.assign(young=WIDE.A[-30:]), regimes.Recipe(**FAST_SPEC))
    served = pd.read_csv(io.StringIO(get_universe(historical_service, "/history", format="csv").text), index_col="date")
    np.testing.assert_allclose(actual.breadth, served[actual.breadth.columns])
    assert actual.screen.stale.tolist() == [False, False, False, True]
    assert actual.left_out["young"].code == "too_short_for_walk_forward"


def test_missing_daily_signals_are_backfilled_on_request(historical_service):
    before = get_signal_frame(historical_service)
    with historical_service.database.write() as tx:
        tx.db.execute(tables.models.update().values(signals=None))
    historical_service.restart()
    pd.testing.assert_frame_equal(get_signal_frame(historical_service), before)


def test_new_bars_extend_the_history_and_an_overdue_model_becomes_stale(service):
    prices = WIDE[["A", "=C"]]
    service.set_time("2020-12-21 23:00")
    add_universe(service, prices[:"2020-12-21"])
    before, signals = get_signal_frame(service), []
    for day in ("2020-12-22", "2020-12-23", "2020-12-24", "2020-12-28"):
        service.set_time(f"{day} 23:00")
        assert_success(service.push_rows("wide", prices.loc[day:day, ["A"] if day == "2020-12-28" else ["A", "=C"]]))
        signals.append(service.get_json("a/regime")["signal"])
    assert assert_success(get_universe(service))["counted"] == 2
    service.set_time("2020-12-29 12:00")
    after = get_signal_frame(service)
    pd.testing.assert_frame_equal(after[: len(before)], before)
    assert (after.a[len(before) :].tolist(), after.c.iloc[-1]) == (signals, None)
    assert [row["status"] for row in assert_success(get_universe(service))["rows"]] == ["ok", "stale"]
    service.set_time("2021-01-29 12:00")
    assert (assert_success(get_universe(service))["breadth"], assert_success(get_universe(service))["stale"]) == ({}, 2)
