"""Directing a file of one series, such as one ticker's own download, to a column of a wide dataset."""

from dataclasses import replace

from regime_service.ingestion.normalization import MAX_LISTED_COLUMNS
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.sources.table import SourceTable
from regime_service.store.series import RANGE_COLUMNS, is_wide, resolve_series_name
from regimes.errors import RegimesError


def rename_to_stored_series(snapshot: DatasetSnapshot, table: SourceTable, into: str | None) -> SourceTable:
    """Return the main series of `table` as the dataset's column `into`, or `table` itself if `into` is None.

    Highs and lows are kept only if the dataset stores them for that column, so that no model's features change.
    """
    if into is None:
        return table
    if not (snapshot.stored and is_wide(snapshot.columns) and into in snapshot.columns):
        listed = snapshot.columns[:MAX_LISTED_COLUMNS]
        message = f"`into` is `{into}`, but must be one of several series that `{snapshot.name}` already has."
        raise RegimesError(message, "unknown_column", reason="unknown_target_series", column=into, columns=listed)
    if snapshot.rows.stored:
        message = (
            f"`{snapshot.name}` stores intraday rows, which `into` cannot update. Head the file's column `{into}`."
        )
        raise RegimesError(message, reason="into_intraday_dataset", column=into)
    column = resolve_series_name(list(table.frame.columns), None)
    ranges = table.frame.filter(RANGE_COLUMNS if into in snapshot.stored.ranges else ()).add_prefix(f"{into} ")
    return replace(
        table,
        frame=table.frame[[column]].rename(columns={column: into}),
        ranges=ranges if len(ranges.columns) else None,
        incomplete_columns=frozenset([into] if column in table.incomplete_columns else ()),
        is_partial=True,
        timestamped=None,
    )
