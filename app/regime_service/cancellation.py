"""Cooperative cancellation of a computation that runs on a thread."""

import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar

cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


def raise_if_cancelled(*_: object) -> None:
    """Raise `CancelledError` if nobody awaits the current computation any longer. Use it as a progress callback."""
    if (event := cancel_event.get()) and event.is_set():
        raise CancelledError
