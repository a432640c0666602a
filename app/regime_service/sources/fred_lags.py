"""The publication lags and usual transforms of FRED's series, for its API and for its downloaded files."""

import re
from typing import NamedTuple

from regimes.constants import Transform

# Cboe's indices of option prices are calculated until 16:15 in New York. Most are named ^VIX… or ^VX….
CBOE_INDEX_PATTERN = (
    r"VIX\w*|VX\w+|VVIX|RVX|OVX|GVZ|EVZ|(TY|SR|BIT)VIX|SKEW|DSPX|COR\d+[DMY]|V(IN|IF|PD|PN|WA|WB)|(SHORT|LONG)VOL"
)
# Publication lags, in trading days, of FRED's market quotes, which are not revised.
_QUOTE_LAGS = (
    (re.compile(rf"T10Y2Y|T10Y3M|({CBOE_INDEX_PATTERN})CLS|VXTYN|BAML\w+"), 1),
    (re.compile(r"DGS\d+(MO)?|DTB(3|6|4WK|1YR)|DCP[FN]\dM"), 2),
    (re.compile(r"TEDRATE"), 6),
)
# Lags are in weekdays from the end of a period. A month has 20 to 23, so these keep their order in every month.
_FIRST_WEEK, NEXT_MONTH, _TWO_MONTHS = 4, 23, 43


class SeriesDefault(NamedTuple):
    transform: Transform
    lag: int


# By FRED's series id. FRED-MD appends `x` to the id of a series that it has spliced or adjusted.
_KNOWN_SERIES = {
    r"PAYEMS|USPRIV|USGOOD|USCONS|MANEMP|N?DMANEMP|SRVPRD|USTPU|USW?TRADE|USFIRE|USGOVT|CE16OV|CLF16OV|UEMP\w+|AWHI": (
        SeriesDefault("log_return", 8)
    ),
    r"UNRATE|U6RATE|CIVPART|EMRATIO|AWOTMAN|AWHMAN": SeriesDefault("change", 8),
    r"ICSA|IC4WSA|CLAIMS": SeriesDefault("log_return", _FIRST_WEEK),
    r"CCSA": SeriesDefault("log_return", 9),
    r"INDPRO|IP(FPNSS|FINAL|N?D?CONGD|BUSEQ|[DN]?MAT|MAN|MANSICS|FUELS)|RSAFS|RRSFS|RETAIL": (
        SeriesDefault("log_return", 14)
    ),
    r"CPI\w+|CUSR\w+|PPI\w+|WPS\w+": SeriesDefault("log_return", 14),
    r"TCU|CUMFNS": SeriesDefault("change", 14),
    r"(HOUST|PERMIT)(NE|MW|S|W)?": SeriesDefault("log_return", 15),
    r"W875RX1|RPI|PI|DSPIC96|PCE|PCEC96|PCEPI|PCEPILFE|DGORDER|M[12]SL|M2REAL|GDP|GDPC1|GDPDEF": (
        SeriesDefault("log_return", NEXT_MONTH)
    ),
    r"CFNAI": SeriesDefault("level", NEXT_MONTH),
    r"CMRMTSPL|BUSINV|ACOGNO|NONREVSL|DTCOLNVHFNM|DTCTHFNM|JTSJOL": SeriesDefault("log_return", _TWO_MONTHS),
    r"ISRATIO|CONSPI|HWI|HWIURATIO": SeriesDefault("change", _TWO_MONTHS),
    r"S&P (DIV YIELD|PE RATIO)": SeriesDefault("change", 130),
    r"FEDFUNDS|CP3M|TB[36]MS|GS\d+|AAA|BAA": SeriesDefault("change", _FIRST_WEEK),
    r"COMPAPFF|(TB[36]SM|T\d+Y|AAA|BAA)FFM|T10Y[23][YM]M|BAA10YM|NFCI": SeriesDefault("level", _FIRST_WEEK),
    r"S&P 500|OILPRICE|EX[A-Z]{4}": SeriesDefault("log_return", _FIRST_WEEK),
}
# For any other series, by the spacing of its rows.
DEFAULT_FRED_LAGS = {"daily": 2, "weekly": 5, "monthly": NEXT_MONTH, "quarterly": NEXT_MONTH, "yearly": 66}


def get_fred_quote_lag(series_id: str) -> int | None:
    """Return the lag of a market quote, or None for any other series."""
    return next((lag for pattern, lag in _QUOTE_LAGS if pattern.fullmatch(series_id)), None)


def find_known_series(identifier: str) -> SeriesDefault | None:
    series_id = identifier.removesuffix("x").upper()
    return next((default for pattern, default in _KNOWN_SERIES.items() if re.fullmatch(pattern, series_id)), None)


def get_fred_file_lag(series_id: str) -> int | None:
    """Return the lag of a series whose rows are dated at the end of their period, or None if it is not known."""
    known = find_known_series(series_id)
    return get_fred_quote_lag(series_id) or (known.lag if known else None)
