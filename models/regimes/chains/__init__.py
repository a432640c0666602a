"""Markov chains whose states are observed: analysis, estimation, and chains built from prices.

The exported names are imported on first use, so a caller pays for pandas, SciPy or scikit-learn only when it must.
"""

lazy from regimes.chains.analysis import ChainAnalysis, analyze
lazy from regimes.chains.continuous import ContinuousChain, analyze_continuous
lazy from regimes.chains.embedding import find_generator
lazy from regimes.chains.estimation import Estimate, estimate
lazy from regimes.chains.events import estimate_generator
lazy from regimes.chains.logistic import logistic_transitions, regime_transitions
lazy from regimes.chains.market_states import market_cycles, market_trends
lazy from regimes.chains.patterns import pattern_chains
lazy from regimes.markov.chain import MarkovChain

__all__ = [
    "ChainAnalysis",
    "ContinuousChain",
    "Estimate",
    "MarkovChain",
    "analyze",
    "analyze_continuous",
    "estimate",
    "estimate_generator",
    "find_generator",
    "logistic_transitions",
    "market_cycles",
    "market_trends",
    "pattern_chains",
    "regime_transitions",
]
