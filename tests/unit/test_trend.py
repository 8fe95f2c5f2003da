"""The long history, its lasting changes, and the command `trend`."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.machine.node import identity, read_node
from corebench.machine.setup import Setup, differences, new_parts, read_setup
from corebench.machine.sysfs import CPU_DIR, HOST
from corebench.measure.results import Mode
from corebench.measure.score import METHOD
from corebench.state.directory import Store, load, save
from corebench.state.format import State, decode, encode
from corebench.state.history import History
from corebench.state.trend import DAY_S, TIERS, Point, Trend, with_point
from tests import fakes
from tests.commands import corebench, corebench_json
from tests.simulation import FullNode, Worker, busy_spells, white_noise

SETUP = Setup(METHOD, "6.1")


def settled(seed=1, noise=white_noise):
    return FullNode(noise(seed)).wait(120)


def found(node):
    return [(round(100 * change.size), change.reason) for change in node.trend.changes]


def about(percent):
    return pytest.approx(percent, abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_listed_once_with_its_date_size_and_cause(seed):
    node = settled(seed)
    when = node.now + 3600
    assert found(node.update(0.95, microcode="0x2b").wait(24)) == [(about(-5), "microcode 0x2b, was 0x2a")]
    assert [change.time for change in node.wait(200).trend.changes] == [when]


def test_an_update_that_is_taken_back_gives_two_changes():
    node = settled().update(0.9, kernel="6.2").wait(30).update(1 / 0.9, kernel="6.1").wait(30)
    assert found(node) == [(about(-10), "kernel 6.2, was 6.1"), (about(11), "kernel 6.1, was 6.2")]


def test_a_harmless_update_some_hours_before_is_not_blamed():
    node = settled().update(kernel="6.2").wait(4).update(0.8).wait(24)
    assert found(node) == [(about(-20), "nothing known")]


def test_a_dip_of_some_hours_is_no_change():
    assert found(settled().update(0.7).wait(10).update(1 / 0.7).wait(48)) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_shared_hosts_swings_are_no_change(seed):
    assert found(settled(seed, busy_spells).update(kernel="6.2").wait(400)) == []


def test_a_fuller_node_is_no_change_though_its_clock_falls():
    node = FullNode(white_noise(1))
    node.occupancy = 0.6
    node.wait(120).occupancy = 1.0
    assert found(node.update(0.88).wait(200)) == []


def test_a_thread_beside_a_job_is_not_compared_with_a_lone_one():
    assert found(settled().update(1.6).wait(100, Mode.LONE).update(1 / 1.6).wait(48)) == []


def test_switching_smt_off_is_a_change():
    node = FullNode(white_noise(1)).update(smt="on").wait(120).update(1.6, smt="off")
    node.NODE = fakes.node(fakes.cores(2))
    assert found(node.wait(24, Mode.LONE)) == [(pytest.approx(60, abs=2), "SMT off, was on")]


def test_methods_are_never_compared():
    node = settled().update(0.9).wait(30).update(0.5, method="cb99").wait(100)
    assert [change.method for change in node.trend.changes] == [METHOD]
    assert node.trend.latest_change("cb99") is None
    assert {point.setup.method for point in node.trend.points if point.score < 40} == {"cb99"}


@pytest.mark.parametrize("occupancy", [0, 0.6, 1])
def test_the_daemons_own_step_finds_it(occupancy):
    worker = Worker(occupancy, 1, 4, white_noise(1)).wait(72)
    worker.microcode, worker.clock = "0x2b", 0.94
    assert found(worker.wait(24).history) == [(about(-6), "microcode 0x2b, was 0x2a")]
    latest = worker.history.trend.points[-1]
    assert latest.score == pytest.approx(worker.scores.per_cpu, rel=1e-4)
    assert (latest.setup.method, latest.setup.microcode, latest.setup.numpy) == (METHOD, "0x2b", "1.20.1")


def trend_of(points):
    trend = Trend()
    for point in points:
        trend = with_point(trend, point)
    return trend


@pytest.mark.parametrize("governors", [["performance"], ["performance", "powersave"]])
def test_ten_years_are_thinned_and_none_is_lost(governors):
    setups = [SETUP._replace(governor=name) for name in governors]
    hours = range(0, 3650 * 24, 3)
    points = trend_of(
        Point(3600 * hour, 50 + hour % 2, 1, setups[hour % len(setups)]) for hour in hours
    ).points
    assert len(points) <= sum(room for _, room in TIERS)
    assert (points[0].time, sum(point.rounds for point in points)) == (0, len(hours))
    assert points[0].score == pytest.approx(50.5, abs=0.01)
    assert [point.rounds for point in points[-96:]] == [1] * 96


@given(st.lists(st.tuples(st.integers(0, 2**33), st.floats(1, 999), st.text(max_size=3)), max_size=120))
def test_any_clock_and_any_text_are_stored_whole(rounds):
    trend = trend_of(Point(time, score, 1, SETUP._replace(firmware=text)) for time, score, text in rounds)
    assert sum(point.rounds for point in trend.points) == len(rounds)
    assert decode(encode(State("", METHOD, History(trend=trend)))).history.trend == trend


def test_the_setup_is_read_and_its_differences_are_named(tmp_path):
    files = {
        "proc/cpuinfo": "processor\t: 0\nmicrocode\t: 0x1\n",
        "proc/cmdline": "BOOT_IMAGE=/vmlinuz-6.1 token=secret",
        f"{CPU_DIR}/vulnerabilities/mds": "Not affected",
        f"{CPU_DIR}/cpu0/cpufreq/scaling_governor": "performance",
    }
    node = replace(fakes.node(fakes.cores(1, 2)), root=fakes.write(tmp_path, files))
    before = read_setup(node)
    assert (before.microcode, before.governor, before.smt, before.mitigations) == (
        "0x1",
        "performance",
        "on",
        "",
    )
    assert "secret" not in str(before)
    files = {
        "proc/cmdline": "BOOT_IMAGE=/vmlinuz-6.2 token=secret",
        f"{CPU_DIR}/cpu0/microcode/version": "0x2",
        f"{CPU_DIR}/vulnerabilities/retbleed": "Mitigation: IBRS; more",
    }
    fakes.write(tmp_path, files)
    reason = differences(before, read_setup(node))
    assert reason == "microcode 0x2, was 0x1; mitigations of retbleed"
    assert new_parts(reason) == "microcode 0x2; mitigations of retbleed"


def test_the_trend_outlives_a_change_of_cpu_count_but_not_a_clone(tmp_path):
    history = History(trend=settled().trend)
    save(tmp_path, "a|1||Model|8 CPUs", history)
    assert load(tmp_path, "a|1||Model|4 CPUs").history == history
    assert load(tmp_path, "b|2||Model|8 CPUs").history == History()


def test_a_daemon_that_regains_its_directory_keeps_the_years_there(tmp_path):
    old, new = Point(1, 50, 1, SETUP), Point(DAY_S, 60, 1, SETUP)
    save(tmp_path, "host", History(trend=trend_of([old])))
    store = Store(tmp_path, print)
    store.hardware, store.history = "host", History((fakes.result(9, [0], 60),), trend=trend_of([new]))
    store.claim(tmp_path)
    store.refresh("host")
    store.release()
    assert load(tmp_path, "host").history.trend.points == [old, new]


@pytest.fixture
def stored(tmp_path):
    node = FullNode(white_noise(1)).update(firmware="=cmd|'x'!A1").wait(120)
    node.update(0.9, firmware='$\\frac "2"\x1b[2J').wait(30)
    save(tmp_path, identity(read_node(HOST)), History(trend=node.trend))
    return "trend", "--state-dir", tmp_path


def test_the_command_in_each_format(stored, tmp_path):
    document = corebench_json(*stored)
    assert sum(point["rounds"] for point in document["points"]) == 150
    assert document["points"][-1].items() >= {"time": 150 * 3600, "method": METHOD, "kernel": "6.1"}.items()
    [change] = document["changes"]
    assert (change["time"], change["change"]) == (121 * 3600, pytest.approx(-0.1, abs=0.01))
    text = corebench(*stored, "--plot", tmp_path / "trend.svg", env={"TZ": "UTC"}).stdout
    assert "1970-01-06 01:00" in text and "firmware" in text and "-^-" in text
    assert "\x1b" not in text and max(map(len, text.splitlines())) <= 80
    assert "$/frac" in (tmp_path / "trend.svg").read_text()
    rows = list(csv.DictReader(corebench(*stored, "--csv").stdout.splitlines()))
    assert [float(row["score"]) for row in rows] == [point["score"] for point in document["points"]]
    assert (rows[0]["firmware"], rows[0]["date"]) == ("'=cmd|'x'!A1", "1970-01-01T01:00:00Z")
    assert corebench_json("status", *stored[1:], status=1)["CoreBenchChange"] == change["change"]


def test_results_of_release_0_1_appear_under_their_own_method(tmp_path):
    released = json.loads((Path(__file__).parent / "state-format-1.json").read_text())
    (tmp_path / "state.json").write_text(json.dumps({**released, "hardware": identity(read_node(HOST))}))
    points = corebench_json("trend", "--state-dir", tmp_path)["points"]
    assert len(points) == len({result["round"] for result in released["results"]})
    assert {(point["method"], point["python"], point["numpy"]) for point in points} == {
        ("cb2", "3.11", "2.4.6")
    }
    assert "method cb2" in corebench("trend", "--state-dir", tmp_path).stdout


def test_no_history_and_one_that_cannot_be_read(tmp_path):
    assert corebench_json("trend", "--state-dir", tmp_path) == {"points": [], "changes": []}
    assert "no score yet" in corebench("trend", "--state-dir", tmp_path).stdout
    (tmp_path / "state.json").write_text("{")
    assert "is damaged" in corebench("trend", "--state-dir", tmp_path, status=1).stderr
