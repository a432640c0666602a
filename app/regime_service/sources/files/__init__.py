"""The file reader, shared by uploads and the command line.

The exported names are imported lazily, so that defining a command's options does not import pandas.
"""

lazy from regime_service.sources.files.columns import (
    price_bars,
    select_asset_closes,
    select_price_columns,
    select_series,
    select_series_column,
)
lazy from regime_service.sources.files.layout import read_grid
lazy from regime_service.sources.files.options import MAX_BYTES, ReadOptions, ReadSummary
lazy from regime_service.sources.files.reader import read_table
lazy from regime_service.sources.table import drop_missing_rows

__all__ = [
    "MAX_BYTES",
    "ReadOptions",
    "ReadSummary",
    "drop_missing_rows",
    "price_bars",
    "read_grid",
    "read_table",
    "select_asset_closes",
    "select_price_columns",
    "select_series",
    "select_series_column",
]
