"""The Prometheus metrics, and the files in monitoring/ that query them."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.service.harness import FAST_SPEC, assert_success, make_price_frame, make_spread_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import find_free_port, wait_until

MONITORING = Path(__file__).parents[3] / "monitoring"
DASHBOARD = json.loads((MONITORING / "grafana/dashboards/regimes.json").read_text())
DOCKER_NAMES = {"regimes_key", "regimes_postgres", "regimes_postgres15"}  # a secret and volumes, not metrics
PRICES = make_price_frame("2019-01-02", "2020-12-15")


def find_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def monitored_service(tmp_path_factory):
    """A service that requires keys, with a model in each status."""
    with LiveService(tmp_path_factory.mktemp("home"), open_reads=False) as service:
        service.set_time("2020-12-15 22:00")
        assert_success(service.upload_dataset("ted", make_spread_frame(PRICES.index[:-30])))
        service.add_model("fresh", PRICES, inputs={"ted": {"source": "dataset:ted"}})
        service.add_model("stale", PRICES[:-5])
        service.add_model("study", PRICES[:-100], historical=True)
        assert_success(
            service.upload_dataset("wild", make_price_frame("2019-01-02", "2020-06-30", volatilities=(0.02, 0.06)))
        )
        assert service.declare_model("study", prices="dataset:wild", **FAST_SPEC)["held"]
        assert_success(service.upload_dataset("broken", PRICES[:10]))
        service.declare_model("broken")
        wait_until(lambda: scrape_metrics(service)["job_failures_total", "retrain"] == 1)
        yield service


def scrape_metrics(service):
    families = text_string_to_metric_families(service.admin.get("/metrics").text)
    return {
        (sample.name.removeprefix("regimes_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_match_the_api(monitored_service):
    answer, samples = (
        assert_success(monitored_service.admin.get("/v1/models/fresh/regime")),
        scrape_metrics(monitored_service),
    )
    assert {state: samples["probability", "fresh", state] for state in ("calm", "stress")} == answer["probabilities"]
    assert samples["signal", "fresh", answer["signal"]] == 1
    assert samples["signal_level", "fresh"] == (answer["signal"] == "stress")
    assert samples["input_late", "ted", "fresh"] == samples["status", "fresh", "degraded"] == 1
    for metric, model in (("stale", "stale"), ("held_candidate", "study"), ("retrain_failed", "broken")):
        assert [key[1] for key, value in samples.items() if key[0] == metric and value] == [model]
    assert samples["request_duration_seconds_count", "/v1/models/{name}/regime", "200"] >= 1


def test_stale_model_exports_no_estimates(monitored_service):
    reported = {key[0] for key in scrape_metrics(monitored_service) if key[1:2] == ("stale",)}
    assert "model_age_seconds" in reported
    assert not reported & {"probability", "signal", "signal_level", "next_volatility"}


def test_request_paths_do_not_create_label_values(monitored_service):
    for path in ("/nowhere-1", "/v1/models/nobody-1/regime"):
        assert monitored_service.admin.get(path).status_code == 404
    assert not re.search("nowhere|nobody", monitored_service.admin.get("/metrics").text)


def test_history_accepts_grafana_time_ranges(monitored_service):
    ranges = [
        ("2020-06-01", "2020-06-05"),
        (1591000000000, 1591380000000),
        ("2020-06-01T08:00:00.000Z", "2020-06-05T18:00:00.000Z"),
    ]
    for start, end in ranges:
        rows = assert_success(
            monitored_service.admin.get("/v1/models/fresh/history", params={"start": start, "end": end})
        )["rows"]
        assert [row["date"] for row in rows] == [f"2020-06-0{day}" for day in range(1, 6)]


def test_dashboard_rules_and_manual_refer_only_to_exported_metrics(monitored_service):
    exported = {f"regimes_{key[0]}" for key in scrape_metrics(monitored_service)} | {"regimes_request_duration_seconds"}
    for file in ("grafana/dashboards/regimes.json", "prometheus/alerts.yml", "../docs/operations.md"):
        referenced = set(re.findall(r"\bregimes_\w+", (MONITORING / file).read_text())) - DOCKER_NAMES
        assert referenced and referenced <= exported, file


def test_alert_rules_pass_their_promtool_tests():
    subprocess.run(
        [find_program("promtool"), "test", "rules", "alerts_test.yml"], cwd=MONITORING / "prometheus", check=True
    )


def test_grafana_does_not_start_without_a_password():
    grafana = yaml.safe_load((MONITORING / "compose.yml").read_text())["services"]["grafana"]
    *shell, script = grafana["entrypoint"]
    command = [*shell, script.replace("/run.sh", "true")]
    for password, should_start in (("", False), ("secret", True)):
        result = subprocess.run(command, env=os.environ | {"GF_SECURITY_ADMIN_PASSWORD": password}, capture_output=True)
        assert (result.returncode == 0) == should_start


@pytest.mark.long
def test_prometheus_scrapes_with_a_key_fires_alerts_and_answers_every_panel(monitored_service, tmp_path):
    (tmp_path / "key").write_text(
        assert_success(monitored_service.admin.post("/v1/admin/keys", json={"name": "prometheus"}))["key"] + "\n"
    )
    config = (MONITORING / "prometheus/prometheus.yml").read_text()
    changes = {"api:8000": f"127.0.0.1:{monitored_service.port}", "/run/secrets/regimes_key": "key", "15s": "200ms"}
    for old, new in changes.items():
        config = config.replace(old, new)
    (tmp_path / "prometheus.yml").write_text(config)
    shutil.copy(MONITORING / "prometheus/alerts.yml", tmp_path)
    address = f"127.0.0.1:{find_free_port()}"
    with ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen(
                [
                    find_program("prometheus"),
                    "--config.file=prometheus.yml",
                    "--storage.tsdb.path=data",
                    f"--web.listen-address={address}",
                ],
                cwd=tmp_path,
            )
        )
        stack.callback(process.kill)
        http = stack.enter_context(httpx.Client(base_url=f"http://{address}"))
        wait_until(lambda: http.get("/-/ready").is_success)

        def run_query(expression):
            text = expression.replace("$model", ".*").replace("$__rate_interval", "1m")
            return assert_success(http.get("/api/v1/query", params={"query": text}))["data"]["result"]

        def list_firing_alerts():
            return {
                (series["metric"]["alertname"], series["metric"].get("model"))
                for series in run_query('ALERTS{alertstate="firing"}')
            }

        expected = {("RegimesStale", "stale"), ("RegimesHeldCandidate", "study"), ("RegimesNoAnswer", "broken")}
        wait_until(lambda: list_firing_alerts() >= expected, 60)
        assert list_firing_alerts() - {("RegimesStress", "fresh")} == expected
        panels = {panel["title"]: panel["targets"][0]["expr"] for panel in DASHBOARD["panels"]}
        wait_until(lambda: all(map(run_query, panels.values())), 30)
        assert run_query(DASHBOARD["annotations"]["list"][0]["expr"]) == []
        signals = {series["metric"]["model"]: float(series["value"][1]) for series in run_query(panels["Signal now"])}
        assert signals == {
            "fresh": scrape_metrics(monitored_service)["signal_level", "fresh"],
            "stale": -1,
            "study": -2,
        }
        counts = [
            run_query(panels[title])[0]["value"][1] for title in ("Stale models", "Late inputs", "Replicas in trouble")
        ]
        assert counts == ["1", "1", "0"]
