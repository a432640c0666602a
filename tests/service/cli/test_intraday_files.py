"""`--bar` on the commands that need no server, and the file reader behind it."""

import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import regimes
from regime_service import cli
from regime_service.sources.files import read_table
from regime_service.sources.files.options import ReadOptions
from tests.errors import raises_error
from tests.regimes.exchanges import NEW_YORK, make_row_starts, make_rows

ROWS = make_rows(make_row_starts(NEW_YORK, 62, "15min"))


@pytest.mark.parametrize("rows", [ROWS, ROWS[::-1], ROWS.tz_localize(None), ROWS.tz_convert("UTC")])
def test_reader_builds_the_bars_of_the_library(rows):
    table, summary = read_table(rows.to_csv().encode(), ReadOptions(bar="60min", timezone=NEW_YORK.zone))
    expected = regimes.Market(ROWS, bar="1h").prices
    pd.testing.assert_frame_equal(table.frame, expected, check_names=False)
    assert (summary.spacing, summary.last) == ("1h", expected.index[-1])


def test_daily_table_has_the_realized_variances_of_the_library():
    table, _ = read_table(ROWS.to_csv().encode())
    np.testing.assert_allclose(table.realized_variances, regimes.Market(ROWS).realized_variances)


def test_invalid_timestamp_is_named_by_its_line():
    content = b"time,close\n2021-11-07 00:00,1\n2021-11-07 01:00,2\n2021-11-07 01:00,3\n2021-11-07 02:00,4\n"
    for timezone, reason, line, option in (
        (None, "naive_timestamps", 2, "timezone"),
        (NEW_YORK.zone, "ambiguous_timestamp", 3, "timezone"),
        ("UTC", "repeated_timestamp", 4, "repeats"),
    ):
        with raises_error(reason, row=line) as raised:
            read_table(content, ReadOptions(bar="1h", timezone=timezone))
        assert raised.value.remedies[0].option == option
    assert list(read_table(content, ReadOptions(bar="1h", timezone="UTC", repeats="last"))[0].frame.close) == [1, 3, 4]


def test_history_prints_the_rows_of_the_library_with_their_offsets():
    arguments = ["history", "-", "--bar", "30min", "--start", "2021-04-22T12:00", "--real", "2021-03-10T11:00-05:00"]
    result = CliRunner().invoke(cli.app, arguments, ROWS.to_csv(), catch_exceptions=False)
    rows = pd.read_csv(io.StringIO(result.stdout), index_col="date")
    expected = regimes.compute_history(regimes.Market(ROWS, bar="30min"), "2021-04-22T12:00")
    assert rows.index[0] == "2021-04-22T12:00:00-04:00"
    np.testing.assert_allclose(rows.next_volatility, expected.next_volatility, rtol=1e-6)
