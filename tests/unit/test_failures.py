"""No failure reads "ok": the daemon's own step, on machines where runs go wrong."""

import pytest

from corebench.machine.cgroups import Limits
from corebench.measure.results import Mode, Reason
from corebench.state import failures
from corebench.state.format import State, decode, encode
from tests import fakes
from tests.fakes import cores
from tests.simulation import Simulation

HOUR_S = 3600
BROKEN = [reason for reason in Reason if reason.is_failure]


def node_where(fault, size=8, threads=1):
    """It has had a sound day when `fault(cpu, run)` begins to give reasons."""
    simulation = Simulation(fakes.node(cores(size, threads)), lambda _: ()).until(24 * HOUR_S)
    simulation.score = lambda cpu, run, _: fault(cpu, run) or 100
    return simulation


def after(simulation, hours):
    return simulation.until(simulation.now + hours * HOUR_S)


def stays_failed(simulation, hours=48):
    end = simulation.now + hours * HOUR_S
    while simulation.now < end:
        simulation.step()
        assert simulation.status == "failed"


def is_cured(simulation, hours):
    simulation.score = lambda *_: 100
    return after(simulation, hours).status == "ok"


@pytest.mark.parametrize("reason", [Reason.NO_MEMORY, Reason.UNSTEADY, Reason.DISTURBED])
def test_runs_that_are_all_dropped_fail_after_an_hour_and_keep_the_scores(reason):
    simulation = node_where(lambda *_: reason)
    assert after(simulation, 0.9).status == "ok"
    assert after(simulation, 1).status == "failed"
    assert f"runs were all dropped ({reason.value}: " in simulation.failure
    assert simulation.scores.per_cpu == pytest.approx(100)
    stays_failed(simulation)
    assert is_cured(simulation, 0.3)


@pytest.mark.parametrize(
    "reason", [Reason.CONTENDED, Reason.SIBLING_BUSY, Reason.JOB_STARTED, Reason.THROTTLED]
)
def test_giving_way_is_no_failure(reason):
    assert not after(node_where(lambda *_: reason), 24).failure


@pytest.mark.parametrize("size", [2, 64])
@pytest.mark.parametrize("reason", BROKEN)
def test_one_cpu_that_always_fails_is_named_while_others_succeed(reason, size):
    simulation = node_where(lambda cpu, run: cpu == 1 and run.mode is Mode.LONE and reason, size)
    assert f"runs on CPU 1 failed ({reason.value}: " in after(simulation, 4.5).failure
    assert simulation.history.results[-1].stamp.time > simulation.now - 1000
    assert is_cured(simulation, 0.3)


def test_a_cpu_that_fails_in_every_run_stays_failed():
    stays_failed(after(node_where(lambda cpu, _: cpu == 1 and Reason.CRASHED), 2))


@pytest.mark.parametrize(
    ("mode", "words"), [(Mode.NODE, "whole-node runs"), (Mode.CORE, "runs on a whole core")]
)
def test_a_group_run_that_always_fails_is_named_while_others_succeed(mode, words):
    simulation = node_where(lambda _, run: run.mode is mode and Reason.CRASHED, threads=2)
    assert f" {words} failed (crashed: " in after(simulation, 7).failure
    stays_failed(simulation)
    assert is_cured(simulation, 7)


def test_probes_that_always_fail_are_not_hidden():
    simulation = node_where(lambda _, run: run.mode.is_probe and Reason.CRASHED)
    assert " probes failed" in after(simulation, 0.3).failure
    assert is_cured(simulation, 0.3)


def test_after_a_general_fault_the_first_result_clears_every_cpu():
    simulation = after(node_where(lambda *_: Reason.CRASHED, 64), 72)
    assert " runs failed (crashed: " in simulation.failure
    assert is_cured(simulation, 0.3)


def test_workers_that_crash_on_a_full_node_do_not_read_waiting():
    simulation = Simulation(fakes.node(cores(2)), lambda _: (0, 1), lambda *_: Reason.CRASHED).until(60)
    assert simulation.status == "failed"


def test_a_failure_outlasts_a_restart_but_not_its_cpu():
    simulation = after(node_where(lambda cpu, _: cpu == 1 and Reason.HUNG, 2), 1)
    stored = decode(encode(State("", "", simulation.history))).history.failures
    assert failures.cause(stored, simulation.node) == simulation.failure != ""
    only_cpu = {"1": stored["1"]}
    assert not failures.cause(only_cpu, fakes.node(cores(2), limits=Limits(frozenset([0]))))
