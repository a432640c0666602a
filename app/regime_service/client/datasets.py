"""The `Client` methods that write and inspect datasets."""

import re
from datetime import date
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote

from regime_service import schemas
from regime_service.client.base import BaseClient
from regime_service.client.connection import validate_path_segment
from regime_service.client.frames import DatedRows, Frame, encode_csv, format_day, is_frame, send_rows, to_json_rows
from regime_service.spec import DATASET_PATTERN

type File = str | PathLike[str] | bytes


class DatasetClient(BaseClient):
    """Requests under ``/v1/admin/datasets``."""

    def upload(
        self,
        dataset: str,
        data: File | Frame,
        *,
        confirm: bool = False,
        replace: bool = False,
        into: str | None = None,
        dry_run: bool = False,
        if_match: str | None = None,
        create_only: bool = False,
        **read_options: Any,
    ) -> schemas.IngestionResult:
        """Create a dataset, or merge data into it.

        Parameters
        ----------
        dataset : str
            The dataset's name.
        data : path, bytes, pandas.DataFrame or pandas.Series
            A file, its content, or a dated table.
        confirm : bool
            Accept data that drops stored rows, or changes many stored values.
        replace : bool
            Drop every stored row and column that `data` lacks.
        into : str, optional
            The column of a wide dataset that `data`, a single series, updates.
        dry_run : bool
            Return what would change, or raise the error, and store nothing.
        if_match : str, optional
            Fail with `precondition_failed` unless the dataset still has this `etag`. By default, the one that this
            client last read, if it has not written since. ``"*"`` matches any.
        create_only : bool
            Fail with `precondition_failed` if the dataset exists.
        **read_options
            Options of the file reader, such as `decimal`.

        Returns
        -------
        IngestionResult
        """
        path = f"datasets/{validate_path_segment(dataset)}"
        options = {"confirm": confirm, "replace": replace, "into": into, "dry_run": dry_run, **read_options}
        return self._send_data("PUT", path, data, if_match=if_match, create_only=create_only, **options)

    def push(
        self,
        dataset: str,
        rows: File | DatedRows,
        *,
        correction: bool = False,
        confirm: bool = False,
        split: float | None = None,
        into: str | None = None,
        dry_run: bool = False,
        if_match: str | None = None,
        **read_options: Any,
    ) -> schemas.IngestionResult:
        """Add rows to a dataset, and wait for the dependent models to publish their answers.

        Parameters
        ----------
        dataset, into, dry_run, **read_options
            As in `upload`.
        rows : path, bytes, pandas.DataFrame, pandas.Series or iterable of mapping
            The dated values.
        correction : bool
            Allow values that differ from those stored for the same dates.
        confirm : bool
            Accept values or dates that the checks would reject.
        split : float, optional
            Treat a price jump as a split with this many new shares per old share.
        if_match : str, optional
            As in `upload`, but with no default, so that several feeds can push to one dataset.

        Returns
        -------
        IngestionResult
            If only some of several series are rejected, `held_back` names them.
        """
        path = f"datasets/{validate_path_segment(dataset)}/rows"
        if is_frame(rows) and rows.isna().to_numpy().all():
            rows = to_json_rows(rows)  # The file reader would reject a CSV that contains no numbers.
        options = {"correction": correction, "confirm": confirm, "split": split, "into": into, "dry_run": dry_run}
        options |= read_options
        return self._send_data("POST", path, rows, if_match=if_match, uses_last_read=False, **options)

    def settle(
        self,
        dataset: str,
        day: date | str,
        verdict: schemas.Verdict,
        *,
        ratio: float | None = None,
        column: str | None = None,
        dry_run: bool = False,
        if_match: str | None = None,
    ) -> schemas.IngestionResult:
        """Resolve a data anomaly.

        Parameters
        ----------
        dataset : str
            The name of a dataset, or of a provider's series such as ``yahoo:VOD.L``.
        day : date or str
            The date of the anomalous value.
        verdict : {"real", "missing", "split"}
            How to treat the value.
        ratio : float, optional
            For a split, the new shares per old share.
        column : str, optional
            The series, if the dataset has several.
        dry_run, if_match
            As in `upload`.

        Returns
        -------
        IngestionResult
        """
        body = {"date": day, "verdict": verdict, "ratio": ratio, "column": column}
        path = f"{_build_dataset_path(dataset)}/settle"
        return self._send_admin_write(schemas.IngestionResult, "POST", path, body, if_match=if_match, dry_run=dry_run)

    def revisions(self, dataset: str, *, before: int | None = None, limit: int = 100) -> list[schemas.DatasetRevision]:
        """List a dataset's writes and anomaly decisions, newest first.

        Parameters
        ----------
        dataset : str
            As in `settle`.
        before : int, optional
            List only earlier revisions, to get the next page.
        limit : int
            The maximum number of revisions.

        Returns
        -------
        list of DatasetRevision
        """
        if before is None:
            self.dataset(dataset)  # Makes a revert conditional on this list.
        path = f"{_build_dataset_path(dataset)}/revisions"
        return self._send_admin_request(list[schemas.DatasetRevision], "GET", path, before=before, limit=limit)

    def revert(
        self, dataset: str, revision: int, *, dry_run: bool = False, if_match: str | None = None
    ) -> schemas.IngestionResult:
        """Restore the values, columns and decisions of an earlier revision, as a new revision.

        Parameters
        ----------
        dataset : str
            As in `settle`.
        revision : int
            The revision to restore. To undo revision N, pass N - 1.
        dry_run, if_match
            As in `upload`.

        Returns
        -------
        IngestionResult
        """
        path, body = f"{_build_dataset_path(dataset)}/revert", {"revision": revision}
        return self._send_admin_write(schemas.IngestionResult, "POST", path, body, if_match=if_match, dry_run=dry_run)

    def datasets(self) -> list[schemas.DatasetState]:
        """List all datasets.

        Returns
        -------
        list of DatasetState
        """
        states = self._send_admin_request(list[schemas.DatasetState], "GET", "datasets")
        self._etags |= {_build_dataset_path(state.name): state.etag for state in states}
        return states

    def dataset(self, dataset: str) -> schemas.DatasetState:
        """Get a dataset's description.

        Parameters
        ----------
        dataset : str
            As in `settle`.

        Returns
        -------
        DatasetState
        """
        state = self._send_admin_request(schemas.DatasetState, "GET", path := _build_dataset_path(dataset))
        self._etags[path] = state.etag
        return state

    def arrivals(self, dataset: str, day: date | str) -> list[schemas.ValueRevision]:
        """List every value that was received for a date, with the time at which it arrived.

        Parameters
        ----------
        dataset : str
            As in `settle`.
        day : date or str
            The row's date.

        Returns
        -------
        list of ValueRevision
        """
        path = f"{_build_dataset_path(dataset)}/rows/{_format_time_segment(day)}"
        return self._send_admin_request(list[schemas.ValueRevision], "GET", path)

    def _send_data(self, method: str, path: str, data: File | DatedRows, /, **query: Any) -> schemas.IngestionResult:
        body: object
        if is_frame(data):
            # Send a frame as a file, so that an upload and a later push interpret its columns in the same way.
            body, query = encode_csv(data), {"decimal": "point", **query}
        elif isinstance(data, str | PathLike):
            body = Path(data).read_bytes()
        elif isinstance(data, bytes):
            body = data
        else:
            write = partial(self._send_admin_write, schemas.IngestionResult, method, path, **query)
            return send_rows(data, lambda rows: write({"rows": rows}))
        return self._send_admin_write(schemas.IngestionResult, method, path, body, **query)


def _format_time_segment(day: date | str) -> str:
    text = str(format_day(day))
    return quote(text) if re.fullmatch(r"[\d:TZ +-]+", text) else validate_path_segment(text)


def _build_dataset_path(dataset: str) -> str:
    """Return the path of a dataset, or of a provider's series, whose name may need quoting."""
    return f"datasets/{quote(dataset) if re.fullmatch(DATASET_PATTERN, dataset) else validate_path_segment(dataset)}"
