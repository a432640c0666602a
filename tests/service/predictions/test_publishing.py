"""Published answers are immutable, and agree with the walk-forward history."""

import pandas as pd
import pytest

from tests.service.harness import (
    assert_problem,
    assert_success,
    cache_database_setup,
    make_price_frame,
    make_spread_frame,
)

PRICES = make_price_frame(end="2021-02-26")
SPREAD = make_spread_frame(PRICES.index)


def push_daily_bars(service, first, last, *, with_spread=False):
    """Push each day's rows after its close, running the jobs they cause and promoting any held candidate."""
    for day in PRICES[first:last].index:
        service.set_time(day + pd.Timedelta(hours=22))
        if with_spread:
            assert_success(service.push_rows("spread", SPREAD.loc[[day]]))
        assert_success(service.push_rows("desk", PRICES.loc[[day]]))
        service.run_jobs()
        if held := service.model_cache.get_model("desk").state.held:
            assert_success(service.promote_version("desk", held.version))


@cache_database_setup
def seed_database(service):
    service.set_time("2020-06-01 22:00")
    service.add_model("desk", PRICES[:"2020-06-01"])
    push_daily_bars(service, "2020-06-02", "2020-06-12")


@pytest.fixture
def seeded_service(service):
    seed_database(service)
    return service


@pytest.mark.long
def test_year_of_live_answers_with_retrains_equals_the_walk_forward_history(service):
    service.set_time("2020-01-02 22:00")
    assert_success(service.upload_dataset("spread", SPREAD[:"2020-01-02"]))
    inputs = {"term_10y2y": {"source": "dataset:spread"}}
    service.add_model("desk", PRICES[:"2020-01-02"], refit="quarterly", inputs=inputs)
    push_daily_bars(service, "2020-01-03", "2021-01-29", with_spread=True)

    live = pd.DataFrame(service.get_json("desk/history", view="published")["rows"]).groupby("date").last()
    service.add_model("refitted", PRICES[:"2021-01-29"], refit="quarterly", inputs=inputs)
    assert (len(live), live["version"].max(), set(live["status"])) == (272, 5, {"ok"})
    for name in ("desk", "refitted"):
        history = pd.DataFrame(service.get_json(f"{name}/history", start="2020-01-02")["rows"]).set_index("date")
        columns = ["regime", "signal", "p_calm", "p_stress", "next_volatility"]
        pd.testing.assert_frame_equal(live[columns], history[columns], atol=1e-10, rtol=0)


@pytest.mark.both_databases
def test_history_omits_rows_whose_refit_is_pending(service):
    service.set_time("2020-12-31 22:00")
    service.add_model("desk", PRICES[:"2020-12-31"])
    before = service.get_json("desk/history")["rows"]
    service.set_time("2021-01-05 22:00")
    assert_success(service.push_rows("desk", PRICES["2021-01-04":"2021-01-05"]))
    assert service.get_json("desk/history")["rows"] == before
    service.run_jobs()
    after = service.get_json("desk/history")["rows"]
    assert (after[:-2], after[-1]["date"]) == (before, "2021-01-05")
    assert service.get_json("desk/versions")["versions"][0]["trained_through"] == "2021-01-04"


@pytest.mark.both_databases
def test_later_data_and_retrains_never_alter_a_published_answer(seeded_service):
    before = seeded_service.get_json("desk/history", view="published")["rows"]
    published = seeded_service.get_json("desk/regime", as_of="2020-06-05")
    push_daily_bars(seeded_service, "2020-06-15", "2020-06-19")
    seeded_service.retrain_model("desk")
    assert seeded_service.get_json("desk/history", view="published")["rows"][: len(before)] == before
    assert (
        seeded_service.get_json("desk/regime", as_of="2020-06-05")
        == published
        == seeded_service.get_json("desk/regime", as_of="2020-06-07")
    )


def test_date_before_the_first_publication_comes_from_the_walk_forward_history(seeded_service):
    answer = seeded_service.get_json("desk/regime", as_of="2020-03-16")
    (row,) = seeded_service.get_json("desk/history", start="2020-03-16", end="2020-03-16")["rows"]
    assert (answer["origin"], answer["version"], answer["signal"]) == ("replay", None, row["signal"])
    assert answer["probabilities"]["stress"] == pytest.approx(row["p_stress"])


def test_earlier_answer_is_valid_for_a_weekend_but_not_for_a_missing_bar(seeded_service):
    seeded_service.set_time("2020-06-19 12:00")
    assert [seeded_service.get_json("desk/regime", as_of=f"2020-06-{day}")["status"] for day in (12, 14)] == [
        "ok",
        "ok",
    ]
    assert_problem(seeded_service.get_response("desk/regime", as_of="2020-06-15"), 503, "stale")
    assert_success(seeded_service.push_rows("desk", PRICES["2020-06-16":"2020-06-18"]))
    assert seeded_service.get_json("desk/regime", as_of="2020-06-15")["status"] == "stale"


@pytest.mark.both_databases
def test_known_at_returns_the_answer_served_at_that_time(seeded_service):
    def get_known_answer(instant):
        answer = seeded_service.get_json("desk/regime", known_at=instant)
        return answer["as_of"], answer["status"]

    assert get_known_answer("2020-06-05T21:59:00Z") == ("2020-06-04", "ok")
    assert get_known_answer("2020-06-05T18:00:00-04:00") == ("2020-06-05", "ok")
    assert get_known_answer("2020-06-20T00:00:00Z") == ("2020-06-12", "stale")
    assert_problem(seeded_service.get_response("desk/regime", known_at="2020-05-01T00:00:00Z"), 404, "no_answer")


@pytest.mark.both_databases
def test_correction_adds_revisions_and_reports_the_changed_days(seeded_service):
    first = seeded_service.get_json("desk/regime", as_of="2020-06-10")
    seeded_service.set_time("2020-06-13 09:00")
    effect = assert_success(
        seeded_service.push_rows("desk", PRICES["2020-06-10":"2020-06-10"] * 0.95, correction=True)
    )["models"]["desk"]
    assert effect == {
        "changed_days": ["2020-06-10", "2020-06-11", "2020-06-12"],
        "restated_days": ["2020-06-10", "2020-06-11"],
    }
    restated, current = (
        seeded_service.get_json("desk/regime", as_of="2020-06-10"),
        seeded_service.get_json("desk/regime"),
    )
    assert (restated["revision"], restated["cause"], restated["uses_future_data"]) == (2, "correction", True)
    assert (current["as_of"], current["revision"], current["cause"]) == ("2020-06-12", 2, "correction")
    (row,) = seeded_service.get_json("desk/history", view="filtered", start="2020-06-10", end="2020-06-10")["rows"]
    assert restated["probabilities"]["stress"] == pytest.approx(row["p_stress"])
    assert seeded_service.get_json("desk/regime", as_of="2020-06-10", revision=1) == first
    assert seeded_service.get_json("desk/regime", known_at="2020-06-11T12:00:00Z") == first
