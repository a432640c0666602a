"""One request's access to one model: resolving versions, checking freshness and caching computations."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends

from regime_service.api.cache.cached_model import UPDATE_PENDING_DETAIL
from regime_service.api.callers import cancel_on_disconnect
from regime_service.api.concurrency import ConcurrencyLimiter
from regime_service.api.context import ApiContext, ContextDependency, PathName
from regime_service.api.queries import VersionQuery
from regime_service.predictions.snapshots import VersionSnapshot, compute_snapshot
from regime_service.schemas import Answer
from regime_service.store import versions
from regime_service.store.versions import Version


class ModelAccessor:
    """A model as it was when the request started.

    Cache keys are prefixed with the model's `serial`, so any write that affects the model invalidates its results.
    """

    def __init__(self, context: ApiContext, name: str, limiter: ConcurrencyLimiter) -> None:
        self.is_pending = name in context.state_cache.pending_updates
        self.context, self.cached, self._limiter = context, context.state_cache.get_model(name), limiter
        global_serial = self.is_pending and context.state_cache.serial
        self.key_prefix: tuple[Hashable, ...] = name, self.cached.serial, global_serial

    async def get_version(self, number: int | None, *, allow_retired: bool = False) -> Version:
        """Return version `number`, or the current version for None."""
        name, current = self.cached.name, self.cached.current
        if not allow_retired:
            self.reject_retired()
        elif self.cached.state.status == "retired":
            number = number or self.cached.state.version
        if number is None or (current and current.version.version == number):
            return self.cached.require_current().version
        version = await self.query_cached(("version", number), lambda db: versions.get_version(db, name, number))
        current_series = {*current.version.spec.series_references.values()} if current else set()
        if not current or not current_series.issuperset(version.spec.series_references.values()):
            # A write to a series that only this version reads does not change the model's serial.
            self.key_prefix += (self.context.state_cache.serial,)
        return version

    async def get_snapshot(self, number: int | None) -> VersionSnapshot:
        """Return version `number` at the latest bar. The current answer is stale while an update is pending."""
        version, current = await self.get_version(number), self.cached.current
        if not current or version is not current.version:
            return await self.query_cached(("snapshot", number), lambda db: compute_snapshot(db, version))
        if self.is_pending:
            return replace(current, answer=current.answer.mark_stale(UPDATE_PENDING_DETAIL))
        return current

    def check_freshness(self, answer: Answer, query: VersionQuery) -> Answer:
        """Return `answer` with its status now. Raise `StaleAnswerError` if it is stale, unless `query` allows that."""
        return self.cached.check_freshness(answer, self.context.get_current_time(), allow_stale=query.allow_stale)

    def reject_retired(self) -> None:
        """Raise `unknown_model` if the model is retired."""
        if self.cached.state.status == "retired":
            self.cached.require_current()

    async def query_cached[T](self, key: Hashable, query: Callable[[sa.Connection], T]) -> T:
        """Like `compute_cached`, for a computation that reads the database."""
        return await self.compute_cached(key, lambda: self.context.database.run_query(query))

    async def compute_cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return this model's cached result for `key`, or else run `compute` on a worker thread and cache it."""
        return await self.context.result_cache.get_or_compute((self.key_prefix, key), compute, self._limiter)

    async def compute_uncached[T](self, compute: Callable[[], T]) -> T:
        """Run `compute` on a worker thread."""
        return await cancel_on_disconnect(self._limiter.run(compute))

    async def research_cached[T](self, key: Hashable, compute: partial[T]) -> T:
        """Like `compute_cached`, for a long computation, which is pickled and run in another process."""
        cache = self.context.result_cache
        return await cache.get_or_compute((self.key_prefix, key), compute, self.context.research_limiter)


async def create_accessor(name: PathName, context: ContextDependency) -> ModelAccessor:
    return await _create_updated_accessor(name, context, context.analysis_limiter)


async def _create_trading_accessor(name: PathName, context: ContextDependency) -> ModelAccessor:
    return await _create_updated_accessor(name, context, context.trading_limiter)


async def _create_updated_accessor(name: str, context: ApiContext, limiter: ConcurrencyLimiter) -> ModelAccessor:
    if context.state_cache.needs_update(name):
        await context.update_model(name)
    return ModelAccessor(context, name, limiter)


ModelDependency = Annotated[ModelAccessor, Depends(create_accessor)]
# For short reads, which must not queue behind those of a whole history.
TradingModelDependency = Annotated[ModelAccessor, Depends(_create_trading_accessor)]
