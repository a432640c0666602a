"""Market regimes from hidden Markov models: arrays and frames in, results out.

The exported names are imported on first use, so a caller pays for Numba, scikit-learn or hmmlearn only when it must.
"""

from regimes import pickle_importer, pickles
lazy from regimes.data import Input, Market, Panel
lazy from regimes.data.returns import compound_returns
lazy from regimes.errors import RegimesError
lazy from regimes.estimators.gmm_hmm import GMMHMM
lazy from regimes.estimators.hmm import GaussianHMM
lazy from regimes.estimators.mixture import GaussianMixture
lazy from regimes.estimators.switching_regression import SwitchingRegression
lazy from regimes.evaluation import (
    adopted,
    backtest,
    compare,
    compare_recipes,
    compute_current_track,
    compute_history,
    compute_log_scores,
    evaluate,
    refits,
    walk_forward,
)
lazy from regimes.evaluation.similar_periods import find_similar_periods
lazy from regimes.filtering import feature_frame, follow, in_sample
lazy from regimes.fitting import Fit, fit
lazy from regimes.forecasting.forecast import forecast
lazy from regimes.forecasting.what_if import what_if
lazy from regimes.markov.chain import MarkovChain
lazy from regimes.portfolio.basket import Basket
lazy from regimes.portfolio.conditional import moments_after
lazy from regimes.portfolio.universes import universe
lazy from regimes.recipe import Recipe, SignalRule

__all__ = [
    "GMMHMM",
    "Basket",
    "Fit",
    "GaussianHMM",
    "GaussianMixture",
    "Input",
    "Market",
    "MarkovChain",
    "Panel",
    "Recipe",
    "RegimesError",
    "SignalRule",
    "SwitchingRegression",
    "adopted",
    "backtest",
    "compare",
    "compare_recipes",
    "compound_returns",
    "compute_current_track",
    "compute_history",
    "compute_log_scores",
    "evaluate",
    "feature_frame",
    "find_similar_periods",
    "fit",
    "follow",
    "forecast",
    "in_sample",
    "moments_after",
    "refits",
    "universe",
    "walk_forward",
    "what_if",
]

pickle_importer.register_former_names(__name__, pickles.FORMER_NAMES)
