"""Unexpected exceptions are reported by reference, without their messages."""

import re

from tests.service.harness import assert_problem, assert_success, make_price_frame


def test_unexpected_error_omits_its_message_and_gives_a_logged_reference(service, monkeypatch, caplog):
    def raise_key_error(*_, **__):
        raise KeyError("a secret")

    def is_redacted_and_logged(message):
        [reference] = re.findall(r"reference (\w{8})\.$", message)
        return "secret" not in message and "KeyError" not in message and reference in caplog.text

    assert_success(service.upload_dataset("m", make_price_frame("2019-01-02")))
    monkeypatch.setattr("regime_service.jobs.runner.fit", raise_key_error)
    first, second = service.declare_model("m")["error"], service.retrain_model("m")["error"]
    assert first == second and is_redacted_and_logged(first)

    monkeypatch.setattr("regime_service.store.webhooks.list_webhooks", raise_key_error)
    assert is_redacted_and_logged(assert_problem(service.admin.get("/v1/admin/webhooks"), 500, "internal_error"))
