import csv
import io
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from regime_service.sources.files import ReadOptions, price_bars, read_grid, read_table
from regimes.errors import RegimesError
from tests.service.sources.files.test_formats import ROWS, make_parquet, make_xlsx
from tests.service.sources.files.test_layouts import BAR_FILES, MULTI_TICKER_FILES

DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%Y%m%d", "%d-%b-%Y", "%b %d, %Y"]
TIME_FORMATS = ["", "", " 00:00:00", " 16:00:00-05:00", " 4:00 PM"]
NUMBER_FORMATS = [("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ","), ("'", ".")]
HEADERS = [
    ("Date", "Close", "High", "Low"),
    ("Datum", "Schlusskurs", "Höchst", "Tiefst"),
    ("", "PX_LAST", "max", "min"),
]
TITLES = [[], [["Price history"]], [["Fund", "Alpha, class 2"], ["From", "2020-01-31"], []], [["# saved 1/2/2024"]]]
FOOTERS = [[], [[], ["Source: an exchange, 2024; all rights reserved"]], [["Exported 2024-05-31 10:00"]]]


@st.composite
def generate_bar_files(draw):
    """Generate bars, and a file that contains them in a random layout."""

    def draw_choice(choices):
        return draw(st.sampled_from(choices))

    start = draw(st.dates(date(1975, 1, 1), date(2020, 1, 1)))
    index = pd.date_range(start, periods=draw(st.integers(25, 70)), freq=draw_choice(["B", "D", "W-FRI", "ME"]))
    steps = np.random.default_rng(draw(st.integers(0, 999))).normal(0, 0.02, len(index))
    close = draw_choice([2, 95, 1000, 20_240, 1_500_000]) * np.exp(steps.cumsum())
    bars = pd.DataFrame({"close": close, "high": close * 1.02, "low": close * 0.98}, index).round(2)
    date_format, (thousands_separator, mark), currency_template = (
        draw_choice(DATE_FORMATS) + draw_choice(TIME_FORMATS),
        draw_choice(NUMBER_FORMATS),
        draw_choice(["{}", "${}", "{} €"]),
    )
    marks = str.maketrans({",": thousands_separator, ".": mark})
    rows = [
        [day.strftime(date_format), *(currency_template.format(f"{price:,.2f}".translate(marks)) for price in bar)]
        for day, *bar in bars.itertuples()
    ]
    order = draw(st.permutations(range(4)))
    rows = [[row[index] for index in order] for row in (draw_choice(HEADERS), *rows[:: draw_choice([1, -1])])]
    rows.insert(draw(st.integers(1, len(rows))), [""] * draw_choice([0, 4]))
    text = io.StringIO()
    quoting, ending = draw_choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw_choice(["\n", "\r\n", "\r"])
    csv.writer(text, delimiter=draw_choice(",;\t|"), quoting=quoting, lineterminator=ending).writerows(
        draw_choice(TITLES) + rows + draw_choice(FOOTERS)
    )
    return bars, text.getvalue().encode(draw_choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@given(generate_bar_files())
def test_bars_round_trip_through_any_layout(case):
    bars, content = case
    actual = price_bars(read_table(content)[0].frame)
    assert list(actual.index) == list(bars.index)
    np.testing.assert_array_equal(actual, bars)


def assert_valid_table_or_error(content, options):
    """Assert that reading gives a valid table or a `RegimesError`. Any other exception fails the test."""
    try:
        read_grid(content, options)
        table, summary = read_table(content, options)
    except RegimesError:
        return
    frame = table.frame
    assert frame.index.is_monotonic_increasing and frame.index.is_unique and frame.columns.is_unique
    assert (frame.dtypes == np.float64).all() and not np.isinf(frame.to_numpy()).any()
    assert summary.rows + summary.rows_without_value == len(frame)
    assert summary.model_dump_json()


OPTIONS = st.builds(
    ReadOptions,
    column=st.sampled_from([None, None, None, "A", "close", "high", ""]),
    ticker=st.sampled_from([None] * 5 + ["A", ""]),
    table=st.sampled_from([None] * 8 + ["1", "2"]),
    dated=st.sampled_from([None, None, "start", "end"]),
    repeats=st.sampled_from([None, None, "first", "last"]),
    date_column=st.sampled_from([None] * 6 + ["date", "column_2"]),
    date_order=st.sampled_from([None, None, "dmy", "ymd"]),
    decimal=st.sampled_from([None, None, "comma"]),
    returns=st.sampled_from([None] * 5 + ["percent"]),
)
CELLS = st.sampled_from(
    [
        *("", "", "Date", "date", "Time", "Close", "close", "Adj Close", "High", "Low", "Volume", "ticker", "A", "B"),
        *("2024-01-15", "2024-01-15", "2024-01-16", "1/2/24", "0000-01-01", "9999-12-31", "2024-01-15 09:30", "10:00"),
        *("20240117", "45306", "Jan 24", "1", "0", "-1", "1.5", "1,5", "1.234", "1e308", "1e-320", "9" * 19, "null"),
        *('"', "\x00", "٣", "Total", "0.2 Dividend", "Year", "Month", "Day"),
    ]
)
SAMPLES = [text.encode() for text in (*BAR_FILES.values(), *MULTI_TICKER_FILES.values())]
SAMPLES += [make_xlsx(S=ROWS), make_parquet(pa.table({"date": [date(2024, 1, 15)], "ticker": ["A"], "close": [1.5]}))]


@given(st.binary(max_size=200) | st.text(max_size=200).map(str.encode), OPTIONS)
def test_arbitrary_bytes_are_read_or_rejected(content, options):
    assert_valid_table_or_error(content, options)


@given(st.lists(st.lists(CELLS, max_size=5), max_size=7), st.sampled_from(",;\t "), OPTIONS)
def test_arbitrary_tables_are_read_or_rejected(rows, separator, options):
    assert_valid_table_or_error("\n".join(map(separator.join, rows)).encode(), options)


@given(st.sampled_from(SAMPLES), st.data(), OPTIONS)
def test_corrupted_files_are_read_or_rejected(content, data, options):
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        patch = data.draw(CELLS.map(str.encode) | st.sampled_from([b",", b"\n"]) | st.binary(max_size=3))
        content = content[:start] + patch + content[start + data.draw(st.integers(0, 12)) :]
    assert_valid_table_or_error(content, options)
