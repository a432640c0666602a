"""Rows between the header and the data: transform codes, factor flags and units."""

from pathlib import Path

import pandas as pd
import pytest

from regime_service.sources.files import ReadOptions, read_table
from tests.service.sources.files.helpers import read_columns


def test_fred_md_keeps_each_columns_transform_code() -> None:
    rows = "".join(
        f"{day.month}/1/{day.year},{100 + day.month},5.5\n" for day in pd.date_range("1959", periods=30, freq="MS")
    )
    content = f"sasdate,INDPRO,UNRATE\nTransform:,5,2\n{rows},,\n".encode()
    table, summary = read_table(content)
    assert table.transform_codes == {"INDPRO": 5, "UNRATE": 2}
    assert (str(summary.first), summary.rows, table.frame["INDPRO"].iloc[0]) == ("1959-01-31", 30, 101)
    assert read_table(content, ReadOptions(column="UNRATE"))[0].transform_codes == {"close": 2}


def test_fred_qd_rows_are_dated_at_the_end_of_their_quarter() -> None:
    rows = "".join(
        f"{day.month}/1/{day.year},{100 + day.month},5.5\n" for day in pd.date_range("1959-03", periods=20, freq="3MS")
    )
    table, _ = read_table(f"sasdate,GDPC1,UNRATE\nfactors,0,1\ntransform,5,2\n{rows}".encode())
    assert table.transform_codes == {"GDPC1": 5, "UNRATE": 2}
    assert table.frame.index.tolist() == pd.date_range("1959-03-31", periods=20, freq="QE").tolist()


def test_real_fred_md_file_matches_pandas(data_directory: Path) -> None:
    path = data_directory / "economy" / "fred_md_2024-01.csv"
    expected = pd.read_csv(path, index_col=0)
    table, summary = read_table(path.read_bytes())
    assert table.transform_codes == expected.iloc[0].astype(int).to_dict()
    assert (str(summary.first), str(summary.last)) == ("1959-01-31", "2023-12-31")
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), expected[1:].astype(float).reset_index(drop=True))


@pytest.mark.parametrize(
    "header",
    [
        ",Copper,Gold\n,($/mt),($/troy oz)",
        ",Copper,Gold\nDate,USD per tonne,$/oz",
        "Date,Copper,Gold\n,Percent,2010=100",
        "Date,Copper,Gold\nUnits,lb,ounce",
        "Prices,,\n,Copper,Gold\n,USD,EUR",
        ",[mt],[oz]\n,Copper,Gold",
        "Date,Copper,Gold\nMultiplier,1000,1",
    ],
)
def test_units_row_is_not_the_header(header):
    assert read_columns(f"{header}\n2024-01-15,1,2\n2024-01-16,3,4\n") == {"Copper": [1, 3], "Gold": [2, 4]}


def test_currency_codes_can_be_the_header():
    assert read_columns("Rates,of,banks\nDate,USD,JPY\n2024-01-15,1,2\n") == {"USD": [1], "JPY": [2]}
