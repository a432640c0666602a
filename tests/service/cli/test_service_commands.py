"""Commands that call a running service."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from regime_service.cli.errors import ExitCode
from tests.service.harness import make_price_frame, make_spread_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY, find_free_port

PRICES = make_price_frame("2019-01-02", "2020-12-31")
FAST_OPTIONS = ("--states", 2, "--starts", 4)


@pytest.fixture(scope="module")
def live_service(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("home")) as service:
        yield service


@pytest.fixture(autouse=True)
def configured_service(live_service, monkeypatch, tmp_path):
    live_service.set_time("2020-12-15 22:00")
    monkeypatch.setenv("REGIMES_URL", live_service.url)
    monkeypatch.setenv("REGIMES_KEY", ADMIN_KEY)
    monkeypatch.chdir(tmp_path)
    PRICES[:"2020-12-15"].to_csv("prices.csv")
    return live_service


def test_model_is_added_updated_retrained_and_rolled_back(regimes, configured_service):
    with configured_service.run_background_worker():
        assert "dax serves version 1" in regimes("add", "dax", "--file", "prices.csv", *FAST_OPTIONS).out
        assert json.loads(regimes("status", "dax", "--json").out) == configured_service.get_json("dax")

        configured_service.set_time("2020-12-17 22:00")
        stale = regimes("status", "dax")
        assert stale.code == regimes("status").code == ExitCode.STALE
        assert "STALE" in stale.out and not re.search("calm|stress", stale.out)
        PRICES["2020-12-16":"2020-12-17"].to_csv("new.csv")
        assert "2 added" in regimes("push", "dax", "new.csv").out
        assert "no changes" in regimes("push", "dax", "new.csv").out
        assert regimes("status", "dax").code == ExitCode.OK

        (PRICES["2020-12-16":"2020-12-16"] * 1.01).to_csv("fixed.csv")
        assert "--correction" in regimes("push", "dax", "fixed.csv").err
        assert "1 corrected" in regimes("push", "dax", "fixed.csv", "--correction").out
        assert re.fullmatch(r"Error: .*`cac`\. `regimes status` lists the models\.\n", regimes("versions", "cac").err)
        assert json.loads(regimes("retrain", "dax", "--json").out)["version"] == 2
    assert re.search(r"2 +current.*\n +1 +served before", regimes("versions", "dax").out)
    assert regimes("rollback", "dax", "--expected-version", 1).code == ExitCode.ERROR
    assert "version 1" in regimes("rollback", "dax").out
    assert all("dax" in regimes(command).out for command in ("jobs", "audit", "datasets"))
    assert regimes("retire", "dax").code == ExitCode.OK and configured_service.get_response("dax").status_code == 404


def test_add_requires_replace_and_holds_a_shifted_model(regimes, configured_service):
    make_price_frame("2019-01-02", "2020-12-15", volatilities=(0.02, 0.06)).to_csv("volatile.csv")
    with configured_service.run_background_worker():
        regimes("add", "cac", "--file", "prices.csv", *FAST_OPTIONS)
        regimes("upload", "volatile", "volatile.csv")
        before = regimes("datasets", "--json").out
        assert "model `cac` already" in regimes("add", "cac", "--file", "volatile.csv").err
        assert "dataset `volatile` already" in regimes("add", "volatile", "--file", "prices.csv").err
        assert regimes("add", "typo", "--file", "prices.csv", "--states", 99).code == ExitCode.ERROR
        PRICES.set_axis(["AA", "BB", "CC"], axis=1)[:300].to_csv("wide.csv")
        assert "--column" in regimes("add", "wide", "--file", "wide.csv").err
        PRICES["2020-12-09":"2020-12-15"].to_csv("week.csv")
        error_output = regimes("add", "volatile", "--file", "week.csv", "--replace").err
        assert "`regimes upload volatile FILE --replace`" in error_output and "again with --replace" not in error_output
        assert regimes("datasets", "--json").out == before
        held = regimes("add", "cac", "--dataset", "volatile", "--replace", *FAST_OPTIONS)
    assert held.code == regimes("status", "cac").code == ExitCode.HELD and "regimes promote cac 2" in held.out
    assert regimes("promote", "cac", 2).code == regimes("status", "cac").code == ExitCode.OK


def test_options_override_a_spec_and_a_job_can_be_awaited_later(regimes, tmp_path, monkeypatch):
    # A separate service, with no worker, so that nothing is ever fetched.
    with LiveService(tmp_path / "home") as configured_service:
        monkeypatch.setenv("REGIMES_URL", configured_service.url)
        make_spread_frame(PRICES.index[:-20]).to_csv("spread.csv")
        regimes("upload", "spread", "spread.csv")
        custom_input = {"source": "dataset:spread", "transform": "change", "lag": 1}
        Path("spec.json").write_text(json.dumps({"states": 5, "grace": 60, "inputs": {"custom": custom_input}}))
        options = "--spec", "spec.json", "--input", "ted=h15:ted", "--states", "auto", "--no-wait", "--json"
        job = json.loads(regimes("add", "spx", "--symbol", "^GSPC", *options).out)
        spec = configured_service.get_json("spx")["spec"]
        assert (spec["prices"], spec["states"], spec["grace"]) == ("yahoo:^GSPC", "auto", "PT1M")
        assert {name: input_spec["source"] for name, input_spec in spec["inputs"].items()} == {
            "custom": "dataset:spread",
            "ted": "h15:ted",
        }
        assert regimes("status", "spx").code == regimes("wait", job["id"], "--timeout", 0).code == ExitCode.PENDING


def test_failed_fit_has_exit_code_and_json(regimes, configured_service):
    PRICES[:10].to_csv("short.csv")
    with configured_service.run_background_worker():
        result = regimes("add", "short", "--file", "short.csv", "--json")
    assert result.code == regimes("status", "short").code == ExitCode.FAILED
    assert json.loads(result.out)["error"] in result.err


def test_key_secret_is_printed_alone_and_its_name_is_escaped(regimes):
    name = "[/red][link=x] :bomb: \x9b2J"
    secret = regimes("keys", "create", name).out.strip()
    assert regimes("audit", "--key", secret).code == ExitCode.DENIED
    listed = regimes("keys", "list").out
    assert r"[/red][link=x] :bomb: \x9b2J" in listed and secret not in listed
    assert regimes("jobs").code == ExitCode.OK
    (key,) = json.loads(regimes("keys", "list", "--json").out)
    regimes("keys", "revoke", key["id"])
    assert regimes("status", "--key", secret).code == ExitCode.DENIED


def test_events_are_printed_as_lines_until_interrupted(configured_service):
    configured_service.add_model("streamed", PRICES[:300])
    command = [sys.executable, "-m", "regime_service", "events", "streamed", "--after", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as result:
        types = [json.loads(result.stdout.readline())["type"] for _ in range(2)]
        result.send_signal(signal.SIGINT)
        assert (types, result.communicate()[1]) == (["promotion", "answer"], "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_unwritable_output_gives_a_one_line_error():
    with Path("/dev/full").open("w") as full_device:
        command = [sys.executable, "-m", "regime_service", "datasets"]
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert result.returncode == ExitCode.ERROR and re.fullmatch(r"Error: .*No space.*\n", result.stderr)


@pytest.mark.parametrize(
    ("arguments", "code", "expected_text"),
    [
        (["status", "nobody"], ExitCode.ERROR, "nobody"),
        (["status", ""], ExitCode.ERROR, "not a valid name"),
        (["retire", "../keys"], ExitCode.ERROR, "not a valid name"),
        (["status", "--url", "nonsense"], ExitCode.ERROR, "URL"),
        (["status", "--url", f"http://127.0.0.1:{find_free_port()}"], ExitCode.UNREACHABLE, "regimes serve"),
        (["upload", "x", "missing.csv"], ExitCode.ERROR, "No such file"),
        (["upload", "x", "prices.csv", "--key", "wrong"], ExitCode.DENIED, "REGIMES_KEY"),
        (["keys", "create", "caf\udce9"], ExitCode.ERROR, "udce9"),
        (["add", "x"], ExitCode.USAGE, "--file"),
        (["add", "x", "--file", "prices.csv", "--symbol", "A"], ExitCode.USAGE, "--file"),
        (["add", "x", "--spec", "prices.csv"], ExitCode.ERROR, "not valid JSON"),
        (["add", "x", "--symbol", "a b"], ExitCode.ERROR, "a b"),
        (["add", "x", "--dataset", "x", "--input", "ted"], ExitCode.ERROR, "NAME=SOURCE"),
        (["events", "--after", "-1"], ExitCode.ERROR, "-1"),
    ],
)
def test_invalid_command_gives_message_and_exit_code(regimes, arguments, code, expected_text):
    result = regimes(*arguments)
    assert (result.code, result.out) == (code, "") and expected_text in result.err


def test_field_rejected_by_the_server_is_printed_as_a_flag(regimes):
    result = regimes("jobs", "--limit", 10**6)
    assert result.code == ExitCode.ERROR and "--limit: " in result.err and "`limit`" not in result.err


def test_wrong_key_error_names_the_flag_and_not_the_http_header(regimes):
    error_output = regimes("jobs", "--key", "wrong").err
    assert "--key" in error_output and "Authorization" not in error_output


def test_split_fails_file_commands_until_declared(regimes):
    split = PRICES[:"2020-12-15"].copy()
    split.iloc[-1] /= 4
    split.to_csv("split.csv")
    for command in ("fit", "history"):
        undeclared = regimes(command, "split.csv")
        assert undeclared.code == ExitCode.STALE and "--split 2020-12-15=RATIO" in undeclared.err
    clean, declared, real = (
        json.loads(regimes("fit", *arguments, "--json").out)
        for arguments in (
            ["prices.csv"],
            ["split.csv", "--split", "2020-12-15=4"],
            ["split.csv", "--real", "2020-12-15"],
        )
    )
    assert declared["next_volatility"] == pytest.approx(clean["next_volatility"], rel=1e-4)
    assert real["signal"] == "stress"


def test_rejected_split_is_resolved_and_pending_spec_is_discarded(regimes, configured_service):
    with configured_service.run_background_worker():
        regimes("add", "splits", "--file", "prices.csv", "--states", 2)
    configured_service.set_time("2020-12-16 22:00")
    (PRICES["2020-12-16":"2020-12-16"] / 4).to_csv("bar.csv")
    assert "--split RATIO" in regimes("push", "splits", "bar.csv").err
    assert regimes("status", "splits").code == ExitCode.STALE
    assert (
        regimes("settle", "splits", "2020-12-16", "--split", 4).code == regimes("status", "splits").code == ExitCode.OK
    )

    queued = regimes("add", "splits", "--dataset", "splits", "--states", 3, "--replace", "--no-wait", "--json")
    job = json.loads(queued.out)["id"]
    assert (regimes("cancel", job).code, regimes("wait", job).code) == (ExitCode.OK, ExitCode.FAILED)
    assert "pending" in regimes("status", "splits").out
    assert json.loads(regimes("discard", "splits", "--json").out)["pending"] is None


def test_wrong_file_is_previewed_confirmed_and_reverted(regimes):
    make_price_frame("2019-01-02", "2020-12-15", seed=5).to_csv("other.csv")
    assert regimes("upload", "undone", "prices.csv").code == ExitCode.OK
    assert "--confirm" in regimes("upload", "undone", "other.csv").err
    assert "dry run: 0 added, 494 corrected" in regimes("upload", "undone", "other.csv", "--confirm", "--dry-run").out
    assert "revision 2" in regimes("upload", "undone", "other.csv", "--confirm").out
    assert regimes("revert", "undone", 1, "--if-match", "stale").code == ExitCode.ERROR
    assert "revision 3: 0 added, 494 corrected" in regimes("revert", "undone", 1).out
    assert "revert to 1" in regimes("revisions", "undone").out
    assert "no changes" in regimes("upload", "undone", "prices.csv").out


def test_monitor_and_rank_score_published_forecasts(regimes, configured_service):
    configured_service.set_time("2020-12-14 22:00")
    configured_service.add_model("ftse", PRICES[:"2020-12-14"], auto_retrain=False)
    assert "the record has 0" in regimes("monitor", "ftse").out
    for day in PRICES["2020-12-15":].index:
        configured_service.set_time(f"{day:%Y-%m-%d} 22:00")
        configured_service.push_rows("ftse", PRICES.loc[[day]])
    assert json.loads(regimes("monitor", "ftse", "--json").out) == configured_service.get_json("ftse/monitoring")
    assert re.search(r"all +12 .*Alert: none", regimes("monitor", "ftse").out, re.S)
    assert "the same 12 forecasts" in regimes("rank", "ftse", "ftse@1", "--published").out
