"""Client responses that release 0.2.0 pickled under since-renamed modules and classes."""

import pickle
from datetime import UTC, datetime

import pytest

from regime_service import schemas
from regime_service.pickles import FORMER_NAMES


@pytest.mark.parametrize("module", FORMER_NAMES)
def test_every_former_name_resolves(module):
    for name, current_class in FORMER_NAMES[module]().items():
        assert pickle.loads(f"cregime_service.{module}\n{name}\n.".encode()) is current_class


def test_job_loads_under_its_former_module():
    created_at = datetime(2027, 1, 4, tzinfo=UTC)
    job = schemas.Job(id="1", kind="retrain", model="spx", state="queued", requested_by="ops", created_at=created_at)
    released_pickle = pickle.dumps(job, protocol=2).replace(b"schemas.admin\n", b"schemas.operating\n")
    assert b"schemas.operating" in released_pickle and pickle.loads(released_pickle) == job
