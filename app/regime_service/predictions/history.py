"""Read-only queries about the past: a model's rows in each view, its evaluation, and its answer at a date or time."""

from collections.abc import Container, Iterable
from datetime import date, datetime
from typing import Any

import pandas as pd
import sqlalchemy as sa

from regime_service.cancellation import raise_if_cancelled
from regime_service.notes import error_to_note
from regime_service.predictions.answers import build_answer, compute_recent_track, load_version_market
from regime_service.predictions.assets import AssetSelection
from regime_service.predictions.intraday_bars import get_clock
from regime_service.predictions.market_loader import MarketLoader
from regime_service.predictions.records import load_published_rows
from regime_service.predictions.refits import load_walk_forward_fits, make_missing_refit_error
from regime_service.schemas import MAX_INT32, Answer, HistoryView
from regime_service.schemas.trading import BacktestRequest
from regime_service.store import answer_log, models
from regime_service.store.versions import Version
from regimes.data import Market
from regimes.data.checks import build_data_notes
from regimes.data.times import to_time
from regimes.errors import Note, RegimesError
from regimes.evaluation import adopted, backtest, evaluate, walk_forward
from regimes.evaluation.history import require_adopted
from regimes.evaluation.model_report import render_model_report
from regimes.filtering import Track, in_sample
from regimes.filtering.in_sample_views import compute_state_summaries
from regimes.filtering.recent import follow_recent_fits
from regimes.results import Evaluation, StateSummary
from regimes.results.backtest import Backtest


def compute_history_rows(db: sa.Connection, version: Version, view: HistoryView) -> pd.DataFrame:
    """Return the rows of `view` on a date index. The walk-forward view has its notes in `attrs["notes"]`."""
    if view == "published":
        return load_published_rows(db, version)
    market = load_version_market(MarketLoader(db), version)
    if view != "walk_forward":
        return _add_close_column(in_sample(version, market, view), market)
    refits, covered = load_walk_forward_fits(db, version, market)
    notes = []
    if len(covered.prices) < len(market.prices):
        text = "The latest bars wait for their refit, which is computed only for the current version's spec."
        notes.append(Note(text, "refit_pending"))
    try:
        require_adopted(refits, covered)
    except RegimesError as error:
        rows = pd.DataFrame(columns=["regime", "signal"], index=pd.DatetimeIndex([], name="date"))
        notes = notes or [error_to_note(error)]
    else:
        rows = _add_close_column(walk_forward(refits, covered), covered)
    rows.attrs["notes"] = notes + build_data_notes(market.doubts) + rows.attrs.get("notes", market.revision_notes)
    return rows


def compute_viterbi_rows(db: sa.Connection, version: Version) -> pd.DataFrame:
    market = load_version_market(MarketLoader(db), version)
    return _add_close_column(in_sample(version, market, "viterbi"), market)


def summarize_version_states(db: sa.Connection, version: Version) -> list[StateSummary]:
    return compute_state_summaries(version, load_version_market(MarketLoader(db), version))


def evaluate_version(
    db: sa.Connection,
    version: Version,
    start: date | None,
    horizons: Iterable[int] | None,
) -> Evaluation:
    refits, covered = load_walk_forward_fits(db, version, load_version_market(MarketLoader(db), version))
    return evaluate(refits, covered, start, raise_if_cancelled, horizons=horizons)


def render_version_report(db: sa.Connection, version: Version, subject: str) -> str:
    """Return an HTML report of the latest estimate, the regimes and the walk-forward history of `version`."""
    market = load_version_market(MarketLoader(db), version)
    return render_model_report(version, market, load_walk_forward_fits(db, version, market)[0], subject)


def backtest_version(db: sa.Connection, version: Version, request: BacktestRequest) -> Backtest:
    loader, selection = MarketLoader(db), AssetSelection(request.source, request.assets)
    market = load_version_market(loader, version)
    options: dict[str, Any] = request.model_dump(exclude={"view", "source"}) | {
        "assets": selection.load_markets(loader, version.spec)
    }
    if request.delay == 0:
        selection.require_later_closes(loader, version)
    if request.view == "published":
        return backtest(load_published_rows(db, version), market, **options)
    return backtest(*load_walk_forward_fits(db, version, market), **options)


def get_answer_as_of(db: sa.Connection, version: Version, day: date, *, pinned: bool, revision: int | None) -> Answer:
    """Return the answer that was published for the last bar up to `day`.

    If there is none, compute it: with `version` if it is `pinned` and was fitted by then, and otherwise from the
    walk-forward history.
    """
    day = get_clock(version.spec).parse_time(day)
    name, model = version.model, models.find_model(db, version.model)
    version_numbers = (version.version,) if pinned else range(model.first_version if model else 1, MAX_INT32)
    # The log is searched before the data, because it retains the answer for a bar that was later withdrawn.
    if answer := _find_published_answer(db, name, day, revision, version_numbers):
        return answer
    loader = MarketLoader(db)
    market = load_version_market(loader, version).through(day)
    if not len(market.bars.times):
        raise RegimesError(f"`{name}` has no prices on or before {day}.", "no_answer", reason="no_prices", date=day)
    bar_date = to_time(market.bars.times[-1])
    if bar_date < day and (answer := _find_published_answer(db, name, bar_date, revision, version_numbers)):
        return answer
    if revision:
        message = f"`{name}` published no revision {revision} for {bar_date}."
        raise RegimesError(message, "no_answer", reason="unknown_revision", revision=revision, date=bar_date)
    if pinned and bar_date >= version.trained_through:
        return build_answer(loader, version, compute_recent_track(db, version, market))
    refits, covered = load_walk_forward_fits(db, version, market)
    if len(covered.prices) < len(market.prices):
        raise make_missing_refit_error(db, version, f"The refit for {bar_date}")
    if not (fits := adopted([refit for refit in refits if refit.day <= bar_date])):
        message = f"`{name}` has no answer for {day}: too little history precedes it."
        raise RegimesError(message, "no_answer", reason="insufficient_history", date=day)
    return _to_walk_forward_answer(build_answer(loader, version, follow_recent_fits(fits, market)), bar_date)


def compute_track_for_answer(db: sa.Connection, version: Version, answer: Answer) -> Track:
    """Filter the current data up to the date of `answer`, with `version` or, if it has none, the walk-forward fits."""
    market = load_version_market(MarketLoader(db), version).through(answer.as_of)
    if answer.version:
        return compute_recent_track(db, version, market)
    refits, _ = load_walk_forward_fits(db, version, market)
    return follow_recent_fits(adopted(refit for refit in refits if refit.day <= answer.as_of), market)


def get_answer_known_at(db: sa.Connection, model: str, instant: datetime) -> Answer:
    """Return the answer that was being served at `instant`, with the status that it had then."""
    if answer := answer_log.find_answer_served_at(db, model, instant):
        return answer.with_status_at(instant)
    message = f"`{model}` had published nothing by {instant.isoformat()}. `as_of` reads the walk-forward history."
    raise RegimesError(message, "no_answer", reason="nothing_published", known_at=instant)


def _find_published_answer(
    db: sa.Connection, model: str, day: date, revision: int | None, version_numbers: Container[int]
) -> Answer | None:
    """Return `revision`, or else the latest revision, of the answer for `day` from one of `version_numbers`."""
    for answer in reversed(answer_log.list_answers(db, model, day, day)):
        if revision in (None, answer.revision) and (answer.version or 0) in version_numbers:
            return answer
    return None


def _to_walk_forward_answer(answer: Answer, bar_date: date) -> Answer:
    last_day = bar_date.date() if isinstance(bar_date, datetime) else bar_date
    inputs = {
        name: status.model_copy(update={"last_date": min(status.last_date, bar_date if name == "prices" else last_day)})
        for name, status in answer.inputs.items()
    }
    return answer.model_copy(
        update={
            "origin": "replay",
            "version": None,
            "status": "historical",
            "valid_until": None,
            "next_as_of": None,
            "uses_future_data": False,
            "inputs": inputs,
        }
    )


def _add_close_column(rows: pd.DataFrame, market: Market) -> pd.DataFrame:
    return rows.assign(close=pd.Series(market.split_adjusted_closes, market.prices.index))
