"""Preloaded by the fork server, so that test processes start with libraries, calendars and kernels in memory."""

import gc
import tempfile
from pathlib import Path

import psycopg  # noqa: F401
import uvicorn  # noqa: F401

import regime_service.jobs.worker  # noqa: F401
from tests.service.harness import ServiceHarness, make_price_frame

with tempfile.TemporaryDirectory() as home, ServiceHarness(Path(home)) as service:
    service.add_model("desk", make_price_frame("2019-01-02"))
gc.freeze()
