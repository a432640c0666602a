"""Declaring, retraining, holding, promoting and retiring models."""

import pandas as pd
import pytest
import sqlalchemy as sa

from regime_service.jobs.runner import JobRunner
from regime_service.store import tables
from tests.regimes.markets import load_real_prices
from tests.service.harness import (
    FAST_SPEC,
    assert_problem,
    assert_reason,
    assert_success,
    cache_database_setup,
    get_note,
    get_note_codes,
    make_price_frame,
    make_spread_frame,
)
from tests.service.jobs.test_concurrent_changes import run_before_job_commit

PRICES = make_price_frame()
VIEWS = ("regime", "viterbi", "transitions", "states", "history")


def get_all_views(service, name="desk"):
    return [service.get_json(f"{name}/{view}") for view in VIEWS]


@cache_database_setup
def seed_database(service):
    service.add_model("desk", PRICES)


@pytest.fixture
def seeded_service(service):
    seed_database(service)
    return service


def test_retrain_adds_a_version_and_a_restart_changes_no_answer(seeded_service):
    queued = seeded_service.admin.post("/v1/admin/models/desk/retrain")
    assert (queued.status_code, seeded_service.get_json("desk/regime")["version"]) == (202, 1)
    job = seeded_service.finish_job(queued.json())
    assert (job["state"], job["version"], seeded_service.get_json("desk/regime")["cause"]) == ("succeeded", 2, "model")
    assert seeded_service.get_json("desk/versions")["versions"][0]["comparison"]["relabelled"] == 0
    before = get_all_views(seeded_service)
    seeded_service.restart()
    assert get_all_views(seeded_service) == before


def test_job_run_twice_takes_effect_once(seeded_service):
    job = seeded_service.retrain_model("desk")
    JobRunner(seeded_service.database, seeded_service.providers).run_job(job["id"])
    seeded_service.model_cache.sync()
    assert [version["version"] for version in seeded_service.get_json("desk/versions")["versions"]] == [2, 1]


def test_unchanged_spec_enqueues_no_job(seeded_service):
    assert seeded_service.declare_model("desk", **FAST_SPEC)["version"] == 1


def test_model_retains_its_type_until_a_spec_sets_another(seeded_service):
    seeded_service.add_model("older", PRICES, kind="student_hmm")

    def declare_and_get_kind(name, **spec):
        response = seeded_service.admin.put(
            f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}", **FAST_SPEC, **spec}
        )
        return assert_success(response)["spec"]["kind"]

    assert [declare_and_get_kind("desk"), declare_and_get_kind("older"), declare_and_get_kind("older", window=400)] == [
        "volatility_hmm",
        *["student_hmm"] * 2,
    ]
    assert declare_and_get_kind("older", kind="volatility_hmm") == "volatility_hmm"


def test_candidate_with_shifted_regimes_is_held_until_promoted(seeded_service):
    assert_success(seeded_service.upload_dataset("wild", make_price_frame(volatilities=(0.02, 0.06))))
    job = seeded_service.declare_model("desk", prices="dataset:wild", **FAST_SPEC)
    assert (job["state"], job["promoted"]) == ("succeeded", False)
    held = seeded_service.get_json("desk")["held"]
    assert (held["version"], held["reasons"]) == (2, job["held"])
    assert get_note_codes(held, "reasons") == get_note_codes(job, "held") != []
    assert "unspecified" not in get_note_codes(job, "held")
    assert 'regimes_held_candidate{model="desk"} 1.0' in seeded_service.reader.get("/metrics").text
    assert (
        seeded_service.get_json("desk/regime")["version"],
        seeded_service.get_json("desk/regime", version=2)["origin"],
    ) == (1, "pinned")
    assert seeded_service.get_json("desk", version=2)["answer"] == seeded_service.get_json("desk/regime", version=2)

    assert_problem(seeded_service.promote_version("desk", 2, expected_version=5), 409, "version_conflict")
    assert (
        assert_success(seeded_service.promote_version("desk", 2, expected_version=1))["inputs"]["prices"]["source"]
        == "dataset:wild"
    )
    assert seeded_service.get_json("desk")["held"] is None
    assert assert_success(seeded_service.admin.post("/v1/admin/models/desk/rollback"))["version"] == 1
    latest = assert_success(seeded_service.admin.get("/v1/admin/audit"))[0]
    assert (latest["action"], latest["detail"]) == ("promote", {"version": 1, "previous": 2})
    assert "REGIMES_ADMIN_KEY" in latest["actor"]


def test_held_first_version_can_be_read_and_promoted(service):
    assert_success(service.upload_dataset("desk", PRICES))
    assert_success(service.upload_dataset("trend", make_spread_frame(PRICES.index).cumsum().abs().cumsum()))
    inputs = {"trend": {"source": "dataset:trend", "transform": "level", "lag": 1}}
    assert service.declare_model("desk", kind="gaussian_hmm", inputs=inputs, **FAST_SPEC)["held"]
    assert_reason(service.get_response("desk/regime"), 409, "held", "version_held", version=1)
    pinned = service.get_json("desk/regime", version=1)
    assert assert_success(service.promote_version("desk", 1))["probabilities"] == pinned["probabilities"]


@pytest.mark.parametrize(
    ("prices", "code", "expected_fields"),
    [
        (PRICES[:10], "too_few_rows", {"price_count": 10}),
        (PRICES[["close"]] * 0 + 5, "constant_price", {}),
        (
            PRICES[["close"]].mask(PRICES.index.to_frame().set_axis(["close"], axis=1) >= "2018-03-01", -1),
            "non_positive_price",
            {"date": "2018-03-01"},
        ),
    ],
)
def test_failed_fit_reports_its_cause_and_changes_nothing(seeded_service, prices, code, expected_fields):
    before = get_all_views(seeded_service)
    assert_success(seeded_service.upload_dataset("bad", prices))
    job = seeded_service.declare_model("desk", prices="dataset:bad", **FAST_SPEC)
    assert job["state"] == "failed"
    assert expected_fields.items() <= get_note(job, code, "error").items()
    assert get_all_views(seeded_service) == before


def test_duplicated_input_is_reported(seeded_service):
    assert_success(seeded_service.upload_dataset("spread", make_spread_frame(PRICES.index)))
    inputs = {name: {"source": "dataset:spread"} for name in ("term_10y2y", "term_10y3m")}
    job = seeded_service.declare_model("desk", inputs=inputs, **FAST_SPEC)
    features = get_note(job, "duplicate_feature", "error")["features"]
    assert features == ["term_10y2y", "term_10y3m"]


def test_failed_first_fit_is_retried_when_its_data_changes(service):
    assert_success(service.upload_dataset("desk", PRICES[:10]))
    service.declare_model("desk", **FAST_SPEC)
    assert_problem(service.get_response("desk/regime"), 409, "fit_failed")
    assert_success(service.upload_dataset("desk", PRICES))
    service.run_jobs()
    assert service.get_json("desk/regime")["version"] == 1


@pytest.mark.parametrize(
    ("spec", "reason", "subject"),
    [
        ({"prices": "/etc/hosts"}, "unknown_provider", "/etc/hosts"),
        ({"prices": "http://localhost/prices.csv"}, "unknown_provider", "prices.csv"),
        ({"prices": "dataset:absent"}, "unknown_dataset", "absent"),
        ({"prices": "dataset:desk", "calendar": "MOON"}, "unknown_calendar", "MOON"),
        ({"prices": "dataset:desk", "inputs": {"ted": {"source": "h15:ted", "lag": 0}}}, "lag_too_short", "h15:ted"),
        ({"prices": "dataset:desk", "state": 3}, "extra_forbidden", "state"),
        (
            {"prices": "dataset:desk", "inputs": {"oil": {"source": "dataset:desk"}}},
            "incomplete_input",
            "`transform` and `lag`",
        ),
    ],
)
def test_invalid_spec_is_rejected_immediately(service, spec, reason, subject):
    assert_success(service.upload_dataset("desk", PRICES[:30]))
    response = service.admin.put("/v1/admin/models/desk", json=spec)
    assert response.is_client_error
    problem = response.json()
    assert ([error["code"] for error in problem["errors"]] or [problem["reason"]]) == [reason]
    assert subject in problem["cause"]
    assert assert_success(service.reader.get("/v1/models")) == {"models": []}


def test_universe_request_creates_its_models_and_then_retrains_them(service):
    assert_success(
        service.upload_dataset(
            "wide", pd.DataFrame({name: make_price_frame(seed=seed)["close"] for seed, name in enumerate(["A", "B.L"])})
        )
    )
    for version in (1, 2):
        queued = assert_success(service.admin.post("/v1/admin/universe", json={"dataset": "wide", "spec": FAST_SPEC}))
        assert [(job["model"], service.finish_job(job)["version"]) for job in queued] == [
            ("a", version),
            ("b.l", version),
        ]


def test_retired_model_retains_its_history(seeded_service):
    paths = ["history?view=published", "versions/1", "regime?as_of=2020-12-31", "versions"]
    expected = [assert_success(seeded_service.reader.get(f"/v1/models/desk/{path}")) for path in paths]
    assert seeded_service.admin.delete("/v1/admin/models/desk").status_code == 204
    seeded_service.restart()
    expected[paths.index("versions")]["etag"] = None
    assert [assert_success(seeded_service.reader.get(f"/v1/models/desk/{path}")) for path in paths] == expected
    assert_problem(seeded_service.get_response("desk/regime"), 404, "unknown_model")
    assert seeded_service.declare_model("desk", **FAST_SPEC)["version"] == 2
    assert [row["version"] for row in seeded_service.get_json("desk/history", view="published")["rows"]] == [1, 2]


def test_corrupt_version_is_reported_and_can_be_rolled_back(seeded_service):
    seeded_service.retrain_model("desk")
    seeded_service.add_model("other", PRICES)
    is_corrupted = (tables.versions.c.model == "desk") & (tables.versions.c.number == 2)
    with seeded_service.database.write() as tx:
        tx.db.execute(
            tables.versions.update()
            .where(is_corrupted)
            .values(body=sa.func.replace(tables.versions.c.body, "0.9", "0.8"))
        )
    seeded_service.restart()
    assert_reason(seeded_service.get_response("desk/regime"), 503, "corrupt_version", version=2)
    assert (
        seeded_service.get_json("other/regime")["version"],
        seeded_service.get_json("desk/versions")["corrupt"],
    ) == (1, [2])
    assert assert_success(seeded_service.admin.post("/v1/admin/models/desk/rollback"))["version"] == 1


@pytest.mark.parametrize("kind", ["gaussian_hmm", "gaussian_mixture", "student_hmm"])
@pytest.mark.long
def test_sp500_with_macro_inputs_survives_a_restart_and_a_retrain(service, data_directory, kind):
    files = {
        "ted": "user_files/excel_resaved_TEDRATE.csv",
        "term_10y2y": "macro/T10Y2Y.csv",
        "term_10y3m": "macro/T10Y3M.csv",
        "high_yield": "macro/BAMLHYH0A0HYM2TRIV.csv",
    }
    for name, path in files.items():
        assert_success(service.admin.put(f"/v1/admin/datasets/{name}", content=(data_directory / path).read_bytes()))
    assert_success(service.upload_dataset("spx", load_real_prices(data_directory, "SPX")["2007":]))
    inputs = {name: {"source": f"dataset:{name}"} for name in files}
    assert service.declare_model("spx", kind=kind, inputs=inputs, historical=True)["promoted"]
    answer, path, _, states, _ = before = get_all_views(service, "spx")
    assert [input_status["lag"] for input_status in answer["inputs"].values()] == [0, 6, 1, 1, 1]
    assert set(inputs) < set(states["states"][0]["mean"])
    assert {row["regime"] for row in path["rows"] if row["date"] in ("2008-10-15", "2020-03-16")} == {"stress"}
    service.restart()
    assert get_all_views(service, "spx") == before
    assert service.retrain_model("spx")["version"] == 2


def test_spec_of_a_held_version_is_pending_until_discarded(seeded_service):
    assert_success(seeded_service.upload_dataset("wild", make_price_frame(volatilities=(0.02, 0.06))))
    seeded_service.declare_model("desk", prices="dataset:wild", **FAST_SPEC)
    (state,) = assert_success(seeded_service.reader.get("/v1/models"))["models"]
    assert (state["spec"]["prices"], state["pending"]["prices"]) == ("dataset:desk", "dataset:wild")
    assert seeded_service.admin.post("/v1/admin/models/desk/discard").status_code == 204
    assert [seeded_service.get_json("desk")[field] for field in ("held", "pending")] == [None, None]
    assert seeded_service.get_json("desk/versions")["versions"][0]["discarded_at"]
    assert (
        seeded_service.get_json(f"desk/versions/{seeded_service.retrain_model('desk')['version']}")["spec"]["prices"]
        == "dataset:desk"
    )
    assert_problem(seeded_service.admin.post("/v1/admin/models/desk/discard"), 409, "version_conflict")


def test_retrain_after_a_rollback_uses_the_restored_spec(seeded_service):
    assert_success(
        seeded_service.promote_version(
            "desk", seeded_service.declare_model("desk", **{**FAST_SPEC, "states": 3})["version"]
        )
    )
    assert (seeded_service.get_json("desk")["spec"]["states"], seeded_service.get_json("desk")["pending"]) == (3, None)
    assert_success(seeded_service.admin.post("/v1/admin/models/desk/rollback"))
    assert seeded_service.retrain_model("desk")["promoted"] and seeded_service.get_json("desk")["spec"]["states"] == 2


def test_different_market_under_a_retired_name_inherits_no_version(seeded_service):
    seeded_service.admin.delete("/v1/admin/models/desk")
    assert_success(seeded_service.upload_dataset("wild", make_price_frame(end="2021-03-31", seed=5)))
    seeded_service.declare_model("desk", prices="dataset:wild", **FAST_SPEC)
    assert_problem(seeded_service.admin.post("/v1/admin/models/desk/rollback"), 409, "version_conflict")
    assert_problem(seeded_service.promote_version("desk", 1), 409, "version_conflict")
    assert seeded_service.get_json("desk/regime", as_of="2020-12-31")["inputs"]["prices"]["source"] == "dataset:wild"


@pytest.mark.parametrize("running", [False, True])
def test_cancelled_job_stores_nothing(seeded_service, monkeypatch, running):
    job = assert_success(seeded_service.admin.post("/v1/admin/models/desk/retrain"))

    def cancel_job():
        assert assert_success(seeded_service.admin.post(f"/v1/admin/jobs/{job['id']}/cancel"))["state"] == "cancelled"

    run_before_job_commit(monkeypatch, cancel_job) if running else cancel_job()
    JobRunner(seeded_service.database, seeded_service.providers).run_job(job["id"])
    assert (seeded_service.finish_job(job)["state"], len(seeded_service.get_json("desk/versions")["versions"])) == (
        "cancelled",
        1,
    )
    assert_problem(
        seeded_service.admin.post(f"/v1/admin/jobs/{seeded_service.retrain_model('desk')['id']}/cancel"),
        409,
        "job_ended",
    )
