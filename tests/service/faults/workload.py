"""A concurrent workload that records every response, and checks the database against them after injected faults."""

import random
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import numpy as np

from regime_service.store import answer_log, datasets, invalidations, jobs, models, versions
from regime_service.store.database import StoreUnavailableError
from regimes.data import Market
from regimes.filtering import in_sample
from tests.service.harness import FAST_SPEC, assert_success, frame_to_rows, make_price_frame
from tests.service.subprocesses import wait_until

BARS = make_price_frame("1995-01-03", "2024-12-31")
INITIAL_BAR_COUNT = 400
SPEC_WITHOUT_AUTO_RETRAIN = {**FAST_SPEC, "auto_retrain": False}
WRITE_ACTIONS = ("upload", "retrain", "promote", "push")


def make_upload_frame(number):
    """Return bars whose last 30 rows each depend on `number`, so that a partially stored upload is detectable."""
    bars = BARS[:INITIAL_BAR_COUNT].copy()
    bars.iloc[-30:] *= 1 + 1e-5 * number
    return bars.round(6)


class RecordedWorkload:
    """Pushes to, retrains and promotes the model `desk`, and repeatedly uploads the dataset `feed`.

    `acknowledged` and `failed` count requests by action. A refused connection counts as neither.
    """

    def __init__(self, cluster, *replicas, seed=0):
        self.cluster, self.replicas, self.random = cluster, list(replicas), random.Random(seed)
        self.bar_count, self.upload_count, self.retrain_count = INITIAL_BAR_COUNT, 0, 0
        self.job_ids, self.answers, self.summaries, self.unexpected_errors = set(), {}, {}, []
        self.acknowledged, self.failed = Counter(), Counter()
        # The error codes that a write, but never a read, may return during a fault. "killed" allows transport errors.
        self.allowed_errors = set()
        admin = replicas[0].admin
        for name in ("desk", "feed"):
            assert_success(admin.put(f"/v1/admin/datasets/{name}", content=make_upload_frame(0).to_csv()))
            assert_success(
                admin.put(f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}", **SPEC_WITHOUT_AUTO_RETRAIN})
            )
        self.retrain_model()
        cluster.wait_for_jobs()
        for replica in replicas:
            assert_success(replica.admin.get("/v1/admin/jobs"))

    def upload_dataset(self):
        if self._send_request(
            "upload", "PUT", "/v1/admin/datasets/feed", content=make_upload_frame(self.upload_count + 1).to_csv()
        ):
            self.upload_count += 1

    def push_bar(self):
        rows = frame_to_rows(BARS[self.bar_count : self.bar_count + 1])
        if self._send_request("push", "POST", "/v1/admin/datasets/desk/rows", json={"rows": rows, "confirm": True}):
            self.bar_count += 1

    def retrain_model(self):
        """Retrain with a new seed and state count, so that a response that mixes two versions is detectable."""
        self.retrain_count += 1
        spec = {
            "prices": "dataset:desk",
            **SPEC_WITHOUT_AUTO_RETRAIN,
            "states": 2 + self.retrain_count % 2,
            "seed": self.retrain_count,
        }
        if response := self._send_request("retrain", "PUT", "/v1/admin/models/desk", json=spec):
            self.job_ids.add(response["job"]["id"])

    def promote_version(self):
        newest_version = max(version for version, *_ in [(2,), *self.summaries.copy()])
        version = self.random.choice([1, 2, newest_version])
        if answer := self._send_request("promote", "POST", "/v1/admin/models/desk/promote", json={"version": version}):
            assert answer["version"] == version
            self._record_answer(answer)

    def read_model(self):
        if answer := self._send_request("read", "GET", "/v1/models/desk/regime", params={"allow_stale": True}):
            self._record_answer(answer)
        if response := self._send_request("read", "GET", "/v1/models/desk/states"):
            volatilities = (state["annual_volatility"] for state in response["states"])
            self.summaries[response["version"], *volatilities] = True

    @contextmanager
    def run_concurrently(self, *actions):
        """Repeat each of `actions`, and "read", on its own thread for the duration of the context."""
        stop = threading.Event()
        methods = {
            "upload": self.upload_dataset,
            "retrain": self.retrain_model,
            "promote": self.promote_version,
            "push": self.push_bar,
            "read": self.read_model,
        }

        def repeat_action(action):
            while not stop.wait(0.02):
                # On a slow machine, retrains would otherwise be requested faster than they finish.
                if action == "retrain" and self._has_job_backlog():
                    stop.wait(1)
                try:
                    methods[action]()
                except Exception as error:
                    self.unexpected_errors.append(f"{action}: {error!r}")

        threads = [threading.Thread(target=repeat_action, args=(action,)) for action in (*actions, "read")]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def assert_consistent(self):
        self.cluster.wait_for_jobs()
        for replica in self.replicas:
            assert_success(replica.admin.get("/v1/admin/jobs"))
            self._record_answer(
                assert_success(replica.admin.get("/v1/models/desk/regime", params={"allow_stale": True}))
            )
        assert self.unexpected_errors == [], self.unexpected_errors[:3]
        with self.cluster.database.read() as db:
            if self.cluster.database.is_sqlite:
                assert db.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            stored_versions = {
                record.number: versions.get_version(db, "desk", record.number)
                for record in versions.list_version_records(db, "desk")
            }
            self._assert_answers_consistent(db, stored_versions)
        self._assert_jobs_consistent(stored_versions)
        self.assert_data_consistent()

    def assert_data_consistent(self):
        """Assert that every acknowledged write is stored, and that an unacknowledged one is all or nothing."""
        # Answers are updated in a separate transaction after a write. After a kill, the next process does that.
        wait_until(self._has_no_invalidations)
        with self.cluster.database.read() as db:
            desk, feed = (datasets.load_frame(db, name, list(BARS.columns)) for name in ("desk", "feed"))
            assert len(desk) in (self.bar_count, self.bar_count + 1) and _frames_match(desk, BARS[: len(desk)])
            assert any(
                _frames_match(feed, make_upload_frame(number)) for number in (self.upload_count, self.upload_count + 1)
            )
            for name, bars in (("desk", desk), ("feed", feed)):
                model = models.get_model(db, name)
                served = answer_log.find_answer_served_at(db, name, self.cluster.database.clock())
                assert (served.model_dump_json(), served.as_of) == (model.answer, bars.index[-1].date())
                assert _matches_filtered_probabilities(
                    served.probabilities, versions.get_version(db, name, model.version), bars
                )

    def _has_job_backlog(self):
        with suppress(StoreUnavailableError), self.cluster.database.read() as db:
            return jobs.count_active_jobs(db) > 1

    def _has_no_invalidations(self):
        with self.cluster.database.read() as db:
            return not invalidations.list_invalidated_models(db)

    def _assert_answers_consistent(self, db, stored_versions):
        """Assert that every recorded answer is in the answer log, and matches its version's filter on that date."""
        log = {(str(answer.as_of), answer.revision): answer for answer in answer_log.list_answers(db, "desk")}
        for day, revision, version, *probabilities in self.answers:
            assert (log[day, revision].version, log[day, revision].probabilities) == (version, dict(probabilities))
            assert _matches_filtered_probabilities(dict(probabilities), stored_versions[version], BARS[:day])
        for version, *volatilities in self.summaries:
            assert volatilities == [state.annual_volatility for state in stored_versions[version].summaries]

    def _assert_jobs_consistent(self, stored_versions):
        """Assert that no job was lost, and that each retrain created exactly one version."""
        assert [job for job in self.cluster.list_jobs() if job.state != "succeeded"] == []
        retrains = self.cluster.list_jobs(model="desk", kind="retrain")
        assert self.job_ids <= {job.id for job in retrains}
        assert sorted((job.version, job.id) for job in retrains) == sorted(
            (number, version.job) for number, version in stored_versions.items()
        )
        assert sorted(stored_versions) == list(range(1, len(stored_versions) + 1))

    def _record_answer(self, answer):
        self.answers[answer["as_of"], answer["revision"], answer["version"], *answer["probabilities"].items()] = True

    def _send_request(self, action, method, path, **request):
        replica = self.random.choice(self.replicas)
        try:
            response = replica.admin.request(method, path, **request)
        except httpx.TransportError as error:
            self.failed[action] += not isinstance(error, httpx.ConnectError)
            if "killed" not in self.allowed_errors:
                self.unexpected_errors.append(f"{action}: {error!r}")
            return None
        if response.is_success:
            self.acknowledged[action] += 1
            return response.json()
        if action == "read" or response.json()["code"] not in self.allowed_errors:
            self.unexpected_errors.append(f"{action}: {response.text}")
        self.failed[action] += 1
        return None


def _frames_match(stored, sent):
    return stored.shape == sent.shape and np.allclose(stored, sent, rtol=1e-12, atol=0)


def _matches_filtered_probabilities(probabilities, version, bars):
    expected = in_sample(version, Market(bars), "filtered").iloc[-1]
    return list(probabilities) == version.states and all(
        abs(expected[f"p_{state}"] - probability) < 2e-6 for state, probability in probabilities.items()
    )
