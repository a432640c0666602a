"""Models by trend and by level, and the default models, through the service."""

import numpy as np
import pandas as pd
import pytest

from regime_service.registry.bootstrap import LIVE_SPECS, SAMPLE_SPECS, add_default_models
from regime_service.sources.table import SourceTable
from tests.fakes import simulate_spx_data
from tests.service.harness import (
    assert_problem,
    assert_reason,
    assert_success,
    frame_to_rows,
    make_price_frame,
)
from tests.service.jobs.test_refresh import fake_providers, get_date_and_status, run_scheduled_refresh  # noqa: F401

PRICES = make_price_frame("2019-01-02", "2020-12-31")
# Low in odd quarters and high in even ones, on either side of zero.
SPREAD = (0.4 - 0.8 * (PRICES.index.quarter % 2) + np.random.default_rng(0).normal(0, 0.1, len(PRICES))).to_numpy()
SPREAD = pd.DataFrame({"spread": SPREAD.round(2)}, PRICES.index)
NOW = "2020-12-30 23:00"


@pytest.mark.parametrize(
    ("rows", "spec", "states", "worst"),
    [
        (PRICES, {"by": "trend"}, ["bear", "bull"], "bear"),
        (SPREAD, {"by": "level", "names": ["Easy money", "tight"]}, ["Easy money", "tight"], "tight"),
    ],
    ids=["trend", "level"],
)
def test_every_read_succeeds_or_reports_why_it_is_unsupported(service, rows, spec, states, worst):
    service.set_time(NOW)
    service.add_model("m", rows[:-1], **spec)
    service.set_time("2020-12-31 23:00")
    assert_success(service.push_rows("m", rows[-1:]))
    answer, last_row = service.get_json("m/regime"), service.get_json("m/history", view="filtered")["rows"][-1]
    assert (answer["status"], answer["by"], answer["worst"], answer["as_of"]) == ("ok", spec["by"], worst, "2020-12-31")
    assert answer["probabilities"] == pytest.approx({state: last_row[f"p_{state}"] for state in states}, abs=1e-6)
    assert last_row["close"] == rows.iloc[-1, 0]
    assert [state["name"] for state in service.get_json("m/states")["states"]] == states
    for view in ("history", "viterbi", "transitions", "forecast", "versions", "timeline"):
        service.get_json(f"m/{view}")
    assert bool(service.get_json("m/evaluation")["strategies"]) == (spec["by"] == "trend")
    assert_problem(service.get_response("m/uncertainty"), 422, "kind_not_covered")
    assert "gaussian_hmm" in service.get_response("m/uncertainty").json()["detail"]
    assert assert_success(service.reader.get("/v1/universes/m"))["rows"][0]["by"] == spec["by"]
    level = float(answer["signal"] == worst)
    assert f'regimes_signal_level{{model="m"}} {level}' in service.admin.get("/metrics").text
    scored = rows[-30:].set_axis(["close", *rows.columns[1:]], axis=1)
    assert_success(service.reader.post("/v1/models/m/score", json={"rows": frame_to_rows(scored)}))
    assert_success(service.reader.post("/v1/models/m/what-if", json={"returns": [0.01]}))
    response = service.reader.post("/v1/models/m/backtest", json={"weights": [0, 1]})
    assert response.is_success if spec["by"] == "trend" else response.json()["reason"] == "backtest_needs_prices"


def test_spread_may_be_zero_or_repeat_but_not_change_units(service):
    service.set_time("2020-12-24 23:00")
    service.add_model("m", SPREAD[:"2020-12-24"].set_axis(["close"], axis=1), by="level")
    service.set_time("2020-12-31 23:00")
    for day, value in zip(PRICES.index[-4:-1], (0.0, 0.0, -0.5), strict=True):
        assert not assert_success(service.push_rows("m", pd.DataFrame({"close": [value]}, [day])))["doubts"]
    assert get_date_and_status(service, "m") == ("2020-12-30", "ok")
    response = service.push_rows("m", pd.DataFrame({"close": [-50.0]}, PRICES.index[-1:]))
    assert_reason(response, 422, "suspect_data", "anomalous_value", anomaly_codes=["jump"])
    assert get_date_and_status(service, "m") == ("2020-12-30", "stale")


@pytest.mark.parametrize(
    ("spec", "reason"),
    [({"prices": "h15:ted"}, "rate_as_price"), ({"prices": "fred:UNRATE", "by": "level"}, "unknown_publication_lag")],
)
def test_provider_rate_needs_by_level_and_a_known_lag(service, spec, reason):
    assert_reason(service.admin.put("/v1/admin/models/m", json=spec), 422, "invalid_request", reason)


def test_lagged_series_is_answered_on_its_publication_date(service, fake_providers):  # noqa: F811
    index, fund, rates = simulate_spx_data("2018-01-01")
    fake_providers.add_spx(index, fund, rates)
    run_scheduled_refresh(service, "2019-10-07 21:00")
    assert service.declare_model("curve", **LIVE_SPECS["curve"], starts=2)["promoted"]
    # Columbus Day, the 14th, is a federal holiday.
    for day, bar, dated in [(8, 8, 4), (9, 9, 7), (10, 10, 8), (11, 11, 9), (14, 11, 9), (15, 15, 10), (16, 16, 11)]:
        run_scheduled_refresh(service, f"2019-10-{day} 21:00")
        answer, used = service.get_json("curve/regime"), f"2019-10-{dated:02}"
        assert (answer["as_of"], answer["status"], answer["cause"]) == (f"2019-10-{bar:02}", "ok", "market")
        assert (answer["inputs"]["prices"]["used"], answer["inputs"]["prices"]["lag"]) == (used, 2)
        value = pytest.approx(rates["DGS10"][used] - rates["DGS2"][used])
        assert answer["values"]["close"] == service.get_json("curve/history")["rows"][-1]["close"] == value
    assert {row["revision"] for row in service.get_json("curve/history", view="published")["rows"]} == {1}
    fake_providers.h15.fail(503)
    for day, status in ((17, "ok"), (19, "stale")):
        run_scheduled_refresh(service, f"2019-10-{day} 21:00")
        assert get_date_and_status(service, "curve") == ("2019-10-16", status)


def test_default_models_all_get_an_answer(service, fake_providers, monkeypatch):  # noqa: F811
    monkeypatch.setattr("regime_service.registry.bootstrap.load_sample_bars", lambda: SourceTable(PRICES))
    fake_providers.add_spx(*simulate_spx_data("2018-09-01"))
    service.set_time("2020-01-02 23:00")
    add_default_models(service.database, live=True)
    service.run_jobs()
    statuses = {model["name"]: model["status"] for model in assert_success(service.reader.get("/v1/models"))["models"]}
    assert statuses == dict.fromkeys(SAMPLE_SPECS, "historical") | dict.fromkeys(LIVE_SPECS, "ok")
    assert {"sample-hmm", "spx-hmm", "spx-gmm", "spx-trend", "funding", "credit", "curve"} < statuses.keys()
    assert list(service.get_json("stock-bond/regime")["probabilities"]) == ["negative", "neutral", "positive"]
