"""Starting a research process ahead of the first request that needs one."""

import asyncio

lazy from arch import arch_model

from regime_service.api.concurrency import ProcessLimiter
from regime_service.api.context import ApiContext
lazy from regime_service.api.responses.chains import estimate_chain
lazy from regimes.evaluation.validation.horizons import validate_horizon

_START_DELAY_SECONDS = 15  # so that it does not compete with the first fits


async def start_research_process(context: ApiContext) -> None:
    await asyncio.sleep(_START_DELAY_SECONDS)
    if isinstance(limiter := context.research_limiter, ProcessLimiter) and not limiter.is_started:
        await limiter.run(_resolve_lazy_imports)


def _resolve_lazy_imports() -> int:
    return len((arch_model, estimate_chain, validate_horizon))
