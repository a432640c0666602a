"""Regression bounds on walk-forward accuracy on real markets."""

from datetime import date

import numpy as np
import pytest

from regimes import Market, refits, walk_forward
from regimes.evaluation.scores import compute_qlike
from tests.regimes import real_evaluations
from tests.regimes.markets import load_real_prices


@pytest.mark.parametrize(("with_inputs", "max_qlike", "max_breach_rate"), [(False, 0.740, 0.012), (True, 0.733, 0.014)])
@pytest.mark.long
def test_sp500_forecasts_are_accurate_and_the_signal_covers_every_crisis(
    data_directory, with_inputs, max_qlike, max_breach_rate
):
    market = real_evaluations.load_spx_market(data_directory, with_inputs)
    rows = walk_forward(refits(market, start=real_evaluations.START), market)
    rows = rows.assign(next_return=rows["return"].shift(-1))[str(real_evaluations.START) :]
    assert compute_qlike(rows.next_volatility**2, rows.next_return).mean() < max_qlike  # GJR-GARCH-t's is 0.806
    assert 0.008 < rows.breach.mean() < max_breach_rate
    stress, variances = rows.signal == "stress", (rows.next_return**2).groupby(rows.signal).mean()
    assert (rows.signal != rows.signal.shift()).mean() * 252 <= 5.5
    assert stress.mean() <= 0.2 and np.sqrt(variances["stress"] / variances["calm"]) >= 3.3
    assert (rows.p_stress[stress] < 0.05).mean() < 0.05
    assert stress[real_evaluations.CRISIS_DATES].all() and not stress["2017"].any()


def test_default_model_beats_gjr_garch_on_the_ftse(data_directory):
    market = Market(load_real_prices(data_directory, "FTSE"))
    _, evaluation = real_evaluations.refit_and_evaluate(market, start=date(2011, 1, 1))
    baseline = evaluation.baselines["gjr_garch_t"]
    assert baseline.qlike_gain.low > 0 and baseline.log_score_gain.low > 0


@pytest.mark.parametrize(("penalty", "changes_per_year"), [(15, 2.62), (70, 0.85)])
@pytest.mark.long
def test_jump_model_change_rate_matches_an_independent_implementation(data_directory, penalty, changes_per_year):
    assert real_evaluations.compute_jump_change_rate(data_directory, penalty) == pytest.approx(
        changes_per_year, rel=0.2
    )
