"""Options that several commands share."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any, get_args, get_origin

import typer

from regime_service.cli.option_groups import OptionGroup
from regimes.constants import MAX_LAG, NAMED_INPUTS, CriterionName
from regimes.recipe import ModelTypeName, Recipe, RefitSchedule
lazy from regime_service.client import Client

_MODEL_PANEL, _ANOMALY_PANEL, _SERVICE_PANEL = "Model", "Data anomalies", "Service"


def parse_date_option(text: str) -> date:
    try:
        return datetime.fromisoformat(text) if ":" in text else date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a date. Write it as YYYY-MM-DD, or YYYY-MM-DDTHH:MM for intraday bars."
        ) from None


def _create_recipe_option(name: str, metavar: str | None = None) -> object:
    """Create the option for the recipe field `name`, with the field's description and default."""
    field = Recipe.model_fields[name]
    help_text = f"{field.description}.".replace("`", "")
    default = field.default is not None and str(field.default)
    return typer.Option(help=help_text, metavar=metavar, show_default=default, rich_help_panel=_MODEL_PANEL)


def _collect_recipe_fields(
    by: Annotated[CriterionName | None, _create_recipe_option("by")] = None,
    names: Annotated[str | None, _create_recipe_option("names", "A,B,C")] = None,
    growth: Annotated[str | None, _create_recipe_option("growth", "A,B")] = None,
    inflation: Annotated[str | None, _create_recipe_option("inflation", "A,B")] = None,
    kind: Annotated[ModelTypeName | None, _create_recipe_option("kind")] = None,
    states: Annotated[str | None, _create_recipe_option("states", "N")] = None,
    refit: Annotated[RefitSchedule | None, _create_recipe_option("refit")] = None,
    window: Annotated[int | None, _create_recipe_option("window", "BARS")] = None,
    starts: Annotated[int | None, _create_recipe_option("starts", "N")] = None,
    seed: Annotated[int | None, _create_recipe_option("seed", "N")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="FIELD=VALUE",
            help="Any other field of the recipe, such as order=2 or drivers=drift,fast_range.",
            rich_help_panel=_MODEL_PANEL,
        ),
    ] = None,
) -> dict[str, Any]:
    """Return the recipe fields that were set. A dedicated flag overrides `--set`."""
    flag_values = {name: value for name, value in locals().items() if value is not None and name != "assignments"}
    list_values = {"names": names, "growth": growth, "inflation": inflation}
    parsed_lists = dict(parse_recipe_field(f"{field}={text}") for field, text in list_values.items() if text)
    return dict(map(parse_recipe_field, assignments or ())) | flag_values | parsed_lists


def parse_recipe_field(text: str) -> tuple[str, object]:
    """Parse `FIELD=VALUE`. The value of a tuple field is split at commas."""
    name, separator, value = text.partition("=")
    if not separator or name not in Recipe.model_fields:
        raise typer.BadParameter(
            f"Write --set FIELD=VALUE, not {text!r}. The fields are {', '.join(Recipe.model_fields)}."
        )
    is_tuple = any(get_origin(member) is tuple for member in get_args(Recipe.model_fields[name].annotation))
    return name, [part.strip() for part in value.split(",") if part.strip()] if is_tuple else value


def parse_assets(text: str) -> list[str] | str:
    """Parse a comma-separated list of assets, or `all`."""
    return "all" if text == "all" else [name.strip() for name in text.split(",") if name.strip()]


LagOption = Annotated[
    int | None,
    typer.Option(
        metavar="DAYS",
        min=0,
        max=MAX_LAG,
        help="With --by level, the working days until a row is published. Default: its FRED series' lag, or 0.",
        rich_help_panel=_MODEL_PANEL,
    ),
]
AssetsOption = Annotated[
    str | None, typer.Option(metavar="NAMES", help="Model a basket of these assets, such as SPY,TLT, or of all.")
]
ColumnsOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES",
        help="The series of a panel, for --by cycle, quadrant or cluster, or all. Each may have a transform and a lag, "
        "as in PAYEMS,sales:log_return:23.",
    ),
]


@dataclass(frozen=True)
class MarketOptions:
    """How to build a market from a file. `confirmed` and `splits` are keyed by asset, or "" for a single market."""

    assets: list[str] | str | None
    columns: str | None  # the unparsed `--columns`
    inputs: list[str]  # unparsed `--input` values
    confirmed: dict[str, list[date]]
    splits: dict[str, dict[date, float]]
    lag: int | None = None


def _collect_market_options(
    assets: AssetsOption = None,
    columns: ColumnsOption = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="NAME=FILE",
            help=f"A secondary series. {', '.join(NAMED_INPUTS)} have defaults. Any other needs a transform and a "
            "lag, as in oil=wti.csv,transform=log_return,lag=1.",
            rich_help_panel=_MODEL_PANEL,
        ),
    ] = None,
    real: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DATE",
            help="A date whose anomalous price is a real move; in a basket, ASSET:DATE.",
            rich_help_panel=_ANOMALY_PANEL,
        ),
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DATE=RATIO",
            help="A split, as in 2020-08-31=4 or AAPL:2020-08-31=4.",
            rich_help_panel=_ANOMALY_PANEL,
        ),
    ] = None,
    lag: LagOption = None,
) -> MarketOptions:
    return MarketOptions(
        assets and parse_assets(assets), columns, inputs or [], *parse_anomaly_resolutions(real, split), lag
    )


def _split_asset(text: str) -> tuple[str, str]:
    """Split `[ASSET:]VALUE`. Both an asset's name and a timestamp can contain colons."""
    if match := re.fullmatch(r"(?:(.*):)?(\d{4}-\d\d-\d\d.*)", text):
        return match[1] or "", match[2]
    asset, _, value = text.rpartition(":")
    return asset, value


def parse_anomaly_resolutions(
    real: list[str] | None, split: list[str] | None
) -> tuple[dict[str, list[date]], dict[str, dict[date, float]]]:
    """Parse `[ASSET:]DATE` and `[ASSET:]DATE=RATIO` values into confirmed dates and splits, keyed by asset or ""."""
    confirmed, splits = defaultdict[str, list[date]](list), defaultdict[str, dict[date, float]](dict)
    for asset, day in map(_split_asset, real or ()):
        confirmed[asset].append(parse_date_option(day))
    try:
        for asset, assignment in map(_split_asset, split or ()):
            day, _, ratio = assignment.partition("=")
            splits[asset][parse_date_option(day)] = float(ratio)
    except ValueError:
        raise typer.BadParameter("Write a split as DATE=RATIO, such as 2020-08-31=4 for a 4-for-1.") from None
    return dict(confirmed), dict(splits)


# Typer evaluates annotations. An alias defers the import of `Client`, and so of httpx, until a command needs it.
type _LazyClient = Client


def _create_client(
    url: Annotated[
        str | None,
        typer.Option(help="Default: REGIMES_URL, or http://127.0.0.1:8000.", rich_help_panel=_SERVICE_PANEL),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(
            help="Default: REGIMES_KEY or REGIMES_ADMIN_KEY, which other users of this machine cannot see.",
            rich_help_panel=_SERVICE_PANEL,
        ),
    ] = None,
) -> _LazyClient:
    return Client(url, key)


JsonOption = Annotated[bool, typer.Option("--json", help="Print the full result as JSON.")]
StartOption = Annotated[
    date | None, typer.Option(parser=parse_date_option, metavar="DATE", help="The first date, as YYYY-MM-DD.")
]
RecipeOptionGroup = Annotated[dict[str, Any], OptionGroup(_collect_recipe_fields)]
MarketOptionGroup = Annotated[MarketOptions, OptionGroup(_collect_market_options)]
ClientOptionGroup = Annotated[_LazyClient, OptionGroup(_create_client)]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="The model's name.")]
LimitOption = Annotated[int, typer.Option(metavar="N", help="The maximum number of rows.")]
ConfirmOption = Annotated[
    bool, typer.Option("--confirm", help="Accept suspect rows, or changes to many stored values.")
]
IfMatchOption = Annotated[
    str | None, typer.Option(metavar="ETAG", help="Fail unless it still has this etag, which --json output shows.")
]
