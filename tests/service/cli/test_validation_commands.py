"""Evaluations, past forecasts and registered fits, through the CLI, the client and the API."""

import json
from pathlib import Path

import pytest

from regime_service.client import Client, StaleError
from regimes import Market, Recipe, fit
from tests.service.harness import assert_problem, assert_success, make_price_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY

PRICES = make_price_frame("2018-01-02", "2020-12-15")
RECIPE = {"kind": "gaussian_hmm", "states": 2, "starts": 4}
FAST_OPTIONS = ("--states", 2, "--starts", 4)


@pytest.fixture(scope="module")
def live_service(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("home")) as service:
        service.set_time("2020-12-11 22:00")
        service.add_model("desk", PRICES[:-2], **RECIPE)
        service.set_time("2020-12-15 22:00")
        assert_success(service.push_rows("desk", PRICES[-2:]))
        yield service


@pytest.fixture
def client(live_service, monkeypatch, tmp_path):
    live_service.set_time("2020-12-15 22:00")
    monkeypatch.setenv("REGIMES_URL", live_service.url)
    monkeypatch.setenv("REGIMES_KEY", ADMIN_KEY)
    monkeypatch.chdir(tmp_path)
    PRICES.to_csv("prices.csv")
    with Client() as client:
        yield client


def test_file_and_served_model_give_the_same_validation_and_report(regimes, client, live_service):
    arguments = "--kind", "gaussian_hmm", "--horizons", "5,21", "--html", "report.html", "--json"
    printed = json.loads(regimes("evaluate", "prices.csv", *FAST_OPTIONS, *arguments).out)
    served = client.evaluation("desk", horizons=[21, 5])
    assert [entry.horizon for entry in served.validation.horizons] == [1, 5, 21]
    assert printed["validation"] == served.validation.model_dump(mode="json")
    assert "was breached" in served.verdict and "passed" not in served.verdict

    response = live_service.get_response("desk/evaluation", horizons="5,21", format="html")
    assert response.headers["content-security-policy"] == "sandbox allow-scripts"
    for report in (response.text, Path("report.html").read_text(), served.to_html()):
        assert served.validation.findings[1] in report and "Every breach" in report


def test_invalid_horizons_are_rejected(regimes, client, live_service):
    assert "--horizons" in regimes("evaluate", "prices.csv", "--horizons", "ten").err
    assert_problem(live_service.get_response("desk/evaluation", horizons="999"), 422, "invalid_horizon")
    assert_problem(live_service.get_response("desk/evaluation", horizons="1,2,3,4,5,6"), 422, "invalid_request")


def test_past_forecast_uses_the_fit_of_that_date(regimes, client):
    historical, row = client.forecast("desk", as_of="2020-03-15"), client.history("desk").loc["2020-03-13"]
    assert (str(historical.as_of), historical.version, historical.uses_future_data) == ("2020-03-13", None, False)
    assert historical.expected_shortfall["1%"] == pytest.approx(row.expected_shortfall)
    published = client.forecast("desk", as_of="2020-12-11")
    assert published.version == 1
    assert published.volatility == pytest.approx(client.regime("desk", as_of="2020-12-11").next_volatility)
    assert f"{row.value_at_risk:.4f}" in regimes("forecast", "desk", "--as-of", "2020-03-13").out


def test_as_of_does_not_bypass_staleness(client, live_service):
    live_service.set_time("2020-12-18 22:00")
    with pytest.raises(StaleError):
        client.forecast("desk", as_of="2020-12-18")
    assert client.forecast("desk", as_of="2020-12-18", allow_stale=True).status == "stale"
    assert_problem(live_service.get_response("desk/forecast", as_of="2018-02-01"), 404, "no_answer")


def test_recipes_are_compared_from_a_file(regimes, client):
    result = regimes(
        "compare", "prices.csv", "--recipe", "gaussian_mixture", "--recipe", "gaussian_hmm seed=1", *FAST_OPTIONS
    )
    assert "Verdict: gaussian_hmm seed=1 forecast the next bar best" in result.out


def test_fit_is_registered_from_a_file(regimes, client, live_service):
    Path("fit.json").write_text(fit(Market(PRICES[:-5]), Recipe(**RECIPE)).model_dump_json())
    assert regimes("register", "copy", "fit.json", "--dataset", "desk", "--no-wait").code == 0
    live_service.run_jobs()
    assert client.export("copy", 1)["parameters"] == json.loads(Path("fit.json").read_text())["parameters"]
    assert "nowhere" in regimes("register", "nowhere", "fit.json").err
