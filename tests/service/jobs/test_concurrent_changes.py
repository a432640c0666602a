"""A retrain computes outside the transaction that commits it, so other writes can occur in between."""

from regime_service.jobs.runner import JobRunner
from tests.service.harness import FAST_SPEC, assert_success, make_price_frame

PRICES = make_price_frame()


def run_before_job_commit(monkeypatch, change):
    """Call `change` once, after the next job has computed its result and before it commits."""
    commit_job = JobRunner._commit_job

    def commit_after_change(*arguments):
        monkeypatch.undo()
        change()
        commit_job(*arguments)

    monkeypatch.setattr(JobRunner, "_commit_job", commit_after_change)


def test_bar_pushed_during_a_retrain_is_in_the_new_versions_answer(service, monkeypatch):
    service.add_model("desk", PRICES[:-1])
    run_before_job_commit(monkeypatch, lambda: assert_success(service.push_rows("desk", PRICES[-1:])))
    service.retrain_model("desk")
    answer = service.get_json("desk/regime", allow_stale=True)
    assert (answer["version"], answer["as_of"]) == (2, "2020-12-31")


def test_candidate_is_compared_with_the_version_that_is_current_at_commit(service, monkeypatch):
    service.add_model("desk", PRICES)
    assert_success(service.upload_dataset("wild", make_price_frame(volatilities=(0.02, 0.06))))
    service.declare_model("desk", prices="dataset:wild", **FAST_SPEC)
    run_before_job_commit(monkeypatch, lambda: assert_success(service.promote_version("desk", 2)))
    assert service.declare_model("desk", **FAST_SPEC)["held"]
    assert service.get_json("desk/versions/3")["compared_with"] == 2
