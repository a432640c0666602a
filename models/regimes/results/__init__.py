"""The result types. They depend only on pydantic, so that a client can use them without NumPy or Numba.

The exported names are imported on first use.
"""

lazy from regimes.results.anomalies import Anomaly
lazy from regimes.results.comparison import Comparison
lazy from regimes.results.description import Diagnostics, StateSummary, Transitions
lazy from regimes.results.evaluation import Evaluation
lazy from regimes.results.filter_state import Checkpoint
lazy from regimes.results.regime_estimate import FeatureContribution, Novelty, RegimeEstimate, Segment

__all__ = [
    "Anomaly",
    "Checkpoint",
    "Comparison",
    "Diagnostics",
    "Evaluation",
    "FeatureContribution",
    "Novelty",
    "RegimeEstimate",
    "Segment",
    "StateSummary",
    "Transitions",
]
