"""Column headings, number formats and sentences that several reports share."""

from collections.abc import Sequence

from regimes.reporting.tables import TableColumn

PERFORMANCE_COLUMNS = {
    "annual_return": TableColumn("return", "+.1%"),
    "annual_volatility": TableColumn("volatility", ".1%"),
    "sharpe": TableColumn("Sharpe", ".2f"),
    "max_drawdown": TableColumn("drawdown", ".1%"),
}
SCORE_COLUMNS = {
    "log_score": TableColumn("log score (higher is better)", ".3f"),
    "qlike": TableColumn("QLIKE (lower)", ".3f"),
}
GAIN_COLUMNS = {"log_score_gain": TableColumn("log score", "+.3f"), "qlike_gain": TableColumn("QLIKE", "+.3f")}


def describe_basket(assets: Sequence[str]) -> list[str]:
    """Return a paragraph on what a basket of `assets` consists of, or none if there are no `assets`."""
    paragraph = (
        f"This is a basket of {len(assets)} assets: {', '.join(assets)}. Its prices, returns and volatilities are "
        "those of an index in which each asset has the same risk, and which cannot be traded."
    )
    return [paragraph] if assets else []


def get_return_format(by: str, digits: int = 1) -> str:
    """Return the format spec of a return: a percentage, or the series' own units if `by` is ``level``."""
    return ".3g" if by == "level" else f".{digits}%"
