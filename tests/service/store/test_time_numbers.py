"""The migration of date columns to time numbers, on both databases."""

from datetime import UTC, date, datetime

import pytest
import sqlalchemy as sa
from alembic import command

from regime_service.store import invalidations
from regime_service.store.database import Database, _build_alembic_config
from regime_service.store.invalidations import Invalidation


@pytest.mark.both_databases
def test_stored_dates_survive_and_share_their_column_with_instants(tmp_path, database_url):
    database = Database(database_url or f"sqlite:///{tmp_path}/regimes.db")
    dates = [date.min, date(1969, 12, 31), date(2024, 2, 29), date.max]
    with database._engine.begin() as db:
        command.upgrade(_build_alembic_config(connection=db), "0004")
        marks = sa.Table("marks", sa.MetaData(), autoload_with=db)
        for serial, day in enumerate(dates):
            fields = Invalidation(since=day, returns_since=day)._asdict()
            db.execute(marks.insert().values(model="spx", serial=serial + 100, **fields))
    database.migrate()
    instant = datetime(2040, 1, 1, tzinfo=UTC)
    with database.write() as tx:
        invalidations.add_invalidations(tx, {("spx", ""): Invalidation(since=instant)})
        stored = invalidations.get_invalidations(tx.db, ["spx"])["spx"]
    database.close()
    assert {change.since for change in stored} == {*dates, instant}
