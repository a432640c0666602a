"""The server-sent event stream, which resumes by event id so that no event is missed or repeated."""

import random
import time
from collections.abc import Generator, Mapping
from datetime import UTC, date, datetime
from typing import Any, Literal, Self

import httpx
from httpx_sse import SSEError, connect_sse
from pydantic import BaseModel, ConfigDict, Field

from regime_service.client.connection import ServiceConnection, encode_query
from regime_service.client.errors import is_transient_error
from regime_service.schemas import Answer, Cause, EventType
from regimes.errors import RegimesError

_INITIAL_BACKOFF, _MAX_BACKOFF = 0.05, 5.0  # seconds
_READ_TIMEOUT = 45.0  # seconds: three of the service's keep-alive intervals


class Event(BaseModel):
    """An entry of the service's event log, or a webhook's body.

    Each field's description names the event types that have it. For other types, it is None. A `signal_change` has
    the fields of a `regime_change`.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    id: int = Field(default=0, description="Increases with each event. Pass the last one handled as `after` to resume")
    type: EventType | Literal["test"]
    model: str
    at: datetime
    answer: Answer | None = Field(default=None, description="`answer`, with its status at the moment it was received")
    as_of: date | None = Field(default=None, description="`regime_change`, `status`, `monitoring`")
    regime: str | None = Field(default=None, description="`regime_change`")
    signal: str | None = Field(default=None, description="`regime_change`")
    previous_regime: str | None = Field(default=None, description="`regime_change`")
    previous_signal: str | None = Field(default=None, description="`regime_change`")
    cause: Cause | None = Field(default=None, description="`regime_change`")
    valid_until: datetime | None = Field(default=None, description="`regime_change`")
    status: str | None = Field(default=None, description="`status`, `regime_change`")
    detail: str | None = Field(
        default=None, description="`status`: the cause, unless it is an overdue bar. `monitoring`"
    )
    version: int | None = Field(default=None, description="`promotion`, `held`")
    previous: int | str | None = Field(default=None, description="The previous version, status or alert")
    by: str | None = Field(default=None, description="`promotion`")
    reasons: list[str] | None = Field(default=None, description="`held`")
    days: list[date] | None = Field(default=None, description="`correction`: the published days that were restated")
    alert: str | None = Field(default=None, description="`monitoring`: the test that rejects the model, or None")


class EventStream:
    """An iterator and context manager of events, which connects on creation. See `Client.events`.

    Attributes
    ----------
    last_id : int
        The stream's position in the event log.
    """

    def __init__(
        self,
        connection: ServiceConnection,
        query: Mapping[str, Any],
        after: int | None,
        reconnect_timeout: float | None,
    ) -> None:
        self._connection, self._query, self._reconnect_timeout = connection, encode_query(query), reconnect_timeout
        self._is_closed = False
        self._messages = self._read_messages(after)
        self.last_id, _ = next(self._messages)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        disconnected_at, backoff = None, _INITIAL_BACKOFF
        while not self._is_closed:
            try:
                self.last_id, event = next(self._messages)
            except RegimesError as error:
                self._messages = self._read_messages(self.last_id)
                disconnected_at = disconnected_at or time.monotonic()
                has_timed_out = (
                    self._reconnect_timeout is not None
                    and time.monotonic() - disconnected_at >= self._reconnect_timeout
                )
                if has_timed_out or not is_transient_error(error):
                    raise
                # Jitter keeps all clients from reconnecting to a restarted service at once.
                time.sleep(random.uniform(backoff / 2, backoff))
                backoff = min(2 * backoff, _MAX_BACKOFF)
            except StopIteration:  # An interrupt, such as KeyboardInterrupt, ended the previous generator.
                self._messages = self._read_messages(self.last_id)
            else:
                if event:
                    return event
                disconnected_at, backoff = None, _INITIAL_BACKOFF
        raise StopIteration

    def close(self) -> None:
        """Close the connection and end the iteration."""
        self._is_closed = True
        self._messages.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_messages(self, after: int | None) -> Generator[tuple[int, Event | None]]:
        """Yield (id, event) from one connection until it fails. The first message, among others, has only an id."""
        connection = self._connection
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        timeout = httpx.Timeout(connection.http.timeout.connect, read=_READ_TIMEOUT)
        with (
            connection.translate_transport_errors(),
            connect_sse(
                connection.http, "GET", "/v1/events", params=self._query, headers=headers, timeout=timeout
            ) as source,
        ):
            connection.raise_for_problem(source.response)
            try:
                for message in source.iter_sse():
                    event_id = connection.parse_content(int, message.id)
                    yield (
                        event_id,
                        _prepare_event(connection.parse_content(Event, message.data), event_id)
                        if message.data
                        else None,
                    )
            except SSEError:
                raise connection.build_unexpected_reply_error("the reply is not an event stream.") from None
            raise httpx.ReadError("the stream was closed")


def _prepare_event(event: Event, event_id: int) -> Event:
    """Set the event's id, and update its answer's status, which may have become stale since it was logged."""
    return event.model_copy(
        update={"id": event_id, "answer": event.answer and event.answer.with_status_at(datetime.now(UTC))}
    )
