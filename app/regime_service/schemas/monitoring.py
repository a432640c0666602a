"""The monitoring of a model's published forecasts, and comparisons of served models."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from regime_service import limits
from regime_service.schemas.views import VersionResponse
from regime_service.spec import NAME_PATTERN
from regime_service.times import TimeBound
from regimes.errors import RegimesError
from regimes.results.monitoring import Monitoring

ForecastView = Literal["walk_forward", "published"]
HELD_VERSION = "held"
_VERSION_REFERENCE_PATTERN = f"{NAME_PATTERN.removesuffix('$')}(@([1-9][0-9]{{0,8}}|{HELD_VERSION}))?$"


class ModelMonitoring(Monitoring, VersionResponse):
    """The scores and tests of what a model has published, under all of its versions."""


class ComparisonRequest(BaseModel):
    """The models to rank, which must forecast the same prices."""

    model_config = ConfigDict(frozen=True, extra="forbid", json_schema_extra={"examples": [{"models": ["sample"]}]})

    models: tuple[Annotated[str, Field(pattern=_VERSION_REFERENCE_PATTERN)], ...] = Field(
        min_length=1,
        max_length=limits.MAX_COMPARED_MODELS,
        description="Model names. `spx@3` is one version, and `spx@held` the version that awaits approval",
    )
    view: ForecastView = Field(
        default="walk_forward",
        description="`published` scores what each model served. A named version is scored after its last training bar",
    )
    start: TimeBound | None = Field(default=None, description="The first close to score")
    end: TimeBound | None = Field(default=None, description="The last")

    @model_validator(mode="after")
    def _validate_distinct_models(self) -> Self:
        if repeated := sorted({name for name in self.models if self.models.count(name) > 1}):
            raise RegimesError(f"`models` has `{repeated[0]}` twice.", reason="repeated_model", model=repeated[0])
        return self
