"""Assertions on the reason and fields of a `RegimesError`."""

from contextlib import contextmanager

import pytest

from regimes.errors import RegimesError


@contextmanager
def raises_error(reason, /, **expected_fields):
    """Like `pytest.raises`, for a `RegimesError` with this `reason` and at least `expected_fields`."""
    with pytest.raises(RegimesError) as raised:
        yield raised
    error = raised.value
    assert error.reason == reason, error
    assert {name: error.fields[name] for name in expected_fields} == expected_fields, error
