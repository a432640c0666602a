"""Exporting the declared models and webhooks, and making them match a configuration in one transaction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from regime_service.errors import FieldError, InvalidFieldsError
from regime_service.registry import lifecycle
from regime_service.registry.specs import check_sources, select_panel_columns
from regime_service.schemas.configuration import ApplyRequest, ApplyResult, Change, Configuration, FieldChange, Section
from regime_service.schemas.webhooks import WebhookRequest, WebhookSpec
from regime_service.spec import METADATA_FIELDS, ModelSpec
from regime_service.store import jobs, models, webhooks
from regime_service.store.database import WriteTransaction
from regime_service.store.webhooks import WebhookRecord
from regime_service.webhooks import subscriptions
from regime_service.webhooks.addresses import get_origin, validate_url
from regimes.errors import RegimesError
from regimes.notes import serialize_fields


class _Plan(NamedTuple):
    """The changes for a request, and the spec to store for each that creates or updates a model or webhook."""

    result: ApplyResult
    model_specs: dict[str, ModelSpec]
    webhook_requests: dict[str, WebhookRequest]


def export_configuration(db: sa.Connection) -> Configuration:
    return Configuration(
        models={name: _dump_model(spec) for name, spec in _get_declared_specs(db).items()},
        webhooks={webhook.name: _dump_webhook(webhook) for webhook in webhooks.list_webhooks(db)},
    )


def preview_configuration(db: sa.Connection, request: ApplyRequest) -> ApplyResult:
    return _plan_changes(db, request).result


def apply_configuration(tx: WriteTransaction, request: ApplyRequest) -> ApplyResult:
    """Make the planned changes. Removals come first, so that they free their share of any limit."""
    plan = _plan_changes(tx.db, request)
    for change in sorted(plan.result.changes, key=lambda change: change.action != "remove"):
        with _locate_errors(change.section, change.name):
            match change.section, change.action:
                case "models", "remove":
                    lifecycle.retire_model(tx, change.name)
                case "webhooks", "remove":
                    subscriptions.delete_subscription(tx, change.name)
                case "models", _ if change.refits:
                    change.job = lifecycle.declare_model(tx, change.name, plan.model_specs[change.name]).job.id
                case "models", _:
                    lifecycle.update_metadata(tx, models.get_model(tx.db, change.name), plan.model_specs[change.name])
                case _:
                    webhook = subscriptions.save_subscription(tx, change.name, plan.webhook_requests[change.name])
                    change.secret = webhook.secret
    return plan.result


def _plan_changes(db: sa.Connection, request: ApplyRequest) -> _Plan:
    declared_specs, stored_webhooks = _get_declared_specs(db), {hook.name: hook for hook in webhooks.list_webhooks(db)}
    changes, model_specs, webhook_requests = list[Change](), {}, {}
    for name, spec in (request.models or {}).items():
        with _locate_errors("models", name):
            # A spec that omits `kind` means the default type here, rather than the model's current one.
            model_specs[name] = select_panel_columns(db, spec.model_copy(update={"kind": spec.kind}))
            changes += _compare_models(db, name, declared_specs.get(name), model_specs[name])
    for name, webhook_spec in (request.webhooks or {}).items():
        with _locate_errors("webhooks", name):
            webhook_requests[name] = _complete_webhook(webhook_spec)
            changes += _compare_webhooks(name, stored_webhooks.get(name), webhook_requests[name])
    jobs.check_queue_capacity(db, sum(change.refits for change in changes))
    unchanged_count, undeclared = len(model_specs) + len(webhook_requests) - len(changes), dict[Section, list[str]]()
    stored_names: dict[Section, Mapping[str, object]] = {"models": declared_specs, "webhooks": stored_webhooks}
    for section, stored in stored_names.items():
        declared = getattr(request, section)
        undeclared[section] = [name for name in stored if name not in (declared or ())]
        if request.prune and declared is not None:
            changes += [Change(section=section, name=name, action="remove") for name in undeclared[section]]
            undeclared[section] = []
    result = ApplyResult(
        dry_run=request.dry_run, changes=changes, unchanged_count=unchanged_count, undeclared=undeclared
    )
    return _Plan(result, model_specs, webhook_requests)


def _get_declared_specs(db: sa.Connection) -> dict[str, ModelSpec]:
    records = sorted(models.list_models_changed_since(db, -1), key=lambda model: model.name)
    return {model.name: model.declared_spec for model in records if not model.retired}


def _compare_models(db: sa.Connection, name: str, old: ModelSpec | None, new: ModelSpec) -> Iterator[Change]:
    if old and lifecycle.is_same_spec(old, new):
        return
    if refits := not (old and lifecycle.is_same_spec(old.with_metadata_of(new), new)):
        check_sources(db, new)
    old_values, new_values = (
        (old.model_dump(mode="json"), new.model_dump(mode="json")) if old else ({}, _dump_model(new))
    )
    fields = _diff_fields(old_values, new_values)
    if refits and fields.keys() <= set(METADATA_FIELDS):
        fields["series"] = FieldChange(old=[*old_values["series"]], new=[*new_values["series"]])  # only their order
    yield Change(section="models", name=name, action="update" if old else "create", fields=fields, refits=refits)


def _complete_webhook(spec: WebhookSpec) -> WebhookRequest:
    """Return the request that resets each omitted field, where an ordinary update would keep it."""
    return WebhookRequest(url=spec.url, models=spec.models or [], events=spec.events or [], format=spec.format)


def _compare_webhooks(name: str, old: WebhookRecord | None, request: WebhookRequest) -> Iterator[Change]:
    if not (old or request.url):
        raise RegimesError("A new webhook requires its URL.", "invalid_url", reason="url_required", field="url")
    try:
        url = str(validate_url(request.url)) if request.url is not None else old and old.url
    except RegimesError as error:
        error.fields["field"] = "url"
        raise
    settings = subscriptions.resolve_settings(old, url or "", request)
    if old and replace(old, **settings) == old:
        return
    fields = _diff_fields({name: getattr(old, name) for name in settings} if old else {}, settings)
    if "url" in fields:
        fields["url"] = FieldChange(old=old and get_origin(old.url), new=get_origin(settings["url"]))
    yield Change(section="webhooks", name=name, action="update" if old else "create", fields=fields)


def _diff_fields(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, FieldChange]:
    return {name: FieldChange(old=old.get(name), new=value) for name, value in new.items() if old.get(name) != value}


def _dump_model(spec: ModelSpec) -> dict[str, Any]:
    """Return the fields that differ from their defaults, and `kind`, so that a new default changes no model."""
    values = spec.model_dump(mode="json", exclude_defaults=True, exclude={"prices"} if spec.series else None)
    leading_names = (name for name in (*METADATA_FIELDS, "prices", "column") if name in values)
    return dict.fromkeys(leading_names) | {"kind": spec.kind} | values


def _dump_webhook(webhook: WebhookRecord) -> dict[str, Any]:
    values = {"models": webhook.models, "events": webhook.events, "format": webhook.format}
    return {name: value for name, value in values.items() if value}


@contextmanager
def _locate_errors(section: Section, name: str) -> Iterator[None]:
    """Report an error as one of the field that it names, or else of the whole spec."""
    try:
        yield
    except RegimesError as error:
        location: list[str | int] = [section, name, *filter(None, str(error.fields.get("field", "")).split("."))]
        field = ".".join(map(str, location))
        located = InvalidFieldsError(
            f"`{field}`: {error.cause}", "invalid_request", reason="invalid_fields", names=[field]
        )
        message, fields = error.cause.rstrip("."), serialize_fields(error.fields)
        located.field_errors = [
            FieldError(field=field, location=location, code=error.reason, message=message, value=None, fields=fields)
        ]
        raise located from error
