"""Declaring and retiring models, and requesting and cancelling their jobs."""

import re

from regime_service import limits
from regime_service.errors import validate_input
from regime_service.registry.intraday_specs import localize_rows
from regime_service.registry.specs import check_sources, select_panel_columns
from regime_service.schemas import DeclaredModel, Job, UniverseRequest
from regime_service.spec import METADATA_FIELDS, UPLOADED_PREFIX, ModelSpec
from regime_service.store import answer_log, audit, datasets, events, jobs, models, versions
from regime_service.store.database import WriteTransaction
from regime_service.store.models import ModelRecord
from regimes import uncertainty
from regimes.errors import RegimesError
from regimes.fitting import Fit
from regimes.fitting.verification import is_from_earlier_algorithm

_MAX_NAME_LENGTH = 64
_SERVING_COLUMNS = ("version", "answer", "checkpoint", "announced_status", "pending", "withheld", "scheduled_through")


def declare_model(tx: WriteTransaction, name: str, spec: ModelSpec, fit: Fit | None = None) -> DeclaredModel:
    """Create a model or change its spec, and enqueue a retrain, which must reproduce `fit` if that is given.

    A changed spec is pending until a version of it is served. An unchanged one enqueues a retrain only if the last one
    failed or was cancelled.
    """
    spec = select_panel_columns(tx.db, spec)
    check_sources(tx.db, spec)
    localize_rows(tx, spec)
    model = models.find_model(tx.db, name)
    if model and not model.retired:
        spec = _inherit_model_type(spec, model.declared_spec)
        model = update_metadata(tx, model, spec)
    if model is None:
        models.create_model(tx, name, spec)
    elif model.retired:
        _reactivate_model(tx, model, spec)
    elif is_same_spec(model.declared_spec, spec) and fit is None:
        job = jobs.find_latest_job(tx.db, "retrain", name)
        if job is None or job.state in ("failed", "cancelled"):
            job = request_retrain(tx, name)
        return DeclaredModel(name=name, spec=spec, job=job)
    elif model.version is None:
        models.update_model(tx, name, spec=spec.model_dump_json())
    else:
        models.update_model(tx, name, pending=None if is_same_spec(spec, model.served_spec) else spec.model_dump_json())
    record_dependencies(tx, name)
    audit.record_action(tx, "declare", name, spec=spec.model_dump(mode="json"))
    return DeclaredModel(name=name, spec=spec, job=request_retrain(tx, name, fit))


def update_metadata(tx: WriteTransaction, model: ModelRecord, spec: ModelSpec) -> ModelRecord:
    """Give `model` the metadata of `spec` at once. It belongs to the model rather than to a version."""
    if (declared := model.declared_spec).with_metadata_of(spec) == declared:
        return model
    pending = model.pending_spec and model.pending_spec.with_metadata_of(spec).model_dump_json()
    models.update_model(
        tx, model.name, spec=model.served_spec.with_metadata_of(spec).model_dump_json(), pending=pending
    )
    audit.record_action(tx, "describe", model.name, **spec.model_dump(mode="json", include=set(METADATA_FIELDS)))
    return models.get_model(tx.db, model.name)


def declare_universe(tx: WriteTransaction, universe: UniverseRequest) -> list[Job]:
    """Create or retrain one model for each symbol or column of `universe`, and return their jobs."""
    if universe.dataset:
        members = universe.symbols or datasets.get_dataset(tx.db, universe.dataset).columns
        sources = [{"prices": UPLOADED_PREFIX + universe.dataset, "column": column} for column in members]
    else:
        members, sources = universe.symbols, [{"prices": f"yahoo:{symbol}"} for symbol in universe.symbols]
    if (count := len(members)) > (limit := limits.MAX_UNIVERSE_MODELS):
        message = f"A universe has at most {limit} models, not {count}."
        raise RegimesError(message, "too_large", reason="too_many_models", count=count, limit=limit)
    jobs.check_queue_capacity(tx.db, count)
    shared_fields = universe.spec.model_dump(exclude_unset=True) if universe.spec else {}
    jobs_by_model: dict[str, Job] = {}
    for member, source in zip(members, sources, strict=True):
        name = (universe.prefix + re.sub(r"[^a-z0-9_.]+", "-", member.lower()).strip("-_."))[:_MAX_NAME_LENGTH]
        if not name or name in jobs_by_model:
            message = f"`{member}` would share the model name `{name}`. Declare it separately."
            raise RegimesError(message, reason="duplicate_model_name", member=member, model=name)
        spec, model = validate_input(ModelSpec, shared_fields | source), models.find_model(tx.db, name)
        existing = model.declared_spec if model and not model.retired else None
        if existing and (existing.prices, existing.column) != (spec.prices, spec.column):
            message = f"`{name}` is already a model of {existing.prices}. Use a `prefix`."
            raise RegimesError(message, "name_taken", model=name, prices=existing.prices)
        is_unchanged = existing and (universe.spec is None or existing == spec)
        jobs_by_model[name] = request_retrain(tx, name) if is_unchanged else declare_model(tx, name, spec).job
    return list(jobs_by_model.values())


def request_retrain(tx: WriteTransaction, name: str, fit: Fit | None = None) -> Job:
    """Enqueue a retrain of the declared spec: on all data, or on that of `fit`, which it must then reproduce."""
    models.get_model(tx.db, name)
    jobs.check_queue_capacity(tx.db)
    through, fit_key = (fit.trained_through, fit.key) if fit else (None, None)
    job = jobs.enqueue_job(tx, "retrain", name, through=through, fit_key=fit_key)
    if fit and is_from_earlier_algorithm(fit):
        jobs.update_active_job(tx, job.id, fit=fit.model_dump_json())
    audit.record_action(tx, "register" if fit else "retrain", name, job=job.id)
    return job


def request_refresh(tx: WriteTransaction, name: str) -> Job:
    """Enqueue a job that fetches every provider series of the model `name`."""
    models.get_model(tx.db, name)
    audit.record_action(tx, "refresh", name)
    return jobs.ensure_job_queued(tx, "refresh", name)


def request_uncertainty(tx: WriteTransaction, name: str, number: int | None) -> Job:
    """Enqueue a job that computes the credible intervals of version `number`, by default the current one."""
    version = versions.get_version(tx.db, name, number or models.get_model(tx.db, name).version or 1)
    uncertainty.require_sampler(version.recipe)
    jobs.check_queue_capacity(tx.db)
    audit.record_action(tx, "uncertainty", name, version=version.version)
    return jobs.ensure_job_queued(tx, "uncertainty", name, version=version.version)


def retire_model(tx: WriteTransaction, name: str) -> None:
    """Stop serving and refreshing a model. Its versions and published answers are retained."""
    models.get_model(tx.db, name)
    models.update_model(tx, name, retired=True)
    models.set_dependencies(tx, name, [])
    for job in jobs.list_active_jobs(tx.db, name):
        jobs.cancel_job(tx, job)
    audit.record_action(tx, "retire", name)
    events.emit_event(tx, name, "status", status="retired")


def cancel_job(tx: WriteTransaction, job_id: str) -> Job:
    """Cancel a job, idempotently. Raise `job_ended` if it has succeeded or failed."""
    job = jobs.get_job(tx.db, job_id)
    if jobs.cancel_job(tx, job):
        audit.record_action(tx, "cancel", job.model, job=job.id)
        if job.kind == "retrain" and job.promoted:  # A first fit that is already served still needs its refits.
            jobs.ensure_job_queued(tx, "replay", job.model, version=job.version)
    elif job.state != "cancelled":
        raise RegimesError(f"Job {job.id} has already {job.state}.", "job_ended", job=job.id, state=job.state)
    return jobs.get_job(tx.db, job_id)


def record_dependencies(tx: WriteTransaction, name: str) -> None:
    """Record the series that the declared spec and the current version of the model `name` read."""
    model = models.get_model(tx.db, name)
    specs: list[tuple[ModelSpec, str | None]] = [(model.declared_spec, None)]
    if current := versions.find_valid_version(tx.db, name, model.version):
        if current.spec.series and model.declared_spec.matches_resolved_spec(current.spec):
            specs.clear()  # A panel's default transforms are known only once it is resolved.
        specs.append((current.spec, current.calendars.get("prices")))
    models.set_dependencies(tx, name, specs)


def is_same_spec(first: ModelSpec, second: ModelSpec) -> bool:
    """Compare two specs, including the order of a panel's series, which `==` ignores."""
    return first == second and [*(first.series or ())] == [*(second.series or ())]


def _inherit_model_type(spec: ModelSpec, declared: ModelSpec) -> ModelSpec:
    """Default the `kind` of `spec` to the declared one, so that a new default never changes an existing model."""
    defaults = {"kind": declared.kind} if spec.by == declared.by else {}
    return validate_input(ModelSpec, defaults | spec.model_dump(exclude_unset=True))


def _reactivate_model(tx: WriteTransaction, model: ModelRecord, spec: ModelSpec) -> None:
    """Redeclare a retired model. Its old versions are retained, but a rollback cannot reach them."""
    newest = versions.list_version_records(tx.db, model.name, limit=1)
    models.update_model(
        tx,
        model.name,
        spec=spec.model_dump_json(),
        retired=False,
        first_version=newest[0].number + 1 if newest else model.first_version,
        **dict.fromkeys(_SERVING_COLUMNS),
    )
    if model.withheld:
        answer_log.record_withholding(tx, model.name, None)
