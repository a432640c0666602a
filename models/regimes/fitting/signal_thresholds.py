"""The thresholds and delays of the signal's alarms, from a recipe's `signal` and the defaults of a fitted model."""

from typing import NamedTuple, Self

from regimes.constants import DEFAULT_EXIT_DELAY
from regimes.data.spacing import convert_days_to_bars, scale_days_to_bars
from regimes.models.base import RegimeModel
from regimes.models.exit_rules import ExitRule
from regimes.recipe import SignalRule

_DEFAULT_ENTRY_THRESHOLD = SignalRule().raise_at


class SignalThresholds(NamedTuple):
    """The signal's effective rule. Each tuple has one element for each regime above the lowest, in order of risk.

    A regime's risk is the probability of that regime or a worse one.

    Attributes
    ----------
    entry : float
        The risk at which the signal rises to a regime.
    exit : tuple of float
        The risk below which a bar counts towards the exit delay.
    exit_delay_bars : tuple of int
        The number of consecutive such bars after which the signal leaves the regime.
    immediate_exit : tuple of float
        The risk below which it leaves without a delay; 0 if there is none.
    """

    entry: float
    exit: tuple[float, ...]
    exit_delay_bars: tuple[int, ...]
    immediate_exit: tuple[float, ...]

    @classmethod
    def from_rule(cls, rule: SignalRule, model: RegimeModel, regime_count: int, periods_per_year: float) -> Self:
        """Fill in the defaults of `rule`.

        A rule with `lower_at` or `hold` applies to every regime alike. That includes every rule stored by 0.2.0, which
        wrote its default `hold`, so those fits keep their signal.
        """
        if rule.lower_at or rule.hold:
            intermediate = worst = ExitRule(
                rule.lower_at or model.get_default_exit_threshold(), rule.hold or DEFAULT_EXIT_DELAY
            )
            to_bars = convert_days_to_bars
        else:
            (intermediate, worst), to_bars = model.get_default_exit_rules(), scale_days_to_bars
        exit_rules = [*[intermediate] * (regime_count - 2), worst]
        scale = min(rule.raise_at / _DEFAULT_ENTRY_THRESHOLD, 1)  # keeps the immediate exit below a lowered entry
        immediate_thresholds = tuple(scale * exit_rule.immediate_threshold for exit_rule in exit_rules)
        return cls(
            rule.raise_at,
            tuple(
                max(min(exit_rule.threshold, rule.raise_at), immediate_threshold)
                for exit_rule, immediate_threshold in zip(exit_rules, immediate_thresholds, strict=True)
            ),
            tuple(to_bars(exit_rule.delay_days, periods_per_year) for exit_rule in exit_rules),
            immediate_thresholds,
        )
