"""Webhook subscriptions and their delivery log."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from regime_service import limits
from regime_service.schemas.answers import EventType
from regime_service.spec import Name
from regimes.errors import Note
from regimes.notes import NoteModel

Format = Literal["json", "slack"]
MAX_EVENT_ID = 2**63 - 1


class WebhookSpec(BaseModel):
    """The settings of a webhook."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"url": "https://example.com/hook", "events": ["signal_change", "status"]}]},
    )

    # Validated by `webhooks.addresses`: a pydantic error would echo the URL, which may contain a secret.
    url: str | None = Field(
        default=None,
        repr=False,
        description="Where to POST. Only its scheme, host and port are ever returned. By default an existing webhook "
        "keeps its URL",
    )
    models: list[Name] | None = Field(
        default=None, max_length=limits.MAX_UNIVERSE_MODELS, description="Empty for all, as in a new webhook"
    )
    events: list[EventType] | None = Field(default=None, max_length=100, description="Empty for every type")
    format: Format | None = Field(default=None, description="Null for `slack` at hooks.slack.com, else `json`")


class WebhookRequest(WebhookSpec):
    """A request to create or update a webhook. An update keeps every field that it omits."""

    after: int | None = Field(
        default=None,
        ge=0,
        le=MAX_EVENT_ID,
        description="Resume after this event id, to redeliver or skip events. By default a new webhook starts now, "
        "and an existing one keeps its position",
    )
    rotate_secret: bool = Field(default=False, description="Replace the secret. Both sign requests for 24 hours")


class Webhook(BaseModel):
    """A webhook and its delivery state."""

    name: str
    url: str = Field(description="Without its path, query and password", examples=["https://example.com"])
    models: list[str] = Field(description="Empty for all")
    events: list[EventType]
    format: Format
    after: int = Field(description="Every event up to this id has been delivered, or was filtered out")
    waiting: int = Field(description="Events that are still to be delivered")
    failures: int = Field(description="Consecutive failed attempts")
    error: str | None = Field(description="The error of the last failed attempt")
    retry_at: datetime | None
    disabled: bool = Field(default=False, description="The receiver replied 410. Set or test the webhook to resume")
    created_at: datetime
    etag: str | None = Field(default=None, description="For `If-Match` on an admin request that changes the webhook")


class SavedWebhook(Webhook, NoteModel):
    """A webhook that was just created or updated."""

    secret: str | None = Field(repr=False, description="Signs each request. Returned only when it is new or rotated")
    notes: list[Note]


class Delivery(BaseModel):
    """One delivery attempt."""

    id: int
    at: datetime = Field(description="When it ended")
    event: int | None = Field(description="The event's id; null for a test")
    type: EventType | Literal["test"]
    model: str
    attempt: int = Field(description="For this event, from 1")
    delivered: bool
    status: int | None = Field(description="The receiver's HTTP status, if it responded")
    error: str | None
    seconds: float
    summary: str | None = Field(default=None, description="What the event reported; for a Slack digest, its last event")
