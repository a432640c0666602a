"""Walk-forward histories, comparisons of fits, backtests, and out-of-sample scores."""

from regimes.evaluation.backtesting import backtest
from regimes.evaluation.comparison import compare
from regimes.evaluation.current import compute_current_track
from regimes.evaluation.history import (
    Refit,
    adopted,
    compute_history,
    get_fit_chain,
    get_refit_dates,
    refits,
    walk_forward,
)
from regimes.evaluation.log_scores import compute_log_scores
from regimes.evaluation.out_of_sample import evaluate
from regimes.evaluation.ranking import compare_recipes

__all__ = [
    "Refit",
    "adopted",
    "backtest",
    "compare",
    "compare_recipes",
    "compute_current_track",
    "compute_history",
    "compute_log_scores",
    "evaluate",
    "get_fit_chain",
    "get_refit_dates",
    "refits",
    "walk_forward",
]
