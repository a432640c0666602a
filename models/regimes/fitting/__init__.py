"""Fitting a recipe to a market: training data, estimation, regime labels and fit checks."""

from regimes.fitting.estimation import fit
from regimes.fitting.fitted import Fit

__all__ = ["Fit", "fit"]
