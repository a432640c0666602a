"""An LRU cache of responses, and of the tables and versions that they are built from, within one byte budget."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from cachetools import LRUCache

from regime_service.api.callers import cancel_on_disconnect, current_caller
from regime_service.api.concurrency import ConcurrencyLimiter

_ENTRY_OVERHEAD_BYTES, _SMALL_OBJECT_BYTES = 1024, 16_384


@dataclass
class _SharedComputation:
    task: asyncio.Task[Any]
    waiter_count: int = 0


class ResultCache:
    """Results by key, with least-recently-used eviction.

    One caller's concurrent requests for a key share a computation, which is cancelled when the last of them
    disconnects. Other callers do not join it, since it may be far back in that caller's queue.
    """

    def __init__(self, max_bytes: int) -> None:
        self._entries: LRUCache[Hashable, Any] = LRUCache(max_bytes, getsizeof=_estimate_size)
        self._in_progress: dict[Hashable, _SharedComputation] = {}

    def peek(self, key: Hashable) -> Any:
        """Return the cached value of `key`, or None."""
        return self._entries.get(key)

    def put(self, key: Hashable, value: object) -> None:
        if value is not None and _estimate_size(value) <= self._entries.maxsize:
            self._entries[key] = value

    async def get_or_compute[T](self, key: Hashable, compute: Callable[[], T], limiter: ConcurrencyLimiter) -> T:
        """Return the cached value of `key`, or else run `compute` under `limiter` and cache its result."""
        result: T | None = self.peek(key)
        if result is not None:
            return result
        if (caller_key := (current_caller.get().id, key)) not in self._in_progress:
            task = asyncio.create_task(self._compute_and_store(key, compute, limiter))
            self._in_progress[caller_key] = _SharedComputation(task)
        shared = self._in_progress[caller_key]
        shared.waiter_count += 1
        try:
            computed: T = await cancel_on_disconnect(asyncio.shield(shared.task))
            return computed
        finally:
            shared.waiter_count -= 1
            if not shared.waiter_count:
                del self._in_progress[caller_key]
                shared.task.cancel()

    async def _compute_and_store[T](self, key: Hashable, compute: Callable[[], T], limiter: ConcurrencyLimiter) -> T:
        async with limiter.acquire_slot():
            result: T | None = self.peek(key)  # Another caller may have computed it meanwhile.
            if result is None:
                self.put(key, result := await limiter.execute(compute))
            return result


def _estimate_size(value: object) -> int:
    size = 8 * (value.size + len(value)) if isinstance(value, pd.DataFrame) else getattr(value, "nbytes", 0)
    return _ENTRY_OVERHEAD_BYTES + (size or _SMALL_OBJECT_BYTES)
