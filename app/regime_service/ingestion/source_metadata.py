"""What a dataset keeps from its files besides values: the rule for trading days, and publication lags."""

from dataclasses import replace

from regime_service.ingestion.changes import DatasetChangeSet
from regime_service.sources.table import SourceTable
from regime_service.store.series import is_wide, resolve_series_name


def add_source_metadata(
    changes: DatasetChangeSet, table: SourceTable, *, replace_all: bool = False
) -> DatasetChangeSet:
    """Return `changes` with the metadata of `table`, which was read with the dataset's `trading_day`."""
    if (dataset := changes.dataset) is None:
        return changes
    lags = (
        {}
        if replace_all
        else {name: lag for name, lag in dataset.publication_lags.items() if name not in changes.replaced_series}
    )
    for name, lag in table.publication_lags.items():
        lags[name if is_wide(dataset.columns) else resolve_series_name(dataset.columns, None)] = lag
    # The first rule stands, since a later file may only state another zone for its own timestamps.
    stored_rule = None if replace_all else dataset.trading_day
    trading_day = stored_rule if stored_rule and stored_rule.intraday else table.trading_day or stored_rule
    return replace(changes, dataset=dataset.model_copy(update={"trading_day": trading_day, "publication_lags": lags}))
