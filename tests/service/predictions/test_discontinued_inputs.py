"""A served model whose input has an `end`, with and without a successor."""

import pytest

from tests.service.harness import assert_success, make_price_frame, make_spread_frame

PRICES = make_price_frame("2019-01-02", "2020-06-30")
SPREAD = make_spread_frame(PRICES.index)
END = "2020-06-10"


def add_model(service, day, **fields):
    service.set_time(f"{day} 22:00")
    assert_success(service.upload_dataset("old", SPREAD[:END]))
    assert_success(service.upload_dataset("new", SPREAD[:day] + 7))
    service.add_model("desk", PRICES[:day], inputs={"ted": {"source": "dataset:old", **fields}})


@pytest.mark.parametrize(("end", "status"), [(None, "degraded"), (END, "ok")])
def test_ended_input_is_not_late(service, end, status):
    add_model(service, "2020-06-30", end=end)
    answer = service.get_json("desk/regime")
    assert (answer["status"], answer["inputs"]["ted"]["end"]) == (status, end)


def test_successor_takes_over_and_can_be_late(service):
    add_model(service, "2020-06-16", continued_by={"source": "dataset:new", "lag": 1})
    sources = []
    for day in PRICES["2020-06-17":"2020-06-25"].index.strftime("%Y-%m-%d"):
        service.set_time(f"{day} 22:00")
        assert_success(service.push_rows("new", SPREAD[day:day] + 7))
        assert_success(service.push_rows("desk", PRICES[day:day]))
        answer = service.get_json("desk/regime")
        assert (answer["status"], answer["doubts"]) == ("ok", [])
        sources.append(answer["inputs"]["ted"]["source"])
    assert sources == ["dataset:old"] + ["dataset:new"] * 6
    assert answer["values"]["ted"] == pytest.approx(SPREAD.squeeze().diff()["2020-06-24"])
    assert service.get_json("desk/regime", as_of="2020-06-25", version=1)["probabilities"] == pytest.approx(
        answer["probabilities"]
    )

    service.set_time("2020-06-29 22:00")
    assert_success(service.push_rows("desk", PRICES["2020-06-26":"2020-06-29"]))
    assert service.get_json("desk/regime")["status"] == "degraded"
