"""Filtering with only the most recent walk-forward fits."""

import pytest

from regimes import Recipe, follow
from regimes.evaluation import adopted, refits
from regimes.filtering.recent import follow_recent_fits
from tests.regimes import markets

MARKET = markets.make_market(1100)


@pytest.mark.parametrize("hold", [1, 60])
def test_recent_fits_give_the_same_estimate_as_all_fits(hold):
    recipe = Recipe(kind="gaussian_hmm", states=2, starts=2, refit="monthly", signal={"hold": hold})
    fits, fit_counts = adopted(refits(MARKET, recipe)), set()
    for day in MARKET.prices.index[MARKET.prices.index.date >= fits[0].trained_through][::17].date:
        available_fits, market = [fit for fit in fits if fit.trained_through <= day], MARKET.through(day)
        recent = follow_recent_fits(available_fits, market)
        assert recent.latest == follow(available_fits, market).latest
        fit_counts.add(len(recent.legs) if len(recent.legs) < len(available_fits) else 0)
    assert len(fit_counts) > 2
