import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench import Failure
from corebench.condor import knobs
from corebench.condor.config import from_settings, read_config
from corebench.condor.knobs import Knobs, Stock
from corebench.condor.snippets import startd_snippet
from tests.commands import corebench, corebench_json

DEFAULTS = Knobs(Path("/var/lib/condor/corebench"), 900, 3600, Stock.REPAIR, False, None)


def parse(**settings):
    return knobs.parse({f"COREBENCH_{name}": text for name, text in settings.items()}, Path("/var"))


@pytest.mark.parametrize(
    "text", ["3600", "60 * 60", '"3600"', "3600  # hourly", "1h", "60 M", "03600", "3600.0", "3600\r"]
)
def test_an_interval_as_people_type_it(text):
    found, problems = parse(INTERVAL=text)
    assert (found.interval, problems) == (3600, [])


@pytest.mark.parametrize(
    "text", ["0", "-900", "1,500", "5K", "soon", "1/0", "900ms", "1 800", "010*6", "9" * 5000, "(", "nan"]
)
def test_a_bad_interval_gets_one_line_and_the_default(text):
    found, [problem] = parse(INTERVAL=text)
    assert found == DEFAULTS
    assert problem.startswith("COREBENCH_INTERVAL = ")
    assert problem.endswith("is not 5 to 604800 seconds; using 900")


def test_words_in_any_case_and_empty_knobs():
    assert parse(STOCK=" 'LEAVE' ")[0].stock is Stock.LEAVE
    assert parse(STOCK="", INTERVAL="", STATE_DIR="") == (DEFAULTS, [])


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({"MAX_AGE": '"Never" # off'}, math.inf),
        ({"MAX_AGE": "5 S"}, 5),
        ({"MAX_AGE": "1h", "INTERVAL": "1d"}, 3600),
        ({"INTERVAL": "1d"}, 86400),
    ],
)
def test_the_greatest_age(settings, seconds):
    found, problems = parse(**settings)
    assert (found.max_age, problems) == (seconds, [])


@pytest.mark.parametrize(
    ("settings", "tripped"),
    [
        ({"START": "true"}, False),
        ({"START": 'TotalLoadAvg < 1.5 * TotalCpus && TARGET.Owner != "bob"'}, False),
        ({"START": "MY.TotalLoadAvg <= DetectedCpus + 2"}, False),
        ({"START": "Calm", "STARTD_ATTRS": "Calm", "calm": "TotalLoadAvg < 300"}, False),
        ({"START": "Calm", "STARTD_ATTRS": "Calm", "calm": "TotalLoadAvg < 3"}, True),
        ({"START": "MY.TotalLoadAvg < 20"}, True),
        ({"START": '(TotalLoadAvg < 300 && TARGET.Wanted) || TARGET.Owner == "admin"'}, False),
        ({"START": "Calm", "STARTD_ATTRS": "Calm", "calm": "Calm && TotalLoadAvg < 300"}, True),
        ({"START": "TotalLoadAvg < SetByACronJob"}, True),
        ({"START": "TotalLoadAvg <"}, True),
        (
            {"START": 'KeyboardIdle > 900 && (LoadAvg - CondorLoadAvg <= 0.3 || State != "Unclaimed")'},
            True,
        ),
        ({"START": "true", "SLOT_TYPE_1_START": "LoadAvg < 0.5"}, True),
        ({"IS_OWNER": "TotalLoadAvg > 1"}, True),
        ({"IS_OWNER": "TotalLoadAvg > 1000"}, False),
    ],
)
def test_only_a_policy_that_our_load_could_trip_forbids_whole_node_runs(settings, tripped):
    settings = {"NUM_CPUS": "256", "DETECTED_CPUS": "256", **settings}
    assert from_settings(settings, lambda name: settings.get(name, "")).load_sensitive is tripped


def test_htcondors_own_desktop_policy_forbids_them(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("NUM_CPUS = 16\nuse POLICY : Desktop\n")
    monkeypatch.setenv("CONDOR_CONFIG", str(tmp_path / "config"))
    assert read_config().load_sensitive


def test_a_misspelt_knob_is_named():
    assert parse(INTERVALL="60") == (
        DEFAULTS,
        ["COREBENCH_INTERVALL is not a knob; did you mean COREBENCH_INTERVAL?"],
    )


@given(st.text(), st.text("0123456789+-*/(). smh"), st.text())
def test_any_text_gives_knobs_in_range(state_dir, interval, stock):
    found, problems = parse(STATE_DIR=state_dir, INTERVAL=interval, STOCK=stock)
    assert found.state_dir.is_absolute()
    assert knobs.MIN_INTERVAL_S <= found.interval <= knobs.MAX_INTERVAL_S
    assert not any("\n" in problem for problem in problems)


@pytest.mark.parametrize("plain", ["", "corebench_state_dir = /x"])
def test_htcondor_reads_the_snippet_and_we_read_the_startds_knobs(tmp_path, plain):
    config = tmp_path / "condor_config"
    mine = f"{plain}\r\nSTARTD.COREBENCH_STATE_DIR = {tmp_path}/$(STARTD_CRON_JOBLIST)\r\n"
    config.write_text(f"STARTD_CRON_JOBLIST = site\n{corebench('config').stdout}{mine}")
    found = corebench_json("status", status=1, env={"CONDOR_CONFIG": str(config)})
    assert found["state_dir"] == f"{tmp_path}/site COREBENCH"


def test_a_broken_configuration_is_named(tmp_path):
    (tmp_path / "condor_config").write_text("A = 1\nthis is wrong\n")
    said = corebench("status", status=1, env={"CONDOR_CONFIG": str(tmp_path / "condor_config")}).stderr
    assert "cannot read condor_config" in said
    assert "Line 2" in said


@pytest.mark.parametrize("path", ["/a\nSTART = false", "/$(LOG)/x", "/a\\"])
def test_a_path_that_would_change_the_configuration_is_refused(path):
    with pytest.raises(Failure, match="cannot hold"):
        startd_snippet(path)
