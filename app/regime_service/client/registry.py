"""The `Client` methods that manage models, their versions and their jobs."""

import time
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any

from pydantic import BaseModel

from regime_service import schemas
from regime_service.client.base import BaseClient
from regime_service.client.connection import validate_path_segment
from regime_service.client.errors import JobFailedError, JobTimeoutError, is_transient_error
from regime_service.spec import ModelSettings, ModelSpec
from regimes.errors import RegimesError

_MAX_OUTAGE_SECONDS = 60.0
_INITIAL_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 0.5


class RegistryClient(BaseClient):
    """The lifecycle of models. A method that fits or fetches returns a job immediately: pass it to `wait`."""

    def models(self, *, owner: str | None = None, tags: str | Sequence[str] = ()) -> list[schemas.ModelState]:
        """List the models. Stale ones are included, so check each `status`.

        Parameters
        ----------
        owner : str, optional
            List only the models with this owner.
        tags : str or sequence of str
            List only the models with all of these tags.

        Returns
        -------
        list of ModelState
        """
        query = {"owner": owner, "tag": [tags] if isinstance(tags, str) else list(tags)}
        states = self._connection.send_request(schemas.Models, "GET", "/v1/models", query).models
        self._etags |= {_build_model_path(state.name): state.etag for state in states}
        return states

    def model(self, model: str) -> schemas.ModelState:
        """Get a model's state, even if it is stale.

        Parameters
        ----------
        model : str
            The model's name.

        Returns
        -------
        ModelState
        """
        state = self._connection.send_request(schemas.ModelState, "GET", f"/v1/{_build_model_path(model)}")
        self._etags[_build_model_path(model)] = state.etag
        return state

    def versions(self, model: str) -> schemas.Versions:
        """List a model's versions.

        Parameters
        ----------
        model : str
            The model's name.

        Returns
        -------
        Versions
        """
        versions = self._get_model_resource(schemas.Versions, model, "versions")
        self._etags[_build_model_path(model)] = versions.etag
        return versions

    def export(self, model: str, version: int) -> dict[str, Any]:
        """Get the complete fit of a model version.

        Parameters
        ----------
        model : str
            The model's name.
        version : int
            The version number.

        Returns
        -------
        dict
            JSON data that `regimes.Fit.model_validate` loads.
        """
        return self._get_model_resource(dict[str, Any], model, f"versions/{version:d}")

    def declare(
        self,
        model: str,
        spec: ModelSpec | Mapping[str, Any] | None = None,
        *,
        if_match: str | None = None,
        create_only: bool = False,
        **fields: Any,
    ) -> schemas.Job:
        """Create a model or replace its spec, and queue its fit.

        Parameters
        ----------
        model : str
            The model's name.
        spec : ModelSpec or mapping, optional
            The model's recipe and data sources.
        if_match : str, optional
            Fail with `precondition_failed` unless the model still has this `etag`. By default, the one that this
            client last read, if it has not written since. ``"*"`` matches any.
        create_only : bool
            Fail with `precondition_failed` if the model exists.
        **fields
            Spec fields, which override those in `spec`.

        Returns
        -------
        Job
        """
        body = {**dict(spec or {}), **fields}
        return self._send_admin_write(
            schemas.DeclaredModel, "PUT", _build_model_path(model), body, if_match=if_match, create_only=create_only
        ).job

    def register(
        self, model: str, fit: BaseModel | Mapping[str, Any], *, if_match: str | None = None, **spec: Any
    ) -> schemas.Job:
        """Submit a local fit as a new version. The service must reproduce it from its stored data.

        The version is then promoted or held for approval, like a retrain.

        Parameters
        ----------
        model : str
            The model's name.
        fit : regimes.Fit or mapping
            The fit, or its JSON data.
        if_match : str, optional
            As in `declare`.
        **spec
            Spec fields that a fit does not determine, such as `prices`, `inputs` and `historical`.

        Returns
        -------
        Job
        """
        path, body = f"{_build_model_path(model)}/versions", {"fit": fit, "spec": spec}
        return self._send_admin_write(schemas.DeclaredModel, "POST", path, body, if_match=if_match).job

    def declare_universe(
        self,
        symbols: Sequence[str] = (),
        *,
        dataset: str | None = None,
        prefix: str = "",
        spec: ModelSettings | Mapping[str, Any] | None = None,
    ) -> list[schemas.Job]:
        """Create or retrain a model for each of many series.

        Parameters
        ----------
        symbols : sequence of str
            Yahoo symbols.
        dataset : str, optional
            Instead of `symbols`, a dataset with a column for each series.
        prefix : str
            A prefix for the models' names.
        spec : ModelSettings or mapping, optional
            Spec fields for all the models.

        Returns
        -------
        list of Job
        """
        body = {"symbols": symbols, "dataset": dataset, "prefix": prefix, "spec": spec}
        jobs = self._send_admin_request(list[schemas.Job], "POST", "universe", body)
        self._etags |= dict.fromkeys(_build_model_path(job.model) for job in jobs)
        return jobs

    def retrain(self, model: str, *, if_match: str | None = None) -> schemas.Job:
        """Queue a new fit of a model on its current data.

        Parameters
        ----------
        model : str
            The model's name.
        if_match : str, optional
            As in `declare`.

        Returns
        -------
        Job
        """
        return self._send_admin_write(schemas.Job, "POST", f"{_build_model_path(model)}/retrain", if_match=if_match)

    def refresh(self, model: str) -> schemas.Job:
        """Queue a fetch of a model's series from their providers.

        Parameters
        ----------
        model : str
            The model's name.

        Returns
        -------
        Job
        """
        return self._send_admin_request(schemas.Job, "POST", f"{_build_model_path(model)}/refresh")

    def measure_uncertainty(self, model: str, *, version: int | None = None) -> schemas.Job:
        """Queue the computation of the credible intervals that `uncertainty` returns.

        Parameters
        ----------
        model : str
            The model's name.
        version : int, optional
            The model version. Defaults to the current one.

        Returns
        -------
        Job
        """
        return self._send_admin_request(schemas.Job, "POST", f"{_build_model_path(model)}/uncertainty", version=version)

    def promote(
        self, model: str, version: int, *, expected_version: int | None = None, if_match: str | None = None
    ) -> schemas.Answer:
        """Make a version current.

        Parameters
        ----------
        model : str
            The model's name.
        version : int
            The version to serve.
        expected_version : int, optional
            Fail unless this is the current version.
        if_match : str, optional
            As in `declare`.

        Returns
        -------
        Answer
            The answer of the promoted version.
        """
        body = {"version": version, "expected_version": expected_version}
        return self._send_admin_write(
            schemas.Answer, "POST", f"{_build_model_path(model)}/promote", body, if_match=if_match
        )

    def rollback(
        self, model: str, *, expected_version: int | None = None, if_match: str | None = None
    ) -> schemas.Answer:
        """Restore the most recent earlier version that has been served.

        Parameters
        ----------
        model, expected_version
            As in `promote`.
        if_match : str, optional
            As in `declare`.

        Returns
        -------
        Answer
            The answer of the restored version.
        """
        body = {"expected_version": expected_version}
        return self._send_admin_write(
            schemas.Answer, "POST", f"{_build_model_path(model)}/rollback", body, if_match=if_match
        )

    def discard(self, model: str, version: int | None = None, *, if_match: str | None = None) -> None:
        """Discard the version that is pending approval, and the pending spec.

        Parameters
        ----------
        model : str
            The model's name.
        version : int, optional
            Fail unless this is the version that is pending approval.
        if_match : str, optional
            As in `declare`.
        """
        path = f"{_build_model_path(model)}/discard"
        self._send_admin_write(NoneType, "POST", path, {"version": version}, if_match=if_match)

    def retire(self, model: str, *, if_match: str | None = None) -> None:
        """Stop serving a model. Its versions and published answers are kept.

        Parameters
        ----------
        model : str
            The model's name.
        if_match : str, optional
            As in `declare`.
        """
        self._send_admin_write(NoneType, "DELETE", _build_model_path(model), if_match=if_match)

    def job(self, id: str) -> schemas.Job:
        """Get a job's current state.

        Parameters
        ----------
        id : str
            The job's id.

        Returns
        -------
        Job
        """
        return self._send_admin_request(schemas.Job, "GET", f"jobs/{validate_path_segment(id)}")

    def cancel(self, job: schemas.Job | str) -> schemas.Job:
        """Cancel a job.

        Parameters
        ----------
        job : Job or str
            The job or its id.

        Returns
        -------
        Job
        """
        job_id = job if isinstance(job, str) else job.id
        return self._send_admin_request(schemas.Job, "POST", f"jobs/{validate_path_segment(job_id)}/cancel")

    def jobs(
        self, model: str | None = None, *, state: schemas.JobState | None = None, limit: int = 100
    ) -> list[schemas.Job]:
        """List jobs, newest first.

        Parameters
        ----------
        model, state : str, optional
            List only the jobs of this model, or in this state.
        limit : int
            The maximum number of jobs.

        Returns
        -------
        list of Job
        """
        return self._send_admin_request(list[schemas.Job], "GET", "jobs", model=model, state=state, limit=limit)

    def wait(
        self,
        job: schemas.Job | str,
        *,
        timeout: float | None = None,
        progress: Callable[[schemas.Job], object] | None = None,
    ) -> schemas.Job:
        """Poll a job until it succeeds, tolerating an outage of the service of up to a minute.

        Parameters
        ----------
        job : Job or str
            The job or its id.
        timeout : float, optional
            The maximum time to wait, in seconds.
        progress : callable, optional
            Called with the job on each poll while it is unfinished.

        Returns
        -------
        Job
            The finished job. A successful retrain can still be pending approval, so check `promoted`.

        Raises
        ------
        JobFailedError
            If the job fails or is cancelled.
        JobTimeoutError
            If `timeout` elapses first.
        """
        started_at = last_reply_at = time.monotonic()
        job, poll_seconds = self.job(job) if isinstance(job, str) else job, _INITIAL_POLL_SECONDS
        while job.state in ("queued", "running"):
            if progress:
                progress(job)
            if timeout is not None and time.monotonic() - started_at >= timeout:
                advice = "Check that a worker is running." if job.state == "queued" else "It has not been cancelled."
                message = f"Job {job.id} is still {job.state} after {timeout:g} s. {advice}"
                raise JobTimeoutError(message, "job_unfinished", job)
            time.sleep(poll_seconds)
            poll_seconds = min(1.5 * poll_seconds, _MAX_POLL_SECONDS)
            try:
                job, last_reply_at = self.job(job.id), time.monotonic()
            except RegimesError as error:
                if not is_transient_error(error) or time.monotonic() - last_reply_at > _MAX_OUTAGE_SECONDS:
                    raise
        if job.kind == "retrain":  # The job changed the model's tag, and the caller now knows how.
            self._etags.pop(_build_model_path(job.model), None)
        if job.held:  # Makes a `discard` or `promote` conditional on the version that is held now.
            self.model(job.model)
        if job.state == "failed":
            raise JobFailedError(f"The {job.kind} of `{job.model}` failed. {job.error}", "job_failed", job)
        if job.state == "cancelled":
            raise JobFailedError(f"The {job.kind} of `{job.model}` was cancelled.", "job_failed", job)
        return job


def _build_model_path(model: str) -> str:
    return f"models/{validate_path_segment(model)}"
