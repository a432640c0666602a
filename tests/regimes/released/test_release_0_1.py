"""Fits, checkpoints and estimators stored by release 0.1 load and give the same results."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from regimes import Fit, Input, Market, RegimesError, fit, follow, forecast
from regimes.results import Checkpoint

STORED = pickle.loads((Path(__file__).parent / "0.1.pickle").read_bytes())
DATES = pd.DatetimeIndex(STORED["dates"])
MARKET = Market(
    pd.DataFrame({"close": STORED["closes"]}, DATES), {"spread": Input(pd.Series(STORED["spread"], DATES), "level", 1)}
)


@pytest.mark.parametrize("kind", STORED["kinds"])
def test_a_fit_keeps_its_key_its_parameters_and_its_checkpoint(kind):
    stored = STORED["kinds"][kind]
    loaded, checkpoint = Fit.model_validate_json(stored["json"]), Checkpoint.model_validate_json(stored["checkpoint"])
    assert pickle.loads(stored["pickle"]) == loaded == pickle.loads(pickle.dumps(loaded))
    assert loaded.key == stored["key"]
    written = json.loads(loaded.model_dump_json())["parameters"]
    assert json.loads(stored["json"])["parameters"].items() <= written.items()
    for after in (None, checkpoint):
        assert follow([loaded], MARKET, after).latest.probabilities == pytest.approx(stored["probabilities"], abs=1e-12)
    assert forecast(loaded, checkpoint, 3, simulations=1000).value_at_risk == pytest.approx(stored["value_at_risk"])


@pytest.mark.parametrize(("kind", "fields"), [("gaussian_mixture", {"features": ["fast_range"]}), ("student_hmm", {})])
def test_the_same_recipe_and_data_give_the_same_fit_at_its_leverage(kind, fields, monkeypatch):
    """The mixture's joint fit with inputs now requires explicit `features`."""
    loaded = Fit.model_validate_json(STORED["kinds"][kind]["json"])
    monkeypatch.setattr("regimes.fitting.training.fit_leverage", lambda *_: loaded.leverage)
    refitted = fit(MARKET.through(loaded.trained_through), loaded.recipe, **fields)
    assert refitted.diagnostics.log_likelihood == pytest.approx(loaded.diagnostics.log_likelihood, abs=1e-6)


@pytest.mark.parametrize("index", range(len(STORED["estimators"])))
def test_pickled_estimator_gives_the_same_probabilities(index):
    pickled, rows, filtered = STORED["estimators"][index]
    estimator = pickle.loads(pickled)
    np.testing.assert_allclose(estimator.filter_proba(rows), filtered, atol=1e-12)
    assert len(estimator.predict(rows)) == len(rows)


def test_pickled_market_is_rebuilt_without_its_cached_features():
    def build_released_pickle(name, **state):
        return b"cregimes.features.%b\n)\x81%bb" % (name.encode(), pickle.dumps(state, 2)[2:-1])

    input_pickle = build_released_pickle(
        "market\nInput", values=MARKET.inputs["spread"].values, transform="level", lag=1, holidays=()
    )
    spread = pickle.loads(input_pickle + b".")
    market_pickle = build_released_pickle(
        "market\nMarket", prices=MARKET.prices, inputs={"spread": spread}, derived={0: 0}, bars=None
    )
    market, loaded = pickle.loads(market_pickle + b"."), Fit.model_validate_json(STORED["kinds"]["jump"]["json"])
    assert type(market) is Market and not market.derived
    assert follow([loaded], market).latest == follow([loaded], MARKET).latest


@pytest.mark.parametrize("name", ["close", "scaled_return", "bar_range", "weekday", "missed_bars"])
@pytest.mark.parametrize("kind", STORED["kinds"])
def test_an_input_with_the_name_of_a_later_price_feature_is_read_as_before(kind, name):
    stored, prices = STORED["kinds"][kind]["json"], MARKET.prices.copy()
    prices.iloc[-4:] = prices.iloc[-5].item()  # A frozen price masks the price features, but not the inputs.
    original, renamed = Market(prices, MARKET.inputs), Market(prices, {name: MARKET.inputs["spread"]})
    old, loaded = (
        Fit.model_validate_json(stored.replace('"spread"', f'"{input_name}"')) for input_name in ("spread", name)
    )
    pd.testing.assert_frame_equal(follow([loaded], renamed).rows, follow([old], original).rows)
    assert fit(renamed, old.recipe).diagnostics == fit(original, old.recipe).diagnostics


def test_input_named_like_a_price_feature_is_rejected_only_by_a_model_that_reads_the_feature():
    renamed = Market(MARKET.prices, {"missed_bars": MARKET.inputs["spread"]})
    for attempt in (lambda: fit(renamed), lambda: follow([fit(MARKET)], renamed)):
        with pytest.raises(RegimesError, match="`missed_bars` is a price feature that this model reads"):
            attempt()
