"""`regimes webhooks`."""

import io
import json
import re
import threading

from regime_service.store import events
from regime_service.webhooks.delivery import deliver_pending_events
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY
from tests.service.webhook_receiver import URL_TOKEN, run_webhook_receiver


def test_webhook_is_set_tested_listed_and_deleted(regimes, tmp_path, monkeypatch):
    with LiveService(tmp_path) as service, run_webhook_receiver([200, 503, 503]) as receiver:
        monkeypatch.setenv("REGIMES_URL", service.url)
        monkeypatch.setenv("REGIMES_KEY", ADMIN_KEY)
        monkeypatch.setattr("sys.stdin", io.StringIO(receiver.url + "\n"))
        created = regimes("webhooks", "set", "desk", "-", "--model", "spx", "--event", "signal_change,status")
        assert "signal_change, status of spx" in created.err and URL_TOKEN not in created.err
        assert [regimes("webhooks", "test", "desk").code for _ in range(2)] == [0, 7]
        assert receiver.received[0].is_signed_with(created.out.strip())

        with service.database.write() as tx:
            events.emit_event(tx, "spx", "status", status="stale")
        deliver_pending_events(service.database, "desk", threading.Event())
        assert re.search("desk is FAILING.*503", regimes("webhooks", "list").out)
        assert regimes("webhooks", "deliveries", "desk").out.count("replied 503") == 2
        assert regimes("webhooks", "set", "desk", receiver.url).out == ""
        assert regimes("webhooks", "delete", "desk").code == 0
        assert json.loads(regimes("webhooks", "list", "--json").out) == []
