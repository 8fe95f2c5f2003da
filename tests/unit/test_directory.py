import json
import multiprocessing
import os
import select
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench import Failure
from corebench.condor import attributes
from corebench.machine.setup import Setup
from corebench.measure.results import Mode
from corebench.measure.score import METHOD
from corebench.process import forked
from corebench.state import directory, health, requests
from corebench.state.changes import Change, Hour, Reading
from corebench.state.directory import Store, load, save
from corebench.state.failures import Streak
from corebench.state.format import MAX_BYTES, Damaged, State, TooNew, decode, encode
from corebench.state.health import Probe, Seen
from corebench.state.history import History
from corebench.state.requests import Request
from corebench.state.scores import scores_of
from corebench.state.status import Status
from corebench.state.trend import Point, Trend
from tests import fakes
from tests.commands import COMMAND, corebench
from tests.fakes import cores, history_of, result

NODE = fakes.node(cores(2))
HISTORY = history_of(
    NODE, result(1, [0], 101.25), result(1, [0, 1], 90, Mode.NODE), result(2, [1], 99, occupancy=0.5)
)
EVERYTHING = replace(
    history_of(NODE, replace(result(3, [0], 91, Mode.NODE), missing=(1,), memory_mbps=5000), start=HISTORY),
    failures={"1": Streak(3, 5, True, "crashed: why")},
    health=health.Health(
        crashes={1: health.Evidence((0.0,))}, memory=health.Memory("boot", 2, (6000,), (5000,))
    ),
)
SETUPS = Setup(METHOD, "6.1", "0xa"), Setup(METHOD, "6.2")
WITH_TREND = replace(
    EVERYTHING,
    trend=Trend(
        ((Point(9, 90.5, 1, SETUPS[1]),), (Point(1, 99.5, 4, SETUPS[0]),), (), (), ()),
        (Hour(9, SETUPS[1], (Reading("kind0 full idle", 1.5, 90.5, 2),)),),
        (Change(9, -0.09, "kernel 6.2, was 6.1", METHOD),),
    ),
)
DATA = encode(State("host", METHOD, WITH_TREND))
RELEASED = (Path(__file__).parent / "state-format-1.json").read_bytes()  # as release 0.1.0 wrote it
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture
def path(tmp_path):
    save(tmp_path, "host", HISTORY)
    return tmp_path


def opened(path, history=None, complain=print):
    store = Store(path, complain)
    if history:
        store.hardware, store.history = "host", history
    store.claim(path)
    store.refresh("host")
    return store


def elsewhere(function):
    """Locks belong to a process."""
    reader, writer = multiprocessing.Pipe()
    with forked([("other", lambda _: writer.send(function()))]):
        assert reader.poll(30)
        return reader.recv()


def test_what_is_saved_is_loaded(path):
    assert (load(path, "host").history, load(path, "host").problem) == (HISTORY, None)


def test_format_1_opens():
    state = decode(RELEASED)
    assert (state.method, len(state.history.results)) == ("cb2", len(json.loads(RELEASED)["results"]))
    assert scores_of(state.history, NODE, 2).per_cpu == pytest.approx(86.125, abs=0.07)  # as it published


def test_format_2_opens():
    history = decode((Path(__file__).parent / "state-format-2.json").read_bytes()).history
    assert history == replace(HISTORY, health=history.health, earlier={"cb2": decode(RELEASED).history})


def test_format_3_opens():
    history = decode((Path(__file__).parent / "state-format-3.json").read_bytes()).history
    assert history == replace(EVERYTHING, earlier={"cb2": decode(RELEASED).history})


def test_format_4_opens():
    history = decode((Path(__file__).parent / "state-format-4.json").read_bytes()).history
    assert history == WITH_TREND


def upgraded(directory, **health):
    document = json.loads(RELEASED)
    document["health"].update(health)
    (directory / "state.json").write_text(json.dumps(document))
    return load(directory, "host")


def test_another_methods_results_give_no_score_and_stay_whole(tmp_path):
    loaded = upgraded(tmp_path)
    assert (loaded.problem, scores_of(loaded.history, NODE, 2)) == (None, None)
    for number in range(1, 40):
        save(
            tmp_path, "host", history_of(NODE, result(number, [0], 50), start=load(tmp_path, "host").history)
        )
    assert scores_of(load(tmp_path, "host").history, NODE, 2).peak.score == pytest.approx(50)
    kept = json.loads((tmp_path / "state.json").read_bytes())["earlier"]["cb2"]
    released = json.loads(RELEASED)
    assert (kept["changed"], kept["results"]) == (released["changed"], released["results"])
    assert kept["health"].items() >= released["health"].items()
    assert not (tmp_path / "state.json.old").exists()


def test_another_methods_speeds_raise_no_alarm(tmp_path):
    slow = {"ratios": [0.5] * 3, "flagged": True}
    found = upgraded(
        tmp_path, kinds={"kind0": slow}, baselines={"kind0": {"0": [1.0] * 9}}, cores={"1": slow}
    )
    state = found.history.health
    for _ in range(8):
        assert not health.reason(state, NODE.topology)
        seen = Seen(dict.fromkeys((0, 1), Probe(0.5, 0)))
        state = health.review(state, seen, NODE.topology, json.loads(RELEASED)["health"]["software"])


def test_a_new_method_hides_no_wrong_answer_and_forgets_no_acceptance(tmp_path):
    found = upgraded(tmp_path, answers={"1": {"ratios": [0, 0], "flagged": True}}, accepted={"0": 0.8})
    assert health.reason(found.history.health, NODE.topology) == "CPU 1: repeated wrong answers"
    assert found.history.health.accepted == {0: 0.8}


def test_going_back_from_a_later_method_loses_neither(tmp_path):
    later = replace(HISTORY, results=HISTORY.results[:1])
    (tmp_path / "state.json").write_bytes(
        encode(State("host", "cb99", replace(later, earlier={METHOD: HISTORY})))
    )
    assert load(tmp_path, "host").history == replace(HISTORY, earlier={"cb99": later})


def test_a_daemon_that_moves_into_a_directory_keeps_its_earlier_results(tmp_path):
    upgraded(tmp_path)
    opened(tmp_path, HISTORY).release()
    assert load(tmp_path, "host").history == replace(HISTORY, earlier={"cb2": decode(RELEASED).history})


@given(st.integers(0, len(DATA) - 2))
def test_a_file_cut_anywhere_is_damaged(length):
    with pytest.raises(Damaged):
        decode(DATA[:length])


@pytest.mark.parametrize("original", [DATA, RELEASED], ids=["ours", "format 1"])
@given(st.data(), JSON)
def test_no_edit_yields_a_number_that_cannot_be_published(original, data, value):
    document = place = json.loads(original)
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], (dict, list)) and place[key] and data.draw(st.integers(0, 4))):
            break
        place = place[key]
    place[key] = value
    try:
        history = decode(json.dumps(document).encode()).history
    except (Damaged, TooNew):
        return
    ad = attributes.build(NODE, scores_of(history, NODE, 2), Status.OK)
    assert "CoreBenchScore = -" not in attributes.lines(ad.values)


@pytest.mark.parametrize(
    "content", [b"", DATA[:200], b"\xff\0garbage", b"[" * 100_000, b" " * (MAX_BYTES + 1)], ids=range(5)
)
def test_a_damaged_file_loses_nothing_and_is_set_aside(path, content):
    (path / "state.json").write_bytes(content)
    loaded = load(path, "host")
    assert loaded.history == HISTORY
    assert "damaged" in loaded.problem
    opened(path).release()
    assert (path / "state.json.old").read_bytes() == content
    assert load(path, "host").problem is None


def test_a_file_saved_by_an_editor_opens(path):
    text = json.dumps(json.loads((path / "state.json").read_bytes()), indent=2).replace("\n", "\r\n")
    (path / "state.json").write_text(text, "utf-8-sig")
    assert (load(path, "host").history, load(path, "host").problem) == (HISTORY, None)


def test_a_newer_format_is_not_for_us_to_write(path):
    (path / "state.json").write_text('{"format": 99}')
    loaded = load(path, "host")
    assert (loaded.history, loaded.writable) == (History(), False)
    assert "format 99" in loaded.problem


def test_other_hardware_inherits_nothing(path):
    loaded = load(path, "clone")
    assert loaded.history == History()
    assert "the host name was 'host' and is 'clone'" in loaded.problem


def test_one_owner_at_a_time(path):
    store = opened(path)
    assert store.is_owner
    assert elsewhere(lambda: (opened(path).may_measure, opened(path).history)) == (False, HISTORY)
    store.release()
    assert elsewhere(lambda: opened(path).is_owner)


def test_a_deleted_directory_is_made_again_with_the_history_and_its_lock(path):
    store = opened(path)
    shutil.rmtree(path)
    assert not store.keep(HISTORY)
    store.claim(path)
    store.refresh("host")
    assert load(path, "host").history == HISTORY
    assert not elsewhere(lambda: opened(path).may_measure)
    store.release()


def test_a_second_host_measures_for_itself_and_touches_nothing(path, monkeypatch):
    def second():
        monkeypatch.setattr(directory, "host_name", lambda: "other")
        said = []
        store = opened(path, complain=said.append)
        return store.may_measure, store.keep(History()), said[0]

    first = opened(path)
    may_measure, stored, said = elsewhere(second)
    assert (may_measure, stored, load(path, "host").history) == (True, False, HISTORY)
    assert "Give each host its own COREBENCH_STATE_DIR" in said
    first.release()


@pytest.mark.parametrize("name", ["state.json", "daemon.json", "hepscore.json"])
def test_a_pipe_in_a_files_place_hangs_nobody(tmp_path, name):
    os.mkfifo(tmp_path / name)
    said = corebench("hepscore" if "hep" in name else "status", "--state-dir", tmp_path, status=1)
    assert ("not running" if name == "daemon.json" else "Not a plain file") in " ".join(
        (said.stdout + said.stderr).split()
    )


def test_a_request_succeeds_only_if_it_is_taken(tmp_path, monkeypatch):
    path, taken = tmp_path / ("long" * 40), []
    store = opened(path)
    monkeypatch.setattr(requests, "ANSWER_S", 0.1)
    with pytest.raises(Failure, match="did not take"):
        requests.send(path, Request.ACCEPT)
    requests.take(store.listener, taken.append)
    assert not taken, "a request that was reported as lost was carried out"
    with subprocess.Popen([COMMAND, "remeasure", "--state-dir", path], stdout=subprocess.DEVNULL) as command:
        assert select.select([store.listener], [], [], 30)[0]
        monkeypatch.setattr(requests, "SENDER_S", 30)
        requests.take(store.listener, taken.append)
    assert (command.returncode, taken) == (0, [Request.MEASURE])
    store.release()
    with pytest.raises(Failure, match="no daemon is running"):
        requests.send(path, Request.ACCEPT)
