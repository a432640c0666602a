"""`fit`: its arguments, its training window and its checks."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest

from regimes import Fit, Input, Market, Recipe, RegimesError, fit, follow
from regimes.models import MODEL_TYPES
from tests.errors import raises_error
from tests.regimes import markets

MODELS = {kind: options.declaration.get_model_class() for kind, options in MODEL_TYPES.items()}
PRICES = markets.make_price_frame(900)
SPREAD = markets.make_input_series(PRICES.index)
GAUSSIAN = Recipe(kind="gaussian_hmm", starts=4)


def make_market_with_changes(**series):
    return Market(PRICES, {name: Input(values, "change", 1) for name, values in series.items()})


@pytest.mark.parametrize(
    ("market", "code", "expected_fields"),
    [
        (Market(PRICES.iloc[:0]), "too_few_rows", {}),
        (Market(PRICES.iloc[:1]), "too_few_rows", {"min_price_count": 46, "price_count": 1}),
        (Market(PRICES.iloc[:20]), "too_few_rows", {"min_price_count": 46, "price_count": 20}),
        (
            Market(PRICES.iloc[:44].reindex(PRICES.index[:48]).ffill()),
            "too_few_rows",
            {"price_count": 48, "unusable_count": 4},
        ),
        (Market(PRICES * 0 + 5), "constant_feature", {"min_return_count": 45}),
        (Market(markets.make_prices_from_returns(np.full(300, 0.001))), "constant_feature", {"column": "return"}),
        (make_market_with_changes(flat=SPREAD * 0 + 2), "constant_feature", {"column": "flat"}),
        (make_market_with_changes(a=SPREAD, b=100 * SPREAD), "duplicate_feature", {"features": ["a", "b"]}),
        (
            Market(PRICES, {"same": Input(PRICES.close, "log_return", 0)}),
            "duplicate_feature",
            {"features": ["return", "same"]},
        ),
        (
            Market(PRICES.drop(PRICES.index[9::9]).reindex(PRICES.index, fill_value=0)),
            "non_positive_price",
            {"date": date(2001, 3, 14)},
        ),
    ],
)
def test_unusable_data_is_rejected_with_its_cause(market, code, expected_fields):
    with pytest.raises(RegimesError) as raised:
        fit(market)
    assert raised.value.code == code
    assert expected_fields.items() <= raised.value.fields.items()


@pytest.mark.parametrize("prices", [PRICES, PRICES.close], ids=["frame", "series"])
def test_fit_accepts_prices_and_recipe_keywords(prices):
    assert fit(prices, states=2) == fit(Market(prices), Recipe(states=2))


def test_keywords_override_the_recipe_and_update_dependent_defaults():
    assert fit(PRICES, GAUSSIAN, starts=2).recipe == Recipe(kind="gaussian_hmm", starts=2)
    assert fit(PRICES, Recipe(window=500), by="trend").recipe == Recipe(window=500, by="trend")


@pytest.mark.parametrize(("field", "suggestion"), [("stats", "states"), ("xyz", None)])
def test_unknown_recipe_keyword_is_rejected(field, suggestion):
    with raises_error("unknown_recipe_field", field=field, suggestion=suggestion):
        fit(PRICES, **{field: 2})


def test_state_count_in_place_of_the_recipe_is_rejected():
    with raises_error("not_a_recipe", type="int"):
        fit(PRICES, 2)


def test_note_codes_and_fields_survive_json_and_pickle():
    model = fit(make_market_with_changes(short=SPREAD[-20:]), GAUSSIAN)
    for loaded in (model, Fit.model_validate_json(model.model_dump_json()), pickle.loads(pickle.dumps(model))):
        assert (loaded.notes[0].code, loaded.notes[0].fields["input"]) == ("input_too_short", "short")


def test_only_the_window_is_fitted_and_fingerprinted():
    recipe = GAUSSIAN.model_copy(update={"window": 500})
    model = fit(Market(PRICES), recipe)
    assert (model.periods, model.trained_from) == (500, PRICES.index[-500].date())
    assert fit(Market(PRICES.iloc[-501:]), recipe) == model
    corrected = PRICES.copy()
    corrected.iloc[-10] *= 1.001
    assert fit(Market(corrected), recipe).fingerprint != model.fingerprint


def test_bic_selects_the_true_state_count():
    assert len(fit(markets.make_market(3000), GAUSSIAN.model_copy(update={"states": "auto"})).states) == 3


@pytest.mark.parametrize(("freq", "periods_per_year"), [("B", 252), ("D", 365), ("W-FRI", 52), ("ME", 12)])
def test_statistics_are_annualized_by_bar_frequency(freq, periods_per_year):
    calm = fit(markets.make_market(900, freq=freq), GAUSSIAN).summaries[0]
    assert calm.annual_volatility == pytest.approx(np.sqrt(calm.variance["return"] * periods_per_year), rel=1e-2)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_forward_filled_weekends_do_not_change_annual_volatility(kind):
    states = fit(Market(PRICES.resample("D").ffill()), Recipe(kind=kind, starts=4)).summaries
    overall = np.sqrt(sum(state.occupancy * state.annual_volatility**2 for state in states))
    assert overall == pytest.approx(np.log(PRICES.close).diff().std() * np.sqrt(252), rel=0.04)


def test_earlier_monthly_bars_are_excluded_from_a_daily_fit():
    prices = markets.make_price_frame(1500)
    model = fit(Market(pd.concat([prices.iloc[:1000:21], prices.iloc[1000:]])), GAUSSIAN)
    assert (model.periods_per_year, model.trained_from) == (252, prices.index[1001].date())


def test_too_few_rows_error_counts_irregular_bars():
    prices = markets.make_price_frame(450)
    with raises_error("too_few_rows", irregular_bar_count=20):
        fit(Market(pd.concat([prices.iloc[:420:21], prices.iloc[420:]])), GAUSSIAN)


def test_randomly_missing_weeks_are_not_a_spacing_change():
    weeks = PRICES.set_axis(pd.date_range("2000-01-07", periods=len(PRICES), freq="W-FRI"))
    is_present = np.random.default_rng(0).random(len(weeks)) > 0.3
    is_present[-40:-20] = [True, False] * 7 + [True] * 6
    assert fit(Market(weeks[is_present]), GAUSSIAN).trained_from == weeks.index[is_present][1].date()


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_unchanged_closes_do_not_become_a_regime(kind):
    prices = markets.make_price_frame(1500)[["close"]]
    prices = prices.mask(np.random.default_rng(0).random(prices.shape) < 0.25)
    prices.iloc[700:760] = np.nan
    model = fit(Market(prices.ffill().dropna()), Recipe(kind=kind, starts=4))
    assert model.summaries[0].annual_volatility > 0.7 * markets.VOLATILITIES[0] * np.sqrt(252)


@pytest.mark.parametrize(
    "values",
    [SPREAD.sub(SPREAD.mean()).cumsum(), SPREAD + np.linspace(0, 10, len(SPREAD))],
    ids=["random walk", "noisy trend"],
)
def test_trending_level_is_a_problem_and_its_change_is_not(values):
    problem = fit(Market(PRICES, {"x": Input(values, "level", 1)}), GAUSSIAN).problems[0]
    assert (problem.code, problem.fields["input"]) == ("trending_input", "x")
    assert fit(make_market_with_changes(x=values), GAUSSIAN).problems == []


def test_mean_reverting_level_has_no_problems():
    assert fit(Market(PRICES, {"x": Input(SPREAD, "level", 1)}), GAUSSIAN).problems == []


@pytest.mark.parametrize(
    "kind", [kind for kind, model in MODELS.items() if model.has_memory and not model.has_fixed_regimes]
)
def test_single_long_episode_is_a_problem(kind):
    returns = np.random.default_rng(0).normal(size=2600) * np.repeat([0.003, 0.03], 1300)
    problems = fit(Market(markets.make_prices_from_returns(returns)), Recipe(kind=kind, states=2, starts=4)).problems
    assert (problems[0].code, problems[0].fields["regime"]) == ("regime_never_reentered", "calm")


@pytest.mark.parametrize("lengths", [(0, 60, 440), (440, 60, 0)], ids=["at the start", "at the end"])
def test_single_crisis_can_be_entered_and_left(lengths):
    sizes = np.repeat([0.005, 0.04, 0.005, 0.005, 0.04, 0.005], [*lengths, 50, 20, 50])
    market = Market(markets.make_prices_from_returns(np.random.default_rng(0).normal(size=len(sizes)) * sizes))
    model = fit(market.through(market.prices.index[499]), GAUSSIAN.model_copy(update={"states": 2}))
    assert ("single_episode", {"regime": "stress"}) in [(note.code, note.fields) for note in model.notes]
    assert np.min(model.transitions().matrix) > 1e-4
    assert list(follow([model], market).rows.regime.iloc[[45, 65, 115]]) == ["calm", "stress", "calm"]


def test_recipe_subclass_and_extra_export_keys_are_accepted():
    class Spec(Recipe):
        prices: str = "dataset:spx"

    model = fit(Market(PRICES), Spec(**dict(GAUSSIAN)))
    assert model.recipe == GAUSSIAN
    assert Fit.model_validate({**model.model_dump(mode="json"), "version": 3}) == model


@pytest.mark.parametrize("bars", [125, 199, 504, 1260, 5000])
def test_ordinary_stocks_get_sound_fits_by_default(data_directory, bars):
    stocks = markets.load_real_table(data_directory / "prices" / "stocks_50.csv")
    fits = {name: fit(Market(stocks[name].dropna().iloc[-bars:].to_frame("close"))) for name in stocks}
    assert {name: model.problems for name, model in fits.items() if model.problems} == {}


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_every_model_type_runs_the_requested_starts(kind):
    assert fit(Market(PRICES[:300]), Recipe(kind=kind, states=2, starts=5)).diagnostics.starts == 5
