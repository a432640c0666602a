"""The Python client, against a live service."""

import pickle
import socket
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from regime_service.client import Client, JobFailedError, JobTimeoutError, ServiceError, StaleError, UnreachableError
from regime_service.spec import ModelSpec
from regimes import Fit, RegimesError
from tests.errors import raises_error
from tests.service.harness import FAST_SPEC, make_price_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY

PRICES = make_price_frame("2018-01-02", "2020-12-31")
FRESH_TIME = "2020-12-15 22:00"


@pytest.fixture(scope="module")
def running_service(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("home")) as live_service:
        live_service.set_time(FRESH_TIME)
        live_service.add_model("desk", PRICES[:"2020-12-15"])
        yield live_service


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("REGIMES_HOME", str(tmp_path))
    for name in ("REGIMES_URL", "REGIMES_KEY", "REGIMES_ADMIN_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def client(running_service):
    running_service.set_time(FRESH_TIME)
    with Client(running_service.url, ADMIN_KEY) as connected:
        yield connected


def test_import_loads_no_heavy_dependency():
    heavy = {"numba", "sklearn", "numpy", "pandas", "fastapi", "sqlalchemy"}
    code = f"import sys, regime_service.client; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_typed_replies_contain_the_complete_json(running_service, client):
    replies = {
        "desk": client.model("desk"),
        "desk/regime": client.regime("desk"),
        "desk/states": client.states("desk"),
        "desk/versions": client.versions("desk"),
        "desk/transitions?steps=5": client.transitions("desk", 5),
        "desk/forecast?horizon=3&paths=2&seed=4": client.forecast("desk", 3, paths=2, seed=4),
        "desk/evaluation?start=2020-06-01": client.evaluation("desk", start=date(2020, 6, 1)),
    }
    for path, reply in replies.items():
        assert reply.model_dump(mode="json") == running_service.reader.get(f"/v1/models/{path}").json(), path
    assert Fit.model_validate(client.export("desk", 1)).states == ["calm", "stress"]


def test_dates_and_instants_are_preserved_across_time_zones(client):
    tokyo = pd.Timestamp("2020-06-02", tz="Asia/Tokyo")
    assert client.regime("desk", as_of=tokyo).as_of == date(2020, 6, 2)
    answer = client.regime("desk", known_at=datetime(2020, 12, 16, 7, tzinfo=timezone(timedelta(hours=9))))
    assert answer.published_at == datetime(2020, 12, 15, 22, tzinfo=UTC)


def test_histories_are_dated_frames_that_flag_future_data(running_service, client):
    rows = client.history("desk", start="2020-03-02", end=date(2020, 3, 31))
    assert list(rows.index) == list(PRICES.loc["2020-03"].index) and rows.index.name == "date"
    assert rows["p_stress"].tolist() == [
        row["p_stress"]
        for row in running_service.get_json("desk/history", start="2020-03-02", end="2020-03-31")["rows"]
    ]
    frames = rows, client.history("desk", "smoothed"), client.viterbi("desk")
    assert [frame.attrs["uses_future_data"] for frame in frames] == [False, True, True]
    empty_history = client.history("desk", start="2030-01-01")
    assert empty_history.empty and isinstance(empty_history.index, pd.DatetimeIndex)
    assert len(client.score("desk", PRICES[-300:].rename(columns=str.title))) > 250


def test_stale_error_carries_last_good_answer(running_service, client):
    fresh = client.regime("desk")
    running_service.set_time("2020-12-18 12:00")
    for read in (client.regime, client.forecast):
        with pytest.raises(StaleError) as raised:
            read("desk")
        assert raised.value.last_good.as_of == date(2020, 12, 15)
    unpickled = pickle.loads(pickle.dumps(raised.value))
    assert vars(unpickled) == vars(raised.value)
    last_good = unpickled.last_good
    assert (last_good.status, last_good.probabilities) == ("stale", fresh.probabilities)
    assert client.regime("desk", allow_stale=True) == last_good


def test_model_lifecycle_from_upload_to_retirement(running_service, client):
    client.upload("lifecycle", PRICES[:"2020-12-09"].reset_index())
    with running_service.run_background_worker():
        first = client.wait(client.declare("lifecycle", ModelSpec(prices="dataset:lifecycle"), **FAST_SPEC))
        without_range = PRICES.loc["2020-12-10":"2020-12-10"].assign(high=np.nan, low=np.nan).tz_localize("Asia/Tokyo")
        assert client.push("lifecycle", without_range).last_date == date(2020, 12, 10)
        assert client.push("lifecycle", [{"date": date(2020, 12, 11), "close": PRICES.close["2020-12-11"]}]).added == 1
        assert client.push("lifecycle", PRICES.close["2020-12-14":"2020-12-15"]).added == 2
        second = client.wait(client.retrain("lifecycle").id)
    assert (first.version, second.version, second.promoted) == (1, 2, True)
    assert client.regime("lifecycle").as_of == date(2020, 12, 15)
    with pytest.raises(ServiceError) as conflict:
        client.rollback("lifecycle", expected_version=0)
    assert (conflict.value.status, conflict.value.code) == (409, "version_conflict")
    assert (client.rollback("lifecycle").version, client.promote("lifecycle", 2).version) == (1, 2)
    client.retire("lifecycle")
    assert "lifecycle" not in [state.name for state in client.models()]


BARS = PRICES[:60].rename(columns=str.title)
SHAPES = {
    "new-york": BARS.tz_localize("America/New_York"),
    "periods": BARS.to_period("D"),
    "adjusted": BARS.assign(**{"Adj Close": BARS.Close / 2}),
    "tickers": pd.concat({"SPY": BARS}, axis=1, names=["Ticker", "Price"]).swaplevel(axis=1),
    "unnamed": (BARS.Close / 50).round(3).rename(None).rename_axis(None),
    "holiday": pd.Series([*np.linspace(1, 1.2, 59), np.nan], BARS.index, name="ted"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_pushing_last_row_equals_uploading_whole_frame(client, shape):
    client.upload(shape, SHAPES[shape].iloc[:-1])
    assert client.push(shape, SHAPES[shape].iloc[-1:]).changed
    assert not client.upload(shape, SHAPES[shape]).changed


def test_declare_universe_creates_a_model_for_each_column(running_service, client):
    client.upload("wide", pd.DataFrame({"AA": PRICES.close, "BB": PRICES.high})[:"2019-03"])
    jobs = client.declare_universe(dataset="wide", prefix="w-", spec=FAST_SPEC)
    running_service.run_jobs()
    assert [client.wait(job).model for job in jobs] == ["w-aa", "w-bb"]


def test_dataset_and_row_arrivals_can_be_read(client):
    assert client.dataset("desk") in client.datasets()
    values = {arrival.column: arrival.value for arrival in client.arrivals("desk", pd.Timestamp("2020-06-02"))}
    assert values["close"] == pytest.approx(PRICES.close["2020-06-02"])


def test_uncertainty_job_can_be_queued_and_cancelled(running_service, client):
    client.wait(
        running_service.declare_model("gaussian", prices="dataset:desk", **{**FAST_SPEC, "kind": "gaussian_hmm"})["id"]
    )
    job = client.measure_uncertainty("gaussian", version=1)
    assert (job.kind, job.version, client.cancel(job).state) == ("uncertainty", 1, "cancelled")


def test_wait_raises_on_timeout_and_on_job_failure(running_service, client):
    client.upload("short", PRICES[:10])
    job, recorded = client.declare("short", prices="dataset:short"), []
    with pytest.raises(JobTimeoutError) as timed_out:
        client.wait(job, timeout=0.05, progress=recorded.append)
    assert timed_out.value.fields == {"job_id": job.id, "state": "queued"}
    assert recorded[0].state == "queued"
    running_service.run_jobs()
    with pytest.raises(JobFailedError, match="10") as raised:
        client.wait(job)
    assert pickle.loads(pickle.dumps(raised.value)).job.state == "failed"


def test_wait_survives_service_restart(running_service, client):
    client.upload("later", PRICES[:300])
    job, polls = (
        client.declare("later", prices="dataset:later", **FAST_SPEC),
        iter([running_service.stop, running_service.start, running_service.run_jobs]),
    )
    assert client.wait(job, progress=lambda _: next(polls)()).version == 1


@pytest.mark.parametrize("name", ["", ".", "..", "../admin/keys", "desk/versions", "desk?version=1", "desk#", "desk\n"])
def test_invalid_name_is_rejected_before_routing(client, name):
    for call in (client.regime, client.retire, client.revoke_key, client.job):
        with raises_error("invalid_name", name=name):
            call(name)


def test_environment_keys_are_used_in_order_of_precedence(running_service, client, monkeypatch):
    monkeypatch.setenv("REGIMES_URL", running_service.url + "/")
    with pytest.raises(ServiceError, match="Set REGIMES_KEY"):
        Client().keys()
    monkeypatch.setenv("REGIMES_ADMIN_KEY", ADMIN_KEY + "\n")
    monkeypatch.setenv("REGIMES_KEY", Client().create_key("trader").key)
    with pytest.raises(ServiceError) as raised:
        Client().keys()
    assert (raised.value.status, raised.value.fields["key_role"]) == (403, "read")


def test_key_file_is_used_only_when_required(running_service, tmp_path):
    running_service.set_time(FRESH_TIME)
    (tmp_path / "admin.key").write_text("of-another-service\n")
    assert Client(running_service.url).regime("desk").version == 1
    with pytest.raises(ServiceError, match=r"admin\.key"):
        Client(running_service.url).keys()
    (tmp_path / "admin.key").write_text(ADMIN_KEY + "\n")
    with LiveService(tmp_path / "closed", open_reads=False) as private_service, Client(private_service.url) as local:
        assert local.models() == local.keys() == []
        assert local.events().last_id == 0


@pytest.fixture
def unrelated_server():
    """A web server that is not the service. It records each request's target and key."""
    recorded = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            recorded.append((self.path, self.headers["Authorization"]))
            self.send_response(502 if "keys" in self.path else 200)
            self.end_headers()
            self.wfile.write(b"<html>")

    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", recorded
        server.shutdown()


def test_key_file_is_not_sent_to_other_hosts_or_proxies(running_service, unrelated_server, tmp_path, monkeypatch):
    proxy, recorded = unrelated_server
    (tmp_path / "admin.key").write_text(ADMIN_KEY)
    for name, value in {"http_proxy": proxy, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    Client(running_service.url).keys()
    with pytest.raises(ServiceError):
        Client("http://regimes.invalid").keys()
    assert recorded == [("http://regimes.invalid/v1/admin/keys", None)]


def test_unrelated_or_absent_server_raises_client_error(unrelated_server):
    client = Client(unrelated_server[0])
    for call in (client.models, client.keys, client.events):
        with pytest.raises(ServiceError) as raised:
            call()
        assert raised.value.code == "unexpected_reply"
    with socket.socket() as reserved:  # bound but not listening
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(UnreachableError, match="regimes serve"):
            Client(f"http://127.0.0.1:{reserved.getsockname()[1]}").models()


@pytest.mark.parametrize(
    "settings",
    [{"url": url} for url in ("localhost:1", "http://", "http://a:secret@localhost", "http://localhost:99999")]
    + [{"key": "secret\nkey"}, {"key": "secreté"}],
)
def test_invalid_setting_is_not_echoed_in_error(settings):
    with pytest.raises(RegimesError) as raised:
        Client(**settings)
    assert "secret" not in str(raised.value)


def test_upload_forwards_read_options(client):
    rows = "".join(f"2020-{month:02}-01,{ticker},{month}\n" for month in (1, 2, 3, 4) for ticker in "AB")
    file = f"Old\ndate,ticker,close\n{rows}New\ndate,ticker,close\n{rows}2020-04-01,B,5\n".encode()
    options = {"table": "new", "ticker": "B", "repeats": "last"}
    assert client.upload("moved", file, **options).last_date == date(2020, 4, 30)
    assert client.upload("unmoved", file, dated="end", **options).last_date == date(2020, 4, 1)


def test_service_error_exposes_reason_and_fields_of_problem(client):
    with raises_error("incomplete_range", missing="low") as raised:
        client.what_if("desk", high=100)
    unpickled = pickle.loads(pickle.dumps(raised.value))
    assert (type(unpickled), unpickled.status, unpickled.code) == (ServiceError, 422, "invalid_input")
    assert (unpickled.reason, unpickled.fields) == (raised.value.reason, raised.value.fields)
