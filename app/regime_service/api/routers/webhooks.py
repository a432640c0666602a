"""Routes that manage webhooks."""

from typing import Annotated

from fastapi import Query, Request, Response

from regime_service.api.context import ContextDependency, PathName
from regime_service.api.preconditions import set_etag_header
from regime_service.api.queries import PageLimit
from regime_service.api.routing import create_router
from regime_service.schemas.webhooks import MAX_EVENT_ID, Delivery, SavedWebhook, Webhook, WebhookRequest
from regime_service.store import webhooks
from regime_service.webhooks import delivery, subscriptions

router = create_router("/v1/admin/webhooks", "webhooks")


@router.get("")
async def list_webhooks(context: ContextDependency) -> list[Webhook]:
    """List the webhooks and their delivery state."""
    return await context.run_query(
        lambda db: [subscriptions.describe_subscription(db, record) for record in webhooks.list_webhooks(db)]
    )


@router.put("/{name}")
async def set_webhook(
    name: PathName, body: WebhookRequest, context: ContextDependency, request: Request
) -> SavedWebhook:
    """Create or update a webhook. Events are POSTed in order, at least once, and signed per Standard Webhooks."""
    return await context.run_transaction(request, lambda tx: subscriptions.save_subscription(tx, name, body))


@router.get("/{name}", operation_id="webhook")
async def get_webhook(name: PathName, context: ContextDependency, response: Response) -> Webhook:
    """Get a webhook and its delivery state."""
    webhook = await context.run_query(
        lambda db: subscriptions.describe_subscription(db, webhooks.get_webhook(db, name))
    )
    set_etag_header(response, webhook.etag)
    return webhook


@router.delete("/{name}", status_code=204)
async def delete_webhook(name: PathName, context: ContextDependency, request: Request) -> None:
    """Delete a webhook and its delivery log. Undelivered events are not sent."""
    await context.run_transaction(request, lambda tx: subscriptions.delete_subscription(tx, name))


@router.post("/{name}/test")
async def test_webhook(name: PathName, context: ContextDependency, request: Request) -> Delivery:
    """Send a `test` event now, without retries. `delivered` gives the outcome."""
    return await context.run_as_actor(
        request,
        lambda actor, check: delivery.send_test_event(context.database, actor, name, check),
        context.webhook_test_limiter,
    )


@router.get("/{name}/deliveries", operation_id="deliveries")
async def list_deliveries(
    name: PathName,
    context: ContextDependency,
    before: Annotated[int | None, Query(ge=1, le=MAX_EVENT_ID)] = None,
    limit: PageLimit = 100,
) -> list[Delivery]:
    """List delivery attempts, newest first. To paginate, pass an attempt's id as `before`."""
    return await context.run_query(lambda db: delivery.list_summarized_deliveries(db, name, before, limit))
