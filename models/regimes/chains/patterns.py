"""Pattern chains, after Ghosh and Amunategui: a Markov chain classifier of the next day's direction."""

from datetime import date
from typing import Literal

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field
from scipy.special import bdtrc

from regimes.arrays import IntArray, Matrix
from regimes.chains.analysis import ChainResult
from regimes.chains.choices import PatternTarget
from regimes.chains.observations import BoolArray
from regimes.data.days import to_date
from regimes.data.market import Market
from regimes.errors import Note, RegimesError
from regimes.markov.limits import check_fraction, check_range
from regimes.notes import NoteModel

_COLUMNS = ("close", "high", "low", "volume")
_MIN_RUN_COUNT = 30
_MAX_RUN_LENGTH = 250
# Pseudo-counts per row that shrink both chains towards the pooled chain. Most of the 81 × 81 counts are near zero.
_PSEUDO_COUNTS = 80.0


class Confusion(ChainResult):
    """The confusion matrix of the test period. Each name gives the prediction and then the outcome."""

    called_up_was_up: int
    called_up_was_down: int
    called_down_was_up: int
    called_down_was_down: int


class DirectionForecast(ChainResult):
    """The predicted direction of the bar after `date`."""

    date: date
    log_odds: float = Field(description="Log odds of up against down")
    call: Literal["up", "down"]


class PatternChains(ChainResult, NoteModel):
    """The two fitted chains, their out-of-sample accuracy, and the latest prediction."""

    target: PatternTarget
    columns: list[str] = Field(
        description="A symbol has one letter per column: L, M or H for the tercile of its change"
    )
    run: int = Field(description="Number of bars in a run")
    thresholds: dict[str, tuple[float, float]] = Field(description="Terciles of the log changes before `test_start`")
    symbols: list[str]
    up_matrix: list[list[float]] = Field(description="Transition probabilities of symbols in runs before an up day")
    down_matrix: list[list[float]] = Field(description="Transition probabilities of symbols in runs before a down day")
    trained_on: int = Field(description="Number of training runs")
    test_start: date
    tested_on: int = Field(description="Number of test runs")
    confusion: Confusion
    accuracy: float = Field(description="Fraction of correct predictions in the test period")
    no_information_rate: float = Field(description="Accuracy of always predicting the test period's majority class")
    p_value: float = Field(description="One-sided binomial test of `accuracy` against `no_information_rate`")
    verdict: Note
    latest: DirectionForecast | None = Field(description="None if a bar of the last run has a missing value")


def pattern_chains(
    bars: pd.DataFrame, target: PatternTarget = "volume", *, run: int = 5, holdout: float = 0.3
) -> PatternChains:
    """Predict whether the volume or price rises on the next day from a run of recent bars.

    Each bar becomes a symbol s, made of the terciles of its log changes. One chain is estimated from the runs that
    precede an up day and one from those that precede a down day; unchanged days are excluded. The log odds of a run are
    the prior log odds plus the sum of log(P_up[s[t-1], s[t]] / P_down[s[t-1], s[t]]) over its transitions.

    Parameters
    ----------
    bars : DataFrame
        Dated bars with a ``close`` column, and optionally ``high``, ``low`` and ``volume``.
    target : {"volume", "price"}
        The quantity whose direction is predicted.
    run : int
        The number of consecutive bars that a prediction uses, from 2 to 250.
    holdout : float
        The final fraction of the runs that is used only for testing, between 0 and 1.

    Returns
    -------
    PatternChains
        The two chains, their accuracy on the test period, and the prediction for the day after the last bar.
    """
    check_range("run", run, 2, _MAX_RUN_LENGTH)
    check_fraction("holdout", holdout)
    if target not in ("volume", "price"):
        raise RegimesError(f"`target` is {target!r}. Use volume or price.", "invalid_target", value=target)
    days = Market(bars).bars.times
    columns, changes = _compute_log_changes(bars)
    if target == "volume" and "volume" not in columns:
        raise RegimesError("The bars have no volume. Add a `volume` column, or set `target` to price.", "no_volume")
    is_complete = np.isfinite(changes).all(axis=1)
    run_ends = np.flatnonzero(pd.Series(is_complete).rolling(run).sum() == run)
    next_changes = np.append(changes[1:, columns.index("volume" if target == "volume" else "close")], np.nan)[run_ends]
    has_label = np.abs(next_changes) > 0
    train_count = round(has_label.sum() * (1 - holdout))
    test_count = int(has_label.sum()) - train_count
    if min(train_count, test_count) < _MIN_RUN_COUNT:
        raise RegimesError(
            f"The bars have {train_count} training runs and {test_count} test runs, and {_MIN_RUN_COUNT} of each are "
            f"required. Use a longer history with no missing values in {', '.join(columns)}.",
            "too_few_rows",
            reason="too_few_runs",
            train_count=train_count,
            test_count=test_count,
            minimum=_MIN_RUN_COUNT,
            columns=columns,
        )
    is_up, labelled_ends = next_changes[has_label] > 0, run_ends[has_label]

    # Training uses only the bars up to the end of the first test run, so there is no look-ahead.
    train_bars, train_is_up = slice(labelled_ends[train_count] + 1), is_up[:train_count]
    low, high = np.quantile(changes[train_bars][is_complete[train_bars]], [1 / 3, 2 / 3], axis=0)
    symbols = ((changes >= low).astype(np.int64) + (changes > high)) @ 3 ** np.arange(len(columns))[::-1]
    symbol_count = 3 ** len(columns)
    runs = sliding_window_view(symbols[:-1] * symbol_count + symbols[1:], run - 1)
    train_runs = runs[labelled_ends[:train_count] - run + 1]
    up_matrix, down_matrix = _estimate_class_matrices(train_runs, train_is_up, symbol_count)
    prior_log_odds = np.log((train_is_up.sum() + 1) / ((~train_is_up).sum() + 1))
    log_odds = prior_log_odds + np.log(up_matrix / down_matrix).ravel()[runs[run_ends - run + 1]].sum(axis=1)

    predicted, actual = log_odds[has_label][train_count:] > 0, is_up[train_count:]
    correct_count = int((predicted == actual).sum())
    accuracy, no_information_rate = correct_count / test_count, float(max(actual.mean(), 1 - actual.mean()))
    p_value = float(bdtrc(correct_count - 1, test_count, no_information_rate))
    latest = DirectionForecast(
        date=to_date(days[run_ends[-1]]), log_odds=log_odds[-1], call="up" if log_odds[-1] > 0 else "down"
    )
    return PatternChains(
        target=target,
        columns=columns,
        run=run,
        thresholds=dict(zip(columns, zip(low, high, strict=True), strict=True)),
        symbols=["".join("LMH"[tercile] for tercile in terciles) for terciles in np.ndindex((3,) * len(columns))],
        up_matrix=up_matrix.tolist(),
        down_matrix=down_matrix.tolist(),
        trained_on=train_count,
        test_start=to_date(days[labelled_ends[train_count] + 1]),
        tested_on=test_count,
        confusion=Confusion(
            called_up_was_up=int((predicted & actual).sum()),
            called_up_was_down=int((predicted & ~actual).sum()),
            called_down_was_up=int((~predicted & actual).sum()),
            called_down_was_down=int((~predicted & ~actual).sum()),
        ),
        accuracy=accuracy,
        no_information_rate=no_information_rate,
        p_value=p_value,
        verdict=_build_verdict(accuracy, no_information_rate, p_value),
        latest=latest if run_ends[-1] == len(days) - 1 else None,
    )


def _compute_log_changes(bars: pd.DataFrame) -> tuple[list[str], Matrix]:
    """Return those of `_COLUMNS` that have data, and their (bars, columns) log changes, with NaN where undefined."""
    levels = bars.loc[bars["close"].notna(), [column for column in _COLUMNS if column in bars]].astype(np.float64)
    # Data providers report an unknown volume as 0.
    levels = levels.where((levels > 0) & (levels < np.inf)).dropna(axis=1, how="all")
    return list(levels.columns), np.diff(np.log(levels.to_numpy()), axis=0, prepend=np.nan)


def _estimate_class_matrices(runs: IntArray, is_up: BoolArray, symbol_count: int) -> tuple[Matrix, Matrix]:
    """Return the transition matrices of the up class and the down class, each shrunk towards the pooled matrix.

    `runs` is (runs, run - 1), and holds the codes ``origin * symbol_count + target``.
    """
    counts = np.array([np.bincount(runs[in_class].ravel(), minlength=symbol_count**2) for in_class in (is_up, ~is_up)])
    counts = counts.reshape(2, symbol_count, symbol_count)
    pooled = counts.sum(axis=0) + 1
    smoothed = counts + _PSEUDO_COUNTS * pooled / pooled.sum(axis=1, keepdims=True)
    up_matrix, down_matrix = smoothed / smoothed.sum(axis=2, keepdims=True)
    return up_matrix, down_matrix


def _build_verdict(accuracy: float, no_information_rate: float, p_value: float) -> Note:
    if p_value < 0.05:
        comparison, code = "outperform", "outperforms_baseline"
    elif accuracy > no_information_rate:
        comparison, code = "do not significantly outperform", "not_significant"
    else:
        comparison, code = "do not outperform", "does_not_outperform_baseline"
    return Note(f"Out of sample, the chains {comparison} always predicting the majority class.", code)
