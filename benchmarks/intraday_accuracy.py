"""Figures on intraday bars for docs/evaluation.md: python -m benchmarks.intraday_accuracy [SECTION ...]

It reads the files in REGIMES_TEST_DATA, and is skipped without it.
"""

import os

from benchmarks.accuracy import get_data_directory
from benchmarks.timing import format_table, run_sections
from tests.regimes.intraday_scores import FIVE_MINUTE_MARKETS, load_rows, score_daily_bars, score_intraday_bars

SCORE_HEADERS = ["QLIKE gain over GJR-GARCH-t", "Over HAR", "1% breaches", "Spread between hours"]
CASH_HOURS = "SPX500 cash hours"


def score_market(name, *arguments, **recipe_fields):
    scores = score_intraday_bars(load_rows(get_data_directory(), name), *arguments, **recipe_fields)
    return (
        f"{scores.qlike_gain:+.3f} {scores.har_gain:+.3f} {scores.breach_rate:.2%} {scores.hourly_spread:.2f}".split()
    )


def benchmark_daily():
    """The next day's QLIKE from 2009."""
    table = [
        [name, *map("{:.3f}".format, score_daily_bars(load_rows(get_data_directory(), name)))]
        for name in FIVE_MINUTE_MARKETS
    ]
    return format_table(["Market", "With realized variance", "Without", "HAR on realized variance"], table)


def benchmark_hourly():
    """The default model on the last 12,000 hourly bars."""
    names = (*FIVE_MINUTE_MARKETS, "Bitcoin", CASH_HOURS)
    return format_table(
        ["Market", *SCORE_HEADERS], [[name, *score_market(name, "1h", 12_000, 12_000)] for name in names]
    )


def benchmark_other_bars():
    """The default model on the last 20,000 five-minute bars and the last 3,000 four-hour bars."""
    cases = [(name, "5min", 20_000, 20_000) for name in ("SPX500", "gold")]
    cases += [(name, "4h", 3_000, 6_000) for name in ("gold", "Bitcoin")]
    return format_table(["Market", "Bar", *SCORE_HEADERS], [[*case[:2], *score_market(*case)] for case in cases])


def benchmark_model_types():
    """The other model types on the last 3,000 hourly bars of gold."""
    kinds = ("student_hmm", "gaussian_hmm", "gaussian_mixture", "jump")
    table = [[kind, *score_market("gold", "1h", 3_000, 6_000, kind=kind)] for kind in kinds]
    return format_table(["Model type", *SCORE_HEADERS], table)


if __name__ == "__main__" and os.environ.get("REGIMES_TEST_DATA"):
    sections = benchmark_daily, benchmark_hourly, benchmark_other_bars, benchmark_model_types
    run_sections(__doc__, {section.__name__.removeprefix("benchmark_"): section for section in sections})
