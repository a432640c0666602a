"""The scores of published forecasts, their alert, and comparisons of served models."""

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from regime_service.store import events
from tests.service.harness import assert_reason, assert_success, make_price_frame

PRICES = make_price_frame("2018-01-02", "2020-12-31", seed=5)
LIVE_BAR_COUNT = 30
STORED_PRICES, LIVE_PRICES = PRICES[:-LIVE_BAR_COUNT], PRICES[-LIVE_BAR_COUNT:]
HMM_SPEC = {"kind": "gaussian_hmm", "states": 2, "starts": 2, "refit": "yearly"}


def push_bar(service, bar, **flags):
    service.set_time(f"{bar.index[-1]:%Y-%m-%d} 22:00")
    return assert_success(service.push_rows("spx", bar, **flags))


def push_bars(service, prices):
    for index in range(len(prices)):
        push_bar(service, prices[index : index + 1])


def add_live_model(service, prices=STORED_PRICES, **spec):
    service.set_time(f"{prices.index[-1]:%Y-%m-%d} 22:00")
    service.add_model("spx", prices, auto_retrain=False, **spec)


def get_metrics(service):
    families = text_string_to_metric_families(service.reader.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {sample.name: sample.value for sample in samples if sample.labels.get("model") == "spx"}


def list_alerts(service):
    with service.database.read() as db:
        return [event.body for event in events.list_events_after(db, 0) if event.type == "monitoring"]


def compare(service, *models, **body):
    return service.reader.post("/v1/comparisons", json={"models": models, **body})


@pytest.mark.parametrize("spec", [{}, HMM_SPEC], ids=["default", "gaussian_hmm"])
def test_scores_match_the_forecasts_that_were_served(service, spec):
    add_live_model(service, **spec)
    assert service.get_json("spx/monitoring")["forecast_count"] == 0
    served = []
    for index in range(LIVE_BAR_COUNT):
        if index == 10:
            assert service.retrain_model("spx")["promoted"]
        served.append(service.get_json("spx/forecast"))
        assert service.get_json("spx/regime")["value_at_risk"] == pytest.approx(served[-1]["value_at_risk"]["1%"])
        push_bar(service, LIVE_PRICES[index : index + 1])

    all_returns = 100 * np.log(PRICES["close"]).diff()
    returns = all_returns[-LIVE_BAR_COUNT:].to_numpy()
    variances = np.array([100 * forecast["volatility"] for forecast in served]) ** 2
    baseline_variances = (all_returns**2).ewm(alpha=0.06).mean().shift()[-LIVE_BAR_COUNT:].to_numpy()
    result, metrics = service.get_json("spx/monitoring"), get_metrics(service)
    for name, forecasts in {"qlike": variances, "baseline_qlike": baseline_variances}.items():
        losses = np.log(forecasts) + returns**2 / forecasts
        assert result[name] == pytest.approx(losses.mean())
        assert result["rolling"]["21"][name] == pytest.approx(losses[-21:].mean())
        assert metrics[f"regimes_{name}"] == pytest.approx(losses.mean(), abs=1e-5)
    is_breach = -returns > [100 * forecast["value_at_risk"]["1%"] for forecast in served]
    assert (result["forecast_count"], result["breach_rate"]) == (LIVE_BAR_COUNT, is_breach.mean())
    assert (result["outcome"], result["alert"], metrics["regimes_monitoring_alert"]) == ("too_short", None, 0)

    rows = pd.DataFrame(service.get_json("spx/history", view="published")["rows"]).drop_duplicates("date", keep="last")
    assert rows["return"][1:].to_numpy() == pytest.approx(returns / 100)
    assert rows["breach"][1:].tolist() == is_breach.tolist()
    for level, quantile in (("25%", 0.25), ("75%", 0.75)):
        is_below = returns < [100 * forecast["quantiles"][level] for forecast in served]
        assert (rows["pit"][1:] < quantile).tolist() == is_below.tolist()
    evaluation = service.get_json("spx/evaluation", view="published")
    assert (evaluation["periods"], evaluation["refits"]) == (LIVE_BAR_COUNT, 2)
    assert evaluation["scores"]["qlike"] == pytest.approx(result["qlike"])
    assert "EWMA" in service.get_response("spx/evaluation", view="published", format="html").text


def test_correction_does_not_rewrite_the_record(service):
    add_live_model(service, **HMM_SPEC)
    push_bars(service, LIVE_PRICES[:12])
    before = service.get_json("spx/monitoring")
    assert_success(service.push_rows("spx", LIVE_PRICES[5:6] * 0.98, correction=True))
    service.run_jobs()
    service.restart()
    assert service.get_json("spx/monitoring") == before and before["forecast_count"] == 12


def test_only_the_first_bar_of_a_batch_had_a_published_forecast(service):
    add_live_model(service, **HMM_SPEC)
    push_bar(service, LIVE_PRICES[:5])
    result = service.get_json("spx/monitoring")
    assert (result["forecast_count"], result["end"]) == (1, f"{LIVE_PRICES.index[0]:%Y-%m-%d}")
    assert_reason(
        service.get_response("spx/evaluation", view="published"), 422, "too_few_rows", "too_short_to_evaluate"
    )


def test_crash_is_scored_once_it_is_confirmed(service):
    add_live_model(service, **HMM_SPEC)
    crash = LIVE_PRICES[:1] * 0.35
    service.set_time(f"{crash.index[0]:%Y-%m-%d} 22:00")
    service.upload_dataset("spx", pd.concat([STORED_PRICES, crash]))
    assert service.get_json("spx/monitoring")["forecast_count"] == 0
    verdict = {"date": f"{crash.index[0]:%Y-%m-%d}", "verdict": "real"}
    assert_success(service.admin.post("/v1/admin/datasets/spx/settle", json=verdict))
    result = service.get_json("spx/monitoring")
    assert (result["forecast_count"], result["breach_count"]) == (1, 1)


def test_alert_is_raised_once_and_cleared(service):
    calm = make_price_frame("2017-01-03", "2020-12-31", seed=2, volatilities=(0.004, 0.008))[["close"]]
    stored, dates = calm[:-40], calm.index[-40:]
    add_live_model(service, stored, **HMM_SPEC)
    sizes = np.where(np.arange(40) < 12, 0.022, 0.002) * np.resize([1, -1], 40)
    live = pd.DataFrame({"close": stored["close"].iloc[-1] * np.exp(np.cumsum(sizes))}, dates)
    push_bars(service, live[:12])
    result = service.get_json("spx/monitoring")
    assert (result["outcome"], result["alert"]) == ("understated", "high_volatility")
    assert get_metrics(service)["regimes_monitoring_alert"] == 1 and len(list_alerts(service)) == 1
    push_bars(service, live[12:])
    raised, cleared = list_alerts(service)
    assert '"alert":"high_volatility"' in raised and '"alert":null' in cleared


@pytest.mark.parametrize("is_retired", [False, True])
def test_other_prices_start_a_new_record(service, is_retired):
    add_live_model(service, **HMM_SPEC)
    push_bars(service, LIVE_PRICES[:2])
    assert_success(service.upload_dataset("dax", make_price_frame("2018-01-02", LIVE_PRICES.index[1], seed=6)))
    if is_retired:
        service.admin.delete("/v1/admin/models/spx").raise_for_status()
    job = service.declare_model("spx", prices="dataset:dax", **HMM_SPEC)
    assert_success(service.promote_version("spx", job["version"]))
    assert service.get_json("spx/monitoring")["forecast_count"] == 0


@pytest.mark.long
def test_comparison_ranks_models_and_a_held_version(service):
    add_live_model(service, **HMM_SPEC)
    mixture = HMM_SPEC | {"kind": "gaussian_mixture", "auto_retrain": False}
    service.declare_model("challenger", prices="dataset:spx", **mixture)
    assert service.declare_model("spx", **HMM_SPEC | {"states": 3, "auto_retrain": False})["held"]
    push_bars(service, LIVE_PRICES[:15])

    ranking = assert_success(compare(service, "challenger", "spx"))
    assert list(ranking["models"]) == ["spx", "challenger"] and not ranking["models"]["challenger"]["in_confidence_set"]
    evaluation = service.get_json("spx/evaluation", start=ranking["start"], horizons=1)
    assert ranking["models"]["spx"]["log_score"] == pytest.approx(evaluation["scores"]["log_score"])

    published = assert_success(compare(service, "spx", "spx@1", "spx@held", "challenger", view="published"))
    scores = {name: entry["qlike"] for name, entry in published["models"].items()}
    assert published["periods"] == 15 and scores["spx@1"] == pytest.approx(scores["spx"]) != scores["spx@held"]
    assert scores["challenger"] == pytest.approx(service.get_json("challenger/monitoring")["qlike"])

    assert_reason(compare(service, "challenger@held"), 404, "unknown_version", "no_held_version")
    assert_reason(compare(service, "spx", "nothing"), 404, "unknown_model")
    assert_reason(compare(service, "spx", start="2030-01-01"), 422, "too_few_rows", "too_short_to_compare")
    service.add_model("dax", make_price_frame("2018-01-02", "2020-10-30", seed=6), **HMM_SPEC)
    assert compare(service, "spx", "dax").json()["reason"] == "different_returns"
