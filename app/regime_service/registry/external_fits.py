"""Registering a fit that was computed elsewhere, such as in a notebook.

A fit is determined by its recipe and its data. The service therefore recomputes it from the stored data and accepts it
only if the two agree, so no field of the submitted fit has to be trusted. A fit of an earlier algorithm cannot be
recomputed, so it is verified by the statistics that it records, and served with its own parameters.
"""

import math
from datetime import date
from typing import Any

import sqlalchemy as sa

from regime_service.errors import validate_input
from regime_service.notes import wrap_error
from regime_service.predictions.market_loader import load_market
from regime_service.registry import lifecycle
from regime_service.registry.specs import check_sources, resolve_spec
from regime_service.schemas.admin import DeclaredModel, Registration
from regime_service.spec import UPLOADED_PREFIX, ModelSpec
from regime_service.store import datasets, models
from regime_service.store.database import Database, Precondition
from regimes.data import Market
from regimes.errors import Note, RegimesError
from regimes.fitting import Fit, fit
from regimes.fitting.verification import is_from_earlier_algorithm, verify_earlier_fit
from regimes.recipe import Recipe

# Machines and file parsers round differently, so the optimizer stops at a slightly different point.
_LOG_LIKELIHOOD_TOLERANCE = 0.01
_RELATIVE_TOLERANCE = 0.01
_ABSOLUTE_TOLERANCE = 1e-6
_DATA_HINT = "Fit on the stored data, from its first row, or upload the data of the fit."


def register_external_fit(
    database: Database, actor: str, name: str, request: Registration, precondition: Precondition | None = None
) -> DeclaredModel:
    """Verify the fit in `request`, declare its spec, and enqueue its registration. A rejection stores nothing."""
    submitted = validate_input(Fit, request.fit)
    with database.read() as db:
        spec = _build_spec(db, name, submitted, request.spec)
        check_sources(db, spec)
        if missing := sorted(dataset for dataset in spec.datasets if datasets.find_dataset(db, dataset) is None):
            message = f"No data of {missing[0]} is stored yet to check the fit against."
            raise RegimesError(message, "unknown_dataset", reason="dataset_not_fetched", dataset=missing[0])
        market = load_market(db, resolve_spec(db, spec))
    try:
        verified = _verify_fit(submitted, market)
    except RegimesError as error:
        raise wrap_error(error, f"This fit cannot have come from {spec.prices}. ", "fit_mismatch") from error
    with database.write(actor, precondition) as tx:
        return lifecycle.declare_model(tx, name, spec, verified)


def _verify_fit(submitted: Fit, market: Market) -> Fit:
    """Return the fit to serve, or raise `RegimesError` with the most specific difference from a fit of `market`."""
    recomputed = fit(market.through(submitted.trained_through), submitted.recipe)
    if not (mismatch := _find_mismatch(submitted, recomputed)):
        return recomputed
    if mismatch.code != "different_dates" and is_from_earlier_algorithm(submitted):
        return verify_earlier_fit(submitted, market)
    raise RegimesError(str(mismatch), "fit_mismatch", (), reason=mismatch.code, **mismatch.fields)


def _build_spec(db: sa.Connection, name: str, submitted: Fit, overrides: dict[str, Any]) -> ModelSpec:
    """Combine the fit's recipe, transforms and lags with `overrides`, defaulting to the model's declared spec."""
    if recipe_fields := sorted(overrides.keys() & Recipe.model_fields.keys()):
        message = f"The fit determines `{recipe_fields[0]}`, so omit it from the spec."
        raise RegimesError(message, "invalid_request", reason="recipe_field_in_spec", field=recipe_fields[0])
    model = models.find_model(db, name)
    defaults: dict[str, Any] = {"prices": UPLOADED_PREFIX + name, "inputs": {}}
    if model and not model.retired:
        defaults = model.declared_spec.model_dump()
    if overrides.keys() & {"prices", "series"}:
        defaults |= {"prices": None, "column": None, "assets": None, "series": None}
    if submitted.bar and "bar" not in overrides and defaults.get("bar") != submitted.bar:
        defaults |= {"bar": submitted.bar, "timezone": submitted.timezone}
        defaults.pop("grace", None)
    fields = defaults | overrides | dict(submitted.recipe)
    if not submitted.recipe.criterion.needs_price:
        return _build_panel_spec(fields, submitted)
    inputs = {
        input_name: settings | dict(submitted.inputs[input_name])
        for input_name, settings in defaults["inputs"].items()
        if input_name in submitted.inputs
    }
    for input_name, settings in _get_input_overrides(overrides).items():
        inputs[input_name] = dict(submitted.inputs.get(input_name, {})) | settings
    if unsourced := sorted(submitted.inputs.keys() - inputs.keys()):
        message = f"The fit reads `{unsourced[0]}`. Give its source in the spec's `inputs`."
        raise RegimesError(message, "invalid_request", reason="missing_input_source", input=unsourced[0])
    return validate_input(ModelSpec, fields | {"inputs": inputs})


def _build_panel_spec(fields: dict[str, Any], submitted: Fit) -> ModelSpec:
    """Default the series to columns of `prices`, and their transforms and lags to those of the fit."""
    if not fields.get("series"):
        fields = fields | {"series": {name: {"source": fields["prices"]} for name in submitted.inputs}}
    spec = validate_input(ModelSpec, fields)
    return spec.with_inputs(
        {
            name: series.fill_defaults(series.model_copy(update=dict(submitted.inputs.get(name, {}))))
            for name, series in spec.all_inputs.items()
        }
    )


def _get_input_overrides(overrides: dict[str, Any]) -> dict[str, dict[str, Any]]:
    inputs = overrides.get("inputs", {})
    if not (isinstance(inputs, dict) and all(isinstance(fields, dict) for fields in inputs.values())):
        message = 'Write the inputs as {"NAME": {"source": "dataset:NAME"}}.'
        raise RegimesError(message, "invalid_request", reason="malformed_inputs")
    return inputs


def _find_mismatch(submitted: Fit, recomputed: Fit) -> Note | None:
    """Return the most specific difference between the two fits, or None if they agree."""
    submitted_window, stored_window = _get_training_window(submitted), _get_training_window(recomputed)
    if submitted_window != stored_window:
        template = "{:,} bars from {} to {}"
        return Note(
            f"It was fitted on {template.format(*submitted_window)}, and the stored data has "
            f"{template.format(*stored_window)}. {_DATA_HINT}",
            "different_dates",
            submitted=submitted_window,
            stored=stored_window,
        )
    if (submitted.inputs, submitted.features) != (recomputed.inputs, recomputed.features):
        submitted_features, stored_features = _describe_features(submitted), _describe_features(recomputed)
        text = f"It reads {', '.join(submitted_features)}, and the stored data gives {', '.join(stored_features)}."
        return Note(f"{text} {_DATA_HINT}", "different_features", submitted=submitted_features, stored=stored_features)
    log_likelihood_difference = abs(submitted.diagnostics.log_likelihood - recomputed.diagnostics.log_likelihood)
    if log_likelihood_difference <= _LOG_LIKELIHOOD_TOLERANCE and _is_close(
        _dump_parameters(submitted), _dump_parameters(recomputed)
    ):
        return None
    if submitted.fingerprint == recomputed.fingerprint:
        text = "The data is the same, so the fit was edited, or made by a later release. Fit it again with this one."
        return Note(text, "different_parameters")
    text = "The dates are the same, but the values, the confirmed prices or the splits differ."
    return Note(f"{text} {_DATA_HINT}", "different_values")


def _get_training_window(fitted: Fit) -> tuple[int, date, date]:
    return fitted.periods, fitted.trained_from, fitted.trained_through


def _describe_features(fitted: Fit) -> list[str]:
    return [*fitted.features, *(f"{name} ({settings})" for name, settings in fitted.inputs.items())]


def _dump_parameters(fitted: Fit) -> dict[str, Any]:
    return fitted.model_dump(mode="json", include={"parameters", "states", "leverage"})


def _is_close(first: Any, second: Any) -> bool:
    """Compare two JSON values recursively, with a tolerance for floats."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_close(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_close, first, second, strict=True))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return bool(first == second)
