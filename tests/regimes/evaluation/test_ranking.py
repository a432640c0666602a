"""`compare_recipes`."""

import numpy as np
import pytest

import regimes
from regimes import Market, Recipe
from regimes.evaluation.confidence_set import compute_confidence_set_p_values
from tests.errors import raises_error
from tests.regimes.markets import make_price_frame

MARKET, START = Market(make_price_frame(1000)), "2004-01-02"
HMM, MIXTURE = (Recipe(kind=kind, states=2, starts=2) for kind in ("gaussian_hmm", "gaussian_mixture"))


def test_ranking_scores_match_evaluate_and_hmm_beats_mixture():
    ranking = regimes.compare_recipes(MARKET, [MIXTURE, HMM], START)
    evaluation = regimes.evaluate(regimes.refits(MARKET, MIXTURE, start=START), MARKET, START, horizons=1)
    best, runner_up = ranking.recipes.values()
    assert list(ranking.table.index) == ["gaussian_hmm states=2 starts=2", "gaussian_mixture states=2 starts=2"]
    assert (ranking.start, ranking.periods, runner_up.signal) == (
        evaluation.start,
        evaluation.periods,
        evaluation.signal,
    )
    assert runner_up.log_score == pytest.approx(evaluation.scores.log_score)
    assert runner_up.log_score_gain.estimate == pytest.approx(best.log_score - runner_up.log_score)
    assert "Significantly worse: gaussian_mixture" in ranking.verdict


def test_confidence_set_rarely_excludes_one_of_five_equal_forecasters():
    random = np.random.default_rng(0)
    p_values = np.array([compute_confidence_set_p_values(random.standard_t(5, (5, 300))) for _ in range(50)])
    assert (p_values < 0.05).any(axis=1).mean() <= 0.1


def test_confidence_set_excludes_a_worse_forecaster_and_its_duplicate():
    losses = np.random.default_rng(0).standard_normal((3, 500)) + np.array([[0], [0.5], [0]])
    p_values = compute_confidence_set_p_values(losses[[0, 1, 2, 1, 0]])
    assert (p_values < 0.05).tolist() == [False, True, False, True, False]


def test_identical_recipes_tie():
    ranking = regimes.compare_recipes(MARKET, {"first": HMM, "second": HMM}, START)
    assert [(entry.p_value, entry.in_confidence_set) for entry in ranking.recipes.values()] == [(1, True)] * 2


def test_failed_recipe_is_reported_and_names_are_escaped():
    ranking = regimes.compare_recipes(MARKET, {"<b>": HMM, "short": Recipe(kind="gaussian_hmm", window=36)}, START)
    assert list(ranking.recipes) == ["<b>"] and list(ranking.failed) == ["short"] and "rows" in ranking.failed["short"]
    assert "short was excluded" in str(ranking)
    assert "<b>" not in ranking._repr_html_() and ranking.plot().data[0].y == ("&lt;b&gt;",)


@pytest.mark.parametrize(
    ("recipes", "start", "reason"),
    [
        ([], None, "invalid_recipes"),
        (["jump"], None, "invalid_recipes"),
        (HMM, None, "invalid_recipes"),
        ([HMM, Recipe(by="level")], None, "mixed_series_types"),
        ([HMM], "2030-01-01", "too_short_to_compare"),
    ],
)
def test_invalid_arguments_raise(recipes, start, reason):
    with raises_error(reason):
        regimes.compare_recipes(MARKET, recipes, start)
