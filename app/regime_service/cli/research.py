"""`regimes fit`, `history`, `evaluate` and `compare`, which model a file with no server."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from regime_service.cli import reports, terminal
from regime_service.cli.compilation import show_compilation_progress
from regime_service.cli.inputs import parse_input_files
from regime_service.cli.markets import compute_refits, exit_on_price_anomaly, load_market
from regime_service.cli.options import (
    JsonOption,
    MarketOptionGroup,
    MarketOptions,
    RecipeOptionGroup,
    StartOption,
    parse_recipe_field,
)
from regime_service.cli.read import FileArgument, ReadOptionGroup
from regime_service.errors import validate_input
from regimes.errors import RegimesError
from regimes.recipe import Recipe
from regimes.reporting.text import escape_control_characters
lazy from regimes import evaluation, fitting
lazy from regimes.evaluation.history import select_rows_from, validate_start
lazy from regimes.evaluation.model_report import render_model_report
lazy from regimes.filtering import in_sample

HtmlOption = Annotated[Path | None, typer.Option(metavar="OUT", help="Also write a self-contained HTML report.")]
_FIT_JSON_FIELDS = (
    *("recipe", "trained_from", "trained_through", "periods", "periods_per_year", "diagnostics"),
    *("problems", "notes", "note_details"),
)


def fit_file(
    file: FileArgument,
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Fit a price file, and print its regimes, their transitions and the latest posterior."""
    recipe = validate_input(Recipe, recipe_fields)
    with show_compilation_progress():
        market = load_market(file, read_options, market_options, recipe)
        track = evaluation.compute_current_track(market, recipe)
    fit = track.legs[-1].fit
    if html:
        subject = " · ".join(filter(None, (file.name, read_options.ticker, read_options.column)))
        document = render_model_report(fit, market, compute_refits(market, recipe), escape_control_characters(subject))
        _write_report(html, document, file, market_options)
    if as_json:
        terminal.print_json(
            {
                **dict(track.latest),
                "uses_future_data": False,  # The training data ends at `as_of`.
                "states": fit.summaries,
                "transitions": fit.transitions(1, track.checkpoint),
                "kind": recipe.kind,
                **{name: getattr(fit, name) for name in _FIT_JSON_FIELDS},
            }
        )
    else:
        reports.print_fit_report(track)
    exit_on_price_anomaly(market)


def print_history(
    file: FileArgument,
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    start: StartOption = None,
    view: Annotated[
        Literal["walk_forward", "filtered", "smoothed", "viterbi"],
        typer.Option(help="All but walk_forward use one fit of the whole file, and so use future data."),
    ] = "walk_forward",
) -> None:
    """Print the regimes of each bar as CSV. By default, each row uses only the data known at its close."""
    recipe = validate_input(Recipe, recipe_fields)
    market = load_market(file, read_options, market_options, recipe)
    start = start and market.clock.parse_time(start, "start")
    validate_start(start, market)
    if view == "walk_forward":
        rows = evaluation.walk_forward(compute_refits(market, recipe, start), market)
    else:
        rows = in_sample(fitting.fit(market, recipe), market, view)
        terminal.print_lines(f"The {view} view uses future data, so do not backtest on it.", err=True)
    terminal.print_csv(select_rows_from(rows, start))
    terminal.print_lines(*dict.fromkeys([*market.notes, *rows.attrs.get("notes", ())]), err=True)
    exit_on_price_anomaly(market)


def evaluate_file(
    file: FileArgument,
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    start: StartOption = None,
    horizons: Annotated[
        list[str] | None,
        typer.Option("--horizons", "--horizon", metavar="BARS", help="As in 5,10,21. Default: ten trading days."),
    ] = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Backtest the risk forecasts out of sample, and score the model against GARCH and simple trading rules."""
    try:
        horizon_bars = [int(text) for text in ",".join(horizons).split(",")] if horizons else None
    except ValueError:
        raise typer.BadParameter("Write --horizons as integer numbers of bars, such as 5,10,21.") from None
    recipe = validate_input(Recipe, recipe_fields)
    market = load_market(file, read_options, market_options, recipe)
    result = evaluation.evaluate(compute_refits(market, recipe, start), market, start, horizons=horizon_bars)
    terminal.print_lines(*market.notes, err=True)
    if html:
        _write_report(html, str(result.to_html(subject=escape_control_characters(file.name))), file, market_options)
    if as_json:
        return terminal.print_json(result)
    reports.print_report(result)


def compare_recipes(
    file: FileArgument,
    recipe_texts: Annotated[
        list[str],
        typer.Option(
            "--recipe", metavar="TEXT", help='A model type, fields or both, as in "jump states=2". Repeat it.'
        ),
    ],
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    start: StartOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Rank several recipes on the same bars, out of sample. The model options apply to all of them."""
    recipes = {text: validate_input(Recipe, recipe_fields | _parse_recipe_text(text)) for text in recipe_texts}
    market = load_market(file, read_options, market_options, recipes[recipe_texts[0]])
    with terminal.show_progress("Refitting") as report_progress:
        ranking = evaluation.compare_recipes(market, recipes, start, report_progress)
    terminal.print_lines(*market.notes, err=True)
    if html:
        _write_report(html, str(ranking.to_html(subject=escape_control_characters(file.name))), file, market_options)
    if as_json:
        return terminal.print_json(ranking)
    reports.print_report(ranking)


def _parse_recipe_text(text: str) -> dict[str, object]:
    """Parse space-separated `FIELD=VALUE` pairs. A bare word is the model type."""
    return dict(parse_recipe_field(token if "=" in token else f"kind={token}") for token in text.split())


def _write_report(path: Path, document: str, price_file: Path, market_options: MarketOptions) -> None:
    """Write `document` to `path`, unless that is one of the command's data files."""
    data_files = [
        price_file,
        *(path for argument in parse_input_files(market_options.inputs).values() for path in argument.paths),
    ]
    try:
        if path.exists() and any(data_file.exists() and path.samefile(data_file) for data_file in data_files):
            raise RegimesError(
                f"--html {path} would overwrite a data file. Use another path.",
                "unwritable_file",
                reason="output_is_input",
                path=str(path),
            )
        path.write_text(document, encoding="utf-8")
    except OSError as error:
        raise RegimesError(f"Cannot write {path}: {error.strerror}.", "unwritable_file", path=str(path)) from error
    terminal.print_lines(f"Wrote {path}", err=True)
