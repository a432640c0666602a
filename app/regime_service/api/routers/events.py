"""The route of the event stream."""

from typing import Annotated

from fastapi import Header, Query, Request
from sse_starlette import EventSourceResponse

from regime_service.api.context import ContextDependency
from regime_service.api.queries import EventsQuery
from regime_service.api.responses.events import open_event_stream
from regime_service.api.routing import create_router
from regime_service.schemas.webhooks import MAX_EVENT_ID

router = create_router("/v1", "events")


@router.get("/events", response_class=EventSourceResponse, status_code=200, operation_id="stream")
async def stream_events(
    query: Annotated[EventsQuery, Query()],
    context: ContextDependency,
    request: Request,
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_EVENT_ID, description="Overrides `after`")] = None,
) -> EventSourceResponse:
    """Stream the event log as server-sent events, each named by its `type`, with JSON data.

    Reconnect with `Last-Event-ID` to miss nothing. The first message has only an id, from which to resume.
    """
    return await open_event_stream(context, request.user, query, last_event_id)
