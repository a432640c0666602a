"""Chain-linking of first releases, so that a revision or a change of base year does not read as a change."""

import numpy as np
import pandas as pd

from regime_service.sources.table import CHANGE_LINKED_COLUMN, GROWTH_LINKED_COLUMN, RELEASE_DAY_COLUMN


def select_sequential_releases(releases: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that were the latest observation in their first vintage, or came out with it.

    Each has its `previous_date`, that of the row before.
    """
    rows = releases.dropna()
    rows = rows[rows[RELEASE_DAY_COLUMN] == rows[RELEASE_DAY_COLUMN][::-1].cummin()[::-1]]
    return rows.assign(previous_date=rows.index.to_series().shift())


def link_releases(releases: pd.DataFrame, vintages: pd.DataFrame) -> pd.DataFrame:
    """Return two series whose growth rates and whose differences are those within each row's first vintage.

    `releases` is the result of `select_sequential_releases`. `vintages` has a `value` for each `date` and each
    `RELEASE_DAY_COLUMN` on which it changed. Both series start at the first value, so a new row changes no other.
    """
    revised = pd.merge_asof(
        releases[["previous_date", RELEASE_DAY_COLUMN]],
        vintages.sort_values(RELEASE_DAY_COLUMN).astype({"date": releases["previous_date"].dtype}),
        on=RELEASE_DAY_COLUMN,
        left_by="previous_date",
        right_by="date",
    )["value"].set_axis(releases.index)
    values = releases["value"]
    ratios = (values.shift() / revised).where(lambda ratio: np.isfinite(ratio) & (ratio > 0), 1.0)
    offsets = (values.shift() - revised).fillna(0.0)
    return pd.DataFrame(
        {GROWTH_LINKED_COLUMN: values * ratios.cumprod(), CHANGE_LINKED_COLUMN: values + offsets.cumsum()}
    )
