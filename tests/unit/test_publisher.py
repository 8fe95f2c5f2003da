"""What the pool is told, and when."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.condor import attributes
from corebench.condor.knobs import Stock
from corebench.condor.startd import Slots
from corebench.daemon import publisher
from corebench.daemon.publisher import HEPSCORE_TAG, STOCK_TAG, TAG, Call, has_moved
from corebench.hepscore import Accounting
from corebench.state.status import Status
from tests import fakes
from tests.unit.test_attributes import NODE, ad_for

EPOCH = 2_000_000
VALUES = ad_for(97.4).values
IMPORTED = Accounting(2972.0, 11.61, "")
BOTH = {"KFlops", "Mips"}


class Startd:
    """Keeps the latest ad of each tag, as a real one does, and drives the publisher as the loop does."""

    def __init__(self, kflops=7_000_000, imported=None, **config):
        self.stock, self.site, self.facts = {"KFlops": kflops, "Mips": 55_000}, set(), {}
        self.config, self.values, self.imported = fakes.config(**config), VALUES, imported
        self.now, self.offset, self.answers = 0.0, EPOCH, True
        self.ads, self.written, self.calls = {}, [], []
        self.restart_daemon()

    def restart_daemon(self):
        self.published = publisher.Published(self.now)

    def reconfigure(self, **config):
        self.config, self.published = fakes.config(**config), publisher.reconfigured(self.published, self.now)

    def ours(self, tag):
        """The names that the ad of this tag defines, apart from its list of them."""
        return {name for name in self.ads.get(tag, {}) if not name.startswith("CoreBench")}

    def slots(self):
        figures = {**self.stock, **dict.fromkeys(self.ours(STOCK_TAG), 1234)}
        imported = frozenset(self.ours(HEPSCORE_TAG))
        found = Slots(
            2, figures, frozenset(self.ours(STOCK_TAG)), False, True, imported | self.site, imported
        )
        return replace(found, **self.facts)

    def times(self, call):
        return [when for when, made in self.calls if made is call]

    def wait(self, seconds):
        end = self.now + seconds
        for _ in range(10_000):
            given = self.values, self.imported, self.config, self.now, self.now + self.offset
            self.published, ads, call = publisher.plan(self.published, *given)
            for ad in ads:
                *lines, last = ad.decode().splitlines()
                self.ads[last.split()[1]] = dict(line.split(" = ", 1) for line in lines)
                self.written.append((self.now, last.split()[1], ad))
            if call:
                self.calls.append((self.now, call))
            if call is Call.ASK:
                slots = self.slots() if self.answers else None
                self.published = publisher.answered(self.published, slots, self.config, self.now)
            if not call and self.now >= end:
                return self
            self.now = self.now if call else max(self.now, min(self.published.due, end))
        pytest.fail("the publisher never rests")


def test_the_golden_ads():
    text = b"".join(ad for *_, ad in Startd(-1, IMPORTED).wait(1).written).decode()
    assert text == (Path(__file__).parent / "published.txt").read_text()


@pytest.mark.parametrize(
    ("kflops", "facts", "expected"),
    [
        (7e6, {}, set()),
        (-1, {}, {"KFlops"}),
        (-(2**31), {"benchmarking": True}, {"KFlops"}),
        (0, {}, {"KFlops"}),
        (math.nan, {}, {"KFlops"}),
        (3e9, {}, {"KFlops"}),
        (None, {}, {"KFlops"}),
        (None, {"benchmarking": True}, set()),
        (None, {"benchmarked": False}, set()),
    ],
)
def test_repair_touches_only_what_is_broken(kflops, facts, expected):
    for policy, names in ((Stock.REPAIR, expected), (Stock.REPLACE, BOTH), (Stock.LEAVE, set())):
        startd = Startd(kflops, stock=policy)
        startd.facts = facts
        assert startd.wait(80 if facts.get("benchmarking") else 700).ours(STOCK_TAG) == names


def test_a_repair_has_no_gap_across_a_restart_even_without_a_score():
    startd = Startd(-1).wait(5)
    startd.restart_daemon()
    startd.values = attributes.build(NODE, None, Status.WAITING).values
    startd.wait(5).values = VALUES
    assert all(b"KFlops = 7" in ad for _, tag, ad in startd.wait(5).written if tag == STOCK_TAG)


@pytest.mark.parametrize("restart", [False, True])
def test_going_from_replace_to_repair_uncovers_the_valid_figure(restart):
    startd = Startd(-1, stock=Stock.REPLACE).wait(5)
    startd.reconfigure(stock=Stock.REPAIR)
    if restart:
        startd.restart_daemon()
    assert startd.wait(1).ours(STOCK_TAG) == {"KFlops"}


@pytest.mark.parametrize(
    ("site", "attrs", "published"),
    [
        (set(), [], {"HEPSPEC", "ApelSpecs"}),
        ({"HEPSPEC"}, [], {"ApelSpecs"}),
        (set(), ["apelspecs"], {"HEPSPEC"}),
        ({"ApelScaling"}, [], {"HEPSPEC"}),
        (set(), ["apelscaling"], {"HEPSPEC"}),
    ],
)
def test_an_import_never_overrides_the_site_and_is_withdrawn(site, attrs, published):
    startd = Startd(startd_attrs=frozenset(attrs)).wait(100)
    startd.site, startd.imported = site, IMPORTED  # both after the last question
    assert startd.wait(1).ours(HEPSCORE_TAG) == published
    startd.restart_daemon()
    startd.imported = None
    assert startd.wait(1).ads[HEPSCORE_TAG] == {"CoreBenchImported": "undefined"}


def test_a_sites_cron_jobs_get_time_to_speak_first():
    startd = Startd(imported=IMPORTED, cron_jobs=("ours", "theirs"))
    startd.facts = {"configured": EPOCH}
    assert not startd.wait(29).ours(HEPSCORE_TAG)
    assert startd.wait(2).ours(HEPSCORE_TAG) == {"HEPSPEC", "ApelSpecs"}


def test_a_quiet_hour_costs_twelve_heartbeats_six_questions_and_no_update():
    startd = Startd().wait(1)
    startd.written.clear()
    startd.calls.clear()
    startd.wait(3600)
    assert (len(startd.written), len(startd.times(Call.ASK)), startd.times(Call.FORCE)) == (12, 6, [])


def test_a_startd_that_does_not_answer_is_asked_less_and_less_and_still_gets_our_ad():
    startd = Startd(-1, IMPORTED)
    startd.answers = False
    assert startd.wait(3600).ads.keys() == {TAG}
    assert startd.times(Call.ASK)[:4] == [0, 0.5, 1.5, 3.5]
    assert len(startd.times(Call.ASK)) < 20


@pytest.mark.parametrize(
    ("changes", "forced"),
    [
        ({**ad_for(98).values, "CoreBenchLastRun": 5, "CoreBenchSpread": 0.5}, False),
        (ad_for(99).values, True),
        ({"CoreBenchThreads": 3}, True),
        ({"CoreBenchStatus": "failed"}, True),
        ({"CoreBenchScore": None}, True),
    ],
)
def test_what_the_collector_hears_of_at_once(changes, forced):
    startd = Startd().wait(100)
    startd.values = {**VALUES, **changes}
    assert startd.wait(1).times(Call.FORCE)[1:] == [100.3] * forced
    assert startd.written[-1][0] >= 100


def test_a_request_or_a_clock_step_forces_an_update_with_a_new_deadline():
    startd = Startd().wait(100)
    startd.published = publisher.hurried(startd.published)
    startd.wait(100).offset -= 86400
    assert startd.wait(1).times(Call.FORCE)[1:] == [100.3, 200.3]
    assert f"time() > {EPOCH - 86400 + 200 + 1210}," in startd.ads[TAG]["CoreBenchStatus"]


EVENTS = st.lists(
    st.tuples(
        st.sampled_from([*Stock, "restart", "import", "silence"]) | st.floats(10, 200), st.floats(0, 400)
    ),
    max_size=12,
)


@given(EVENTS)
def test_after_any_events_the_startd_has_the_truth_and_was_never_pestered(events):
    startd, policy, lives = Startd(-1).wait(0), Stock.REPAIR, [0.0]
    for event, seconds in events:
        if isinstance(event, Stock):
            startd.reconfigure(stock=(policy := event))
        elif event == "restart":
            startd.restart_daemon()
            lives.append(startd.now)
        elif event == "import":
            startd.imported = None if startd.imported else IMPORTED
        elif event == "silence":
            startd.answers = not startd.answers
        else:
            startd.values = ad_for(event).values
        startd.wait(seconds)
    startd.answers = True
    startd.wait(2 * publisher.RECHECK_S)
    assert startd.ads[TAG]["CoreBenchScore"] == str(startd.values["CoreBenchScore"])
    assert (
        startd.ours(STOCK_TAG) == {Stock.REPAIR: {"KFlops"}, Stock.REPLACE: BOTH, Stock.LEAVE: set()}[policy]
    )
    assert bool(startd.ours(HEPSCORE_TAG)) == bool(startd.imported)
    assert not has_moved(
        startd.published.announced, {**startd.values, **startd.published.stock, **startd.published.hepscore}
    )
    beats, forced = [when for when, tag, _ in startd.written if tag == TAG], startd.times(Call.FORCE)
    assert max(b - a for a, b in zip(beats, beats[1:])) <= publisher.MAX_HEARTBEAT_S + 1e-6
    for a, b in zip(forced, forced[1:]):
        assert b - a >= publisher.UPDATE_GAP_S - 1e-6 or any(a <= start <= b for start in lives)


def test_figures_are_supplied_when_htcondors_own_benchmark_never_ends():
    startd = Startd()
    startd.stock, startd.facts = (
        {"KFlops": 7_000_000, "Mips": None},
        {"benchmarking": True, "benchmarked": False},
    )
    assert not startd.wait(60).ours(STOCK_TAG)
    startd.facts["benchmarking"] = False  # a job has taken the slot
    assert startd.wait(40).ours(STOCK_TAG) == {"Mips"}
