import json
import multiprocessing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.condor import adtext, attributes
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
    state = decode((Path(__file__).parent / "state-format-1.json").read_bytes())
    scores = estimate(state.history, NODE, 2)
    assert (len(state.history.results), scores.per_cpu, scores.last_run) == (3, pytest.approx(90), 1_001_800)


@given(st.integers(0, len(DATA) - 2))
def test_a_file_cut_anywhere_is_damaged(length):
    with pytest.raises(Damaged):
        decode(DATA[:length])


@given(st.data(), JSON)
def test_no_edit_yields_a_number_that_cannot_be_published(data, value):
    document = place = json.loads(DATA)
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
