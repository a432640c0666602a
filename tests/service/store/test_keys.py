"""The keys and lineages of stored fits must match those that the current code computes."""

import json
import sqlite3
from contextlib import closing

import pytest

from regime_service.store.versions import Version
from regimes.evaluation import Refit
from tests.service.store.homes.make import HOMES_DIRECTORY


@pytest.fixture(scope="module")
def db():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript((HOMES_DIRECTORY / "0001.sql").read_text(encoding="utf-8"))
        yield connection


def test_each_refit_keeps_its_key(db):
    refits = [Refit.model_validate_json(body) for (body,) in db.execute("SELECT body FROM refits")]
    assert len(refits) > 10 and all(refit.fit.key == refit.key for refit in refits)


def test_each_served_version_keeps_its_checkpoint_and_its_replay(db):
    served = db.execute(
        "SELECT body, checkpoint, lineage FROM models JOIN versions ON versions.model = name AND number = version "
        "JOIN replays ON replays.model = name WHERE NOT retired"
    ).fetchall()
    assert len(served) == 4
    for body, checkpoint, lineage in served:
        version = Version.model_validate_json(body)
        assert (version.key, version.spec.lineage) == (json.loads(checkpoint)["fit_key"], lineage)
