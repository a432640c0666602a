"""The requests and responses of the Markov chain routes."""

from collections.abc import Sequence
from typing import Annotated, Self

import pandas as pd
from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field, model_validator

from regime_service import limits
from regime_service.api.bodies import is_json, parse_json_body
from regime_service.sources.files.observed_states import read_observed_states
from regime_service.sources.files.options import DateOrder, DecimalMark, DuplicatePolicy, ReadOptions
from regimes import chains
from regimes.chains.choices import Period
from regimes.errors import RegimesError
from regimes.markov.limits import MAX_DRAWS_IN_ANALYSIS, MAX_STATES, MAX_STEPS, MIN_TOLERANCE

MAX_FILE_BYTES = 64 * 2**20

MatrixRow = Annotated[list[float], Field(max_length=MAX_STATES, fail_fast=True)]


class ChainQuery(BaseModel):
    """A transition matrix and the options of its analysis."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        json_schema_extra={
            "examples": [{"states": ["up", "down"], "matrix": [[0.9, 0.1], [0.5, 0.5]], "initial": [1, 0], "steps": 3}]
        },
    )

    matrix: list[MatrixRow] = Field(
        max_length=MAX_STATES,
        fail_fast=True,
        description="Rows are origin states. Fractions or percentages, possibly rounded",
    )
    states: list[str] | None = Field(None, max_length=MAX_STATES, description='Names; by default "0", "1", …')
    initial: MatrixRow | Annotated[dict[str, float], Field(max_length=MAX_STATES)] | str | None = Field(
        None, description="Shares or money amounts, in order or by name; or the name of the one starting state"
    )
    steps: int = Field(1, ge=0, le=MAX_STEPS, description="Steps over which to project the matrix and `initial`")
    tolerance: float = Field(
        0.25, ge=MIN_TOLERANCE, lt=1, description="The total variation distance that counts as mixed"
    )
    simulate: int = Field(0, ge=0, le=MAX_DRAWS_IN_ANALYSIS, description="Length of a simulated path to include")
    seed: int = Field(0, ge=0, lt=2**63, description="Seed of the simulated path")


class ChainConstraints(BaseModel):
    """The estimation options that both the query and a JSON body accept."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    states: list[str] = Field([], max_length=MAX_STATES, description="Every state, in order; by default those observed")
    absorbing: list[str] = Field([], max_length=MAX_STATES, description="States that are never left")
    period: Period = Field("auto", description="The length of a step; `observed` is one step per observed date")
    level: float = Field(0.9, gt=0, lt=1, description="Coverage of the intervals")


class EstimateQuery(ChainConstraints):
    impossible: list[Annotated[str, Field(pattern="->")]] = Field(
        [], description="Transitions fixed at zero, as FROM->TO"
    )
    id_column: str | None = Field(None, max_length=200, description="A file's column of ids, or `none`")
    date_column: str | None = Field(None, max_length=200, description="A file's column of dates, or `none`")
    state_column: str | None = Field(None, max_length=200, description="A file's column of states")
    date_order: DateOrder | None = None
    repeats: DuplicatePolicy | None = None
    decimal: DecimalMark | None = None
    sheet: str | None = Field(None, max_length=200)
    encoding: str | None = Field(None, max_length=40)


class ObservationRow(BaseModel):
    model_config = ChainConstraints.model_config

    id: str = "1"
    date: float | str = Field(description="YYYY-MM-DD, or the number of the period")
    state: str | None


class ObservationsRequest(ChainConstraints):
    """Either `sequence` or `rows`. A null state is a gap."""

    sequence: list[str | None] | None = Field(None, fail_fast=True)
    rows: list[ObservationRow] | None = Field(None, fail_fast=True)
    impossible: list[tuple[str, str]] = Field(
        [], fail_fast=True, description="Transitions fixed at zero, as [from, to]"
    )

    @model_validator(mode="after")
    def _require_sequence_or_rows(self) -> Self:
        if (self.sequence is None) == (self.rows is None):
            raise RegimesError("Specify either `sequence` or `rows`.", reason="sequence_or_rows_required")
        return self


def analyze_chain(query: ChainQuery) -> Response:
    chain = chains.MarkovChain(query.matrix, query.states)
    analysis = chains.analyze(
        chain, query.initial, query.steps, tolerance=query.tolerance, simulate=query.simulate, seed=query.seed
    )
    return _build_json_response(analysis)


def estimate_chain(body: bytes, query: EstimateQuery) -> Response:
    """Estimate a chain from a JSON or file `body`. Constraints in a JSON body override those in `query`."""
    constraints = query.model_dump(include=set(ChainConstraints.model_fields))
    impossible = [tuple(transition.split("->", 1)) for transition in query.impossible]
    notes: Sequence[str] = ()
    if is_json(body):
        parsed = _parse_observations(body)
        constraints |= parsed.model_dump(include=set(ChainConstraints.model_fields), exclude_unset=True)
        impossible += parsed.impossible
        observed = pd.DataFrame([dict(row) for row in parsed.rows] if parsed.rows else {"state": parsed.sequence or []})
    else:
        options = ReadOptions(**query.model_dump(include=set(ReadOptions.model_fields)))
        observed, notes = read_observed_states(body, options, query.id_column, query.state_column, MAX_FILE_BYTES)
    estimate = chains.estimate(observed, states=constraints.pop("states") or None, impossible=impossible, **constraints)
    return _build_json_response(estimate.model_copy(update={"notes": [*notes, *estimate.notes]}))


def _parse_observations(body: bytes) -> ObservationsRequest:
    if len(body) > (limit := limits.MAX_JSON_BODY_BYTES):
        message = f"A JSON body is limited to {limit:,} bytes. Send a CSV file."
        raise RegimesError(message, "too_large", reason="body_too_large", limit=limit)
    return parse_json_body(body, ObservationsRequest.model_validate)


def _build_json_response(result: BaseModel) -> Response:
    return Response(result.model_dump_json(), media_type="application/json")
