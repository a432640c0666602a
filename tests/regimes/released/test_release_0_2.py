"""Objects pickled by release 0.2.0 on Python 3.13 load with every value that they had."""

import io
import lzma
import pickle
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.regimes.released.make_pickles import take_snapshot
from tests.renamed_fields import rename_fields

ENTRIES = pickle.loads(lzma.decompress((Path(__file__).parent / "0.2.0.pickle.xz").read_bytes()))


def assert_contains(actual, expected, path, tolerance):
    """Assert that `actual` has every value of `expected`. Later releases may add fields."""
    match expected:
        case dict():
            for key, value in expected.items():
                assert_contains(actual[key], value, f"{path}.{key}", tolerance)
        case list():
            if path.endswith(".state"):  # The anomaly detector's state is a named tuple, so its new fields follow.
                actual = actual[: len(expected)]
            for index, pair in enumerate(zip(actual, expected, strict=True)):
                assert_contains(*pair, f"{path}[{index}]", tolerance)
        case float():
            assert actual == pytest.approx(expected, **tolerance), path
        case _:
            assert actual == expected, path


@pytest.mark.parametrize("name", ENTRIES)
def test_pickle_loads_prints_and_keeps_its_values(name):
    pickled, expected = ENTRIES[name]
    loaded, expected = pickle.loads(pickled), rename_fields(expected)
    # The snapshots of these two fit a model to the stored prices, so they follow today's fitting algorithm.
    tolerance = {"rel": 0.1, "abs": 1e-4} if name in ("market", "basket") else {"rel": 1e-6, "abs": 1e-9}
    assert str(loaded)
    assert_contains(take_snapshot(loaded), expected, name, tolerance)
    assert_contains(take_snapshot(pickle.loads(pickle.dumps(loaded))), expected, name, tolerance)


def test_every_unpickled_record_has_the_fields_that_were_added_since():
    missing_fields = set()

    class FieldChecker(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, BaseModel):
                missing_fields.update(
                    f"{type(value).__name__}.{name}" for name in type(value).model_fields.keys() - vars(value)
                )

    for pickled, _ in ENTRIES.values():
        FieldChecker(io.BytesIO()).dump(pickle.loads(pickled))
    assert not missing_fields
