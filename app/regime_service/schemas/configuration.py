"""The declared set of models and webhooks, and the changes that make the service match one."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from regime_service import limits
from regime_service.schemas.webhooks import WebhookSpec
from regime_service.spec import ModelSpec, Name

Section = Literal["models", "webhooks"]


class Configuration(BaseModel):
    """Each model's and webhook's spec, without secrets or fields that have their defaults."""

    models: dict[str, dict[str, Any]]
    webhooks: dict[str, dict[str, Any]]


class ApplyRequest(BaseModel):
    """The models and webhooks that should exist. A field that a spec omits gets its default, except a webhook's URL."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"models": {"spx": {"prices": "dataset:spx"}}, "dry_run": True}]},
    )

    models: Annotated[dict[Name, ModelSpec], Field(max_length=limits.MAX_QUEUED_JOBS)] | None = None
    webhooks: Annotated[dict[Name, WebhookSpec], Field(max_length=limits.MAX_WEBHOOKS)] | None = None
    dry_run: bool = Field(default=False, description="Report the changes, and make none")
    prune: bool = Field(
        default=False,
        description="Retire other models if `models` is given, and delete other webhooks if `webhooks` is",
    )


class FieldChange(BaseModel):
    """One field's value before and after. A webhook's URL appears without its path."""

    old: Any
    new: Any


class Change(BaseModel):
    """A change to one model or webhook."""

    section: Section
    name: str
    action: Literal["create", "update", "remove"]
    fields: dict[str, FieldChange] = {}
    refits: bool = Field(default=False, description="Whether it queues a fit; a change of metadata does not")
    job: str | None = Field(default=None, description="The id of that fit's job; null in a dry run")
    secret: str | None = Field(default=None, repr=False, description="A new webhook's secret, returned only once")


class ApplyResult(BaseModel):
    """The changes that were made or, in a dry run, would be."""

    dry_run: bool
    changes: list[Change]
    unchanged_count: int
    undeclared: dict[Section, list[str]] = Field(description="What exists but was not declared, and was left in place")
