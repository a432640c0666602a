"""An in-process service with a controllable clock, synthetic data, and assertions on HTTP responses."""

import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import wraps

import exchange_calendars
import numpy as np
import pandas as pd
from fastapi.testclient import TestClient

from regime_service.api.app import create_app
from regime_service.jobs.runner import JobRunner
from regime_service.settings import Settings
from regime_service.sources.providers.fetcher import ProviderFetcher
from regime_service.store import jobs
from regime_service.store.database import Database, get_last_serial
from tests.service.subprocesses import ADMIN_HEADERS, ADMIN_KEY

FAST_SPEC = {"states": 2}


def make_price_frame(start="2016-01-04", end="2020-12-31", seed=0, volatilities=(0.006, 0.02)):
    """Simulate bars on XNYS sessions, from two regimes with mean durations of 80 and 40 days."""
    dates = pd.DatetimeIndex(exchange_calendars.get_calendar("XNYS", start="1990-01-02").sessions_in_range(start, end))
    switches, noise, range_noise = (np.random.default_rng([seed, stream]) for stream in range(3))
    state, states = 0, []
    for draw in switches.random(len(dates)):
        state = 1 - state if draw < (1 / 80, 1 / 40)[state] else state
        states.append(state)
    scale = np.array(volatilities)[states]
    close = 100 * np.exp(np.cumsum(scale * noise.standard_normal(len(dates))))
    up, down = np.exp(0.5 * scale * np.abs(range_noise.standard_normal((len(dates), 2)).T))
    return pd.DataFrame({"close": close, "high": close * up, "low": close / down}, dates.rename("date")).round(4)


def make_spread_frame(dates, seed=1):
    """Simulate a random walk that starts near 1."""
    steps = 0.03 * np.random.default_rng(seed).standard_normal(len(dates))
    return pd.DataFrame({"spread": (1 + np.cumsum(steps)).round(3)}, index=dates)


def frame_to_rows(frame):
    return [{"date": f"{day:%Y-%m-%d}", **values} for day, values in frame.to_dict("index").items()]


def assert_success(response):
    """Assert a 2xx status, and return the JSON body."""
    assert response.is_success, response.text
    return response.json()


def assert_problem(response, status, code):
    """Assert that `response` is a problem document with this `status` and `code`, and return its `detail`."""
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()["detail"]


def assert_reason(response, status, code, reason=None, /, **expected_fields):
    """Like `assert_problem`, with `reason` (by default `code`) and at least `expected_fields`. Return the problem."""
    assert_problem(response, status, code)
    problem = response.json()
    assert problem["reason"] == (reason or code), problem
    assert {name: problem["fields"][name] for name in expected_fields} == expected_fields, problem
    return problem


def get_note_codes(body, field="notes"):
    """Return the code of each note in `field` of a response `body`."""
    return [note["code"] for note in body["note_details"].get(field, [])]


def get_note(body, code, field="notes"):
    """Return the fields of the first note with `code` in `field` of a response `body`, which must have one."""
    codes = get_note_codes(body, field)
    assert code in codes, body["note_details"]
    return body["note_details"][field][codes.index(code)]["fields"]


def cache_database_setup(build):
    """Cache the database and the time that `build(service, *arguments)` leaves, for later calls on SQLite."""
    snapshots = {}

    @wraps(build)
    def build_or_copy(service, *arguments):
        if not service.database.is_sqlite:
            return build(service, *arguments)
        with service.database.read() as db:
            assert get_last_serial(db) == 0, "a copy would overwrite what the test has stored"
        with closing(sqlite3.connect(service.database.url.database)) as database:
            if arguments in snapshots:
                copy, service.now = snapshots[arguments]
                copy.backup(database)
                service.model_cache.sync()
            else:
                build(service, *arguments)
                database.backup(copy := sqlite3.connect(":memory:"))
                snapshots[arguments] = copy, service.now

    return build_or_copy


class ServiceHarness:
    """The service, with HTTP clients `admin` (with a key) and `reader` (without). Jobs run only in `run_jobs`."""

    def __init__(self, home, database_url=None, providers=None, **settings):
        self.now = datetime(2027, 1, 4, 12, tzinfo=UTC)
        self.settings = Settings(
            home=home, database_url=database_url, **{"admin_key": ADMIN_KEY, "research_processes": False, **settings}
        )
        self.providers = providers or ProviderFetcher(home / "providers")
        self._exit_stack = ExitStack()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.database = Database(self.settings.url, clock=lambda: self.now)
        self._exit_stack.callback(self.database.close)
        self.database.migrate()
        self.app = create_app(self.settings, self.database)
        self.model_cache = self.app.state.context.state_cache
        self.connect()

    def connect(self):
        self.admin = self._exit_stack.enter_context(
            TestClient(self.app, base_url="http://localhost", headers=ADMIN_HEADERS)
        )
        self.reader = TestClient(self.app, base_url="http://localhost")
        self.reader.portal = self.admin.portal

    def stop(self):
        self._exit_stack.close()

    def restart(self):
        self.stop()
        self.start()

    def set_time(self, instant):
        """Set the clock to a time in UTC."""
        self.now = pd.Timestamp(instant, tz="UTC").to_pydatetime()

    def run_jobs(self, kinds=("retrain", "replay", "refresh")):
        while True:
            with self.database.read() as db:
                queued = [job for job in reversed(jobs.list_jobs(db, 1000, state="queued")) if job.kind in kinds]
            if not queued:
                return self.model_cache.sync()
            JobRunner(self.database, self.providers).run_job(queued[0].id)

    def finish_job(self, job):
        """Run all queued jobs, and return the final state of `job`."""
        self.run_jobs()
        return assert_success(self.admin.get(f"/v1/admin/jobs/{job['id']}"))

    def upload_dataset(self, name, frame, **params):
        return self.admin.put(f"/v1/admin/datasets/{name}", content=frame.to_csv(), params=params)

    def push_rows(self, name, frame, **flags):
        return self.admin.post(f"/v1/admin/datasets/{name}/rows", json={"rows": frame_to_rows(frame), **flags})

    def declare_model(self, name, **spec):
        """Create a model, by default on the dataset of the same name, and return its finished job."""
        spec = {"prices": f"dataset:{name}", **spec}
        return self.finish_job(assert_success(self.admin.put(f"/v1/admin/models/{name}", json=spec))["job"])

    def add_model(self, name, prices, **spec):
        """Upload `prices` as the dataset `name`, and fit and promote a fast model of that name on it."""
        assert_success(self.upload_dataset(name, prices))
        job = self.declare_model(name, **{**FAST_SPEC, **spec})
        assert job["promoted"], job
        return job

    def retrain_model(self, name):
        return self.finish_job(assert_success(self.admin.post(f"/v1/admin/models/{name}/retrain")))

    def promote_version(self, name, version, **body):
        return self.admin.post(f"/v1/admin/models/{name}/promote", json={"version": version, **body})

    def get_response(self, path, **params):
        return self.reader.get(f"/v1/models/{path}", params=params)

    def get_json(self, path, **params):
        return assert_success(self.get_response(path, **params))
