"""The application: routers, middleware and the threads that poll the database."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from regime_service.api import problems
from regime_service.api.context import ApiContext
from regime_service.api.metrics import create_metrics_registry
from regime_service.api.middleware.auth import AuthMiddleware
from regime_service.api.middleware.request_log import RequestLogMiddleware
from regime_service.api.middleware.response_cache import ResponseCacheMiddleware
from regime_service.api.openapi import install_openapi_document
from regime_service.api.research_process import start_research_process
from regime_service.api.routers import (
    admin,
    baskets,
    chains,
    configuration,
    dashboard,
    datasets,
    events,
    health,
    models,
    monitoring,
    page,
    universes,
    webhooks,
)
from regime_service.settings import Settings
from regime_service.store.database import Database
from regimes.errors import RegimesError

_ROUTER_MODULES = (
    models,
    monitoring,
    baskets,
    universes,
    events,
    chains,
    datasets,
    admin,
    configuration,
    webhooks,
    health,
    dashboard,
    page,
)
_DESCRIPTION = "Which regime a market is in. Errors are RFC 9457 problem documents with a stable `code`."


def create_app(settings: Settings, database: Database) -> FastAPI:
    """Create the API over a migrated `database`. It queues jobs, and workers run them."""
    context = ApiContext(settings, database)
    app = FastAPIOffline(
        title="regimes",
        version=version("regimes"),
        description=_DESCRIPTION,
        # Relative to the document, so that it also works behind a proxy's path prefix.
        servers=[{"url": "."}],
        docs_url=None,
        redoc_url=None,
        static_url=f"/{page.SWAGGER_PATH}",
        lifespan=_run_background_threads,
        exception_handlers=dict.fromkeys((RegimesError, RequestValidationError, HTTPException), problems.handle_error),
    )
    app.state.context = context
    app.state.metrics, latency = create_metrics_registry(context)
    # `include_router` would build every route again on the first request, and add a level to each match.
    app.routes.extend(route for module in _ROUTER_MODULES for route in module.router.routes)
    install_openapi_document(app)

    # The middleware added last runs first, so the cache is behind authentication.
    app.add_middleware(ResponseCacheMiddleware, context.url_cache)
    app.add_middleware(AuthMiddleware, settings, lambda digest: context.state_cache.keys.get(digest))
    app.add_middleware(RequestLogMiddleware, latency)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "If-Match", "If-None-Match", "Last-Event-ID", "X-Request-ID"],
            expose_headers=["ETag", "Retry-After", "X-Request-ID"],
        )
    return app


@asynccontextmanager
async def _run_background_threads(app: FastAPI) -> AsyncIterator[None]:
    state_cache, stop = app.state.context.state_cache, threading.Event()
    state_cache.sync()
    threads = [
        threading.Thread(target=state_cache.poll_database, args=(asyncio.get_running_loop(), stop), daemon=True),
        threading.Thread(target=state_cache.recover_pending_updates, args=(stop,), daemon=True),
    ]
    for thread in threads:
        thread.start()
    warm_up = asyncio.create_task(start_research_process(app.state.context))
    try:
        yield
    finally:
        warm_up.cancel()
        stop.set()
        for thread in threads:
            thread.join(timeout=1)
