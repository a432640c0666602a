"""Text summaries of an evaluation and of a backtest."""

from collections.abc import Mapping

from regimes.errors import Note
from regimes.results.backtest import STRATEGY_LABELS, Difference
from regimes.results.evaluation import Baseline, InputGain, Interval, Strategy

_BASELINE_LABELS = {"garch_t": "GARCH-t", "gjr_garch_t": "GJR-GARCH-t", "har": "HAR", "ewma": "an EWMA"}


def describe_comparisons(
    baselines: Mapping[str, Baseline], input_gain: InputGain | None, strategies: Mapping[str, Strategy], worst: str
) -> list[Note]:
    """Return one finding for each baseline, one for the inputs, and one for the rule that avoids the `worst` regime."""
    findings = [
        Note(
            f"Against {_BASELINE_LABELS[name]}, the model {format_gain(baseline.log_score_gain, 3)} on log score and "
            f"{format_gain(baseline.qlike_gain, 3)} on QLIKE.",
            "baseline_comparison",
            baseline=name,
            log_score_gain=baseline.log_score_gain.estimate,
            qlike_gain=baseline.qlike_gain.estimate,
        )
        for name, baseline in baselines.items()
    ]
    if input_gain:
        findings.append(_describe_input_gain(input_gain, worst))
    if strategies:
        findings.append(_describe_de_risking(strategies, worst))
    return findings


def _describe_input_gain(gain: InputGain, worst: str) -> Note:
    text = f"Against itself without inputs, it {format_gain(gain.qlike_gain, 3)} on QLIKE"
    if gain.stress_gain:
        text += f" and {format_gain(gain.stress_gain, 1, 100, '%')} on entering {worst} within a month"
    return Note(
        f"{text}.",
        "input_comparison",
        qlike_gain=gain.qlike_gain.estimate,
        stress_gain=gain.stress_gain.estimate if gain.stress_gain else None,
    )


def _describe_de_risking(strategies: Mapping[str, Strategy], worst: str) -> Note:
    rule, hold, moving_average = strategies["de_risk"], strategies["hold"], strategies["moving_average"]
    return Note(
        f"A rule that leaves the market in {worst} returned {rule.annual_return:.1%} a year against "
        f"{hold.annual_return:.1%} for buy-and-hold, with a maximum drawdown of {abs(rule.max_drawdown):.0%} against "
        f"{abs(hold.max_drawdown):.0%}. Against buy-and-hold, it {format_gain(rule.sharpe_gain, 2)} on Sharpe ratio. "
        f"Its Sharpe ratio is {rule.sharpe.estimate:.2f}, and the 200-day average's is "
        f"{moving_average.sharpe.estimate:.2f}.",
        "strategy_comparison",
        regime=worst,
        annual_return=rule.annual_return,
        max_drawdown=rule.max_drawdown,
        sharpe_gain=rule.sharpe_gain.estimate,
    )


def describe_backtest(strategies: Mapping[str, Strategy], differences: Mapping[str, Difference]) -> list[Note]:
    """Return one finding on the rule's performance, then two that compare its Sharpe ratio with a baseline's."""
    rule, hold = strategies["rule"], strategies["hold"]
    performance = Note(
        f"The rule returned {rule.annual_return:.1%} a year against {hold.annual_return:.1%} for buy-and-hold, with a "
        f"volatility of {rule.annual_volatility:.1%} against {hold.annual_volatility:.1%} and a maximum drawdown of "
        f"{abs(rule.max_drawdown):.0%} against {abs(hold.max_drawdown):.0%}.",
        "rule_performance",
        annual_return=rule.annual_return,
        annual_volatility=rule.annual_volatility,
        max_drawdown=rule.max_drawdown,
    )
    comparisons = [
        Note(
            f"Against {STRATEGY_LABELS[name]}, it {format_gain(differences[name].sharpe, 2)} on Sharpe ratio.",
            "sharpe_comparison",
            baseline=name,
            sharpe_gain=differences[name].sharpe.estimate,
        )
        for name in ("hold", "volatility_target")
    ]
    return [performance, *comparisons]


def format_gain(gain: Interval, digits: int, scale: float = 1.0, unit: str = "") -> str:
    """Format `scale * gain` as a predicate, such as "wins by 0.012 (not significant)"."""
    if round(scale * gain.estimate, digits) == 0:
        return "ties"
    caveat = " (not significant)" if gain.low <= 0 <= gain.high else ""
    return f"{'wins' if gain.estimate > 0 else 'loses'} by {abs(scale * gain.estimate):.{digits}f}{unit}{caveat}"
