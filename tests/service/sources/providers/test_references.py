import pytest

from regime_service.sources.providers.references import (
    FRED_NOTICE,
    describe_reference,
    get_publication_calendar,
    get_publication_lag,
    parse_reference,
)
from tests.errors import raises_error


@pytest.mark.parametrize("symbol", ["^GSPC", "BRK-B", "000001.SS", "EURUSD=X", "M&M.NS", "DX-Y.NYB", "vod.l"])
def test_valid_yahoo_symbols_are_accepted(symbol):
    assert parse_reference(f"yahoo:{symbol}") == ("yahoo", symbol.upper())


@pytest.mark.parametrize("provider", ["yahoo", "fred", "h15", "file"])
@pytest.mark.parametrize("symbol", ["", "..", "A/B", "A?b=c", "A#B", "A%2FB", "A B", "ted\n", "A\\B", "É", "A" * 99])
def test_symbol_cannot_alter_a_url(provider, symbol):
    with raises_error("unknown_provider" if provider == "file" else "invalid_symbol"):
        parse_reference(f"{provider}:{symbol}")


@pytest.mark.parametrize(
    ("reference", "lag", "calendar", "description"),
    [
        ("yahoo:HYG", 0, None, "stand-in"),
        ("yahoo:BRK-B", 0, None, "BRK-B"),
        ("yahoo:BTC-USD", 1, None, "BTC-USD"),
        ("yahoo:CL=F", 1, None, "CL=F"),
        ("h15:ted", 2, "us_bonds", "financial paper"),
        ("fred:T10Y2Y", 1, "us_bonds", FRED_NOTICE),
        ("fred:BAMLHYH0A0HYM2TRIV", 1, "us_bonds", "BAMLHYH0A0HYM2TRIV"),
        ("fred:DCPF3M", 2, "us_bonds", "DCPF3M"),
        ("fred:TEDRATE", 6, "us_bonds", "TEDRATE"),
        ("fred:VXNCLS", 1, "us_bonds", "VXNCLS"),
        ("fred:OVXCLS", 1, "us_bonds", "OVXCLS"),
        ("fred:GDP", None, None, "as first released"),
    ],
)
def test_lag_calendar_and_description_need_no_fetch(reference, lag, calendar, description):
    assert (get_publication_lag(reference), get_publication_calendar(reference)) == (lag, calendar)
    assert description in describe_reference(reference)


def test_cboe_volatility_indices_have_a_one_day_lag():
    cboe_indices = "VIX VIX1D VIX9D VIX3M VIX6M VIX1Y VVIX VXN VXD VXO VXV RVX OVX GVZ EVZ VXEEM VXAPL TYVIX SKEW COR3M"
    assert {get_publication_lag(f"yahoo:^{name}") for name in cboe_indices.split()} == {1}
    assert {get_publication_lag(f"yahoo:{name}") for name in ("^GSPC", "^TNX", "^INDIAVIX", "VXX", "VIXY", "VXUS")} == {
        0
    }
