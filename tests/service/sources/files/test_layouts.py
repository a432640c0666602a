from datetime import date

import pandas as pd
import pytest

from regime_service.sources.files import price_bars, read_grid, select_series
from regimes.errors import RegimesError
from tests.errors import raises_error
from tests.service.sources.files.helpers import assert_read_error, list_remedies, read_columns, read_content, read_dates

# Each file has closes of 20.5 and 21.5 on 15 and 16 January 2024, with lows of 19 and highs of 23.
BAR_FILES = {
    "yahoo": "Date,Open,High,Low,Close,Adj Close,Volume\n2024-01-15,1,46,38,41,20.5,7\n"
    "2024-01-16,1,23,19,21.5,21.5,7\n",
    "yahoo page": 'Date,Open,High,Low,Close*,Adj Close**,Volume\n"Jan 16, 2024",1,23,19,21.5,21.5,"7,000"\n'
    '"Jan 16, 2024",0.24 Dividend\n"Jan 15, 2024",4:1 Stock Splits,,,,,\n"Jan 15, 2024",1,23,19,20.5,20.5,-\n'
    "*Close price adjusted for splits.\n",
    "yfinance": "Price,Close,High,Low\nTicker,LOW,LOW,LOW\nDate,,,\n2024-01-15,20.5,23,19\n2024-01-16,21.5,23,19\n",
    "bloomberg": "Security,SPX\nStart Date,1/15/2024\nPeriod,D\n,\nDate,PX_LAST,PX_HIGH,PX_LOW\n"
    "1/16/2024,21.5,23,19\n1/15/2024,20.5,23,19\n",
    "nasdaq": "Date,Close/Last,Volume,Open,High,Low\n01/16/2024,$21.5,7,$1,$23,$19\n01/15/2024,$20.5,7,$1,$23,$19\n",
    "wsj": "Date, Open, High, Low, Close\n01/16/24, 1, 23, 19, 21.5\n01/15/24, 1, 23, 19, 20.5",
    "stooq": "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>\n"
    "A.US,D,20240115,000000,1,23,19,20.5,7,0\nA.US,D,20240116,000000,1,23,19,21.5,7,0\n",
    "investing": '\ufeff"Fecha","Último","Máximo","Mínimo","Vol.","% var."\n'
    '"16.01.2024","21,5","23,0","19,0","1,2M","4,9%"\n'
    '"15.01.2024","20,5","23,0","19,0","","0,1%"\n',
    "quantmod": '"A.High","A.Low","A.Close","A.Adjusted"\n"2024-01-15",46,38,41,20.5\n"2024-01-16",23,19,21.5,21.5\n',
    "alpha vantage": "date,2. high,3. low,4. close,5. adjusted close\n"
    "2024-01-15,46,38,41,20.5\n2024-01-16,23,19,21.5,21.5\n",
    "row numbers": ",Date,Prev Close,High,Low,Last,Close\n0,2024-01-15,1,23,19,2,20.5\n1,2024-01-16,1,23,19,2,21.5\n",
    "sep line": "sep=;\nDatum;Hoch;Tief;Schlusskurs\n15.01.2024;23;19;20,5\n\n;;;\n"
    "16.01.2024;23;19;21,5\nSumme;46;38;42\n",
    "aligned": "Date        High  Low  Adj Close\n2024-01-15    23   19       20.5\n2024-01-16    23   19       21.5\n",
    "quoted lines": '"Date,High,Low,Close"\n"2024-01-15,23,19,20.5"\n"2024-01-16,23,19,21.5"\n',
    "date parts": "Year,Month,Day,High,Low,Close\n2024,1,15,23,19,20.5\n2024,1,16,23,19,21.5\n",
    "joined files": "Date,High,Low,Close\n2024-01-15,23,19,20.5\nDate,High,Low,Close\n2024-01-15,23,19,20.5\n"
    "2024-01-16,23,19,21.5\n",
    "dated title": "2024-02-01,Report\nDate,High,Low,Close\n2024-01-15,23,19,20.5\n2024-01-16,23,19,21.5\n\n"
    '"Prices as of 5 p.m.\nCopyright 2024, all rights reserved, 1 Main Street"\n',
    "intraday": "Date,Time,High,Low,Close\n2024-01-15,09:30,23,20,22\n2024-01-15,16:00,21,19,20.5\n"
    "2024-01-16,4:00 PM,23,21,21.5\n2024-01-16,9:30 AM,20,19,19.5\n2024-01-17,09:30,9,9,9\n",
}


@pytest.mark.parametrize("source", BAR_FILES)
def test_every_layout_gives_the_same_bars(source):
    bars = price_bars(read_content(BAR_FILES[source])[0].frame)
    assert bars.to_dict("list") == {"close": [20.5, 21.5], "high": [23, 23], "low": [19, 19]}
    assert list(bars.index) == [pd.Timestamp("2024-01-15"), pd.Timestamp("2024-01-16")]


@pytest.mark.parametrize(
    "header",
    [
        *("Data;Najwyższy;Najniższy;Zamknięcie", "Date;Plus haut;Plus bas;Clôture", "Data;Massimo;Minimo;Chiusura"),
        *(
            "Datum;Hoog;Laag;Slotkoers",
            "Data;Máxima;Mínima;Fechamento",
            "Dato;Høy;Lav;Sluttkurs",
            "日付;高値;安値;終値",
        ),
        *(
            "Datum;Högsta;Lägsta;Stängningskurs",
            "日期;最高价;最低价;收盘价",
            "날짜;고가;저가;종가",
            "DATE;HIGH;LOW;CLOSE (USD)",
        ),
    ],
)
def test_headers_in_other_languages_are_recognized(header):
    assert read_columns(f"{header}\n2024-01-15;3;1;2\n") == {"close": [2], "high": [3], "low": [1]}


MULTI_TICKER_FILES = {
    "wide": "Date,A,LOW\n2024-01-15,1,2\n2024-01-16,3,\n",
    "by field": "Price,Close,Close,High,High\nTicker,A,LOW,A,LOW\nDate,,,,\n2024-01-15,1,2,9,9\n2024-01-16,3,,9,\n",
    "by ticker": ",A,,LOW,\nDate,Close,High,Close,High\n2024-01-15,1,9,2,9\n2024-01-16,3,9,,\n",
    "joined names": "Date,Close_A,Close_LOW,High_A,High_LOW\n2024-01-15,1,2,9,9\n2024-01-16,3,,9,\n",
    "long": "date,ticker,close,high\n2024-01-15,A,1,9\n2024-01-15,LOW,2,9\n2024-01-16,A,3,9\n",
    "typed by hand": "date,symbol,close\n2024-01-15,a,1\n2024-01-15,LOW,2\n2024-01-16,A,3\n2024-01-16,A,3\n",
    "side by side": "A,,,LOW,\nDate,PX_LAST,,Date,PX_LAST\n2024-01-16,3,,2024-01-15,2\n2024-01-15,1,,,\n",
}


@pytest.mark.parametrize("shape", MULTI_TICKER_FILES)
def test_multi_ticker_file_gives_a_column_per_ticker(shape):
    assert read_columns(MULTI_TICKER_FILES[shape]) == {"A": [1, 3], "LOW": [2, None]}
    assert read_columns(MULTI_TICKER_FILES[shape], column="a")["close"] == [1, 3]
    assert "LOW" in assert_read_error(MULTI_TICKER_FILES[shape], "unknown_column", column="B").fields["choices"]
    assert read_columns(MULTI_TICKER_FILES[shape], ticker="a")["close"] == [1, 3]
    assert "LOW" in assert_read_error(MULTI_TICKER_FILES[shape], "unknown_ticker", ticker="B").fields["choices"]


@pytest.mark.parametrize("shape", ["by field", "by ticker", "joined names", "long"])
def test_ticker_and_column_options_combine(shape):
    assert read_columns(MULTI_TICKER_FILES[shape], ticker="A", column="high") == {"close": [9, 9]}


@pytest.mark.parametrize("long", [True, False])
def test_each_ticker_range_is_scaled_to_its_adjusted_close(long):
    rows = pd.DataFrame(
        [["2024-01-15", "A", 5, 10, 12, 8], ["2024-01-16", "A", 9, 9, 11, 7], ["2024-01-16", "B", 2, 2, 3, 1]],
        columns=["Date", "Ticker", "Adj Close", "Close", "High", "Low"],
    )
    table, _ = read_content(rows.to_csv(index=False) if long else rows.pivot(index="Date", columns="Ticker").to_csv())
    assert list(table.frame) == ["A", "B"] and table.ranges.index.equals(table.frame.index)
    assert table.ranges.fillna(0).to_dict("list") == {
        "A high": [6, 11],
        "A low": [4, 7],
        "B high": [0, 3],
        "B low": [0, 1],
    }


CRSP = """PERMNO,date,TICKER,SICCD,BIDLO,ASKHI,PRC,VOL,RET
10001,20240115,OLD,Z,-9,-11,-10,0,C
10001,20240116,NEW,2810,10,12,11,5,0.1
10001,20240117,NEW,2810,,,,,-99.0
10002,20240115,TWO,2810,19,21,20,5,B
10002,20240116,TWO,2810,9,11,-10,0,-0.5
"""


def test_crsp_midpoints_are_prices_and_return_codes_are_missing():
    assert read_columns(CRSP) == {"10001": [10, 11, None], "10002": [20, 10, None]}
    assert read_columns(CRSP.replace(",2024", ".0,2024")) == read_columns(CRSP)
    assert read_columns(CRSP, ticker="10001", column="PRC")["low"] == [9, 10, None]
    assert read_columns(CRSP, ticker="two", column="RET", returns="fraction") == {"close": [None, 50]}
    assert read_columns(CRSP, column="RET", returns="fraction")["10001"] == [None, pytest.approx(110), None]


def test_crsp_companies_with_the_same_ticker_stay_separate():
    assert list(read_columns(CRSP.replace("TWO", "NEW"), ticker="NEW")) == ["10001", "10002"]


def test_prc_column_outside_crsp_keeps_its_sign():
    assert read_columns("date,USA,PRC,JPN\n2024-01-15,1,-2,3\n")["PRC"] == [-2]


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ('"";RATE;RATE_FLAGS\n"";A rate;\nDecimals;4;\nUnit;USD;\nlast update;2024-02-01 16:01:15;\n', "RATE"),
        (";RATE\nUnit;USD\nDecimals;4\n", "RATE"),
        ("Index Level :;Price\nCurrency :;USD\n\nDate;WORLD\n", "WORLD"),
    ],
)
def test_metadata_rows_are_not_the_header(head, name):
    assert read_columns(head + "2024-01-15;1,5\n2024-01-16;2,5\n") == {name: [1.5, 2.5]}


def test_two_line_real_price_header_is_not_the_close():
    file = ",Comp.,Dividend,Real\nDate,P,D,Price\n1871.01,4.5,0.2,88.5\n"
    assert list(read_columns(file)) == ["P", "D", "Real Price"]
    assert read_columns(",Comp.,Real,Return\nDate,P,Price,Price\n1871.01,4.5,88.5,99.5\n", column="P") == {
        "close": [4.5]
    }


@pytest.mark.parametrize(
    ("closes", "expected"),
    [
        ([50, 50.5, 0, 0, 51, 50.5], [50, 50.5, None, None, 51, 50.5]),
        ([0, 50, 50.5, 0], [None, 50, 50.5, None]),
        ([0.02, 0.01, 0, 0.01], [0.02, 0.01, 0, 0.01]),
        ([50, 50.5, 0, -1, -1.5], [50, 50.5, 0, -1, -1.5]),
    ],
)
def test_zero_close_is_missing_unless_the_series_is_near_zero(closes, expected):
    series = pd.Series(closes, pd.bdate_range("2024-01-15", periods=len(closes)), name="Close")
    assert read_columns(series.to_csv())["close"] == expected


def test_ambiguous_price_column_requires_the_option():
    frame = read_content("Date,AAPL,SON,NAV,MSFT\n2024-01-15,1,2,3,4\n2024-01-16,1,,3,4\n")[0].frame
    with raises_error("ambiguous_price_column", choices=["AAPL", "SON", "NAV", "MSFT"]) as raised:
        price_bars(frame)
    assert list_remedies(raised.value) == ["column=NAME"]
    assert price_bars(frame, "son").to_dict("list") == {"close": [2]}
    assert len(select_series(frame, "son")) == 2


def test_column_name_containing_price_is_not_preferred():
    assert list(read_columns("Date,Gold Price,SPX\n2024-01-15,1,2\n")) == ["Gold Price", "SPX"]


def test_single_column_without_a_header_is_the_close():
    assert price_bars(read_content("2024-01-15,1.5\n2024-01-16,2.5\n")[0].frame).to_dict("list") == {
        "close": [1.5, 2.5]
    }


def test_unadjusted_close_can_be_selected():
    assert read_columns(BAR_FILES["yahoo"], column="Close")["high"] == [46, 23]


def test_unscalable_range_is_dropped():
    assert read_columns("Date,High,Low,Adj Close\n2024-01-15,46,38,20.5\n") == {"close": [20.5]}


def test_date_column_is_selected_by_name():
    file = "realtime_start,date,value\n2024-10-30,2024-01-15,1.5\n"
    assert read_dates(file) == ["2024-01-15"]
    assert read_dates(file, date_column="realtime_start") == ["2024-10-30"]


def test_transposed_table_is_read():
    assert read_columns("Date,2024-01-15,2024-01-16,2024-01-17\nClose,1,2,3\n") == {"close": [1, 2, 3]}


def test_trailing_annual_table_is_dropped_as_a_footer():
    table, _ = read_content("Factors\n\n,Mkt\n192607,2.96\n192608,-99.99\n192609,0.36\n\n Annual\n,Mkt\n1927,29.47\n")
    assert table.frame["Mkt"].dropna().tolist() == [2.96, 0.36]
    assert (table.notes[0].code, table.notes[0].fields["lines"]) == ("footer_dropped", [8, 9, 10])


@pytest.mark.parametrize(
    ("file", "code", "reason", "fields"),
    [
        (
            "Date,Close\n2024-01-15,1\n2024-01-15,2\n",
            "conflicting_dates",
            None,
            {"date": date(2024, 1, 15), "values": [1.0, 2.0], "lines": [2, 3]},
        ),
        ("Date,Close\n2024-01-15,1,5\n2024-01-16,2,5\n", "ragged_row", "too_many_cells", {"line": 2, "cell_count": 3}),
        (
            "Date,High,Low,Close,Vol\n2024-01-15,9,1,5,99\n2024-01-16,1,5,99\n2024-01-17,9,1,5,99\n",
            "ragged_row",
            "shifted_cells",
            {"line": 3},
        ),
        ("Date,A\n2024-01-15,1\n\nDate,B\n2024-01-16,2\n", "ambiguous_table", None, {"line": 4}),
        ("Date,Close\n2024-01-15,1\n2024-01-16;2\n2024-01-17,3\n", "unreadable_date", "not_a_date", {"line": 3}),
        ('Date,Close,Note\n2024-01-15,1,"oh\n2024-01-16,2,no', "unreadable_file", "unclosed_quote", {"line": 2}),
        ("Date,High,Close\n2024-01-15,1,\n", "no_values", "empty_close_column", {"column": "Close"}),
        ("Date,Close\n", "no_dates", None, {}),
        ("<!DOCTYPE html><title>Too many requests</title>", "unreadable_file", "unsupported_text_format", {}),
        ("", "empty_file", None, {}),
    ],
)
def test_invalid_file_error_reports_its_location(file, code, reason, fields):
    assert_read_error(file, code, reason, fields)


@pytest.mark.parametrize("line", ["{day},{close:.2f}", "{day},{close:.2f},1000", '"{day}","{close:,.2f}"'])
def test_truncated_last_line_never_gives_a_wrong_price(line):
    closes = pd.Series([3900.25 + row for row in range(15)], pd.bdate_range("2024-01-02", periods=15))
    lines = [line.format(day=day.date(), close=close) for day, close in closes.items()]
    file = "\n".join(["Date,Close,Volume" if line.endswith("1000") else "Date,Close", *lines])
    for cut_length in range(len(lines[-1])):
        try:
            actual = price_bars(read_content(file[: len(file) - cut_length])[0].frame)["close"]
        except RegimesError as error:
            assert error.code == "truncated_file" and cut_length
        else:
            assert actual.tolist() in (closes.tolist(), closes.tolist()[:-1])


def test_read_grid_accepts_a_table_without_dates():
    grid = read_grid(b"Ratings\n\n;A;B;\nA;0,9;0,1;\nB;0,5;0,5;\n")
    assert (grid.header, grid.to_rows()) == (["", "A", "B"], [["A", "0,9", "0,1"], ["B", "0,5", "0,5"]])


def test_real_files_give_their_expected_values(data_directory):
    for expected in pd.read_csv(data_directory / "user_files/expected.csv").itertuples():
        table, summary = read_content((data_directory / "user_files" / expected.file).read_bytes())
        close = price_bars(table.frame)["close"]
        assert next(iter(summary.columns.values())) == expected.column
        assert (summary.rows, str(summary.first), str(summary.last)) == (
            expected.rows,
            expected.first,
            expected.last,
        )
        assert (len(close), close.iloc[-1], close.sum()) == pytest.approx(
            (expected.rows, expected.last_value, expected.sum), abs=0.006
        )


def test_real_prices_and_rates_have_their_expected_spacing(data_directory):
    for path in [*data_directory.glob("prices/*"), *data_directory.glob("macro/*")]:
        assert read_content(path.read_bytes())[1].spacing == ("monthly" if "monthly" in path.name else "daily")


def test_real_files_in_unusual_layouts_give_their_expected_values(data_directory):
    for expected in (
        pd.read_csv(data_directory / "unread_files/expected.csv").query("~file.str.startswith('chain')").itertuples()
    ):
        column, _, ticker = expected.column.partition(" of ")
        options = {"ticker": ticker or None, "table": "1" if "tables" in expected.file else None}
        options["column"] = column if expected.file.startswith(("french", "shiller")) else None
        table, summary = read_content((data_directory / "unread_files" / expected.file).read_bytes(), **options)
        close = price_bars(table.frame)["close"]
        actual = (
            next(iter(summary.columns.values())),
            len(close),
            str(summary.first),
            str(summary.last),
        )
        assert (*actual, close.iloc[-1]) == (
            column,
            expected.rows,
            expected.first,
            expected.last,
            float(expected.last_value),
        )
