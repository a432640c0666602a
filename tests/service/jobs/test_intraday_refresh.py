"""Yahoo's intraday bars, from the fake."""

import json

import pandas as pd

from regime_service.jobs.refresh import refresh_datasets
from tests.fakes import run_fake_providers
from tests.service.api.test_intraday import ZONE, format_utc, make_rows, set_clock

ROWS = make_rows("2024-10-07")


def build_chart_body(now):
    """Return the rows that have started by `now`. The running row is 3% from its final close."""
    rows = ROWS[ROWS.index <= now].copy()
    rows.iloc[-1] *= 1.03 if rows.index[-1] + pd.Timedelta("15min") > now else 1
    start, end = (int(pd.Timestamp(f"{now.date()} {time}", tz=ZONE).timestamp()) for time in ("09:30", "16:00"))
    period = {"start": start, "end": end, "timezone": "EST", "gmtoffset": -18000}
    days = rows.index.normalize().unique()
    meta = {
        **{"symbol": "SPY", "currency": "USD", "exchangeName": "PCX", "instrumentType": "ETF"},
        **{"exchangeTimezoneName": ZONE, "regularMarketTime": min(int(now.timestamp()), end)},
        "currentTradingPeriod": {"regular": period},
        "tradingPeriods": [
            [period | {"start": day + 34200, "end": day + 57600}] for day in days.as_unit("s").asi8.tolist()
        ],
        "validRanges": ["1d", "5d", "1mo", "max"],
    }
    quote = rows.assign(open=rows["close"], volume=1000).to_dict("list")
    result = {"meta": meta, "timestamp": rows.index.as_unit("s").asi8.tolist(), "indicators": {"quote": [quote]}}
    return json.dumps({"chart": {"result": [result], "error": None}}).encode()


def test_finished_rows_are_fetched_within_yahoos_limits_and_only_in_sessions(service, tmp_path, monkeypatch):
    queries = []

    def handle_request(path, query):
        if "/chart/" not in path:
            return 200, b"crumb", {}
        queries.append(query)
        return 200, build_chart_body(pd.Timestamp(service.now).tz_convert(ZONE)), {}

    def refresh_at(local_time):
        set_clock(service, local_time)
        refresh_datasets(service.database, service.providers)
        service.model_cache.sync()
        return service.get_json("spy/regime")["as_of"]

    with run_fake_providers(lambda: service.now) as providers:
        monkeypatch.setattr(providers.yahoo, "handle_request", handle_request)
        service.providers = providers.make_fetcher(tmp_path / "providers")
        set_clock(service, "2024-11-27 15:40")
        job = service.declare_model("spy", prices="yahoo:SPY", bar="15min", kind="gaussian_hmm", states=2)
        assert job["promoted"], job
        first_query = next(query for query in queries if query["interval"] == "15m")
        assert first_query["period2"] - first_query["period1"] <= 60 * 86400
        assert refresh_at("2024-11-27 15:44") == format_utc("2024-11-27 15:30")
        assert refresh_at("2024-11-27 16:01") == format_utc("2024-11-27 16:00")
        request_count = len(queries)
        assert refresh_at("2024-11-29 09:40") == format_utc("2024-11-27 16:00")
        assert len(queries) == request_count
        assert refresh_at("2024-11-29 09:46") == format_utc("2024-11-29 09:45")
        assert "5d" in [query.get("range") for query in queries[request_count:]]
