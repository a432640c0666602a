"""The response to each read of a model: from the state cache if possible, or else computed once and cached."""

import hashlib
from contextlib import suppress
from datetime import date
from functools import partial

import sqlalchemy as sa

from regime_service.api import queries
from regime_service.api.cache.response import CachedResponse
from regime_service.api.responses.model_access import ModelAccessor
from regime_service.api.responses.serialization import build_rows_response, build_version_response, select_date_range
from regime_service.api.rows import convert_scored_rows
from regime_service.dashboard.timeline import build_timeline
from regime_service.predictions import history, scoring
from regime_service.predictions.answers import load_version_market
from regime_service.predictions.as_of import compute_past_forecast, load_dated_answer
from regime_service.predictions.assets import AssetSelection
from regime_service.predictions.intervals import compute_and_store_intervals, find_intervals
from regime_service.predictions.intraday_bars import get_clock
from regime_service.predictions.market_loader import MarketLoader
from regime_service.predictions.next_bar import NextBarContext
from regime_service.predictions.records import evaluate_published_forecasts
from regime_service.registry.queries import list_versions
from regime_service.schemas import Answer, ScoreRequest
from regime_service.schemas.trading import BacktestRequest, WhatIfRequest
from regimes.data import Market
from regimes.errors import RegimesError
from regimes.evaluation.model_report import render_validation_report
from regimes.evaluation.similar_periods import find_similar_periods
from regimes.forecasting.forecast import forecast
from regimes.uncertainty import require_sampler


async def get_state(model: ModelAccessor, query: queries.VersionQuery) -> CachedResponse:
    model.reject_retired()
    if query.version in (None, model.cached.state.version):
        now = model.context.get_current_time()
        return CachedResponse(model.cached.get_state_json(now, is_pending=model.is_pending))
    snapshot = await model.get_snapshot(query.version)
    answer = snapshot.answer.with_status_at(model.context.get_current_time())
    changes = {
        "version": query.version,
        "spec": snapshot.version.spec,
        "answer": answer,
        "status": answer.status,
        "detail": answer.detail,
    }
    return CachedResponse.from_json(model.cached.state.model_copy(update=changes))


async def get_regime(model: ModelAccessor, query: queries.RegimeQuery) -> CachedResponse:
    if instant := query.known_at:
        name = model.cached.name
        answer = await model.context.run_query(lambda db: history.get_answer_known_at(db, name, instant))
        return CachedResponse.from_json(answer)
    if query.as_of:
        return CachedResponse.from_json(await _get_answer_as_of(model, query.as_of, query))
    snapshot = await model.get_snapshot(query.version)
    answer = model.check_freshness(snapshot.answer, query)
    if snapshot is model.cached.current and answer.status != "stale":
        return model.cached.answer_response
    return CachedResponse.from_json(answer)


async def get_forecast(model: ModelAccessor, query: queries.ForecastQuery) -> CachedResponse:
    if query.as_of:
        return await _get_past_forecast(model, query.as_of, query)
    snapshot = await model.get_snapshot(query.version)
    version, checkpoint = snapshot.version, snapshot.checkpoint
    answer = model.check_freshness(snapshot.answer, query)

    def build_response() -> CachedResponse:
        result = forecast(version, checkpoint, query.horizon, paths=query.paths, seed=query.seed)
        fields = answer.model_dump(include={"status", "valid_until", "uses_future_data"})
        return build_version_response(version, result, **fields)

    return await model.compute_cached((query, answer.status), build_response)


async def compute_what_if(model: ModelAccessor, query: queries.VersionQuery, body: WhatIfRequest) -> CachedResponse:
    snapshot = await model.get_snapshot(query.version)
    version, checkpoint = snapshot.version, snapshot.checkpoint
    answer = model.check_freshness(snapshot.answer, query)
    next_bar = await model.query_cached(
        ("next_bar", version.version), lambda db: NextBarContext.from_checkpoint(db, version, checkpoint)
    )
    # The signal thresholds are most of the work and do not depend on the scenarios, so they are cached separately.
    thresholds_request = body.model_copy(update={"returns": [], "prices": []})
    thresholds = await model.compute_cached(
        (version.version, thresholds_request.model_dump_json()), lambda: next_bar.compute_what_if(thresholds_request)
    )
    scenarios_request = body.model_copy(update={"flips": False})
    result = await model.compute_uncached(lambda: next_bar.compute_what_if(scenarios_request))
    return build_version_response(
        version, thresholds, scenarios=result.scenarios, status=answer.status, valid_until=answer.valid_until
    )


async def get_transitions(model: ModelAccessor, query: queries.TransitionsQuery) -> CachedResponse:
    if query.as_of:
        return await _get_past_transitions(model, query.as_of, query)
    version, checkpoint, status = await model.get_version(query.version), None, None
    with suppress(RegimesError):  # A version whose data can no longer be filtered still has its long-run matrix.
        snapshot = await model.get_snapshot(query.version)
        checkpoint = snapshot.checkpoint
        status = snapshot.answer.with_status_at(model.context.get_current_time()).status
    return await model.compute_cached(
        (query, status),
        lambda: build_version_response(version, version.transitions(query.steps, checkpoint), status=status),
    )


async def get_states(model: ModelAccessor, query: queries.VersionQuery) -> CachedResponse:
    version = await model.get_version(query.version)
    states = version.summaries
    if states[0].next_bars is None:
        # Release 0.1 did not store next-bar statistics with a version, so they are computed from its data.
        with suppress(RegimesError):
            states = await model.query_cached(
                ("states", version.version), lambda db: history.summarize_version_states(db, version)
            )
    fields = version.model_dump(include={"trained_from", "trained_through", "periods_per_year", "deviations"})
    return build_version_response(version, states=states, **fields)


async def get_history(model: ModelAccessor, query: queries.HistoryQuery) -> CachedResponse:
    view = query.view
    version = await model.get_version(query.version, allow_retired=view == "published")
    rows = await model.query_cached((view, version.version), lambda db: history.compute_history_rows(db, version, view))
    is_in_sample, notes = view in ("filtered", "smoothed"), rows.attrs.get("notes", [])
    return await model.compute_cached(
        query, lambda: build_rows_response(version, rows, query, uses_future_data=is_in_sample, view=view, notes=notes)
    )


async def get_timeline(model: ModelAccessor, query: queries.TimelineQuery) -> CachedResponse:
    version = await model.get_version(query.version)

    def build_response(db: sa.Connection) -> CachedResponse:
        market = load_version_market(MarketLoader(db), version)
        rows = history.compute_history_rows(db, version, "smoothed" if query.view == "viterbi" else query.view)
        if query.view == "viterbi":
            rows["regime"] = history.compute_viterbi_rows(db, version)["regime"]
        return CachedResponse.from_json(build_timeline(market, rows, uses_future_data=query.view != "walk_forward"))

    return await model.query_cached(query, build_response)


async def get_viterbi(model: ModelAccessor, query: queries.RowsQuery) -> CachedResponse:
    version = await model.get_version(query.version)
    rows = await model.query_cached(("viterbi", version.version), lambda db: history.compute_viterbi_rows(db, version))
    return await model.compute_cached(query, lambda: build_rows_response(version, rows, query, uses_future_data=True))


async def get_evaluation(model: ModelAccessor, query: queries.EvaluationQuery) -> CachedResponse:
    version = await model.get_version(query.version)
    start, horizons, subject = query.start, query.horizons or None, f"{version.model}, version {version.version}"
    if query.format == "html" and not version.recipe.criterion.needs_price:  # There is no risk forecast to evaluate.
        return await model.query_cached(
            query, lambda db: CachedResponse.from_html_report(history.render_version_report(db, version, subject))
        )
    if query.view == "published":
        evaluate = partial(evaluate_published_forecasts, version=version, start=start)
    else:
        evaluate = partial(history.evaluate_version, version=version, start=start, horizons=horizons)
    evaluation = await model.research_cached(
        ("evaluation", version.version, query.view, start, horizons),
        partial(model.context.database.run_query, evaluate),
    )
    if query.format != "html":
        return await model.compute_cached(query, lambda: build_version_response(version, evaluation))

    def build_report(db: sa.Connection) -> CachedResponse:
        market = load_version_market(MarketLoader(db), version)
        return CachedResponse.from_html_report(render_validation_report(evaluation, version, market, subject))

    return await model.query_cached(query, build_report)


async def run_backtest(model: ModelAccessor, query: queries.TableQuery, rule: BacktestRequest) -> CachedResponse:
    version = await model.get_version(query.version)

    def build_response(db: sa.Connection) -> CachedResponse:
        result = history.backtest_version(db, version, rule)
        if query.format != "json":
            return CachedResponse.from_frame(result.frame, query.format, uses_future_data=False)
        return build_version_response(version, result, view=rule.view)

    rule_hash = hashlib.sha256(rule.model_dump_json().encode()).digest()
    return await model.query_cached((query, rule_hash, _get_assets_serial(model, rule)), build_response)


async def get_similar_periods(model: ModelAccessor, query: queries.SimilarPeriodsQuery) -> CachedResponse:
    snapshot = await model.get_snapshot(query.version)
    version = snapshot.version
    is_current = not query.as_of or get_clock(version.spec).parse_time(query.as_of) > snapshot.answer.as_of
    status = model.check_freshness(snapshot.answer, query).status if is_current else "historical"

    def build_response(db: sa.Connection) -> CachedResponse:
        loader, options = MarketLoader(db), query.model_dump(include={"count", "length", "horizon"})
        assets = AssetSelection(query.source, query.assets).load_markets(loader, version.spec)
        market = load_version_market(loader, version)
        result = find_similar_periods(market, query.as_of, assets, recipe=version.recipe, **options)
        if query.format != "json":
            return CachedResponse.from_frame(result.frame, query.format, uses_future_data=False)
        return build_version_response(version, result, status=status)

    return await model.query_cached((query, status, _get_assets_serial(model, query)), build_response)


def _get_assets_serial(model: ModelAccessor, request: BacktestRequest | queries.SimilarPeriodsQuery) -> int | None:
    """Return a cache key for the assets of `request`. The model may not read them, so any write can change them."""
    return model.context.state_cache.serial if request.source or request.assets else None


async def get_uncertainty(model: ModelAccessor, query: queries.VersionQuery) -> CachedResponse:
    version = await model.get_version(query.version)
    require_sampler(version.recipe)
    key = "uncertainty", version.version
    intervals = await model.query_cached(key, lambda db: find_intervals(db, version)) or await model.research_cached(
        key, partial(compute_and_store_intervals, model.context.database, version)
    )
    return build_version_response(version, intervals)


async def score_rows(model: ModelAccessor, query: queries.RowsQuery, body: ScoreRequest) -> CachedResponse:
    version, current = await model.get_version(query.version), model.cached.current
    last_answer_date = current.answer.as_of if current and version is current.version else date.min

    def load_market() -> Market:
        return model.context.database.run_query(lambda db: load_version_market(MarketLoader(db), version))

    def build_response() -> CachedResponse:
        scored = scoring.score_rows(
            load_market, version, convert_scored_rows(body.rows, version.spec), last_answer_date
        )
        rows = select_date_range(scored, query, clock := get_clock(version.spec))
        is_in_sample = len(rows) > 0 and clock.parse_time(rows.index[0]) < version.trained_through
        return build_rows_response(version, rows, query, uses_future_data=is_in_sample, notes=scored.attrs["notes"])

    return await model.compute_uncached(build_response)


async def get_versions(model: ModelAccessor) -> CachedResponse:
    name, current = model.cached.name, model.cached.state.version
    return await model.query_cached("versions", lambda db: CachedResponse.from_json(list_versions(db, name, current)))


async def export_version(model: ModelAccessor, number: int) -> CachedResponse:
    return CachedResponse.from_json(await model.get_version(number, allow_retired=True))


async def _get_answer_as_of(model: ModelAccessor, day: date, query: queries.RegimeQuery) -> Answer:
    version, pinned = await model.get_version(query.version, allow_retired=True), query.version is not None
    dated = await model.query_cached(
        query, lambda db: load_dated_answer(db, version, day, pinned=pinned, revision=query.revision)
    )
    latest = (await model.get_snapshot(query.version)).answer if model.cached.current else dated.answer
    answer, must_be_fresh = dated.resolve_status(latest, model.context.get_current_time())
    return model.check_freshness(answer, query) if must_be_fresh else answer


async def _get_past_forecast(model: ModelAccessor, day: date, query: queries.ForecastQuery) -> CachedResponse:
    answer_query = queries.RegimeQuery(as_of=day, version=query.version, allow_stale=query.allow_stale)
    answer = await _get_answer_as_of(model, day, answer_query)
    version = await model.get_version(answer.version or query.version, allow_retired=True)

    def build_response(db: sa.Connection) -> CachedResponse:
        result = compute_past_forecast(db, version, answer, query.horizon, paths=query.paths, seed=query.seed)
        fields = answer.model_dump(include={"version", "status", "valid_until", "uses_future_data"})
        return build_version_response(version, result, **fields)

    return await model.query_cached((query, answer.status), build_response)


async def _get_past_transitions(model: ModelAccessor, day: date, query: queries.TransitionsQuery) -> CachedResponse:
    answer_query = queries.RegimeQuery(as_of=day, version=query.version, allow_stale=True)
    answer = await _get_answer_as_of(model, day, answer_query)
    version = await model.get_version(answer.version or query.version, allow_retired=True)

    def build_response(db: sa.Connection) -> CachedResponse:
        track = history.compute_track_for_answer(db, version, answer)
        result = track.legs[-1].fit.transitions(query.steps, track.checkpoint)
        return build_version_response(version, result, **answer.model_dump(include={"version", "status"}))

    return await model.query_cached((query, answer.status), build_response)
