"""Every write and decision is a revision that can be undone."""

import pytest

from tests.service.harness import assert_reason, assert_success, cache_database_setup, make_price_frame

PRICES = make_price_frame("2019-06-03", "2020-09-30")
OTHER_PRICES = make_price_frame("2019-06-03", "2020-09-30", seed=5)
STORED, BAR, DAY = PRICES[:-1], PRICES[-1:], "2020-09-30"
PATH = "/v1/admin/datasets/desk"


@cache_database_setup
def seed_database(service):
    service.set_time(f"{DAY} 22:00")
    service.add_model("desk", STORED, kind="gaussian_hmm", auto_retrain=False)


def revert(service, revision, **params):
    return service.admin.post(f"{PATH}/revert", json={"revision": revision}, params=params)


def get_estimate(service):
    answer = service.get_json("desk/regime", allow_stale=True)
    return [answer[name] for name in ("as_of", "status", "version", "signal", "next_volatility", "probabilities")]


@pytest.mark.both_databases
def test_revisions_state_who_wrote_what_and_a_revert_can_be_reverted(service):
    seed_database(service)
    estimates = [get_estimate(service)]
    for write in (
        lambda: service.push_rows("desk", BAR),
        lambda: service.push_rows("desk", PRICES[-2:-1] * 1.02, correction=True),
        lambda: service.admin.post(f"{PATH}/settle", json={"date": "2020-09-28", "verdict": "missing"}),
    ):
        assert_success(write())
        estimates.append(get_estimate(service))
    published = service.get_json("desk/history", view="published")["rows"]
    for revision, expected in ((1, 0), (4, 3), (2, 1), (6, 3)):
        assert_success(revert(service, revision))
        *fields, volatility, probabilities = get_estimate(service)
        assert fields == estimates[expected][:-2]
        assert (volatility, probabilities) == tuple(map(pytest.approx, estimates[expected][-2:]))
    assert all(row in service.get_json("desk/history", view="published")["rows"] for row in published)

    entries = assert_success(service.admin.get(f"{PATH}/revisions", params={"before": 6}))
    assert [[entry[name] for name in ("revision", "kind", "added", "corrected", "removed")] for entry in entries] == [
        [5, "revert", 1, 1, 1],
        [4, "settle", 0, 0, 1],
        [3, "correct", 0, 1, 0],
        [2, "push", 1, 0, 0],
        [1, "upload", len(STORED), 0, 0],
    ]
    assert (entries[0]["actor"], entries[0]["at"]) == ("REGIMES_ADMIN_KEY (environment)", f"{DAY}T22:00:00Z")
    assert entries[0]["detail"] == {"reverted_to": 1}
    assert_reason(revert(service, 9), 404, "unknown_revision", latest=8)
    assert not assert_success(revert(service, 8))["changed"]


def test_reverting_a_replacement_restores_the_version_that_was_fitted_on_each_series(service):
    seed_database(service)
    original = get_estimate(service)
    assert_success(service.upload_dataset("desk", OTHER_PRICES[:-1], confirm=True))
    service.run_jobs()
    assert_success(service.promote_version("desk", 2))
    replaced = get_estimate(service)
    for revision, expected in ((1, original), (2, replaced)):
        assert assert_success(revert(service, revision))["restored_versions"] == {"desk": revision}
        service.run_jobs()
        assert get_estimate(service) == expected
    assert_reason(service.promote_version("desk", 1), 409, "different_series", "replaced_series")


def test_reverting_a_decision_restores_the_rejected_bar_so_that_it_can_be_settled_again(service):
    seed_database(service)
    assert service.push_rows("desk", BAR / 4).status_code == 422
    assert_success(service.admin.post(f"{PATH}/settle", json={"date": DAY, "verdict": "real"}))
    assert_success(revert(service, 1))
    assert_reason(service.get_response("desk/regime"), 503, "stale", "rejected_bar")
    assert_success(service.admin.post(f"{PATH}/settle", json={"date": DAY, "verdict": "split", "ratio": 4}))
    assert get_estimate(service)[:2] == [DAY, "ok"]


def test_reverting_a_push_makes_a_dataset_historical_again(service):
    service.add_model("desk", STORED, kind="gaussian_hmm")
    assert_success(service.push_rows("desk", BAR))
    assert get_estimate(service)[1] == "stale"
    assert assert_success(revert(service, 1))["calendar"] is None
    assert get_estimate(service)[1] == "historical"


def test_revert_cannot_remove_a_series_that_a_model_reads(service):
    assert_success(
        service.upload_dataset("desk", PRICES[["close"]].set_axis(["A"], axis="columns").assign(B=PRICES["high"]))
    )
    assert_success(service.upload_dataset("desk", PRICES[["close", "high", "low"]].set_axis([*"ABC"], axis="columns")))
    assert_success(service.admin.put("/v1/admin/models/c", json={"prices": "dataset:desk", "column": "C"}))
    assert revert(service, 1).json()["fields"]["model"] == "c"
    service.admin.delete("/v1/admin/models/c").raise_for_status()
    assert assert_success(revert(service, 1))["columns"] == ["A", "B"]


def test_dry_run_reports_the_counts_of_the_write_and_stores_nothing(service):
    seed_database(service)
    rows = PRICES[-30:].copy()
    rows.iloc[5] *= 1.001
    audit = assert_success(service.admin.get("/v1/admin/audit"))
    preview = assert_success(service.upload_dataset("desk", rows, dry_run=True))
    assert [preview[name] for name in ("dry_run", "revision", "added", "corrected", "overlapping")] == [
        True,
        1,
        1,
        1,
        29,
    ]
    assert service.admin.post(f"{PATH}/rows?dry_run=true", content=(BAR / 4).to_csv()).status_code == 422
    assert assert_success(service.upload_dataset("new", rows, dry_run=True))["revision"] == 0
    assert assert_success(service.admin.get("/v1/admin/audit")) == audit and get_estimate(service)[1] == "ok"
    result = assert_success(service.admin.put(PATH, content=rows.to_csv(), headers={"If-Match": preview["etag"]}))
    assert (result["added"], result["corrected"]) == (1, 1)
    assert assert_success(revert(service, 1, dry_run=True))["removed"] == 1
    assert assert_success(service.admin.get(PATH))["revision"] == 2


@pytest.mark.parametrize("rows", [PRICES, BAR])
def test_nothing_stores_a_future_date(service, rows):
    service.set_time("2020-09-29 22:00")
    assert_success(service.upload_dataset("desk", STORED))
    for response in (
        service.upload_dataset("desk", rows, confirm=True),
        service.upload_dataset("desk", rows, confirm=True, replace=True),
        service.push_rows("desk", rows, confirm=True),
        service.push_rows("desk", BAR, split=2),
    ):
        assert assert_reason(response, 422, "future_date", date=DAY)["remedies"] == {}


def test_answer_as_of_a_future_day_is_stale_until_it_is_reverted(service):
    seed_database(service)
    assert_success(service.push_rows("desk", BAR))
    assert get_estimate(service)[1] == "ok"
    service.set_time("2020-09-28 22:00")
    for query in ({}, {"as_of": DAY}, {"as_of": "2020-09-29"}):
        assert_reason(service.get_response("desk/regime", **query), 503, "stale", "future_date")
    assert service.get_response("desk/forecast").status_code == 503
    service.set_time("2020-09-29 22:00")
    assert service.get_json("desk")["status"] == "stale"
    assert_success(revert(service, 1))
    assert get_estimate(service)[:2] == ["2020-09-29", "ok"]
    assert_reason(revert(service, 2), 422, "future_date")
