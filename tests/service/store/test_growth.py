"""Growth of the database per write."""

import pytest
import sqlalchemy as sa

from regime_service.store import tables
from tests.service.harness import assert_success, make_price_frame

LONG_HISTORY = make_price_frame("2001-01-02", "2020-12-31")


def measure_bytes_added(service, write):
    def measure_stored_bytes():
        with service.database.read() as db:
            rows = [row for table in tables.metadata.tables.values() for row in db.execute(sa.select(table))]
        return sum(len(value if isinstance(value, bytes) else str(value)) for row in rows for value in row)

    before = measure_stored_bytes()
    write()
    return measure_stored_bytes() - before


@pytest.mark.long
def test_storage_per_write_is_independent_of_history_length_and_zero_for_a_repeated_upload(service):
    costs = []
    for name, prices in (("short", LONG_HISTORY[-750:]), ("long", LONG_HISTORY)):
        service.add_model(name, prices[:-2], auto_retrain=False)
        assert_success(service.push_rows(name, prices[-2:-1]))
        writes = (
            lambda: service.retrain_model(name),  # noqa: B023
            lambda: assert_success(service.upload_dataset(name, prices)),  # noqa: B023
            lambda: assert_success(service.upload_dataset(name, prices)),  # noqa: B023
        )
        costs.append([measure_bytes_added(service, write) for write in writes])
    (retrain, bar, _), (long_retrain, long_bar, repeated) = costs
    assert long_retrain < min(1.2 * retrain, 20_000)
    assert long_bar < min(1.2 * bar, 5_000)
    assert repeated <= 1
