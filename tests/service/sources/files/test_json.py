"""JSON in the shapes that data vendors and pandas write."""

import json

import pandas as pd
import pytest

from tests.regimes.bars import make_ohlc_bars
from tests.service.sources.files.helpers import assert_read_error, read_content

BARS = make_ohlc_bars(pd.bdate_range("2024-01-02", periods=40)).round(3)
DATES, SECONDS = BARS.index.strftime("%Y-%m-%d").tolist(), BARS.index.as_unit("s").astype("int64").tolist()
COLUMNS = BARS.to_dict("list")
ROWS = BARS.to_numpy().tolist()
RECORDS = [{"date": day} | record for day, record in zip(DATES, BARS.to_dict("records"), strict=True)]
INITIALS = [dict(zip("tohlc", [1000 * time, *row], strict=True)) for time, row in zip(SECONDS, ROWS, strict=True)]
ARRAYS = [[day, *row] for day, row in zip(DATES, ROWS, strict=True)]
DOCUMENTS = {
    "records": RECORDS,
    "keyed_by_date": {
        "Meta Data": {"1. Symbol": "A", "2. Last Refreshed": DATES[-1]},
        "Time Series": {
            day: {f"{n}. {k}": str(v) for n, (k, v) in enumerate(zip(COLUMNS, row, strict=True))}
            for day, *row in ARRAYS[::-1]
        },
    },
    "date_to_value": {"bpi": dict(zip(DATES, COLUMNS["close"], strict=True)), "time": {"updated": DATES[-1]}},
    "initials": {"ticker": "A", "results": INITIALS, "status": "OK"},
    "one_ticker": {"bars": {"A": INITIALS}, "next_page_token": None},
    "parallel_arrays": {"s": "ok", "t": SECONDS} | {name[0]: values for name, values in COLUMNS.items()},
    "yahoo_chart": {
        "chart": {
            "result": [
                {
                    "meta": {"symbol": "A", "validRanges": ["1d", "5d"]},
                    "timestamp": [time + 52_200 for time in SECONDS],
                    "events": {"dividends": {str(SECONDS[3]): {"amount": 0.2, "date": SECONDS[3]}}},
                    "indicators": {"quote": [COLUMNS], "adjclose": [{"adjclose": COLUMNS["close"]}]},
                }
            ],
            "error": None,
        }
    },
    "fred": {
        "count": 40,
        "observations": [
            {"realtime_start": DATES[-1], "realtime_end": DATES[-1], "date": day, "value": str(row[-1])}
            for day, *row in ARRAYS
        ],
    },
    "named_arrays": {"dataset": {"newest": DATES[-1], "column_names": ["Date", *COLUMNS], "data": ARRAYS}},
    "typed_columns": {"datatable": {"data": ARRAYS, "columns": [{"name": name} for name in ("date", *COLUMNS)]}},
    "header_row": [["Date", *COLUMNS], *ARRAYS],
    "bare_arrays": {
        "error": [],
        "result": {"XBT": [[t, *map(str, row)] for t, row in zip(SECONDS, ROWS, strict=True)]},
    },
    "pairs": {
        name: [[1000 * t, c * k] for t, c in zip(SECONDS, COLUMNS["close"], strict=True)]
        for k, name in enumerate(("prices", "caps"), 1)
    },
    "nested_records": {
        "candles": [
            {
                "complete": True,
                "time": f"{day}T00:00:00.000000000Z",
                "mid": dict(zip("ohlc", map(str, row), strict=True)),
            }
            for day, *row in ARRAYS
        ]
    },
}
TEXTS = {name: json.dumps(document, indent=1) for name, document in DOCUMENTS.items()}
TEXTS |= {
    f"pandas_{orient}": BARS.to_json(orient=orient, date_format="iso")
    for orient in ("columns", "index", "split", "table")
}
TEXTS["pandas_row_numbers"] = pd.DataFrame(RECORDS).to_json()
TEXTS["lines"] = "\n".join(map(json.dumps, RECORDS))


@pytest.mark.parametrize("shape", TEXTS)
def test_closes_are_found_in_any_shape(shape):
    frame = read_content(TEXTS[shape])[0].frame
    assert frame.iloc[:, 0].to_dict() == BARS["close"].to_dict()


def test_lists_of_several_tickers_become_columns():
    frame = read_content(json.dumps({"bars": {"A": INITIALS, "B": INITIALS[5:]}}))[0].frame
    assert frame.count().to_dict() == {"A": 40, "B": 35}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"Note": "Rate limit reached"}', "no_json_table"),
        (TEXTS["records"][:900], "corrupt_file"),
        ("[" * 5000, "corrupt_file"),
    ],
    ids=["error", "truncated", "deep"],
)
def test_json_without_a_table_is_rejected(text, reason):
    assert_read_error(text, "unreadable_file", reason)
