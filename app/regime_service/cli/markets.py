"""Loading a market or basket from files, for the commands that need no server."""

from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from regime_service.cli import terminal
from regime_service.cli.errors import ExitCode
from regime_service.cli.inputs import load_inputs, parse_input_files, require_dates_in_file
from regime_service.cli.options import MarketOptions
from regime_service.cli.panels import load_panel
from regime_service.cli.read import load_assets, load_table, reject_intraday_bar
from regime_service.sources import files
from regime_service.sources.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from regimes.errors import RegimesError
from regimes.recipe import Recipe
lazy from regime_service.predictions.publication_lag import get_publication_date, shift_to_publication_dates
lazy from regime_service.warm_up.background import start_background_compilation
lazy from regimes.data import Market
lazy from regimes.data.checks import find_split_mismatch
lazy from regimes.data.clock import BarClock, is_intraday_bar
lazy from regimes.data.days import to_date_index
lazy from regimes.data.times import to_time
lazy from regimes.evaluation import Refit, refits
lazy from regimes.portfolio.basket import Basket

OtherAssetsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Other prices, at any frequency: one asset, or a column for each."),
]


def load_other_assets(file: Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> pd.DataFrame:
    """Read every series of `file`, at the bar length of `read_options`. A single one is named after the file."""
    fields = {"bar", "timezone", "day_end", "dated"} if is_intraday_bar(read_options.bar) else set()
    options = ReadOptions(**read_options.model_dump(include=fields))
    return load_assets(file, options, "all").rename(columns={"close": file.stem})


def load_market(file: Path, read_options: ReadOptions, market_options: MarketOptions, recipe: Recipe) -> Market:
    """Read `file` and the input files into the `Market`, `Basket` or `Panel` that the options select."""
    if not recipe.criterion.needs_price:
        return load_panel(file, read_options, market_options, recipe)
    if market_options.columns:
        raise typer.BadParameter("--columns selects the series of a panel. Add --by cycle, quadrant or cluster.")
    if recipe.kind == Recipe().kind:
        start_background_compilation("default-fit")
    assets = market_options.assets or ("all" if recipe.by == "correlation" else None)
    confirmed, splits = market_options.confirmed, market_options.splits
    inputs = parse_input_files(market_options.inputs)
    if any(bool(asset) != bool(assets) for asset in (*confirmed, *splits)):
        raise RegimesError(
            "Write --real and --split as ASSET:DATE for a basket, and as DATE alone for one market.",
            reason="asset_prefix_mismatch",
        )
    if market_options.lag and recipe.by != "level":
        raise RegimesError("--lag applies only with --by level.", reason="lag_requires_level", lag=market_options.lag)
    table, _ = load_table(file, read_options)
    terminal.print_lines(*table.notes, err=True)
    clock = table.clock
    bar_options: dict[str, Any] = (
        {"bar": read_options.bar, "timezone": clock.zone, "day_end": read_options.day_end} if clock.is_intraday else {}
    )
    if assets:
        prices = files.select_asset_closes(table.frame, assets)
        for asset in {*confirmed, *splits}.intersection(prices):
            _require_bars({*confirmed.get(asset, ()), *splits.get(asset, ())}, prices[asset].dropna().index, clock)
        basket = Basket(prices, None, confirmed, splits, dated="end", **bar_options)
        if splits and (error := find_split_mismatch(basket.doubts)):
            raise error
        return (
            Basket(prices, load_inputs(inputs, basket), confirmed, splits, dated="end", **bar_options)
            if inputs
            else basket
        )
    prices, series_type = files.price_bars(table.frame), recipe.criterion.series_type
    if table.realized_variances is not None:
        prices = prices.assign(realized_variance=table.realized_variances)
    _require_bars({*confirmed.get("", ()), *splits.get("", ())}, prices.index, clock)
    market = Market(prices, {}, confirmed.get("", ()), splits.get("", {}), series_type, "end", **bar_options)
    if splits and (error := find_split_mismatch(market.doubts)):
        raise error
    if market_options.lag:
        reject_intraday_bar(read_options)
    if recipe.by == "level" and not clock.is_intraday:
        file_lag = table.publication_lags.get(files.select_series_column(list(table.frame.columns)), 0)
        market = _delay_market(market, file_lag if market_options.lag is None else market_options.lag)
    return replace(market, inputs=load_inputs(inputs, market)) if inputs else market


def _require_bars(resolved_times: set[date], index: pd.Index, clock: BarClock) -> None:
    """Raise `RegimesError` unless each of `resolved_times` is the date or the end of a bar of `index`."""
    times = clock.get_index_times(index)
    has_bar = {
        time
        for time in resolved_times
        if ((times >= clock.parse_bound(time, "start")) & (times <= clock.parse_bound(time))).any()
    }
    require_dates_in_file(resolved_times, has_bar, "price")


def _delay_market(market: Market, lag: int) -> Market:
    """Move each value of a rate to the date on which it was published, `lag` working days later."""
    if not lag:
        return market
    terminal.print_lines(
        f"Each value is dated {lag} working day(s) later, when it was published. --lag changes that.", err=True
    )
    bars = shift_to_publication_dates(market.bars, lag, None, datetime.now(UTC))
    return replace(
        market,
        prices=pd.DataFrame({"close": bars.close}, to_date_index(bars.times)),
        confirmed=[get_publication_date(day, lag) for day in market.confirmed],
        splits={get_publication_date(day, lag): ratio for day, ratio in market.splits.items()},
    )


def compute_refits(market: Market, recipe: Recipe, start: date | None = None) -> list[Refit]:
    """Call `regimes.refits` with a progress bar."""
    with terminal.show_progress("Refitting") as report_progress:
        return refits(market, recipe, start=start, progress=report_progress)


def exit_on_price_anomaly(market: Market) -> None:
    """Print the unresolved prices. If one is recent, exit with `ExitCode.STALE`, so that a script stops."""
    if not market.has_price:
        return
    last_date = to_time(market.bars.times[-1])
    anomalies = [anomaly for anomaly in (market.panel_memory or market.checked.memory).doubts if anomaly.affects_close]
    for anomaly in anomalies:
        advice = f"Correct it, or use --real {anomaly.through.isoformat()} or --split {anomaly.date.isoformat()}=RATIO."
        terminal.print_lines(f"ANOMALY: {anomaly.message} The latest estimate excludes it. {advice}", err=True)
    if any(anomaly.is_recent(last_date) for anomaly in anomalies):
        raise typer.Exit(ExitCode.STALE)
