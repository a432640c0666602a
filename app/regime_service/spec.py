"""The model spec: a recipe, and the source of each series."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    field_serializer,
    model_validator,
)
from pydantic_core import CoreSchema

from regime_service import limits
from regime_service.sources.files.options import BarLength
from regime_service.sources.providers.references import (
    DISCONTINUED_SERIES,
    get_publication_calendar,
    get_publication_lag,
    parse_reference,
)
from regimes.constants import MAX_ASSETS, MAX_LAG, MAX_PANEL_SERIES, NAMED_INPUTS, Transform
from regimes.data.trading_day import DayEndText, TimezoneName
from regimes.errors import RegimesError, format_names
from regimes.models.criteria import CRITERIA
from regimes.recipe import Recipe
lazy from regimes.data.clock import parse_bar

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
DATASET_PATTERN = (
    r"^[A-Za-z0-9][A-Za-z0-9_.:^=&-]{0,79}(@[0-9]{1,2}m)?$"  # an uploaded dataset's name, or a provider's series
)
TEXT_PATTERN = r"^[^\x00-\x1f]+$"
UPLOADED_PREFIX = "dataset:"
ROWS_SUFFIX = "@rows"  # of the companion dataset that holds the intraday rows of an uploaded one
METADATA_FIELDS = ("description", "owner", "tags")
MAIN_ROLES = ("prices", "rate")  # the roles of a model's primary series
_YAHOO_INTERVAL_MINUTES = (60, 30, 15, 5, 2, 1)
_FETCH_DELAY = timedelta(minutes=2)  # Providers are polled once a minute.

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Text = Annotated[str, Field(max_length=200, pattern=TEXT_PATTERN)]


def _normalize_source(source: str) -> str:
    """Return the canonical spelling of `source`, so that each series is fetched once."""
    if not source.startswith(UPLOADED_PREFIX):
        return ":".join(parse_reference(source))
    if not re.fullmatch(NAME_PATTERN, source.removeprefix(UPLOADED_PREFIX)):
        message = "The name after `dataset:` may contain only letters, digits, `_`, `.` and `-`."
        raise RegimesError(message, reason="invalid_dataset_name", source=source)
    return source


Source = Annotated[
    Text,
    AfterValidator(_normalize_source),
    Field(description="`dataset:NAME`, `yahoo:SYMBOL`, `h15:SERIES` or `fred:SERIES`.", examples=["dataset:spx"]),
]


def get_dataset_name(source: str) -> str:
    """Return the name of the dataset that stores `source`. A provider's series is stored under its full reference."""
    return source.removeprefix(UPLOADED_PREFIX)


def get_rows_name(dataset: str) -> str:
    """Return the name of the dataset that holds the intraday rows of `dataset`, which may be that dataset itself."""
    return dataset if "@" in dataset else dataset + ROWS_SUFFIX


def is_provider_source(source: str) -> bool:
    """Whether a source or a dataset name refers to a provider's series."""
    return ":" in get_dataset_name(source)


def is_source(asset: str) -> bool:
    """Whether `asset` names a source rather than a column."""
    return asset.startswith((UPLOADED_PREFIX, "yahoo:", "h15:", "fred:"))


class SeriesReference(NamedTuple):
    """A stored series that a model depends on."""

    dataset: str
    column: str | None
    role: str  # one of `MAIN_ROLES`, or an input's transform


def get_successor_label(name: str) -> str:
    """Return the label of the series that continues the input `name`. No input can have that name."""
    return f"{name}:continued_by"


class SuccessorSpec(BaseModel):
    """The series that continues an input after its `end`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    source: Source
    column: Text | None = Field(default=None, description="Required when the dataset has several columns.")
    lag: int | None = Field(default=None, ge=0, le=MAX_LAG, description="By default its provider's, or the input's.")


Successor = Annotated[
    SuccessorSpec,
    BeforeValidator(
        lambda value: {"source": value} if isinstance(value, str) else value,
        json_schema_input_type=Source | SuccessorSpec,
    ),
]


class InputSpec(BaseModel):
    """The source and preprocessing of a secondary input."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    source: Source
    column: Text | None = Field(default=None, description="Required when the dataset has several columns.")
    transform: Transform | None = None
    lag: int | None = Field(
        default=None, ge=0, le=MAX_LAG, description="Trading days from an observation to its publication."
    )
    end: date | None = Field(
        default=None,
        description="The last date of a discontinued series, after which it is neither read nor late. With "
        "`continued_by`, the default is the date of its last value.",
    )
    continued_by: Successor | None = Field(
        default=None, description="The source that takes over after `end`, chain-linked so that the splice is no move."
    )

    @property
    def effective_end(self) -> date | None:
        """`end`, or else the date on which the provider discontinued the series."""
        return self.end or DISCONTINUED_SERIES.get(self.source)

    @property
    def successor(self) -> InputSpec | None:
        """`continued_by` as an input with this one's transform."""
        return InputSpec(**dict(self.continued_by), transform=self.transform) if self.continued_by else None

    def get_segments(self, name: str) -> dict[str, InputSpec]:
        """Return this input under `name`, and its successor, if it has one, under its label."""
        return {name: self} | ({get_successor_label(name): successor} if (successor := self.successor) else {})

    def fill_defaults(self, resolved: InputSpec) -> InputSpec:
        """Return a copy in which each omitted field that has a default is taken from `resolved`."""
        defaults: dict[str, Any] = {"transform": resolved.transform, "lag": resolved.lag}
        updates: dict[str, Any] = {}
        if self.continued_by and resolved.continued_by:
            defaults["end"] = resolved.end
            if self.continued_by.lag is None:
                updates["continued_by"] = self.continued_by.model_copy(update={"lag": resolved.continued_by.lag})
        updates |= {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=updates)


class ModelSettings(Recipe):
    """A spec without its price source, which the models of a universe can share."""

    inputs: dict[Name, InputSpec] = Field(default={}, max_length=limits.MAX_INPUTS)
    calendar: Text | None = Field(
        default=None,
        description="The calendar on which bars are due, such as `XNYS` or `24/7`. By default that of the price "
        "dataset; a historical dataset has none.",
    )
    bar: BarLength | None = Field(
        default=None, description="The bar length, from `1min` to `1d`. Without it, intraday rows become daily bars."
    )
    timezone: TimezoneName | None = Field(
        default=None,
        description="The exchange's zone, and that of rows that were stored without one. By default that of the rows.",
    )
    day_end: DayEndText | None = Field(
        default=None, description="When a trading day ends, such as `17:00 America/New_York`. By default midnight."
    )
    grace: timedelta = Field(
        default=timedelta(hours=4),
        ge=timedelta(0),
        le=timedelta(days=366),
        description="How long after the close a bar may take to arrive: seconds, or a duration such as `PT90M`. "
        "For intraday bars, the default is half a bar, and at least a minute.",
    )
    historical: bool = Field(default=False, description="Treat even recent data as historical, so it is never stale.")
    auto_retrain: bool = Field(default=True, description="Retrain on the first bar of each `refit` period.")
    description: Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")] | None = Field(
        default=None, description="What the model is for. A change to this, `owner` or `tags` causes no refit."
    )
    owner: Text | None = Field(default=None, description="The person or team responsible for it.")
    tags: tuple[Text, ...] = Field(default=(), max_length=limits.MAX_TAGS, description="Labels by which lists filter.")

    @model_validator(mode="after")
    def _scale_default_grace(self) -> Self:
        if self.is_intraday and "grace" not in self.model_fields_set:
            vars(self)["grace"] = self._get_default_grace()
        return self

    def _get_default_grace(self) -> timedelta:
        return timedelta(seconds=max(parse_bar(str(self.bar)) // 2, 60))

    @property
    def is_intraday(self) -> bool:
        return self.bar not in (None, "1d")

    @property
    def late_row_wait(self) -> timedelta:
        """How long after its end an intraday bar waits for its last row. A longer `grace` declares a delayed feed."""
        return max(min(self.grace / 2, timedelta(minutes=1)), self.grace - self._get_default_grace())

    def with_metadata_of(self, other: ModelSettings) -> Self:
        """Return a copy with the `METADATA_FIELDS` of `other`."""
        return self.model_copy(update={name: getattr(other, name) for name in METADATA_FIELDS})

    def matches_filter(self, owner: str | None, tags: Iterable[str]) -> bool:
        """Whether this spec has `owner`, unless that is None, and all of `tags`."""
        return owner in (None, self.owner) and all(tag in self.tags for tag in tags)

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        if "prices" in self.inputs:
            raise RegimesError("An input cannot be named `prices`.", reason="reserved_input_name", name="prices")
        for name, input_spec in self.inputs.items() if self.criterion.needs_price else ():
            if name not in NAMED_INPUTS and (input_spec.transform is None or input_spec.lag is None):
                raise RegimesError(
                    f"Input `{name}` requires `transform` and `lag`. Only {', '.join(NAMED_INPUTS)} have defaults.",
                    reason="incomplete_input",
                    name=name,
                )
        self.validate_columns(self.all_inputs)
        return self

    @property
    def all_inputs(self) -> dict[str, InputSpec]:
        """The spec of each of the `inputs` of the model's `Market`, in order."""
        return self.inputs

    @property
    def input_segments(self) -> dict[str, tuple[str, InputSpec]]:
        """Each input and each successor by its label, with the name of the input to which it belongs."""
        return {
            label: (name, segment)
            for name, input_spec in self.all_inputs.items()
            for label, segment in input_spec.get_segments(name).items()
        }


class ModelSpec(ModelSettings):
    """The complete configuration of a served model."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"prices": "dataset:spx"},
                {"prices": "yahoo:^GSPC"},
                {"prices": "dataset:wide", "assets": ["SPY", "TLT"]},
                {"series": {"payrolls": {"source": "fred:PAYEMS"}}, "by": "cycle"},
            ]
        }
    )

    prices: Source = Field(description="The source of the prices. A panel has `series` instead.")
    column: Text | None = Field(default=None, description="The price column, in a dataset of several tickers.")
    lag: int | None = Field(
        default=None,
        ge=0,
        le=MAX_LAG,
        description="With `by=level` on a dataset: the working days from a row's date to its publication. By default "
        "that of the FRED series in the file, or else 0.",
    )
    assets: Annotated[list[Text], Field(min_length=2, max_length=MAX_ASSETS)] | Literal["all"] | None = Field(
        default=None,
        description="The assets of a basket: columns of `prices`, or `all` columns at each fit. An asset may instead "
        "be a source, such as `yahoo:TLT`; if every asset is, `prices` can be omitted.",
    )

    series: Annotated[dict[Text, InputSpec], Field(min_length=1, max_length=MAX_PANEL_SERIES)] | None = Field(
        default=None,
        description="The series of a panel, by name. In a dataset with several columns, `column` defaults to the name. "
        "`lag` counts from the end of a value's period. FRED-MD's columns and well-known FRED series have defaults.",
    )

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Document `prices` as optional in a request, since a panel or a basket of sources supplies it."""
        schema = handler(core_schema)
        if handler.mode == "validation":
            handler.resolve_ref_schema(schema).pop("required", None)
        return schema

    @model_validator(mode="before")
    @classmethod
    def _default_to_first_source(cls, data: Any) -> Any:
        """Set `prices` to the source of a basket's first asset or a panel's first series, whose calendar applies."""
        if isinstance(data, dict) and isinstance(series := data.get("series"), dict) and series:
            first = next(iter(series.values()))
            source = first.get("source") if isinstance(first, dict) else getattr(first, "source", None)
            return {**data, "prices": data.get("prices") or source}
        assets = data.get("assets") if isinstance(data, dict) else None
        if assets and isinstance(assets, list) and all(isinstance(item, str) and is_source(item) for item in assets):
            return {**data, "prices": assets[0]}
        return data

    @model_validator(mode="after")
    def _validate_basket(self) -> Self:
        if self.assets and (self.column or self.by == "level"):
            message = "A basket models the prices of its `assets`, so it takes no `column` and `by` cannot be `level`."
            raise RegimesError(message, reason="invalid_basket_option", column=self.column, by=self.by)
        if self.by == "correlation" and not self.assets:
            message = (
                "Regimes by `correlation` need a basket. Set `assets` to two or more columns or sources, or `all`."
            )
            raise RegimesError(message, reason="correlation_needs_basket")
        if self.assets and is_provider_source(self.prices) and not all(map(is_source, self.assets)):
            message = f"{self.prices} has no columns. Specify each of the `assets` as a source, such as yahoo:TLT."
            raise RegimesError(message, reason="assets_require_sources", prices=self.prices)
        names = Counter(name for name, _ in self._iterate_assets())
        if duplicates := [name for name, count in names.items() if count > 1]:
            message = f"`assets` names {format_names(duplicates)} more than once."
            raise RegimesError(message, reason="duplicate_assets", assets=duplicates)
        return self

    @model_validator(mode="after")
    def _validate_panel(self) -> Self:
        if bool(self.series) == self.criterion.needs_price:
            criteria = [name for name, criterion in CRITERIA.items() if not criterion.needs_price]
            message = (
                f"A panel of `series` has no price, so `by` cannot be `{self.by}`. Use one of {', '.join(criteria)}."
                if self.series
                else f"A model by `{self.by}` reads a panel. Give its `series` instead of `prices`."
            )
            raise RegimesError(message, reason="panel_criterion_mismatch", by=self.by, criteria=criteria)
        if self.series and (self.column or self.assets or self.prices != next(iter(self.series.values())).source):
            message = "A panel reads its `series`, so it takes no `prices`, `column` or `assets`."
            raise RegimesError(message, reason="invalid_panel_option")
        if duplicates := sorted(self.inputs.keys() & (self.series or {})):
            message = f"`series` and `inputs` both name {format_names(duplicates)}."
            raise RegimesError(message, reason="duplicate_series_name", series=duplicates[0])
        return self

    @field_serializer("prices")
    def _serialize_prices(self, prices: str) -> str | None:
        return None if self.series else prices

    @property
    def all_inputs(self) -> dict[str, InputSpec]:
        """A panel's `series` and then its `inputs`, which are series too."""
        return self.series | self.inputs if self.series else self.inputs

    @model_validator(mode="after")
    def _validate_lag(self) -> Self:
        if self.lag and (self.by != "level" or is_provider_source(self.prices)):
            message = "`lag` applies only to an uploaded or pushed series with `by=level`."
            raise RegimesError(message, reason="lag_requires_level", lag=self.lag, by=self.by)
        return self

    @model_validator(mode="after")
    def _validate_bar(self) -> Self:
        if not self.is_intraday:
            return self
        sources = [self.prices, *(self.assets if isinstance(self.assets, list) else ())]
        if self.series or self.lag or any(source.startswith(("fred:", "h15:")) for source in sources):
            message = (
                f"`bar` is {self.bar}, but a panel, a `lag`, and the series of FRED and H.15 have no intraday bars."
            )
            raise RegimesError(message, reason="daily_bars_required", bar=self.bar)
        if is_provider_source(self.prices) and "grace" not in self.model_fields_set:
            vars(self)["grace"] = self._get_default_grace() + _FETCH_DELAY
        return self

    def _get_price_dataset(self, source: str) -> str:
        """Return the dataset from which this spec reads the prices of `source`: its daily bars or its intraday rows."""
        name = get_dataset_name(source)
        if not self.is_intraday:
            return name
        if not is_provider_source(source):
            return get_rows_name(name)
        minutes = parse_bar(str(self.bar)) // 60
        return f"{name}@{next(interval for interval in _YAHOO_INTERVAL_MINUTES if minutes % interval == 0)}m"

    @property
    def price_dataset(self) -> str:
        """The dataset that holds `prices`."""
        return self._get_price_dataset(self.prices)

    def _iterate_assets(self) -> Iterator[tuple[str, SeriesReference]]:
        for asset in self.assets if isinstance(self.assets, list) else ():
            if is_source(asset):
                source = _normalize_source(asset)
                yield source.partition(":")[2], SeriesReference(self._get_price_dataset(source), None, "prices")
            else:
                yield asset, SeriesReference(self.price_dataset, asset, "prices")

    @property
    def asset_references(self) -> dict[str, SeriesReference]:
        """A basket's assets by name. Empty for `all`, until the spec is resolved."""
        return dict(self._iterate_assets())

    @property
    def series_references(self) -> dict[str, SeriesReference]:
        """Every series, keyed by `prices`, by `prices:ASSET` in a basket, or by its label in `input_segments`."""
        inputs = {
            label: SeriesReference(
                get_dataset_name(segment.source),
                segment.column,
                segment.transform or (NAMED_INPUTS[name].transform if name in NAMED_INPUTS else "level"),
            )
            for label, (name, segment) in self.input_segments.items()
        }
        if self.series:
            return inputs
        if self.assets:
            return {**{f"prices:{name}": series for name, series in self._iterate_assets()}, **inputs}
        role = "rate" if self.by == "level" else "prices"
        return {"prices": SeriesReference(self.price_dataset, self.column, role), **inputs}

    @property
    def publisher_calendar(self) -> str | None:
        """The provider's publication calendar, if the primary series is a rate that is published with a lag."""
        return get_publication_calendar(self.prices) if self.by == "level" and is_provider_source(self.prices) else None

    @property
    def publication_lag(self) -> int:
        """Trading days from an observation of the primary series to its publication."""
        return (self.publisher_calendar and get_publication_lag(self.prices)) or self.lag or 0

    @property
    def dates_by_release(self) -> bool:
        """Whether FRED's weekly or slower prices are dated when they were known. Older versions have no `lag`."""
        return self.lag is not None and self.by != "level"

    @property
    def datasets(self) -> set[str]:
        """The names of all datasets that the model reads."""
        return {self.price_dataset, *(series.dataset for series in self.series_references.values())}

    def matches_resolved_spec(self, resolved: ModelSpec) -> bool:
        """Whether `resolved` is this spec with its input defaults and `all` assets filled in."""
        inputs = {
            name: input_spec.fill_defaults(resolved.all_inputs.get(name, input_spec))
            for name, input_spec in self.all_inputs.items()
        }
        filled = (
            self.with_inputs(inputs)
            .with_metadata_of(resolved)
            .model_copy(
                update={
                    "assets": (self.assets == "all" and resolved.assets) or self.assets,
                    "timezone": self.timezone or resolved.timezone,
                    "lag": resolved.lag if self.lag is None else self.lag,
                }
            )
        )
        return filled.model_dump() == resolved.model_dump() and [*(self.series or ())] == [*(resolved.series or ())]

    def with_inputs(self, inputs: dict[str, InputSpec]) -> Self:
        """Return a copy in which each of `all_inputs` is replaced by the one of that name in `inputs`."""
        series = self.series and {name: inputs[name] for name in self.series}
        return self.model_copy(update={"series": series, "inputs": {name: inputs[name] for name in self.inputs}})

    @property
    def lineage(self) -> str:
        """A hash that is equal for all specs with the same walk-forward history."""
        text = self.to_canonical_json(
            exclude={"calendar", "grace", "historical", "auto_retrain", *METADATA_FIELDS}, exclude_none=True
        )
        return hashlib.sha256(text).hexdigest()[:16]
