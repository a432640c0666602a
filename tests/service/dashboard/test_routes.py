"""The HTTP routes that exist for the dashboard."""

import re

import pytest

from tests.service.harness import ServiceHarness, assert_problem, assert_success, make_price_frame


def test_page_and_assets_are_public_and_allow_only_same_origin_scripts(tmp_path):
    service = ServiceHarness(tmp_path, open_reads=False)
    index_page = service.reader.get("/")
    policy = dict(rule.split(" ", 1) for rule in index_page.headers["content-security-policy"].split("; "))
    assert (policy["default-src"], policy["script-src"], policy["connect-src"]) == ("'none'", "'self'", "'self'")
    asset_paths = re.findall(r'(?:src|href)="(assets/[^"]+)"', index_page.text)
    assert {service.reader.get(f"/{path}").status_code for path in asset_paths} == {200}
    assert_problem(service.reader.get("/assets/dashboard/..%2Freport.py"), 404, "not_found")
    assert_problem(service.reader.get("/v1/key"), 401, "missing_key")
    service.stop()


@pytest.mark.parametrize("view", ["walk_forward", "smoothed"])
def test_timeline_matches_the_history(service, view):
    prices = make_price_frame()
    service.add_model("m", prices)
    timeline, history = service.get_json("m/timeline", view=view), service.get_json("m/history", view=view)
    rows, states = history["rows"], timeline["states"]
    assert timeline["close"] == pytest.approx(prices["close"].tolist())
    assert timeline["uses_future_data"] == history["uses_future_data"]
    assert timeline["dates"][timeline["first"] :] == [row["date"] for row in rows]
    assert [states[index] for index in timeline["regime"]] == [row["regime"] for row in rows]
    assert [states[index] for index in timeline["signal"] or ()] == [row["signal"] for row in rows if "signal" in row]
    for state, probabilities in zip(states, timeline["probabilities"], strict=True):
        assert probabilities == pytest.approx([row[f"p_{state}"] for row in rows], abs=1e-5)


def test_timeline_without_walk_forward_history_still_has_prices(service):
    prices = make_price_frame(end="2016-09-30")
    assert_success(service.upload_dataset("m", prices))
    service.declare_model("m", states=2)
    timeline = service.get_json("m/timeline", version=1)
    assert (len(timeline["close"]), timeline["regime"]) == (len(prices), [])


def test_preview_stores_nothing_and_requires_a_column_in_a_wide_file(service):
    wide = "date,AAA,BBB\n2020-01-02,1,10\n2020-01-03,2,20\n"
    ambiguous = assert_success(service.admin.post("/v1/admin/preview", content=wide))
    assert (ambiguous["prices"], list(ambiguous["understood"]["columns"])) == (None, ["AAA", "BBB"])
    selected = assert_success(service.admin.post("/v1/admin/preview", content=wide, params={"column": "BBB"}))
    assert selected["ends"] == {"2020-01-02": 10, "2020-01-03": 20}
    assert assert_success(service.admin.get("/v1/admin/datasets")) == []
    assert_problem(service.reader.post("/v1/admin/preview", content=wide), 401, "missing_key")


def test_key_route_returns_the_role_but_not_the_secret(service):
    created = assert_success(service.admin.post("/v1/admin/keys", json={"name": "wall"}))
    response = service.reader.get("/v1/key", headers={"Authorization": f"Bearer {created['key']}"})
    assert (assert_success(response)["name"], assert_success(response)["role"]) == ("wall", "read")
    assert created["key"] not in response.text
    assert assert_success(service.reader.get("/v1/key")) is None


def test_setup_returns_the_declared_spec_and_other_models_of_its_datasets(service):
    service.set_time("2021-01-01 12:00")
    job = service.add_model("m", make_price_frame("2019-01-02"), kind="gaussian_mixture")
    assert_success(service.admin.put("/v1/admin/models/twin", json={"prices": "dataset:m"}))
    setup = assert_success(service.admin.get("/v1/admin/models/m"))
    assert (service.get_json("m")["spec"]["calendar"], setup["spec"]["calendar"]) == ("XNYS", None)
    assert [(feed["dataset"], feed["others"], feed["unsettled"]) for feed in setup["feeds"]] == [("m", ["twin"], [])]
    assert assert_success(service.admin.put("/v1/admin/models/m", json=setup["spec"]))["job"]["id"] == job["id"]


@pytest.mark.parametrize(
    ("today", "study", "calendar"), [(2027, True, None), (2027, False, "XNYS"), (2021, True, "XNYS")]
)
def test_dataset_stays_historical_only_for_old_rows_pushed_with_study(service, today, study, calendar):
    prices = make_price_frame("2018-01-02")
    assert_success(service.upload_dataset("m", prices[:-5]))
    service.set_time(f"{today}-02-01 12:00")
    added = assert_success(
        service.admin.post("/v1/admin/datasets/m/rows", content=prices[-5:].to_csv(), params={"study": study})
    )
    assert (added["added"], added["calendar"]) == (5, calendar)
