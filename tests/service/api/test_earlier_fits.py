"""Registering the fits that earlier releases stored."""

import pickle

import pandas as pd
import pytest

import regimes
from regimes.fitting.verification import verify_earlier_fit
from tests.regimes.released import test_release_0_1 as release_0_1
from tests.regimes.released.test_release_0_2 import ENTRIES
from tests.service.api.problems import assert_problem_fields, get_note_codes
from tests.service.harness import assert_success

MARKET = pickle.loads(ENTRIES["market"][0])
FITS = {name.removesuffix(" fit"): pickle.loads(entry[0]) for name, entry in ENTRIES.items() if name.endswith(" fit")}
PRICES, SPREAD = MARKET.prices[:-10], MARKET.inputs["spread"].values[:-10]  # without the final anomaly


@pytest.fixture
def service(service):
    service.set_time(f"{PRICES.index[-1]:%Y-%m-%d} 23:00")
    assert_success(service.upload_dataset("spx", PRICES))
    assert_success(service.upload_dataset("spread", SPREAD.to_frame("spread")))
    return service


def register_fit(service, values):
    spec = {"inputs": {"spread": {"source": "dataset:spread", "transform": "level", "lag": 1}}, "auto_retrain": False}
    return service.admin.post("/v1/admin/models/spx/versions", json={"fit": values, "spec": spec})


@pytest.mark.parametrize("name", ["volatility_hmm", "trend", "gaussian_hmm", "gaussian_mixture"])
def test_fit_of_an_earlier_algorithm_is_served_with_its_own_parameters_and_signal_rule(service, name):
    fit = FITS[name]
    job = service.finish_job(assert_success(register_fit(service, fit.model_dump(mode="json")))["job"])
    assert job["state"] == "succeeded" and len(job["held"]) == len(fit.problems)
    served = regimes.Fit.model_validate(service.get_json("spx/versions/1"))
    assert (served.key, served.parameters) == (fit.key, fit.parameters)
    assert served.get_signal_thresholds().exit_delay_bars == (10,)
    assert_success(service.promote_version("spx", 1))
    expected = regimes.follow([fit], MARKET.through(PRICES.index[-1])).latest
    assert service.get_json("spx/regime", allow_stale=True)["probabilities"] == pytest.approx(expected.probabilities)


def test_every_stored_fit_is_verified_on_its_own_data_only():
    cases = [(fit, MARKET) for fit in FITS.values()]
    cases += [
        (regimes.Fit.model_validate_json(stored["json"]), release_0_1.MARKET)
        for stored in release_0_1.STORED["kinds"].values()
    ]
    for fit, market in cases:
        assert verify_earlier_fit(fit, market).parameters == fit.parameters
        reversed_prices = pd.DataFrame(market.prices.to_numpy()[::-1], market.prices.index, market.prices.columns)
        with pytest.raises(regimes.RegimesError) as raised:
            verify_earlier_fit(fit, regimes.Market(reversed_prices, market.inputs))
        assert raised.value.code == "fit_mismatch"


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("volatility_hmm", ("returns", "usual_volatility"), 0.02),
        ("gaussian_hmm", ("transitions",), [[0.5, 0.5], [0.5, 0.5]]),
        ("gaussian_hmm", ("transitions",), [[1.0]]),
        ("trend", ("returns", "deviations"), [0.1, 0.1]),  # This affects only forecasts.
    ],
)
def test_altered_parameters_are_rejected(service, name, path, value):
    values = FITS[name].model_dump(mode="json")
    parameters = values["parameters"]
    for key in path[:-1]:
        parameters = parameters[key]
    parameters[path[-1]] = value
    assert_problem_fields(register_fit(service, values), 409, "fit_mismatch", "different_parameters")


def test_corrected_price_fails_the_job_and_a_later_registration(service):
    values = FITS["volatility_hmm"].model_dump(mode="json")
    job = assert_success(register_fit(service, values))["job"]
    assert_success(service.push_rows("spx", PRICES.iloc[[200]] * 1.01, correction=True))
    assert get_note_codes(service.finish_job(job), "error") == ["registered_fit_outdated"]
    assert_problem_fields(register_fit(service, values), 409, "fit_mismatch", "different_values")
