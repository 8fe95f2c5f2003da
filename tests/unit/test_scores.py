import pytest

from corebench.daemon.planner import View
from corebench.daemon.step import results_of
from corebench.machine.activity import Activity
from corebench.measure.results import Measurement, Mode, Origin, Run, Stamp
from corebench.state.history import History, latest_by_core
from corebench.state.scores import scores_of
from tests import fakes
from tests.fakes import cores, history_of, result

PLAIN, SMT = fakes.node(cores(4)), fakes.node(cores(4, 2))
HYBRID = fakes.node(cores(2, 2), cores(4, first=4))
ALL = (0, 1, 2, 3)


def rounds(scores, first=1, **conditions):
    return [result(first + n, [n % 4], score, **conditions) for n, score in enumerate(scores)]


def peak(*results):
    return scores_of(history_of(PLAIN, *results), PLAIN, 4).peak.score


def test_two_stray_rounds_change_nothing_and_a_third_is_followed():
    assert peak(*rounds([100] * 9 + [30, 30])) == pytest.approx(100)
    assert peak(*rounds([100] * 9 + [30, 30, 30])) == pytest.approx(30)
    assert peak(*rounds([100] * 9 + [30] * 3 + [100] * 3)) == pytest.approx(100)
    assert peak(*rounds([100] * 9 + [97] * 3)) == pytest.approx(97)


def test_one_slow_core_does_not_move_the_peak():
    assert peak(*(result(1, [cpu], 30 if cpu == 2 else 100) for cpu in ALL)) == pytest.approx(100)


def test_a_full_node_does_not_lower_the_peak_but_informs_the_estimate():
    history = history_of(PLAIN, *rounds([100] * 2), *rounds([75] * 20, first=3, occupancy=0.95))
    scores = scores_of(history, PLAIN, 4)
    assert (scores.peak.score, scores.per_cpu, scores.load_measured) == (
        pytest.approx(100),
        pytest.approx(75),
        False,
    )


@pytest.mark.parametrize("later", [[75] * 8 + [60] * 3, [30] * 3, [75 - n for n in range(25)]])
def test_a_change_on_a_full_node_outdates_what_was_measured_when_empty(later):
    boot = [result(1, [0], 100), result(1, ALL, 72, Mode.NODE)]
    scores = scores_of(history_of(PLAIN, *boot, *rounds(later, first=2, occupancy=0.95)), PLAIN, 4)
    assert not scores.load_measured
    assert scores.per_cpu == scores.peak.score == pytest.approx(later[-3], abs=1)


def test_a_steady_full_node_keeps_its_whole_node_result():
    boot = [result(1, [0], 100), result(1, ALL, 72, Mode.NODE)]
    scores = scores_of(
        history_of(PLAIN, *boot, *rounds([75, 77, 73] * 30, first=2, occupancy=0.95)), PLAIN, 4
    )
    assert (scores.load_measured, scores.total) == (True, pytest.approx(288))


@pytest.mark.parametrize(("offered", "per_cpu"), [(2, 100), (4, 100), (6, 460 / 6), (8, 65), (16, 32.5)])
def test_the_score_follows_the_offered_cpus(offered, per_cpu):
    history = history_of(SMT, result(1, [0], 100), result(1, [0, 1], 65, Mode.CORE))
    assert scores_of(history, SMT, offered).per_cpu == pytest.approx(per_cpu)


def test_a_whole_node_result_holds_only_for_the_cpus_it_ran_on():
    history = history_of(SMT, result(1, [0], 100), result(1, range(8), 50, Mode.NODE))
    assert (scores_of(history, SMT, 8).load_measured, scores_of(history, SMT, 8).per_cpu) == (
        True,
        pytest.approx(50),
    )
    assert (scores_of(history, SMT, 4).load_measured, scores_of(history, SMT, 4).per_cpu) == (
        False,
        pytest.approx(100),
    )


def test_a_hybrid_needs_every_kind_and_counts_each():
    history = history_of(HYBRID, result(1, [0], 100), result(1, [0, 1], 60, Mode.CORE))
    assert scores_of(history, HYBRID, 8) is None
    scores = scores_of(history_of(HYBRID, result(1, [4], 50), start=history), HYBRID, 8)
    assert (scores.peak.score, scores.total) == (pytest.approx(100), pytest.approx(440))
    assert [kind.loaded for kind in scores.kinds.values()] == pytest.approx([60, 50])


def test_a_boot_run_replaces_earlier_node_runs_and_gives_way_to_later_ones():
    history = history_of(PLAIN, result(1, [0], 100), result(1, ALL, 80, Mode.NODE))
    history = history_of(PLAIN, result(2, ALL, 95, Mode.NODE, origin=Origin.BOOT), start=history)
    assert scores_of(history, PLAIN, 4).per_cpu == pytest.approx(95)
    history = history_of(PLAIN, result(3, ALL, 85, Mode.NODE), start=history)
    assert scores_of(history, PLAIN, 4).per_cpu == pytest.approx(85)


def test_a_provisional_result_beside_a_busy_sibling_is_a_loaded_thread_and_no_peak():
    measurement = Measurement({0: fakes.sample(60)}, fakes.SOFTWARE)
    busy = dict.fromkeys(range(8), 1.0)
    shared = results_of(
        Run(Mode.SHARED, (0,)), measurement, Stamp(1, 0, Origin.ROUND), View(SMT, Activity(busy), 8)
    )
    history = history_of(SMT, *shared)
    scores = scores_of(history, SMT, 8)
    assert (scores.provisional, scores.per_cpu, scores.peak.score) == (
        True,
        pytest.approx(60),
        pytest.approx(100),
    )
    history = history_of(SMT, result(2, [2], 90), start=history)
    scores = scores_of(history, SMT, 4)
    assert (scores.provisional, scores.per_cpu, scores.peak.score) == pytest.approx((False, 60, 90))
    history = history_of(SMT, result(200, [2], 90), start=history)
    assert (scores_of(history, SMT, 4).per_cpu, len(history.results)) == pytest.approx((90, 2))


def test_the_history_is_bounded_and_keeps_each_cores_latest():
    node, history = fakes.node(cores(64)), History()
    for number in range(1, 600):
        made = (
            result(number, [number % 64], 100, occupancy=number % 10 / 10),
            result(number, range(64), 90, Mode.NODE),
        )
        history = history_of(node, *made, start=history)
    assert len(history.results) == 64 + 3
    assert len(latest_by_core(history, node.topology)) == 64


def test_results_of_cpus_that_went_offline_are_passed_over():
    history = history_of(PLAIN, result(1, [0], 100), result(1, [3], 50), result(1, ALL, 70, Mode.NODE))
    scores = scores_of(history, fakes.node(cores(2)), 2)
    assert (scores.per_cpu, scores.load_measured) == (pytest.approx(100), False)
