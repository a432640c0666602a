"""The default transform and publication lag of a panel's series. It imports no database code, as the CLI uses it."""

import pandas as pd

from regime_service.sources.fred_lags import NEXT_MONTH, find_known_series, get_fred_quote_lag
from regime_service.sources.providers.references import get_publication_lag
from regime_service.spec import InputSpec, is_provider_source
from regimes.constants import NAMED_INPUTS, CriterionName, Transform
from regimes.data.days import index_to_days
from regimes.data.spacing import infer_frequency

_MAX_MONTHLY_FREQUENCY = 12
_TRANSFORMS_BY_CODE: dict[int, Transform] = {
    1: "level",
    2: "change",
    3: "second_change",
    4: "log_level",
    5: "log_return",
    6: "log_return_change",
    7: "percent_return_change",
}
# A quadrant compares rates of growth and inflation with their trends, so it must not difference them again.
_QUADRANT_TRANSFORMS_BY_CODE: dict[int, Transform] = _TRANSFORMS_BY_CODE | {
    3: "change",
    6: "log_return",
    7: "log_return",
}


def resolve_series_defaults(
    name: str, spec: InputSpec, values: pd.Series, by: CriterionName, code: int | None
) -> InputSpec:
    """Return the `spec` of the series `name` with its transform and lag set.

    `values` is named after its column, and `code` is that column's FRED-MD transform code. A series that is not
    recognized is a feature that is known on its dates, except that an economic statistic is known a month later.
    """
    provider, _, symbol = spec.source.partition(":")
    is_provider = is_provider_source(spec.source)
    identifiers = [symbol] if is_provider else [str(values.name), name]
    known = next(filter(None, map(find_known_series, identifiers)), NAMED_INPUTS.get(name))
    transforms = _QUADRANT_TRANSFORMS_BY_CODE if by == "quadrant" else _TRANSFORMS_BY_CODE
    default_transform: Transform = known.transform if known else "log_return" if provider == "yahoo" else "level"
    is_monthly = infer_frequency(index_to_days(values.dropna().index, f"`{name}`")) <= _MAX_MONTHLY_FREQUENCY
    is_statistic = is_monthly and (code or provider == "fred" or by != "cluster")
    quote_lag = get_publication_lag(spec.source) if is_provider else get_fred_quote_lag(identifiers[0].upper())
    lags = (spec.lag, quote_lag, known and known.lag, NEXT_MONTH if is_statistic else 0)
    return spec.model_copy(
        update={
            "transform": spec.transform or transforms.get(code or 0, default_transform),
            "lag": next(lag for lag in lags if lag is not None),
        }
    )
