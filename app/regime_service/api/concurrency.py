"""Limits on concurrent work and buffered bytes, shared fairly between callers."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import override

from anyio import CapacityLimiter, to_process, to_thread

from regime_service.api.callers import current_caller
from regime_service.cancellation import cancel_event
from regime_service.limits import MAX_CALLERS_AT_LIMIT, ConcurrencyLimit
from regimes.errors import RegimesError

_RESEARCH_NICENESS = 10


class ConcurrencyLimiter:
    """Runs tasks on threads within `limit`. A task that finds its caller's queue full raises `too_busy` (HTTP 429).

    A task waits first for one of its caller's slots, and only then for a shared one. However many tasks a caller
    queues, at most `limit.running_per_caller` of them are therefore ahead of another caller's.
    """

    def __init__(self, name: str, limit: ConcurrencyLimit) -> None:
        self._name, self._limit = name, limit
        self._slots = asyncio.Semaphore(limit.running)
        self._caller_slots: dict[str, asyncio.Semaphore] = {}
        self._caller_task_counts: Counter[str] = Counter()
        self.task_count = 0  # running or queued

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        """Wait for a slot, and hold it for the duration of the block."""
        caller, capacity = current_caller.get().id, self._limit.running_per_caller + self._limit.queued_per_caller
        if self._caller_task_counts[caller] >= capacity or self.task_count >= MAX_CALLERS_AT_LIMIT * capacity:
            message = f"Too many {self._name} are running or queued. The limit is {capacity} for each key. Try again."
            raise RegimesError(message, "too_busy", reason="too_many_requests", limit=capacity)
        caller_slots = self._caller_slots.setdefault(caller, asyncio.Semaphore(self._limit.running_per_caller))
        self.task_count += 1
        self._caller_task_counts[caller] += 1
        try:
            async with caller_slots, self._slots:
                yield
        finally:
            self.task_count -= 1
            self._caller_task_counts[caller] -= 1
            if not self._caller_task_counts[caller]:
                del self._caller_task_counts[caller], self._caller_slots[caller]

    async def run[T](self, work: Callable[[], T]) -> T:
        """Run `work` in a slot. If the caller is cancelled, work that is still queued never starts."""
        async with self.acquire_slot():
            return await self.execute(work)

    async def execute[T](self, work: Callable[[], T]) -> T:
        """Run `work` in a slot that is already held. If cancelled, it stops at its next `raise_if_cancelled`."""
        cancel_event.set(event := threading.Event())
        task = asyncio.ensure_future(to_thread.run_sync(work))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            event.set()
            await asyncio.gather(task, return_exceptions=True)  # Hold the slot until the thread has finished.
            raise


class ProcessLimiter(ConcurrencyLimiter):
    """Runs tasks in low-priority child processes, where they hold no lock that a request needs and can be killed.

    A task and its result must be picklable.
    """

    is_started = False

    @override
    async def execute[T](self, work: Callable[[], T]) -> T:
        self.is_started = True
        # The slots are the limit, rather than AnyIO's default of one process for each core.
        return await to_process.run_sync(_run_at_low_priority, work, cancellable=True, limiter=CapacityLimiter(1))


def _run_at_low_priority[T](work: Callable[[], T]) -> T:
    with suppress(AttributeError, PermissionError):  # on Windows, or if the priority is already lower
        os.setpriority(os.PRIO_PROCESS, 0, _RESEARCH_NICENESS)
    return work()


class ByteBudget:
    """A limit on the total bytes that concurrent requests buffer. One caller may use half of it."""

    def __init__(self, name: str, max_bytes: int) -> None:
        self._name, self._max_bytes = name, max_bytes
        self._reserved_bytes: Counter[str] = Counter()

    def reserve(self, byte_count: int) -> None:
        """Reserve `byte_count` bytes, or raise `too_busy` (HTTP 429)."""
        caller, reserved = current_caller.get().id, self._reserved_bytes
        for used_bytes, limit in ((reserved[caller], self._max_bytes // 2), (reserved.total(), self._max_bytes)):
            if used_bytes + byte_count > limit:
                message = f"{limit >> 20} MiB of {self._name} are buffered, which is the limit. Try again."
                raise RegimesError(message, "too_busy", reason="buffer_full", limit=limit)
        reserved[caller] += byte_count

    def release(self, byte_count: int) -> None:
        if byte_count:
            self._reserved_bytes -= Counter({current_caller.get().id: byte_count})
