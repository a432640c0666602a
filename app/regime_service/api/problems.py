"""Conversion of every error to an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from regime_service.errors import InvalidFieldsError, convert_validation_errors, format_error
from regime_service.schemas import Answer, Problem
from regimes.errors import Note, RegimesError, Remedy, format_message
from regimes.notes import RemedyDetail, serialize_fields

MEDIA_TYPE = "application/problem+json"
_CODES_BY_STATUS = {
    400: ["unknown_host"],
    401: ["missing_key", "wrong_key"],
    403: ["forbidden"],
    404: [
        "unknown_model",
        "unknown_version",
        "unknown_dataset",
        "unknown_revision",
        "unknown_job",
        "unknown_key",
        "unknown_webhook",
        "no_answer",
    ],
    408: ["too_slow"],
    409: [
        "conflicting_rows",
        "shrinking_dataset",
        "different_series",
        "large_overwrite",
        "job_ended",
        "version_conflict",
        "name_taken",
        "held",
        "fit_failed",
        "fit_mismatch",
    ],
    412: ["precondition_failed"],
    413: ["too_large"],
    429: ["too_busy"],
    503: ["stale", "not_ready", "database_unavailable", "corrupt_version"],
}
_STATUS_BY_CODE = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}
_HTTP_HINTS = {
    **dict.fromkeys(_CODES_BY_STATUS[401], "Send a key as `Authorization: Bearer KEY`."),
    "unknown_model": "GET /v1/models lists the models.",
    "unknown_version": "GET /v1/models/NAME/versions lists the versions.",
    "unknown_dataset": "GET /v1/admin/datasets lists the datasets, and PUT /v1/admin/datasets/NAME uploads one.",
    "unknown_job": "GET /v1/admin/jobs lists the latest jobs.",
    "unknown_key": "GET /v1/admin/keys lists the key ids.",
    "shrinking_dataset": "To add rows, POST them to the dataset's /rows.",
}

PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": "An error", "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}}
    for status in ("4XX", "5XX")
}


class StaleAnswerError(RegimesError):
    """The requested answer, `last_good`, is stale for the reason that `note` gives."""

    def __init__(self, note: Note, last_good: Answer) -> None:
        remedy = Remedy("allow_stale", "To get the last answer anyway")
        super().__init__(note.cause, "stale", [remedy], reason=note.code, **note.fields)
        self.last_good = last_good


async def handle_error(_: Request, error: Exception) -> Response:
    return build_problem_response(error)


def build_problem_response(error: Exception) -> Response:
    """Convert `error` to a problem document. An unexpected exception gives 500, without its message."""
    match error:
        case RegimesError():
            return _serialize_problem(_STATUS_BY_CODE.get(error.code, 422), error)
        case RequestValidationError():
            return _serialize_problem(422, convert_validation_errors(error.errors(), "invalid_request"))
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return _serialize_problem(error.status_code, RegimesError(error.detail, code), error.headers)
    return _serialize_problem(500, RegimesError(format_error(error), "internal_error"))


def _serialize_problem(status: int, error: RegimesError, headers: Mapping[str, str] | None = None) -> Response:
    message = format_message(error.cause, error.remedies, _format_query_parameter)
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=error.code,
        detail=f"{message} {_HTTP_HINTS.get(error.code, '')}".rstrip(),
        cause=error.cause,
        reason=error.reason,
        fields=serialize_fields(error.fields),
        remedies={remedy.option: remedy.condition for remedy in error.remedies},
        remedy_details=[RemedyDetail.from_remedy(remedy) for remedy in error.remedies],
        errors=list(error.field_errors) if isinstance(error, InvalidFieldsError) else [],
        last_good=error.last_good if isinstance(error, StaleAnswerError) else None,
    )
    body = problem.model_dump_json(exclude=None if problem.last_good else {"last_good"})
    return Response(
        body, status, {"Cache-Control": "no-store", **_HEADERS_BY_STATUS.get(status, {}), **(headers or {})}, MEDIA_TYPE
    )


def _format_query_parameter(remedy: Remedy) -> str:
    return f"{remedy.option}={remedy.value or 'true'}"
