"""Helpers that read a file's content in a test."""

from regime_service.sources.files import ReadOptions, read_table
from tests.errors import raises_error


def read_content(content, **options):
    return read_table(content.encode() if isinstance(content, str) else content, ReadOptions(**options))


def read_columns(content, **options):
    """Return the values of each column, with None for a missing value."""
    frame = read_content(content, **options)[0].frame
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def read_dates(content, **options):
    return [day.date().isoformat() for day in read_content(content, **options)[0].frame.index]


def assert_read_error(content, code, reason=None, fields=None, **options):
    """Assert that reading fails with `code`, `reason` (by default the code) and at least `fields`; return the error."""
    with raises_error(reason or code, **(fields or {})) as raised:
        read_content(content, **options)
    assert raised.value.code == code, raised.value
    return raised.value


def list_remedies(error_or_note):
    return [f"{remedy.option}={remedy.value}" for remedy in error_or_note.remedies]
