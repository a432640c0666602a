"""Panels as served models."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import regimes
from regime_service.store import tables
from tests.service.harness import (
    assert_problem,
    assert_reason,
    assert_success,
    cache_database_setup,
    get_note_codes,
    make_price_frame,
)
from tests.service.macro_data import CODES, format_fred_md, make_macro_frame

SPEC = {"series": {name: {"source": "dataset:md"} for name in CODES}, "by": "cluster", "states": 2}
SETTINGS = {
    "PAYEMS": ("log_return", 8),
    "INDPRO": ("log_return", 14),
    "CMRMTSPLx": ("log_return", 43),
    "UNRATE": ("change", 8),
    "CPIAUCSL": ("log_return_change", 14),
    "S&P: indust": ("log_return", 23),
}


def upload_vintage(service, frame):
    return assert_success(service.admin.put("/v1/admin/datasets/md", content=format_fred_md(frame)))


def declare_panel(service, name="macro", **fields):
    return service.admin.put(f"/v1/admin/models/{name}", json=SPEC | fields)


def build_panel(frame):
    frame = frame.set_axis(frame.index + pd.offsets.MonthEnd())
    frame.loc[frame.index[-1], "CMRMTSPLx"] = np.nan
    return regimes.Panel({name: regimes.Input(frame[name], *settings) for name, settings in SETTINGS.items()})


@cache_database_setup
def store_panel(service):
    service.set_time("2020-11-05 12:00")
    upload_vintage(service, make_macro_frame("2020-09"))
    job = service.finish_job(assert_success(declare_panel(service))["job"])
    assert job["promoted"], job


@pytest.fixture(autouse=True)
def stored_panel(service):
    store_panel(service)


def assert_history_matches_library(service, frame):
    expected = regimes.compute_history(build_panel(frame), by="cluster", states=2)
    history, answer = service.get_json("macro/history"), service.get_json("macro/regime")
    assert [row["date"] for row in history["rows"]] == list(expected.index.strftime("%F"))
    assert [row["p_cluster_2"] for row in history["rows"]] == pytest.approx(list(expected["p_cluster_2"]))
    assert answer["as_of"] == history["rows"][-1]["date"] and "revised_values" in get_note_codes(history)


def test_fred_md_is_served_with_its_codes_and_default_lags(service):
    answer = service.get_json("macro/regime")
    assert {name: (status["transform"], status["lag"]) for name, status in answer["inputs"].items()} == SETTINGS
    assert (answer["status"], answer["as_of"], answer["next_volatility"]) == ("ok", "2020-11-02", None)
    assert_history_matches_library(service, make_macro_frame("2020-09"))
    state = service.get_json("macro")
    assert (state["spec"]["prices"], state["pending"]) == (None, None)
    assert_success(service.admin.put("/v1/admin/models/copy", json=state["spec"]))


def test_every_read_succeeds_or_says_that_it_needs_a_price(service):
    assert_success(service.upload_dataset("spx", make_price_frame(end="2020-10-30")))
    reads = ["viterbi", "transitions", "states", "forecast?horizon=12", "versions", "versions/1", "similar-periods"]
    reads += [f"history?view={view}" for view in ("filtered", "smoothed", "published")]
    reads += ["regime?as_of=2019-06-15", "forecast?as_of=2019-06-15", "moments?source=dataset:spx", "monitoring"]
    for path in [*(f"/v1/models/macro/{read}" for read in reads), "/v1/models", "/metrics"]:
        response = service.reader.get(path)
        assert response.status_code == 200, (path, response.text)
    assert_success(service.reader.post("/v1/models/macro/backtest", json={"weights": [1, 0], "source": "dataset:spx"}))
    bodies = {
        "what-if": {"returns": [0.01]},
        "score": [{"date": "2020-12-01", "close": 1}],
        "backtest": {"weights": [1, 0]},
    }
    for path, body in bodies.items():
        assert_problem(
            service.reader.post(f"/v1/models/macro/{path}", json=body),
            422,
            "kind_not_covered" if path == "backtest" else "invalid_input",
        )
    assert_reason(service.get_response("macro/evaluation"), 422, "invalid_input", "price_required")
    response = service.reader.post("/v1/comparisons", json={"models": ["macro", "macro@1"]})
    assert_reason(response, 422, "invalid_input", "price_required")
    assert service.reader.get("/v1/universes/md").status_code == 404
    assert "cluster_2" in service.get_response("macro/evaluation", format="html").text
    for path in ("covariance", "uncertainty", "evaluation?view=published"):
        assert 400 <= service.reader.get(f"/v1/models/macro/{path}").status_code < 500, path


def test_monthly_model_is_fresh_between_releases_and_stale_when_its_feed_stops(service):
    service.set_time("2020-12-10 12:00")
    assert service.get_json("macro/regime")["status"] == "ok"
    assert service.get_json("macro/regime", as_of="2020-12-05")["as_of"] == "2020-11-02"
    service.set_time("2020-12-20 12:00")
    assert_reason(service.get_response("macro/regime"), 503, "stale", "prices_overdue", source="dataset:md")


def test_early_series_of_fred_md_waits_for_the_file(service):
    service.finish_job(
        assert_success(declare_panel(service, "jobs", series={"PAYEMS": {"source": "dataset:md"}}))["job"]
    )
    service.set_time("2020-12-10 12:00")
    for query in ({}, {"as_of": "2020-12-10"}):
        answer = service.get_json("jobs/regime", **query)
        assert (answer["as_of"], answer["status"]) == ("2020-10-12", "ok")


def test_stored_month_is_published_when_its_lag_has_elapsed(service):
    service.set_time("2020-11-20 12:00")
    upload_vintage(service, make_macro_frame("2020-10"))
    answer = service.get_json("macro/regime")
    assert (answer["as_of"], answer["next_as_of"]) == ("2020-11-02", "2020-12-02")
    service.set_time("2020-12-02 00:01")
    answer = service.get_json("macro/regime")
    assert (answer["as_of"], answer["next_as_of"], answer["status"]) == ("2020-12-02", None, "ok")
    assert_history_matches_library(service, make_macro_frame("2020-10"))


def test_next_vintage_revises_the_history_and_keeps_what_was_published(service):
    published, revised = service.get_json("macro/regime"), make_macro_frame("2020-10")
    revised["INDPRO"] *= 0.9  # a new base year
    revised.loc["2019-12":, "PAYEMS"] *= 0.995
    revised.loc["2020-09":, "PAYEMS"] *= 0.99
    service.set_time("2020-12-04 12:00")
    assert upload_vintage(service, revised)["held_back"] == {}
    service.run_jobs()
    assert_history_matches_library(service, revised)
    assert (
        service.get_json("macro/regime", as_of="2020-11-02", revision=1)["probabilities"] == published["probabilities"]
    )
    assert service.get_json("macro/regime", as_of="2020-11-02")["uses_future_data"]


def test_one_series_that_stops_degrades_the_model(service):
    assert_success(
        service.upload_dataset(
            "claims", make_macro_frame("2020-06")[["INDPRO"]].pow(2).add(np.sin(np.arange(150))[:, None] * 20)
        )
    )
    series = SPEC["series"] | {"claims": {"source": "dataset:claims"}}
    assert service.finish_job(assert_success(declare_panel(service, "late", series=series))["job"])["promoted"]
    answer = service.get_json("late/regime")
    assert (answer["status"], [name for name, status in answer["inputs"].items() if status["late"]]) == (
        "degraded",
        ["claims"],
    )


@pytest.mark.parametrize(("ended_count", "expected_status"), [(1, "ok"), (2, "degraded")])
def test_few_columns_of_fred_md_may_end_early(service, ended_count, expected_status):
    frame = make_macro_frame("2020-09")
    noise = np.random.default_rng(0).normal(0, 0.001, (len(frame), 20))
    wide = pd.DataFrame(frame[["PAYEMS"]].to_numpy() * np.exp(noise.cumsum(axis=0)), frame.index).add_prefix("x")
    wide.iloc[-6:, -ended_count:] = np.nan
    header, rows = wide.to_csv(index_label="sasdate", date_format="%m/%d/%Y").split("\n", 1)
    assert_success(service.admin.put("/v1/admin/datasets/wide", content=f"{header}\nTransform:{',5' * 20}\n{rows}"))
    series = {name: {"source": "dataset:wide"} for name in wide}
    service.finish_job(assert_success(declare_panel(service, "wide", series=series, by="cycle"))["job"])
    answer = service.get_json("wide/regime")
    assert (answer["status"], answer["inputs"]["x19"]["used"]) == (expected_status, None)
    (published,) = service.get_json("wide/history", view="published")["rows"]
    assert published["stress_within_12_months"] == answer["stress_within_12_months"] > 0


def test_moments_cover_every_selected_asset(service):
    prices = pd.DataFrame({f"A{seed}": make_price_frame(end="2020-10-30", seed=seed)["close"] for seed in range(3)})
    assert_success(service.upload_dataset("assets", prices))
    history = regimes.compute_history(build_panel(make_macro_frame("2020-09")), by="cluster", states=2)
    expected = regimes.moments_after(history, prices)["mean"]
    for query, names in ({}, list(prices)), ({"assets": "A2,A0"}, ["A2", "A0"]), ({"column": "A1"}, ["A1"]):
        result = service.get_json("macro/moments", source="dataset:assets", **query)
        assert list(result["by_series"]) == names
        assert (result["series"], result["by_regime"]) == (names[0], result["by_series"][names[0]])
        for name, by_regime in result["by_series"].items():
            assert [moments["mean"] for moments in by_regime.values()] == pytest.approx(list(expected[name]))


def test_fit_from_the_library_is_registered(service):
    fit = regimes.fit(build_panel(make_macro_frame("2020-09")), by="cluster", states=2)
    body = {"fit": fit.model_dump(mode="json"), "spec": {"prices": "dataset:md"}}
    assert service.finish_job(assert_success(service.admin.post("/v1/admin/models/mine/versions", json=body))["job"])[
        "promoted"
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"by": "volatility"},
        {"series": None, "prices": "dataset:md"},
        {"series": {}},
        {"prices": "dataset:other"},
        {"series": {"absent": {"source": "dataset:md"}}},
        {"series": {f"s{index}": {"source": "dataset:md"} for index in range(201)}},
        {"drivers": ["absent"]},
    ],
)
def test_invalid_spec_is_rejected(service, fields):
    assert declare_panel(service, "bad", **fields).status_code == 422


def test_retrain_is_compared_and_promoted_and_a_new_regime_is_an_event(service):
    service.set_time("2020-12-04 12:00")
    frame = make_macro_frame("2020-10")
    frame.loc["2020-10", ["PAYEMS", "INDPRO", "S&P: indust"]] *= 0.988
    assert "stale_dataset" not in get_note_codes(upload_vintage(service, frame))
    with service.database.read() as db:
        assert "regime_change" in db.scalars(sa.select(tables.events.c.type)).all()
    assert service.retrain_model("macro")["promoted"]
