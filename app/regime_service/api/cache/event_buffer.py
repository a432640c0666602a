"""The most recent events of the log, and the streams that wait for new ones."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from regime_service import limits
from regime_service.store import events
from regime_service.store.events import StoredEvent

_CAPACITY = 3 * limits.MAX_UNIVERSE_MODELS  # one day's events for a universe of the maximum size
_ANY_MODEL = ""


class EventBuffer:
    """A bounded buffer of events. `load` runs on one thread at a time, and the other methods on the event loop."""

    def __init__(self) -> None:
        self.last_id = 0
        self.call_on_loop: Callable[..., object] = lambda *_: None
        self._window: tuple[int, list[StoredEvent]] = 0, []  # an id, and every event after it
        self._listeners: dict[str, set[asyncio.Event]] = {}

    def load(self, db: sa.Connection, *, reset: bool) -> None:
        """Buffer new events and notify listeners. With `reset`, or without listeners, skip to the end of the log."""
        last_id, (start_id, buffered) = events.get_last_event_id(db), self._window
        if reset or not self._listeners or last_id - self.last_id > _CAPACITY:
            self._window, self.last_id = (last_id, []), last_id
            if self._listeners:
                self.call_on_loop(self._notify_listeners, list(self._listeners))
        elif last_id > self.last_id:
            new_events = events.list_events_after(db, self.last_id, _CAPACITY)
            buffered = buffered + new_events
            self._window, self.last_id = (
                (buffered[-_CAPACITY - 1].id if len(buffered) > _CAPACITY else start_id, buffered[-_CAPACITY:]),
                last_id,
            )
            self.call_on_loop(self._notify_listeners, {_ANY_MODEL, *(event.model for event in new_events)})

    def get_events_after(self, last_seen_id: int) -> Sequence[StoredEvent] | None:
        """Return the events after `last_seen_id`, or None if the buffer no longer has all of them."""
        start_id, buffered = self._window
        return (
            buffered[bisect_right(buffered, last_seen_id, key=lambda event: event.id) :]
            if last_seen_id >= start_id
            else None
        )

    @contextmanager
    def subscribe(self, models: Collection[str]) -> Iterator[asyncio.Event]:
        """Yield a flag that is set on an event of one of `models`, or of any model if `models` is empty."""
        has_new_events, names = asyncio.Event(), models or [_ANY_MODEL]
        for name in names:
            self._listeners.setdefault(name, set()).add(has_new_events)
        try:
            yield has_new_events
        finally:
            for name in names:
                self._listeners[name].discard(has_new_events)
                if not self._listeners[name]:
                    del self._listeners[name]

    def _notify_listeners(self, models: Collection[str]) -> None:
        for name in models:
            for has_new_events in self._listeners.get(name, ()):
                has_new_events.set()
