"""The client's exceptions. Each is a `RegimesError`, with a stable `code`, a `reason` and `fields`."""

from collections.abc import Iterable, Sequence

from regime_service.errors import FieldError
from regime_service.schemas import Answer, Job
from regimes.errors import RegimesError, Remedy


class ServiceError(RegimesError):
    """The service rejected a request.

    Attributes
    ----------
    status : int
        The HTTP status code.
    code, reason, fields, remedies
        Those of the service's problem document. Dates in `fields` are ISO strings.
    field_errors : sequence of FieldError
        The problem document's `errors`: with the reason ``invalid_fields``, each field that failed validation.
    """

    field_errors: Sequence[FieldError] = ()

    def __init__(
        self, message: str, code: str = "unexpected_reply", status: int = 0, remedies: Iterable[Remedy] = ()
    ) -> None:
        super().__init__(message, code, remedies)
        self.status = status


class StaleError(ServiceError):
    """The model's prices are overdue or anomalous.

    Attributes
    ----------
    last_good : Answer
        The model's last answer.
    """

    def __init__(self, message: str, last_good: Answer) -> None:
        super().__init__(message, "stale", 503)
        self.last_good = last_good

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.cause, self.last_good), vars(self)


class UnreachableError(RegimesError):
    """No reply arrived. A write may nevertheless have been applied."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "unreachable")


class _JobError(RegimesError):
    def __init__(self, message: str, code: str, job: Job) -> None:
        super().__init__(message, code, job_id=job.id, state=job.state)
        self.job = job

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.code, self.job)


class JobFailedError(_JobError):
    """The job in the attribute `job` failed or was cancelled. It changed nothing that is served."""


class JobTimeoutError(_JobError):
    """The job in the attribute `job` did not finish within the timeout. It has not been cancelled."""


def is_transient_error(error: RegimesError) -> bool:
    """Return whether retrying the same request shortly may succeed."""
    if isinstance(error, ServiceError):
        return error.status in (408, 429) or error.status >= 500
    return isinstance(error, UnreachableError)
