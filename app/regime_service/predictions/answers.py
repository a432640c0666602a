"""Filtering a version's data, and building its answer: a regime estimate with its status and that of each input."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import partial

import sqlalchemy as sa

from regime_service import calendars
from regime_service.calendars.intraday import get_next_bar_end
from regime_service.notes import RESOLUTION_HINT
from regime_service.predictions.intraday_bars import get_clock, get_last_closed_day
from regime_service.predictions.market_loader import MarketLoader, get_live_calendar, get_next_bar_date
from regime_service.predictions.publication_lag import get_publication_date
from regime_service.predictions.refits import clip_training_end, load_signal_refits
from regime_service.schemas import Answer, Cause, InputStatus, Status
from regime_service.sources.providers.references import describe_reference, get_publication_calendar
from regime_service.spec import MAIN_ROLES, ModelSpec, SeriesReference, get_dataset_name, is_provider_source
from regime_service.store import datasets, revisions
from regime_service.store.rejected_bars import RejectedBar
from regime_service.store.versions import Version
from regimes.data import Market
from regimes.data.times import to_time, to_time_number
from regimes.errors import Note, RegimesError, format_names
from regimes.evaluation import Refit, get_fit_chain
from regimes.filtering import Track, follow
from regimes.filtering.recent import follow_recent_fits
from regimes.fitting import Fit
from regimes.results import Checkpoint, RegimeEstimate

_MAX_LISTED_EXCLUSIONS = 10
_MAX_RAGGED_SHARE = 0.05
_FRED_MD_DELAY = timedelta(days=31)  # from the end of a period to its file, which is later than most of its series


@dataclass(frozen=True)
class PrecomputedTrack:
    """A track that was computed before a write transaction, and the dataset revisions that it used."""

    track: Track
    revisions: dict[str, int]

    def is_current(self, db: sa.Connection) -> bool:
        return datasets.get_revisions(db, self.revisions) == self.revisions


def load_version_market(loader: MarketLoader, version: Version) -> Market:
    """Load the data of `version`. Raise `different_series` if a series has been replaced since it was fitted."""
    if note := describe_replaced_series(loader, version):
        raise RegimesError(note.cause, "different_series", (), reason=note.code, **note.fields)
    return loader.load_market(version.spec)


def require_prices(version: Version, action: str) -> None:
    """Raise `RegimesError` if `version` is of a panel. `action` completes the sentence "It cannot ..."."""
    if version.spec.series:
        message = f"`{version.model}` is a model of a panel, which has no price, so it cannot {action}."
        raise RegimesError(message, reason="price_required", model=version.model)


def compute_latest_track(loader: MarketLoader, version: Version) -> Track:
    return compute_track(loader.db, version, load_version_market(loader, version))


def compute_track(db: sa.Connection, version: Version, market: Market) -> Track:
    """Filter `market` with the stored walk-forward fits that precede `version`, and then with `version`."""
    return compute_track_from_refits(load_signal_refits(db, version, market), version, market)


def compute_recent_track(db: sa.Connection, version: Version, market: Market) -> Track:
    """Compute only the part of `compute_track` on which its last estimate depends."""
    refits = load_signal_refits(db, version, market)
    return follow_recent_fits(_build_fit_chain(refits, version, market), market)


def compute_track_from_refits(refits: list[Refit], fit: Fit, market: Market) -> Track:
    return follow(_build_fit_chain(refits, fit, market), market)


def describe_replaced_series(loader: MarketLoader, version: Version) -> Note | None:
    """Return a note if a series on which `version` was fitted has since been replaced by a different series."""
    for reference in version.spec.series_references.values():
        if replaced := loader.get_dataset(reference.dataset).replaced:
            series = loader.resolve_series(reference)
            revision, fitted_revision = replaced.get(series, 0), version.data_revisions[reference.dataset]
            if revision > fitted_revision and not revisions.is_same_series(
                loader.db, reference.dataset, series, fitted_revision, revision
            ):
                return Note(
                    f"Revision {revision} of `{reference.dataset}` replaced `{series}` with a different series after "
                    f"version {version.version} of `{version.model}` was fitted. The model needs a new fit.",
                    "replaced_series",
                    dataset=reference.dataset,
                    series=series,
                    revision=revision,
                    version=version.version,
                )
    return None


def get_suspension_reason(loader: MarketLoader, version: Version, answer: Answer) -> Note | None:
    """Return a note if the live `answer` must be served as stale because a later bar was rejected."""
    if answer.valid_until:
        for bar in _list_rejected_bars(loader, version.spec):
            if get_publication_date(bar.day, version.spec.publication_lag) > answer.as_of:
                return Note(
                    f"{bar.reason} {RESOLUTION_HINT}", "rejected_bar", (), **bar.reason.fields, needs_resolution=True
                )
    return None


def build_answer(loader: MarketLoader, version: Version, track: Track, cause: Cause | None = None) -> Answer:
    """Add the status, the expiry time and the state of each input to the last estimate of a `track` of `version`."""
    estimate = track.latest
    spec, day, lag = version.spec, estimate.as_of, version.spec.publication_lag
    dataset = loader.get_dataset(spec.price_dataset)
    calendar = get_live_calendar(spec, dataset, version.calendars.get("prices"))
    observation_date = get_publication_date(day, -lag)
    prices = InputStatus(
        source=spec.prices, series=_describe_prices(spec), lag=lag, last_date=observation_date, used=observation_date
    )
    references = spec.series_references
    inputs = {
        name: _build_input_status(loader, version, name, references, estimate, calendar) for name in spec.all_inputs
    }
    if spec.series and dataset.transform_codes:
        inputs = _allow_ragged_edge(inputs, spec.prices)
    status: Status = "historical"
    detail = valid_until = None
    if calendar:
        # A basket continues without an asset whose bar was rejected.
        rejected = [bar for bar in _list_rejected_bars(loader, spec) if bar.day <= day] if spec.assets else []
        status, detail = compute_status(estimate, inputs, rejected)
        release_date = day
        if spec.series and dataset.transform_codes and (used := next(iter(inputs.values())).used):
            release_date = max(day, used + _FRED_MD_DELAY)
        if spec.is_intraday:
            valid_until = get_intraday_expiry(loader, spec, calendar, track.checkpoint)
        else:
            valid_until = (_get_next_bar_deadline(spec, calendar, release_date) + spec.grace).replace(microsecond=0)
    return Answer.model_construct(
        **vars(estimate),
        model=version.model,
        version=version.version,
        status=status,
        detail=detail,
        cause=cause,
        valid_until=valid_until,
        uses_future_data=day < version.trained_through,
        inputs=inputs if spec.series else {"prices": prices, **inputs},
        next_as_of=loader.load_panel(spec)[1] if spec.series else None,
    )


def _allow_ragged_edge(inputs: dict[str, InputStatus], source: str) -> dict[str, InputStatus]:
    """Clear `late` on a few columns of the FRED-MD file `source`, in which some always end months before the others."""
    late_names = [name for name, input_status in inputs.items() if input_status.late and input_status.source == source]
    if len(late_names) > _MAX_RAGGED_SHARE * len(inputs):
        return inputs
    return inputs | {name: inputs[name].model_copy(update={"late": False}) for name in late_names}


def get_intraday_expiry(loader: MarketLoader, spec: ModelSpec, calendar: str, checkpoint: Checkpoint) -> datetime:
    """Return when the bar after that of `checkpoint`, or after a later row without a trade, is overdue."""
    last_time = max(to_time_number(checkpoint.day), loader.get_progress(spec).last_finished)
    sessions = checkpoint.features.prices.sessions
    next_end = get_next_bar_end(get_clock(spec), sessions, calendar, last_time, allows_no_trade=True)
    return (next_end + spec.grace).replace(microsecond=0)


def _get_next_bar_deadline(spec: ModelSpec, calendar: str, day: date) -> datetime:
    if spec.series and calendar in calendars.PERIODIC_CALENDARS:
        return datetime.combine(get_next_bar_date(spec, calendar, day) + timedelta(1), time(), UTC)
    # The next bar of a lagged series arrives with the release after the one that contains its value.
    return calendars.next_close(calendar, calendars.get_next_session(calendar, day) if spec.publication_lag else day)


def compute_status(
    estimate: RegimeEstimate, inputs: dict[str, InputStatus], rejected_bars: Sequence[RejectedBar] = ()
) -> tuple[Status, Note | None]:
    """Return the status of a live answer and, unless it is `ok`, the reason."""
    anomalies = estimate.doubts
    if price_anomalies := [anomaly for anomaly in anomalies if anomaly.invalidates_estimate(estimate.as_of)]:
        return "stale", Note(
            " ".join([*(anomaly.message for anomaly in price_anomalies), RESOLUTION_HINT]),
            "anomalous_price",
            anomaly_codes=[anomaly.code for anomaly in price_anomalies],
            anomaly_dates=[anomaly.date for anomaly in price_anomalies],
            needs_resolution=True,
        )
    late_inputs = [name for name, input_status in inputs.items() if input_status.late]
    if not (anomalies or rejected_bars or late_inputs):
        return "ok", None
    sentences = [f"{anomaly.message} That value was excluded." for anomaly in anomalies]
    sentences += [bar.reason for bar in rejected_bars]
    if (omitted_count := len(sentences) - _MAX_LISTED_EXCLUSIONS) > 0:
        sentences[_MAX_LISTED_EXCLUSIONS:] = [f"{omitted_count} more were excluded."]
    if rejected_bars or any(anomaly.level_shift for anomaly in anomalies):
        sentences.append(RESOLUTION_HINT)
    if late_inputs:
        last_dates = ", ".join(f"`{name}` ends on {inputs[name].last_date}" for name in late_inputs)
        sentences.append(f"Excluded as late: {last_dates}. If a series is discontinued, set its `end` in the spec.")
    return "degraded", Note(
        " ".join(sentences),
        "excluded_data",
        anomalous_series=list(dict.fromkeys(anomaly.series for anomaly in anomalies)),
        rejected_series=[bar.series for bar in rejected_bars],
        late_inputs=late_inputs,
        needs_resolution=bool(anomalies or rejected_bars),
    )


def _build_fit_chain(refits: list[Refit], fit: Fit, market: Market) -> list[Fit]:
    """Return the adopted `refits` that precede `fit`, and then `fit`, so that its signal continues their history."""
    times = market.bars.times
    first_date = to_time(times[0]) if len(times) else date.min
    return get_fit_chain((refit for refit in refits if refit.day > first_date), clip_training_end(fit, market))


def _list_rejected_bars(loader: MarketLoader, spec: ModelSpec) -> list[RejectedBar]:
    """Return the rejected bars of the main series of `spec`, ignoring its secondary inputs."""
    return [
        bar
        for reference in spec.series_references.values()
        if reference.role in MAIN_ROLES and (bar := loader.find_rejected_bar(reference))
    ]


def _build_input_status(
    loader: MarketLoader,
    version: Version,
    name: str,
    references: dict[str, SeriesReference],
    estimate: RegimeEstimate,
    price_calendar: str | None,
) -> InputStatus:
    """Return the status of the input `name`, or of its successor once the input has ended."""
    used, day = estimate.observed.get(name), get_last_closed_day(version.spec, estimate.as_of)
    for label, spec in version.spec.all_inputs[name].get_segments(name).items():
        reference, lag, end = references[label], spec.lag or 0, spec.effective_end
        dataset, last_date = loader.get_dataset(reference.dataset), loader.get_last_date(reference)
        calendar = (
            get_publication_calendar(spec.source) if is_provider_source(dataset.name) else version.calendars.get(label)
        )
        if version.spec.series:  # A panel may have moved the rows to the end of their period.
            last_date = max(
                last_date,
                loader.load_panel(version.spec)[0].inputs[name].segments[label != name].values.index[-1].date(),
            )
        is_next_row_due = partial(
            calendars.is_late,
            calendar or dataset.input_calendar,
            price_calendar=price_calendar or "weekdays",
            day=day,
            lag=lag,
        )
        has_ended = bool(end and end < day and ((used and used > end) or is_next_row_due(end)))
        if not has_ended:
            break
    return InputStatus(
        source=spec.source,
        series=_describe_source(spec.source, loader.resolve_series(reference)),
        transform=spec.transform,
        lag=lag,
        last_date=last_date,
        used=used,
        late=not has_ended and is_next_row_due(last_date),
        end=end if has_ended else None,
    )


def _describe_prices(spec: ModelSpec) -> str:
    if spec.assets:
        return f"an index of {format_names(list(spec.asset_references))}"
    if spec.is_intraday and is_provider_source(spec.prices):
        return f"Yahoo Finance: {spec.prices.partition(':')[2]}, {spec.bar} bars"
    return _describe_source(spec.prices, spec.column)


def _describe_source(source: str, column: str | None) -> str:
    if is_provider_source(source):
        return describe_reference(source)
    return f"dataset {get_dataset_name(source)}" + (f", column {column}" if column else "")
