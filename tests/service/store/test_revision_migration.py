"""The revisions and decisions of formats 0001 to 0004 remain usable."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from regime_service.store import datasets
from regimes.data.days import to_day_number
from tests.service.harness import ServiceHarness, assert_success, get_note_codes
from tests.service.store.homes.make import HOMES_DIRECTORY, NOW, STORED_PRICES

PATH = "/v1/admin/datasets/prices"


def create_home(directory, storage_format):
    db = sqlite3.connect(directory / "regimes.db")
    db.executescript((HOMES_DIRECTORY / f"{storage_format}.sql").read_text(encoding="utf-8"))
    return closing(db)


@pytest.mark.parametrize("storage_format", ["0001", "0004"])
def test_revisions_from_before_the_migration_are_listed_and_can_be_restored(tmp_path, storage_format):
    with create_home(tmp_path, storage_format), ServiceHarness(tmp_path) as service:
        service.set_time(NOW)
        entries = assert_success(service.admin.get(f"{PATH}/revisions"))
        assert [(entry["kind"], entry["added"]) for entry in entries] == [
            ("correct", 0),
            ("push", 1),
            ("push", 1),
            ("upload", 500),
        ]
        for revision, expected in ((1, STORED_PRICES[:-2]), (4, STORED_PRICES)):
            result = assert_success(service.admin.post(f"{PATH}/revert", json={"revision": revision}))
            assert sorted(result["columns"]) == sorted(expected)
            with service.database.read() as db:
                np.testing.assert_allclose(datasets.load_frame(db, "prices", list(expected)), expected, rtol=1e-12)
            assert service.get_json("jump/regime", allow_stale=True)["as_of"] == f"{expected.index[-1]:%Y-%m-%d}"


def test_value_settled_as_missing_before_the_migration_stays_excluded(tmp_path):
    day, time = STORED_PRICES.index[-10].date(), f"{NOW}:00.000000"
    with create_home(tmp_path, "0004") as db, db:
        detail = json.dumps({"date": str(day), "verdict": "missing", "revision": 5})
        db.execute("INSERT INTO audit VALUES (100, ?, 'ops', 'settle', 'prices', ?)", [time, detail])
        points = np.array([to_day_number(day), np.nan]).tobytes()
        db.execute("INSERT INTO segments VALUES ('prices', 'close', ?, 5, ?, ?)", [str(day), time, points])
        db.execute("UPDATE datasets SET revision = 5 WHERE name = 'prices'")
    with ServiceHarness(tmp_path) as service:
        service.set_time(NOW)
        result = assert_success(service.upload_dataset("prices", STORED_PRICES))
    assert not result["changed"] and "settled_as_missing" in get_note_codes(result)
