"""The server-sent event stream, over real connections."""

import threading
from itertools import islice

import pytest
import sqlalchemy as sa
from httpx_sse import connect_sse

from regime_service.client import Client, ServiceError, UnreachableError
from regime_service.store import events, tables
from tests.service.cluster import Cluster, kill_process, serve_api
from tests.service.harness import FAST_SPEC, assert_problem, assert_success, make_price_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY, wait_until

PAGE_ORIGIN = "https://desk.example"
pytestmark = pytest.mark.timeout(120)


@pytest.fixture(scope="module")
def live_service(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("home"), cors_origins=[PAGE_ORIGIN]) as service:
        yield service


@pytest.fixture(autouse=True)
def synced_cache(live_service):
    """A stream starts at the last event that its process has loaded, which must include the previous test's."""
    live_service.model_cache.sync()


@pytest.fixture
def client(live_service):
    with Client(live_service.url, ADMIN_KEY) as client:
        yield client


def emit_events(service, numbers, model="a", event_type="promotion"):
    with service.database.write() as tx:
        for number in numbers:
            events.emit_event(tx, model, event_type, version=number)


def read_versions(stream, count):
    return [event.version for event in islice(stream, count)]


def test_every_event_type_arrives_typed_and_in_order(live_service, client):
    prices = make_price_frame("2018-01-02", "2020-12-15")
    calm = prices[:"2020-12-11"]
    live_service.set_time("2020-12-11 22:00")
    with client.events("desk") as stream:
        live_service.add_model("desk", calm)
        assert [event.type for event in islice(stream, 3)] == ["promotion", "answer", "status"]

        live_service.set_time("2020-12-15 12:00")
        assert (next(stream).status, live_service.get_json("desk")["status"]) == ("stale", "stale")

        live_service.set_time("2020-12-15 22:00")
        for day, factor in (("2020-12-14", 0.92), ("2020-12-15", 0.85)):
            client.push("desk", [{"date": day, "close": factor * calm.close.iloc[-1]}], confirm=True)
        client.push("desk", [{"date": "2020-12-14", "close": calm.close.iloc[-1]}], correction=True, confirm=True)
        assert_success(
            live_service.upload_dataset("wild", make_price_frame("2018-01-02", "2020-12-15", volatilities=(0.02, 0.06)))
        )
        live_service.declare_model("desk", prices="dataset:wild", **FAST_SPEC)
        client.retire("desk")
        received = [next(stream)]
        while received[-1].status != "retired":
            received.append(next(stream))
    last = {event.type: event for event in received}
    assert (last["regime_change"].previous_signal, last["regime_change"].signal) == ("calm", "stress")
    assert [str(day) for day in last["correction"].days] == ["2020-12-14"]
    assert last["held"].version == 2 and last["held"].reasons
    assert not any(event.model_extra for event in received)
    # The service's clock is in 2020, so by the client's clock this answer is stale.
    assert last["answer"].answer.status == "stale"


def test_client_several_pages_behind_receives_each_event_once(live_service, client):
    with client.events() as stream:
        start = stream.last_id
        emit_events(live_service, range(3 * events.PAGE_SIZE + 7))
        assert read_versions(stream, 3 * events.PAGE_SIZE + 7) == list(range(3 * events.PAGE_SIZE + 7))
    with client.events(after=start + 3) as resumed:
        emit_events(live_service, [-1])
        assert read_versions(resumed, 3 * events.PAGE_SIZE + 5) == [*range(3, 3 * events.PAGE_SIZE + 7), -1]


def test_gap_in_event_ids_skips_no_event(live_service, client):
    emit_events(live_service, range(5))
    live_service.model_cache.sync()
    start = live_service.model_cache.events.last_id - 2
    with live_service.database.write() as tx:
        for number in (5, 6, 7):
            events.emit_event(tx, "a", "promotion", version=number)
        last = tables.events.c.id == events.get_last_event_id(tx.db)
        tx.db.execute(sa.update(tables.events).where(last).values(id=tables.events.c.id + 2 * events.PAGE_SIZE))
    live_service.model_cache.sync()
    with client.events(after=start) as stream:
        assert read_versions(stream, 5) == [3, 4, 5, 6, 7]


def test_reconnecting_while_events_are_written_misses_and_repeats_nothing(live_service, client):
    with client.events() as initial:
        last_id, received = initial.last_id, []
    writer = threading.Thread(target=lambda: [emit_events(live_service, [number]) for number in range(200)])
    writer.start()
    while len(received) < 200:
        with client.events(after=last_id) as stream:
            received += read_versions(stream, 10)
            last_id = stream.last_id
    writer.join()
    assert received == list(range(200))
    wait_until(lambda: live_service.app.state.context.open_stream_count == 0)


def test_filters_survive_a_restart_before_the_first_event(live_service, client):
    with client.events("a", "b", types=["held"]) as stream:
        live_service.stop()
        live_service.start()
        for number, (model, event_type) in enumerate([("a", "held"), ("c", "held"), ("a", "promotion"), ("b", "held")]):
            emit_events(live_service, [number], model, event_type)
        assert read_versions(stream, 2) == [0, 3]


def test_filtered_stream_advances_its_last_event_id(live_service):
    with connect_sse(live_service.reader, "GET", "/v1/events?model=quiet") as source:
        messages = source.iter_sse()
        initial = int(next(messages).id)
        emit_events(live_service, range(3))
        cursor_message = next(messages)
    assert (int(cursor_message.id), cursor_message.data) == (initial + 3, "")


def test_header_overrides_after_and_an_id_beyond_the_log_starts_now(live_service, client):
    emit_events(live_service, range(2))
    live_service.model_cache.sync()
    last = live_service.model_cache.events.last_id
    with connect_sse(
        live_service.reader, "GET", "/v1/events?after=0", headers={"Last-Event-ID": str(last - 1)}
    ) as source:
        assert [int(message.id) for message in islice(source.iter_sse(), 2)] == [last - 1, last]
    with client.events(after=last + 1000) as stream:
        emit_events(live_service, [9])
        assert read_versions(stream, 1) == [9]


@pytest.mark.parametrize("query", ["models=a", "type=promoted", "after=-1", f"after={2**63}", "model=a/b"])
def test_invalid_filter_is_rejected(live_service, query):
    assert_problem(live_service.reader.get(f"/v1/events?{query}"), 422, "invalid_request")


def test_revoking_a_key_ends_its_stream(live_service, client):
    key = client.create_key("listener")
    with Client(live_service.url, key.key).events() as stream:
        emit_events(live_service, [1])
        assert read_versions(stream, 1) == [1]
        client.revoke_key(key.id)
        emit_events(live_service, [2])
        with pytest.raises(ServiceError) as raised:
            next(stream)
    assert raised.value.code == "wrong_key"


def test_long_outage_raises_and_the_stream_can_continue(live_service, client):
    with client.events(patience=0.1) as stream:
        live_service.stop()
        try:
            with pytest.raises(UnreachableError):
                next(stream)
        finally:
            live_service.start()
        emit_events(live_service, [1])
        assert read_versions(stream, 1) == [1]
    assert list(stream) == []


def test_cors_allows_only_listed_origins(live_service):
    preflight_headers = {
        "Access-Control-Request-Method": "GET",
        "Access-Control-Request-Headers": "authorization,last-event-id",
    }
    for origin, allowed in ((PAGE_ORIGIN, PAGE_ORIGIN), ("https://other.example", None)):
        preflight = live_service.reader.options("/v1/events", headers={"Origin": origin, **preflight_headers})
        unauthorized = live_service.reader.get("/v1/admin/keys", headers={"Origin": origin})
        with live_service.reader.stream("GET", "/v1/events", headers={"Origin": origin}) as stream:
            responses = preflight, unauthorized, stream
        assert [response.headers.get("access-control-allow-origin") for response in responses] == [allowed] * 3


def test_stream_resumes_after_the_process_is_killed(tmp_path):
    with Cluster(tmp_path) as cluster:
        replica = cluster.skip_sample_models().start_api().wait_until_ready()
        with Client(replica.url, ADMIN_KEY) as client, client.events() as stream:
            emit_events(cluster, range(3))
            assert read_versions(stream, 1) == [0]
            kill_process(replica.process)
            emit_events(cluster, range(3, 6))
            cluster.start_process(serve_api, port=replica.port)
            assert read_versions(stream, 5) == [1, 2, 3, 4, 5]
