import json
import multiprocessing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.condor import adtext, attributes
from corebench.daemon.journal import Journal
from corebench.daemon.keeper import Keeper
from corebench.history import health
from corebench.history.estimate import estimate
from corebench.history.results import History
from corebench.history.stateformat import MAX_BYTES, Damaged, State, TooNew, decode, encode
from corebench.history.store import Store
from corebench.measure.method import METHOD
from corebench.measure.runs import Mode
from tests import fakes
from tests.fakes import cores, history_of, result

NODE = fakes.node(cores(2))
HISTORY = history_of(
    NODE, result(1, [0], 101.25), result(1, [0, 1], 90, Mode.NODE), result(2, [1], 99, occupancy=0.5)
)
DATA = encode(State("host", METHOD, HISTORY))
RELEASED = (Path(__file__).parent / "state-format-1.json").read_bytes()  # as release 0.1.0 wrote it
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture
def store(tmp_path):
    Store(tmp_path, "host").save(HISTORY)
    return Store(tmp_path, "host")


def test_what_is_saved_is_loaded(store):
    assert (store.load().history, store.load().problem) == (HISTORY, None)


def test_format_1_opens():
    state = decode(RELEASED)
    assert (state.method, len(state.history.results)) == ("cb2", len(json.loads(RELEASED)["results"]))
    assert estimate(state.history, NODE, 2).per_cpu == pytest.approx(86.125, abs=0.07)  # as it published


def test_format_2_opens():
    history = decode((Path(__file__).parent / "state-format-2.json").read_bytes()).history
    assert history == replace(HISTORY, health=history.health, earlier={"cb2": decode(RELEASED).history})


def upgraded(directory, **health):
    document = json.loads(RELEASED)
    document["health"].update(health)
    (directory / "state.json").write_text(json.dumps(document))
    return Store(directory, "host").load()


def test_another_methods_results_give_no_score_and_stay_whole(tmp_path):
    loaded = upgraded(tmp_path)
    assert (loaded.problem, estimate(loaded.history, NODE, 2)) == (None, None)
    for number in range(1, 40):
        store = Store(tmp_path, "host")
        store.save(history_of(NODE, result(number, [0], 50), start=store.load().history))
    assert estimate(store.load().history, NODE, 2).peak.score == pytest.approx(50)
    kept = json.loads((tmp_path / "state.json").read_bytes())["earlier"]["cb2"]
    for entry in kept["results"]:
        entry["samples"] = {cpu: numbers[:5] for cpu, numbers in entry["samples"].items()}
    assert kept == {key: json.loads(RELEASED)[key] for key in ("changed", "results", "health")}
    assert not (tmp_path / "state.json.old").exists()


def test_another_methods_speeds_raise_no_alarm(tmp_path):
    slow = {"ratios": [0.5] * 3, "flagged": True}
    found = upgraded(
        tmp_path, kinds={"kind0": slow}, baselines={"kind0": {"0": [1.0] * 9}}, cores={"1": slow}
    )
    state = found.history.health
    for _ in range(8):
        assert not health.reason(state, NODE.topology)
        results = [
            result(1, [cpu], 50, software=json.loads(RELEASED)["health"]["software"]) for cpu in (0, 1)
        ]
        state = health.review(state, results, set(), NODE.topology)


def test_a_new_method_hides_no_wrong_answer_and_forgets_no_acceptance(tmp_path):
    found = upgraded(tmp_path, answers={"1": {"ratios": [0, 0], "flagged": True}}, accepted={"0": 0.8})
    assert health.reason(found.history.health, NODE.topology) == "CPU 1: repeated wrong answers"
    assert found.history.health.accepted == {0: 0.8}


def test_going_back_from_a_later_method_loses_neither(tmp_path):
    later = replace(HISTORY, results=HISTORY.results[:1])
    (tmp_path / "state.json").write_bytes(
        encode(State("host", "cb99", replace(later, earlier={METHOD: HISTORY})))
    )
    assert Store(tmp_path, "host").load().history == replace(HISTORY, earlier={"cb99": later})


def test_a_daemon_that_moves_into_a_directory_keeps_its_earlier_results(tmp_path):
    upgraded(tmp_path)
    keeper = Keeper(tmp_path, "host", Journal(None), HISTORY)
    keeper.claim()
    keeper.release()
    assert Store(tmp_path, "host").load().history == replace(
        HISTORY, earlier={"cb2": decode(RELEASED).history}
    )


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
    ad = attributes.build(NODE, estimate(history, NODE, 2), attributes.Status.OK)
    assert "CoreBenchScore = -" not in adtext.lines(ad.values)


@pytest.mark.parametrize(
    "content", [b"", DATA[:200], b"\xff\0garbage", b"[" * 100_000, b" " * (MAX_BYTES + 1)], ids=range(5)
)
def test_a_damaged_file_loses_nothing_and_is_set_aside(store, content):
    (store.directory / "state.json").write_bytes(content)
    loaded = store.load()
    assert loaded.history == HISTORY
    assert "damaged" in loaded.problem
    store.save(loaded.history)
    assert (store.directory / "state.json.old").read_bytes() == content
    assert store.load().problem is None


def test_a_file_saved_by_an_editor_opens(store):
    text = json.dumps(json.loads(DATA), indent=2).replace("\n", "\r\n")
    (store.directory / "state.json").write_text(text, "utf-8-sig")
    assert (store.load().history, store.load().problem) == (HISTORY, None)


def test_a_newer_format_is_not_for_us_to_write(store):
    (store.directory / "state.json").write_text('{"format": 99}')
    loaded = store.load()
    assert (loaded.history, loaded.writable) == (History(), False)
    assert "format 99" in loaded.problem


def test_other_hardware_inherits_nothing(store):
    loaded = Store(store.directory, "clone").load()
    assert loaded.history == History()
    assert "not on 'clone'" in loaded.problem


def test_one_owner_at_a_time(store):
    def claimed_elsewhere():
        with multiprocessing.get_context("fork").Pool(1) as other:
            return other.apply(Store(store.directory, "host").claim)

    assert store.claim()
    assert not claimed_elsewhere()
    store.release()
    assert claimed_elsewhere()
