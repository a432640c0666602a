"""Stored data is dropped only on request, and an error in one series affects no other."""

import numpy as np
import pandas as pd
import pytest

from regime_service.store import datasets
from tests.service.harness import (
    FAST_SPEC,
    assert_reason,
    assert_success,
    get_note,
    get_note_codes,
    make_price_frame,
)

PRICES = make_price_frame("2018-06-01", "2020-06-30")
WIDE = pd.DataFrame(
    {name: make_price_frame("2018-06-01", "2020-06-30", seed)["close"] for seed, name in enumerate("ABC")}
)
LAST, NEXT = "2020-06-19", "2020-06-22"


def load_stored_frame(service, name="wide"):
    with service.database.read() as db:
        return datasets.load_frame(db, name, datasets.get_dataset(db, name).columns)


def assert_same_returns(actual, expected):
    np.testing.assert_allclose(np.log(actual).diff(), np.log(expected).diff(), atol=2e-5)


@pytest.fixture(params=["2020-06-22 22:00", "2027-01-04"], ids=["live", "historical"])
def seeded_service(service, request):
    service.set_time(request.param)
    assert_success(service.upload_dataset("wide", WIDE[:LAST]))
    return service


def test_window_containing_a_dividend_retains_rescaled_history(seeded_service):
    adjusted = WIDE[:NEXT].copy()
    adjusted.loc[:"2020-05-29", "B"] *= 0.98
    result = assert_success(seeded_service.upload_dataset("wide", adjusted[-30:].round(4)))
    notes = result["note_details"]["notes"]
    assert {note["fields"]["is_rescaled"] for note in notes if note["code"] == "earlier_rows_retained"} == {False, True}
    assert_same_returns(load_stored_frame(seeded_service), adjusted)


def test_window_file_regression_drops_no_ticker(service, data_directory):
    for name in ("window_full", "window_30"):
        result = assert_success(
            service.admin.put("/v1/admin/datasets/wide", content=(data_directory / f"bad_data/{name}.csv").read_bytes())
        )
    assert (result["removed"], load_stored_frame(service).count().tolist()) == (0, [800, 800])


@pytest.mark.parametrize("factor", [1, 0.9])
def test_window_of_closes_retains_highs_and_lows(seeded_service, factor):
    assert_success(seeded_service.upload_dataset("bars", PRICES[:LAST]))
    assert_success(seeded_service.upload_dataset("bars", PRICES[:NEXT][-30:][["close"]] * factor))
    np.testing.assert_allclose(load_stored_frame(seeded_service, "bars")[:LAST], PRICES[:LAST] * factor)


@pytest.mark.parametrize("ended", [LAST, "2020-01-31"])
def test_ticker_that_resumes_retains_its_history(service, ended):
    service.set_time(f"{NEXT} 22:00")
    assert_success(service.upload_dataset("wide", WIDE[:LAST].assign(B=WIDE["B"][:ended])))
    assert_success(service.upload_dataset("wide", WIDE[:NEXT].assign(B=WIDE["B"][:NEXT][-21:])))
    pd.testing.assert_series_equal(load_stored_frame(service)["B"][:ended], WIDE["B"][:ended], check_index=False)


def test_file_with_a_gap_is_rejected_and_confirming_drops_only_the_gap(seeded_service):
    cut = WIDE[:LAST].drop(WIDE.index[200:300])[50:]
    assert_reason(
        seeded_service.upload_dataset("wide", cut), 409, "shrinking_dataset", dropped_count=100, stored_count=517
    )
    assert assert_success(seeded_service.upload_dataset("wide", cut, confirm=True))["removed"] == 100


def test_confirming_one_tickers_end_drops_no_other_rows(seeded_service):
    window = WIDE[:NEXT][-30:].assign(B=WIDE["B"][:"2020-06-16"])
    result = assert_success(seeded_service.upload_dataset("wide", window))
    assert (list(result["held_back"]), result["removed"], result["added"]) == (["B"], 0, 1)
    for _ in range(2):
        assert_success(seeded_service.upload_dataset("wide", window, confirm=True))
        pd.testing.assert_frame_equal(
            load_stored_frame(seeded_service),
            WIDE[:NEXT].assign(B=WIDE["B"][:"2020-06-16"]),
            check_index_type=False,
            check_freq=False,
        )


def test_confirming_dropped_rows_does_not_confirm_a_split(seeded_service):
    split = WIDE[:NEXT].copy()
    split.loc[NEXT, "A"] /= 4
    assert_success(seeded_service.upload_dataset("wide", split))
    result = assert_success(seeded_service.upload_dataset("wide", split.assign(B=split["B"][:-5]), confirm=True))
    assert [anomaly["series"] for anomaly in result["doubts"]] == ["A"]


def test_absent_ticker_is_retained_unless_the_dataset_is_replaced(seeded_service):
    assert get_note(
        assert_success(seeded_service.upload_dataset("wide", WIDE[:NEXT][["A", "B"]])), "series_retained"
    ) == {"series": "C"}
    assert load_stored_frame(seeded_service)["C"].count() == len(WIDE[:LAST])
    assert assert_success(seeded_service.upload_dataset("wide", WIDE[:NEXT][["A", "B"]], replace=True))["columns"] == [
        "A",
        "B",
    ]
    assert [
        value["withdrawn"] for value in assert_success(seeded_service.admin.get(f"/v1/admin/datasets/wide/rows/{LAST}"))
    ].count(True) == 1


def test_series_retains_its_name_when_the_column_header_changes(seeded_service):
    assert_success(seeded_service.upload_dataset("one", WIDE[:LAST][["A"]]))
    for header in ("a", "Settlement of A", "close"):
        result = assert_success(
            seeded_service.upload_dataset("one", WIDE[:NEXT][["A"]].set_axis([header], axis="columns"))
        )
        assert (result["columns"], result["last_date"], result["corrected"]) == (["A"], NEXT, 0)
    problem = assert_reason(
        seeded_service.upload_dataset("wide", PRICES[:LAST]), 422, "unknown_column", "no_shared_columns"
    )
    assert list(problem["remedies"]) == ["replace"]


@pytest.mark.parametrize("factor", [100, 0, "conflict"])
def test_invalid_ticker_does_not_block_the_others(service, factor):
    service.set_time(f"{LAST} 22:00")
    assert_success(service.upload_dataset("wide", WIDE[:LAST]))
    for name in "AB":
        service.declare_model(name, prices="dataset:wide", column=name, **FAST_SPEC)
    service.set_time(f"{NEXT} 22:00")
    rows = WIDE[LAST:NEXT].copy()
    rows.loc[LAST if factor == "conflict" else NEXT, "B"] *= 1.01 if factor == "conflict" else factor
    assert list(assert_success(service.push_rows("wide", rows))["held_back"]) == ["B"]
    assert [service.get_json(name)["answer"]["as_of"] for name in "AB"] == [NEXT, LAST]
    assert service.get_json("B")["status"] == ("ok" if factor == "conflict" else "stale")


def test_wide_dataset_stores_ranges_and_accepts_a_new_ticker(service):
    service.set_time(f"{LAST} 22:00")
    both = pd.concat({"AAA": PRICES, "BBB": make_price_frame("2018-06-01", "2020-06-30", 1)}, names=["ticker"])
    result = assert_success(service.upload_dataset("wide", both[both.index.get_level_values("date") <= LAST]))
    assert result["columns"] == result["ranges"] == ["AAA", "BBB"]
    service.declare_model("AAA", prices="dataset:wide", column="AAA", **FAST_SPEC)
    service.add_model("alone", PRICES[:LAST])
    service.set_time(f"{NEXT} 22:00")
    bar = PRICES[NEXT:NEXT]
    assert_success(service.push_rows("alone", bar))
    result = assert_success(
        service.push_rows("wide", bar.set_axis(["AAA", "aaa High", "AAA low"], axis="columns").assign(NEW=5.0))
    )
    assert (result["columns"], get_note_codes(result)) == (["AAA", "BBB", "NEW"], ["new_column"])
    assert get_note(result, "new_column") == {"column": "NEW"}
    assert service.get_json("AAA/regime")["probabilities"] == service.get_json("alone/regime")["probabilities"]
