"""The default model of the business cycle, on a fake FRED with an archive of first releases."""

import numpy as np
import pandas as pd
import pytest

from regime_service.jobs.refresh import refresh_datasets
from regime_service.registry import bootstrap
from tests.fakes import run_fake_providers, simulate_spx_data
from tests.service.harness import assert_problem, get_note_codes
from tests.service.macro_data import make_macro_frame

RELEASE_DELAYS = {"PAYEMS": 4, "INDPRO": 11, "W875RX1": 19, "CMRMTSPL": 40, "CE16OV": 4, "UNRATE": 4}  # weekdays


def add_series(fred):
    frame, random = make_macro_frame("2021"), np.random.default_rng(1)
    for name, delay in RELEASE_DELAYS.items():
        values = frame.get(name, frame["PAYEMS"] * np.exp(random.normal(0, 0.002, len(frame))))
        first = pd.DataFrame(
            {"value": values, "released": frame.index + pd.offsets.MonthEnd() + pd.offsets.BDay(delay)}
        )
        first["previous"] = values.shift()
        if name == "INDPRO":
            first.loc["2020-06":, ["value", "previous"]] *= 0.8  # a new base year, in an expansion
        fred.add(name, values, first=first["2016":])
    weeks = pd.date_range("2008-01-05", "2021-12-25", freq="W-SAT", name="date")
    claims = pd.Series(3e5 * np.exp(random.normal(0, 0.02, len(weeks))), weeks)
    fred.add("ICSA", claims, first=pd.DataFrame({"value": claims, "released": weeks + pd.Timedelta(days=5)})["2016":])


@pytest.mark.long
def test_live_cycle_model_follows_the_releases(service, tmp_path, monkeypatch):
    monkeypatch.setattr(bootstrap, "LIVE_SPECS", {})
    bootstrap.add_default_models(service.database, samples=False, live=True)
    service.run_jobs()
    assert_problem(service.get_response("cycle/regime"), 404, "unknown_model")
    service.set_time("2020-09-10 22:00")
    with run_fake_providers(lambda: service.now) as fakes:
        service.providers = fakes.make_fetcher(tmp_path / "providers")
        fakes.add_spx(*simulate_spx_data("2016-01-04", "2020-12-31"))
        add_series(fakes.fred)
        bootstrap.add_default_models(service.database, samples=False, live=True, has_fred_key=True)
        service.run_jobs()
        answer = service.get_json("cycle/regime")
        assert (answer["status"], answer["regime"], answer["inputs"]["production"]["used"]) == (
            "ok",
            "expansion",
            "2020-07-31",
        )
        assert "revised_values" in get_note_codes(answer)
        rows = pd.DataFrame(service.get_json("cycle/history")["rows"]).set_index("date")["p_recession"]
        assert rows["2019-12":"2020-04"].min() > 0.5 > rows["2020-08":].max()

        service.set_time("2020-10-05 22:00")
        assert refresh_datasets(service.database, service.providers) == {}
        service.run_jobs()
        answer = service.get_json("cycle/regime")
        assert (answer["status"], answer["inputs"]["production"]["used"]) == ("ok", "2020-08-31")
    service.set_time("2020-12-20 22:00")
    assert_problem(service.get_response("cycle/regime"), 503, "stale")
