"""The rules by which the default signal leaves a regime.

They were chosen by walk-forward statistics on the tuning and validation markets in docs/evaluation.md.
"""

from typing import NamedTuple

from regimes.constants import DEFAULT_EXIT_DELAY


class ExitRule(NamedTuple):
    """Leave after `delay_days` trading days of risk below `threshold`, or one below `immediate_threshold`."""

    threshold: float
    delay_days: int = DEFAULT_EXIT_DELAY
    immediate_threshold: float = 0.0


class ExitRules(NamedTuple):
    """The rule of the worst regime, and that of the others above the lowest."""

    intermediate: ExitRule
    worst: ExitRule


def build_noisy_posterior_rules(threshold: float) -> ExitRules:
    """Return the rules for a posterior that single bars move far, under which the signal must wait longer."""
    return ExitRules(ExitRule(threshold, 15), ExitRule(threshold, immediate_threshold=0.03))
