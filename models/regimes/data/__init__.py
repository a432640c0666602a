"""Market data, its validation, and causal features: each feature value is known at the close of its bar.

The exports are lazy, so that code that only handles dates does not import Numba.
"""

lazy from regimes.data.days import get_federal_holidays
lazy from regimes.data.features import Sample
lazy from regimes.data.market import Input, Market
lazy from regimes.data.panel import Panel
lazy from regimes.data.spacing import infer_periods_per_year

__all__ = ["Input", "Market", "Panel", "Sample", "get_federal_holidays", "infer_periods_per_year"]
