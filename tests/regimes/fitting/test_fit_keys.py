"""A fit's key depends on its data, recipe and algorithm version, and legacy keys stay valid."""

import pytest

from regimes import Fit, Market, Recipe, fit, follow, refits
from regimes.data.features import Features
from regimes.errors import Note
from regimes.evaluation import Refit
from regimes.models import MODEL_TYPES
from tests.regimes import markets
from tests.regimes.legacy_fits import dump_legacy_refit

MARKET = markets.make_market(600, ["change"])
RECIPE = Recipe(kind="gaussian_hmm", states=2, starts=2)


@pytest.fixture(scope="module")
def current_refits():
    return refits(MARKET, RECIPE)


@pytest.fixture(scope="module")
def legacy_refits(current_refits):
    return [Refit.model_validate(dump_legacy_refit(refit, MARKET)) for refit in current_refits]


def increase_algorithm_version(monkeypatch, kind):
    declaration = MODEL_TYPES[kind].declaration
    increased = declaration._replace(algorithm_version=declaration.algorithm_version + 1)
    monkeypatch.setattr(MODEL_TYPES[kind], "declaration", increased)


def correct_close(day):
    prices = MARKET.prices.copy()
    prices.loc[str(day)] *= 1.001
    return Market(prices, MARKET.inputs)


def get_keys(history):
    return [refit.key for refit in history]


def test_key_does_not_depend_on_notes(monkeypatch):
    original = fit(MARKET, RECIPE)
    monkeypatch.setattr(Features, "build_notes", lambda *_: [Note("New wording.", "example")])
    reworded = fit(MARKET, RECIPE)
    assert reworded.notes != original.notes
    assert reworded.key == original.key


def test_new_algorithm_version_invalidates_only_its_model_type(monkeypatch, current_refits, legacy_refits):
    increase_algorithm_version(monkeypatch, "jump")
    assert refits(MARKET, RECIPE, current_refits) == current_refits
    increase_algorithm_version(monkeypatch, RECIPE.kind)
    for known in (current_refits, legacy_refits):
        assert set(get_keys(refits(MARKET, RECIPE, known))).isdisjoint(get_keys(known))
        assert [refit.fit.key for refit in known] == get_keys(known)


def test_legacy_refits_are_reused_unchanged(legacy_refits):
    assert len(legacy_refits) > 2
    assert refits(MARKET, RECIPE, legacy_refits) == legacy_refits


def test_legacy_refits_are_replaced_from_a_corrected_bar(legacy_refits):
    history = refits(correct_close(legacy_refits[2].day), RECIPE, legacy_refits)
    assert history[:2] == legacy_refits[:2]
    assert set(get_keys(history[2:])).isdisjoint(get_keys(legacy_refits))


def test_legacy_refits_are_not_reused_for_another_recipe(legacy_refits):
    history = refits(MARKET, RECIPE.model_copy(update={"seed": 1}), legacy_refits)
    assert set(get_keys(history)).isdisjoint(get_keys(legacy_refits))


def test_legacy_checkpoint_resumes_after_the_fit_is_saved_again(legacy_refits):
    refit = legacy_refits[-1]
    checkpoint = follow([refit.fit], MARKET.through(MARKET.prices.index[-2])).checkpoint
    assert checkpoint.fit_key == refit.key
    reloaded = Fit.model_validate_json(refit.fit.model_dump_json())
    assert follow([reloaded], MARKET, checkpoint).latest.as_of == MARKET.prices.index[-1].date()
