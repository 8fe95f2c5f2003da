"""`run`'s one round, on made-up machines."""

import pytest

from corebench.daemon import survey
from corebench.history.estimate import estimate
from corebench.machine import activity
from corebench.measure import crew
from corebench.measure.runs import Measurement, Mode
from tests import fakes
from tests.fakes import cores
from tests.simulation import Simulation

SCORES = {Mode.LONE: 100, Mode.CORE: 60, Mode.NODE: 50, Mode.SHARED: 90}


def surveyed(monkeypatch, node, how, busy=0.0):
    def measure(run, *_):
        return Measurement({cpu: fakes.sample(SCORES[run.mode]) for cpu in run.cpus}, fakes.SOFTWARE)

    monkeypatch.setattr(crew, "measure", measure)
    monkeypatch.setattr(activity, "watch", lambda *_: activity.Activity(dict.fromkeys(node.usable, busy)))
    attempts = []
    history = how(survey.Survey(node, attempts.append))
    return estimate(history, node, node.usable_count), [each.run for each in attempts]


@pytest.mark.parametrize(
    ("node", "count"),
    [
        (fakes.node(cores(2)), 3),
        (fakes.node(cores(128, 2)), 130),
        (fakes.node(cores(4, 2), cores(4, first=8)), 10),
    ],
)
def test_each_run_is_made_once_and_gives_what_a_daemon_would_publish(monkeypatch, node, count):
    scores, runs = surveyed(monkeypatch, node, lambda each: each.full(True))
    assert len(runs) == len(set(runs)) == survey.count_runs(node, False, True) == count
    daemon = Simulation(node, lambda _: frozenset(), lambda _, run, __: SCORES[run.mode]).rounds(1)
    published = estimate(daemon.history, node, node.usable_count)
    assert (scores.kinds, scores.total, scores.load_measured) == (published.kinds, published.total, True)


def test_a_quick_run_takes_one_core_of_each_kind(monkeypatch):
    node = fakes.node(cores(8, 2), cores(8, first=16))
    scores, runs = surveyed(monkeypatch, node, survey.Survey.quick)
    assert len(runs) == survey.count_runs(node, True, True) == 3
    assert not scores.load_measured


def test_a_full_node_is_shared_once(monkeypatch):
    scores, runs = surveyed(monkeypatch, fakes.node(cores(4)), lambda each: each.full(True), busy=1.0)
    assert ([run.mode for run in runs], scores.provisional) == ([Mode.SHARED], True)
