"""The shared state of an API process, and the ways in which routes access the database."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends, Path, Request

from regime_service import limits
from regime_service.api.cache.model_state import ModelStateCache
from regime_service.api.cache.results import ResultCache
from regime_service.api.cache.urls import UrlCache
from regime_service.api.concurrency import ByteBudget, ConcurrencyLimiter, ProcessLimiter
from regime_service.api.preconditions import build_precondition
from regime_service.ingestion.changes import Planner
from regime_service.ingestion.revisions import preview_write, write_dataset
from regime_service.predictions.updates import update_invalidated_models
from regime_service.predictions.write_effects import update_dependent_models
from regime_service.schemas import IngestionResult
from regime_service.settings import Settings
from regime_service.spec import NAME_PATTERN
from regime_service.store.database import Database, Precondition, StoreUnavailableError, WriteTransaction
from regimes.errors import RegimesError


class ApiContext:
    """The caches and limiters of one API process. Each kind of work has its own limiter, so none starves another."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.state_cache = ModelStateCache(database)
        self.trading_limiter = ConcurrencyLimiter("reads", limits.TRADING_READS)
        self.analysis_limiter = ConcurrencyLimiter("analyses", limits.ANALYSES)
        research_limiter_type = ProcessLimiter if settings.research_processes else ConcurrencyLimiter
        self.research_limiter = research_limiter_type("research requests", limits.RESEARCH_TASKS)
        # Each caller's next file is received only when its previous one has been processed.
        self.research_file_limiter = ConcurrencyLimiter(
            "research requests", limits.RESEARCH_TASKS._replace(running=limits.MAX_CALLERS_AT_LIMIT)
        )
        self.upload_limiter = ConcurrencyLimiter("uploads", limits.UPLOADS)
        self.json_body_budget = ByteBudget("request bodies", limits.MAX_BUFFERED_JSON_BYTES)
        self.file_body_budget = ByteBudget("files", limits.MAX_BUFFERED_FILE_BYTES)
        self.scrape_limiter = ConcurrencyLimiter("scrapes", limits.SCRAPES)
        self.webhook_test_limiter = ConcurrencyLimiter("webhook tests", limits.WEBHOOK_TESTS)
        self.result_cache = ResultCache(settings.cache_mb * 2**20)
        self.url_cache = UrlCache(self.state_cache, self.result_cache)
        self.open_stream_count = 0
        self._write_limiter = ConcurrencyLimiter("writes", limits.WRITES)
        self._query_limiter = ConcurrencyLimiter("queries", limits.WRITES)
        self._update_limiter = ConcurrencyLimiter("model updates", limits.WRITES)
        self.ingestion_limiter = ConcurrencyLimiter("dataset writes", limits.INGESTIONS)

    def get_current_time(self) -> datetime:
        return self.database.clock()

    async def run_query[T](self, query: Callable[[sa.Connection], T]) -> T:
        """Run a short query, then sync the state cache, so that later reads reflect whatever the query saw."""

        def run() -> T:
            result = self.database.run_query(query)
            self.state_cache.sync()
            return result

        return await self._query_limiter.run(run)

    async def run_transaction[T](self, request: Request, change: Callable[[WriteTransaction], T]) -> T:
        """Run `change` under the request's key and precondition. On return, this process serves its result."""

        def run(actor: str, precondition: Precondition | None) -> T:
            with self.database.write(actor, precondition) as tx:
                return change(tx)

        return await self.run_as_actor(request, run)

    async def run_as_actor[T](
        self, request: Request, work: Callable[[str, Precondition | None], T], limiter: ConcurrencyLimiter | None = None
    ) -> T:
        """Like `run_transaction`, for `work` that takes the actor and the precondition, and opens transactions."""
        actor, precondition = f"{request.user.name} ({request.user.id})", build_precondition(request)
        return await (limiter or self._write_limiter).run(lambda: self._run_and_sync(lambda: work(actor, precondition)))

    async def write_dataset(
        self, request: Request, dataset: str, planner: Planner, *, dry_run: bool = False
    ) -> IngestionResult:
        """Write to a dataset, and wait for its models to be updated."""

        def run(actor: str, precondition: Precondition | None) -> IngestionResult:
            if dry_run:
                return preview_write(self.database, dataset, planner, precondition)
            result = write_dataset(self.database, actor, dataset, planner, precondition)
            return update_dependent_models(self.database, result)

        return await self.run_as_actor(request, run, self.ingestion_limiter)

    async def update_model(self, name: str) -> None:
        """Run the pending update of a model that is being read. Errors and timeouts leave it pending."""

        def run() -> None:
            self.state_cache.invalidate_due_models()
            self._run_and_sync(lambda: update_invalidated_models(self.database, [name]))

        with suppress(RegimesError, TimeoutError):
            async with asyncio.timeout(limits.READ_UPDATE_TIMEOUT_SECONDS):
                # The result is None, so nothing is cached, but a caller's concurrent reads share one update.
                await self.result_cache.get_or_compute((name, self.state_cache.serial), run, self._update_limiter)

    def _run_and_sync[T](self, work: Callable[[], T]) -> T:
        try:
            return work()
        finally:  # A rejected write can also change the database.
            with suppress(StoreUnavailableError):
                self.state_cache.sync()


async def _get_context(request: Request) -> ApiContext:
    context: ApiContext = request.app.state.context
    return context


ContextDependency = Annotated[ApiContext, Depends(_get_context)]
PathName = Annotated[str, Path(pattern=NAME_PATTERN, examples=["sample"])]
