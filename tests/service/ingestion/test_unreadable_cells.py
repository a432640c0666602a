"""An unreadable cell affects only its own series."""

import json

import pandas as pd
import pytest

from tests.service.harness import assert_reason, assert_success, get_note, make_price_frame, make_spread_frame

PRICES = make_price_frame("2019-06-03", "2020-09-30")
WIDE = pd.DataFrame({"AAA": PRICES["close"], "BBB": PRICES["high"], "CCC": PRICES["low"]})
PATH, DAY = "/v1/admin/datasets/desk", "2020-09-30"


def get_stored_values(service):
    return {row["column"]: row["value"] for row in assert_success(service.admin.get(f"{PATH}/rows/{DAY}"))}


def send_rows(service, rows, write_path):
    if write_path == "json":
        return service.admin.post(f"{PATH}/rows", content=json.dumps({"date": DAY, **rows.iloc[-1]}))
    if write_path == "long file":
        rows = rows.melt(var_name="ticker", value_name="close", ignore_index=False)
    if write_path == "one-row file":
        return service.admin.post(f"{PATH}/rows", content=rows[-1:].to_csv())
    return service.upload_dataset("desk", rows)


@pytest.mark.parametrize("cell", ["halted", float("inf")])
@pytest.mark.parametrize("write_path", ["file", "long file", "one-row file", "json"])
def test_other_series_are_stored_and_a_note_names_the_cell(service, write_path, cell):
    service.set_time(f"{DAY} 22:00")
    assert_success(service.upload_dataset("desk", WIDE[:-1]))
    rows = WIDE.astype(object)
    rows.loc[DAY, "AAA"] = cell
    result = assert_success(send_rows(service, rows, write_path))
    assert get_stored_values(service) == dict(WIDE.loc[DAY, ["BBB", "CCC"]])
    if write_path == "one-row file":
        assert get_note(result, "text_columns_dropped") == {"columns": ["AAA"], "values": [str(cell)]}
    else:
        assert get_note(result, "unreadable_cell")["value"] == str(cell)


@pytest.mark.parametrize(("write_path", "cell"), [("file", "halted"), ("json", "N/A"), ("json", float("nan"))])
def test_unreadable_high_does_not_reject_the_close_but_an_unreadable_close_is_rejected(service, write_path, cell):
    service.set_time(f"{DAY} 22:00")
    assert_success(service.upload_dataset("desk", PRICES[:-1]))
    rows = PRICES.astype(object)
    rows.loc[DAY, "close"] = cell
    code = "invalid_request" if write_path == "json" else "unreadable_number"
    assert_reason(send_rows(service, rows, write_path), 422, code, "not_a_number", column="close")
    rows.loc[DAY, ["close", "high"]] = PRICES.loc[DAY, "close"], cell
    assert get_note(assert_success(send_rows(service, rows, write_path)), "unreadable_cell")["column"] == "high"
    assert get_stored_values(service)["close"] == PRICES.loc[DAY, "close"]


def test_anomaly_of_an_input_named_close_does_not_make_the_price_stale(service):
    service.set_time(f"{DAY} 22:00")
    spread = make_spread_frame(PRICES.index).set_axis(["close"], axis="columns") + 5
    spread.iloc[-1] *= 100
    assert_success(service.upload_dataset("spread", spread))
    inputs = {"close": {"source": "dataset:spread", "transform": "change", "lag": 0}}
    service.add_model("desk", PRICES, kind="gaussian_hmm", inputs=inputs)
    answer = service.get_json("desk/regime")
    assert (answer["status"], [anomaly["series"] for anomaly in answer["doubts"]]) == ("degraded", ["input close"])
