"""Models, versions, jobs, API keys and the audit log."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from regime_service import limits
from regime_service.schemas import examples
from regime_service.schemas.answers import Answer, Status
from regime_service.schemas.examples import build_example_config
from regime_service.spec import ModelSettings, ModelSpec, Name, Text
from regimes.errors import Note, RegimesError
from regimes.notes import NoteModel
from regimes.results import Comparison, Diagnostics
from regimes.results.bar_time import BarTime

JobKind = Literal["retrain", "replay", "refresh", "uncertainty"]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Role = Literal["read", "ingest", "admin"]
MAX_INT32 = 2**31 - 1


class Job(NoteModel):
    """A background task on one model."""

    model_config = build_example_config(examples.JOB)

    id: str
    kind: JobKind
    model: str
    state: JobState
    version: int | None = Field(default=None, description="The version that it created or operates on")
    promoted: bool | None = Field(default=None, description="Whether a retrain's version was promoted")
    held: list[Note] = Field(default=[], description="Why the version was not promoted")
    error: Note | None = None
    progress: float = Field(default=0.0, description="From 0 to 1")
    attempts: int = 0
    through: BarTime | None = Field(default=None, description="The last bar of a scheduled or registered fit")
    fit_key: str | None = Field(default=None, description="The key of the fit, if it was registered")
    requested_by: str
    created_at: datetime
    finished_at: datetime | None = None

    @property
    def is_scheduled(self) -> bool:
        """Whether the refit schedule created this job."""
        return self.through is not None and self.fit_key is None


class Registration(BaseModel):
    """A fit computed outside the service, to be stored as a version."""

    model_config = ConfigDict(extra="forbid")

    fit: dict[str, Any] = Field(description="A `regimes.Fit` in its JSON form, or an exported version")
    spec: dict[str, Any] = Field(
        default={},
        description="The spec fields that a fit does not determine, such as `prices`, `inputs` and `historical`. By "
        "default the model's own or, for a new model, the dataset of the same name",
    )


class DeclaredModel(BaseModel):
    """A stored spec and the job that fits it."""

    name: str
    spec: ModelSpec
    job: Job = Field(description="The job that fits this spec")


class UniverseRequest(BaseModel):
    """A request to create one model per symbol, all with the same spec."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"symbols": ["AAPL", "MSFT"]}]})

    symbols: list[Text] = Field(
        default=[],
        max_length=limits.MAX_UNIVERSE_MODELS,
        description="Yahoo symbols or, with `dataset`, some of its columns",
    )
    dataset: Name | None = Field(default=None, description="A dataset with a column of prices for each model")
    prefix: Name | Literal[""] = Field(default="", description="Prepended to each symbol to name its model")
    spec: ModelSettings | None = Field(default=None, description="Without it, existing models keep their specs")

    @model_validator(mode="after")
    def _require_members(self) -> Self:
        if not self.symbols and not self.dataset:
            raise RegimesError("Specify `symbols`, `dataset` or both.", reason="missing_universe_members")
        return self


class Rollback(BaseModel):
    """A request to make the previously served version current."""

    model_config = ConfigDict(extra="forbid")

    expected_version: int | None = Field(
        default=None, ge=0, le=MAX_INT32, description="Fail unless this is the current version; 0 for none"
    )


class Promotion(Rollback):
    """A request to make `version` current."""

    model_config = build_example_config({"version": 4, "expected_version": 3})

    version: int = Field(ge=1, le=MAX_INT32)


class Discard(BaseModel):
    """A request to discard the held version and the pending spec."""

    model_config = ConfigDict(extra="forbid")

    version: int | None = Field(default=None, ge=1, le=MAX_INT32, description="Fail unless this is the held version")


class VersionMetadata(NoteModel):
    """The registry's metadata for a fit."""

    model: str
    version: int
    created_at: datetime
    job: str
    spec: ModelSpec = Field(description="With every input's transform and lag")
    data_revisions: dict[str, int] = Field(description="The revision of each dataset that the fit read")
    calendars: dict[str, str] = Field(
        default={}, description="For `prices` and each input that is one series of a wide dataset: its own calendar"
    )
    lineage: str = Field(description="Shared by the versions that have the same walk-forward history")
    compared_with: int | None = Field(description="The version that was current when this one was fitted")
    comparison: Comparison | None
    held: list[Note] = Field(description="Why it was not promoted automatically")


class VersionSummary(VersionMetadata):
    """A version's metadata and fit diagnostics, without its parameters."""

    model_config = build_example_config(examples.VERSION)

    current: bool
    promoted_at: datetime | None = Field(description="When it last became current")
    discarded_at: datetime | None = Field(default=None, description="When it was discarded while pending approval")
    states: list[str]
    trained_from: BarTime
    trained_through: BarTime
    fingerprint: str
    diagnostics: Diagnostics
    has_intervals: bool = Field(description="Whether `GET …/uncertainty` gives its credible intervals without a job")
    notes: list[Note]


class Versions(BaseModel):
    """The versions of one model."""

    model: str
    current: int | None
    versions: list[VersionSummary] = Field(description="Newest first")
    corrupt: list[int] = Field(description="Versions that cannot be read")
    etag: str | None = Field(default=None, description="For `If-Match` on an admin request that changes the model")


class HeldVersion(NoteModel):
    """A version that is pending approval."""

    version: int
    reasons: list[Note]


class ModelState(NoteModel):
    """A model's status, spec and current answer."""

    model_config = build_example_config(examples.MODEL)

    name: str
    status: Status | Literal["behind", "fitting", "held", "failed", "corrupt", "retired"] = Field(
        description="The answer's status; `behind` while an update is pending; or why there is no answer"
    )
    detail: Note | None = Field(default=None, description="The reason for the status")
    version: int | None
    answer: Answer | None = None
    spec: ModelSpec | None = Field(
        default=None, description="The spec of the current version, with the effective calendar"
    )
    periods_per_year: float | None = Field(default=None, description="Bars per year, for annualisation")
    pending: ModelSpec | None = Field(default=None, description="A newer spec that has no promoted version yet")
    held: HeldVersion | None = Field(default=None, description="The newest candidate, if it is pending approval")
    job: Job | None = Field(default=None, description="The latest retrain")
    fetch_errors: dict[str, str] = Field(default={}, description="For each provider's series whose last fetch failed")
    etag: str | None = Field(default=None, description="For `If-Match` on an admin request that changes the model")


class Models(BaseModel):
    """The state of every model."""

    models: list[ModelState]


class KeyRequest(BaseModel):
    """A request to create an API key."""

    model_config = ConfigDict(extra="forbid")

    name: Text = Field(description="The key's owner", examples=["risk-dashboard"])
    role: Role = Field(default="read", description="`ingest` can also write datasets; `admin` can do everything")


class Key(BaseModel):
    """An API key, without its secret."""

    id: str
    name: str
    role: Role
    created_at: datetime | None = None
    revoked_at: datetime | None = None


class NewKey(Key):
    """A newly created API key."""

    key: str = Field(description="The secret. It is returned only once")


class AuditEntry(BaseModel):
    """One write in the audit log."""

    id: int
    at: datetime
    actor: str = Field(description="The key's name and id")
    action: str
    target: str
    detail: dict[str, Any]
