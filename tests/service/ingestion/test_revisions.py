"""Pushes and uploads create revisions atomically and idempotently."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regime_service.ingestion import revisions, upload
from regime_service.sources.table import SourceTable
from regime_service.store import datasets
from tests.service.harness import (
    assert_problem,
    assert_reason,
    assert_success,
    cache_database_setup,
    get_note_codes,
    make_price_frame,
)

PRICES = make_price_frame("2018-06-01", "2020-06-30")
STORED, NEXT = PRICES[:"2020-06-19"], PRICES["2020-06-22":"2020-06-22"]


@cache_database_setup
def seed_database(service):
    service.set_time("2020-06-19 21:00")
    service.add_model("desk", STORED)
    service.set_time("2020-06-22 21:00")


@pytest.fixture
def seeded_service(service):
    seed_database(service)
    return service


@pytest.mark.both_databases
def test_pushing_the_same_rows_is_idempotent(seeded_service):
    first, answer = (
        assert_success(seeded_service.push_rows("desk", NEXT)),
        seeded_service.get_response("desk/regime").content,
    )
    second = assert_success(seeded_service.push_rows("desk", NEXT))
    assert (first["changed"], second["changed"], second["revision"]) == (True, False, first["revision"])
    assert seeded_service.get_response("desk/regime").content == answer


@pytest.mark.both_databases
def test_different_value_needs_correction_and_both_values_are_retained(seeded_service):
    assert_success(seeded_service.push_rows("desk", NEXT))
    other = NEXT[["close"]] * 1.001
    assert_reason(seeded_service.push_rows("desk", other), 409, "conflicting_rows", date="2020-06-22")
    seeded_service.set_time("2020-06-22 22:00")
    assert assert_success(seeded_service.push_rows("desk", other, correction=True))["corrected"] == 1
    values = assert_success(seeded_service.admin.get("/v1/admin/datasets/desk/rows/2020-06-22"))
    assert [(value["value"], value["arrived_at"][11:16]) for value in values if value["column"] == "close"] == [
        (NEXT["close"].iloc[0], "21:00"),
        (other["close"].iloc[0], "22:00"),
    ]


@pytest.mark.parametrize(
    ("row", "status", "code"),
    [
        ('{"date": "2020-06-23", "close": CLOSE}', 422, "future_date"),
        ('{"date": "2020-06-18", "close": CLOSE}', 409, "conflicting_rows"),
        ('{"date": "2020-06-20", "close": NaN}', 422, "invalid_request"),
        ('{"date": "2020-06-20", "close": 1e999}', 422, "invalid_request"),
        ('{"date": "2020-06-20", "close": true}', 422, "invalid_request"),
        ('{"date": "2020-06-20", "cloze": CLOSE}', 422, "unknown_column"),
        ('{"date": "2020-06-31", "close": CLOSE}', 422, "invalid_input"),
        ('{"date": "2020-06-22", "close": 1.5}', 422, "invalid_input"),
    ],
)
def test_one_invalid_row_rejects_the_whole_batch(seeded_service, row, status, code):
    before = seeded_service.get_response("desk/regime").content
    body = f'[{{"date": "2020-06-22", "close": CLOSE}}, {row}]'.replace("CLOSE", str(NEXT["close"].iloc[0]))
    assert_problem(seeded_service.admin.post("/v1/admin/datasets/desk/rows", content=body), status, code)
    assert assert_success(seeded_service.admin.get("/v1/admin/datasets/desk"))["last_date"] == "2020-06-19"
    assert seeded_service.get_response("desk/regime").content == before


def test_change_of_units_needs_confirmation_but_a_crash_does_not(seeded_service):
    last = STORED.iloc[[-1]].set_axis(NEXT.index)
    assert_problem(seeded_service.push_rows("desk", last * 100), 422, "suspect_data")
    assert_problem(seeded_service.push_rows("desk", last / 2), 422, "suspect_data")
    crash = (last * 0.795).assign(high=last["close"])  # It trades down from the last close, which a split does not.
    assert_success(seeded_service.push_rows("desk", crash))
    assert seeded_service.get_json("desk/regime")["signal"] == "stress"


def test_zero_price_is_rejected_even_when_confirmed(seeded_service):
    response = seeded_service.push_rows("desk", NEXT * 0, confirm=True)
    assert_reason(response, 422, "non_positive_price", anomaly_dates=["2020-06-22"])
    assert assert_success(seeded_service.admin.get("/v1/admin/datasets/desk"))["revision"] == 1


def test_unfinished_bar_is_not_stored(seeded_service):
    seeded_service.set_time("2020-06-22 15:00")
    assert_reason(seeded_service.push_rows("desk", NEXT), 422, "future_date", "unfinished_bar")
    uploaded = assert_success(seeded_service.upload_dataset("desk", PRICES[:"2020-06-22"]))
    assert uploaded["last_date"] == "2020-06-19" and get_note_codes(uploaded)[-1] == "unfinished_bar"


@pytest.mark.parametrize(
    ("period", "now", "last_date"),
    [
        ("W-MON", "2020-06-17", "2020-06-12"),
        ("W-MON", "2020-06-20", "2020-06-19"),
        ("W-FRI", "2020-06-19 21:00", "2020-06-19"),
        ("MS", "2020-06-17", "2020-05-31"),
        ("BME", "2020-05-29 21:00", "2020-05-29"),
    ],
)
def test_unfinished_week_or_month_is_dropped(service, period, now, last_date):
    service.set_time(now)
    dates = pd.date_range(end=now[:10], periods=60, freq=period, name="date")
    assert assert_success(service.upload_dataset("bars", PRICES[:60].set_axis(dates)))["last_date"] == last_date


@pytest.mark.both_databases
def test_short_file_replaces_a_long_history_only_with_confirmation(seeded_service):
    assert_problem(seeded_service.upload_dataset("desk", STORED[-5:]), 409, "shrinking_dataset")
    assert assert_success(seeded_service.upload_dataset("desk", STORED[:-1], confirm=True))["removed"] == 1
    assert seeded_service.get_json("desk/regime", allow_stale=True)["as_of"] == "2020-06-18"


def test_rows_can_be_pushed_as_a_file(seeded_service):
    assert_success(seeded_service.admin.post("/v1/admin/datasets/desk/rows", content=NEXT.to_csv()))
    assert seeded_service.get_json("desk/regime")["as_of"] == "2020-06-22"


@pytest.mark.both_databases
def test_pushed_bars_and_a_full_upload_give_the_same_answer(seeded_service):
    seeded_service.set_time("2020-06-19 21:00")
    seeded_service.add_model("whole", STORED)
    seeded_service.set_time("2020-06-30 21:00")
    for day in PRICES["2020-06-22":].index:
        assert_success(seeded_service.push_rows("desk", PRICES.loc[[day]]))
    assert_success(seeded_service.upload_dataset("whole", PRICES))
    rows = seeded_service.get_json("whole/history", view="filtered")["rows"]
    for name in ("desk", "whole"):
        assert seeded_service.get_json(f"{name}/regime")["probabilities"]["stress"] == pytest.approx(
            rows[-1]["p_stress"], abs=1e-12
        )


cells = st.one_of(st.just(np.nan), st.integers(-3, 3).map(float))
tables = st.dictionaries(st.integers(0, 12), st.tuples(cells, cells), min_size=1)


@pytest.mark.both_databases
def test_dataset_round_trips_the_last_uploaded_table(service):
    @given(st.lists(tables, min_size=1, max_size=3))
    def check_round_trip(uploads):
        for rows in uploads:
            dates = pd.to_datetime(sorted(rows), unit="D", origin="2020-01-01").rename("date").as_unit("s")
            frame = pd.DataFrame([rows[day] for day in sorted(rows)], index=dates, columns=["a", "b"])
            revisions.write_dataset(
                service.database, "test", "any", partial(upload.plan_upload, table=SourceTable(frame), replace_all=True)
            )
            with service.database.read() as db:
                stored = datasets.load_frame(db, "any", ["a", "b"])
            pd.testing.assert_frame_equal(stored.dropna(how="all"), frame.dropna(how="all"), check_freq=False)

    check_round_trip()
