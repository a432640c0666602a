"""The base class of results that can be printed, plotted and exported as HTML."""

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel
lazy import pandas as pd

lazy from regimes.reporting.report import Report


class Reportable(BaseModel):
    """A result that prints as tables in a terminal or notebook. Subclasses implement `build_report` and `plot`."""

    def build_report(self) -> Report:
        """Return the result's text and tables, independent of the output format."""
        raise NotImplementedError

    def plot(self) -> Any:
        """Return a Plotly figure of the result."""
        raise NotImplementedError

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of the report by name, with unformatted values."""
        return {table.name: table.to_frame() for table in self.build_report().tables}

    def to_html(self, path: str | PathLike[str] | None = None, *, subject: str = "") -> str | None:
        """Render a self-contained HTML report, which needs no network access.

        Parameters
        ----------
        path : str or path-like, optional
            The file to write.
        subject : str
            Text to append to the report's title, such as the name of the market.

        Returns
        -------
        str or None
            The document, or None if it was written to `path`.
        """
        document = self.build_report().to_html_document([self.plot()], subject)
        if path is None:
            return document
        Path(path).write_text(document, encoding="utf-8")
        return None

    def __str__(self) -> str:
        return self.build_report().to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.build_report().to_html_fragment()
