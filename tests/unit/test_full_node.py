"""The daemon's own step on workers that have no idle core."""

import math

import pytest

from corebench.daemon.planner import Agenda, Goal, Round
from corebench.measure.results import Mode, Reason
from tests import fakes
from tests.fakes import cores
from tests.simulation import Simulation, Worker, floating_jobs

SMT = fakes.node(cores(8, 2))


class Booted(Simulation):
    """It had its boot run, and then filled up. A busy sibling leaves a thread 60 % of the core."""

    def __init__(self, occupancy, **options):
        super().__init__(SMT, lambda _: (), self._score, **options)
        self.speed, agenda = 100, self.agenda
        self.agenda = Agenda(round=Round(1, Goal.BOOT))
        self.rounds(1)
        self.agenda, self.busy, self.runs = agenda, floating_jobs(SMT, occupancy, spread=True), []

    def _score(self, cpu, run, _):
        crowded = run.mode in (Mode.CORE, Mode.NODE) or cpu ^ 1 in self._busy
        return self.speed * (0.6 if crowded and not run.mode.is_probe else 1)

    def sampled(self):
        return [run for run, _ in self.runs if not run.mode.is_probe]


@pytest.mark.parametrize(("occupancy", "mode", "per_day"), [(0.6, Mode.THREAD, 106), (1, Mode.SHARED, 24)])
def test_results_keep_coming_from_the_cheapest_place_and_never_pass_for_a_peak(occupancy, mode, per_day):
    simulation = Booted(occupancy).wait(24)
    assert {run.mode for run in simulation.sampled()} == {mode}
    assert len(simulation.sampled()) == pytest.approx(per_day, abs=2)
    assert len({run.cpus for run in simulation.sampled()}) >= 8
    scores = simulation.scores
    assert (simulation.status, scores.peak.score, scores.per_cpu) == (
        "ok",
        pytest.approx(100),
        pytest.approx(60),
    )
    assert simulation.cpu_s[Mode.SHARED] + simulation.cpu_s[Mode.SHARED_PROBE] <= 24 * 0.5


@pytest.mark.parametrize("occupancy", [0.6, 1])
def test_a_full_node_that_slows_to_30_says_so(occupancy):
    simulation = Booted(occupancy).wait(12)
    simulation.speed = 30
    assert "70% slower than before" in simulation.wait(2).health_reason
    assert (simulation.scores.per_cpu, simulation.scores.peak.score) == pytest.approx((18, 30))
    simulation.speed = 100
    assert not simulation.wait(2.5).health_reason
    assert simulation.scores.per_cpu == pytest.approx(60)


def test_a_small_loss_reaches_the_score_and_raises_no_alarm():
    simulation = Booted(1).wait(12)
    simulation.speed = 95
    assert (simulation.wait(4).scores.per_cpu, simulation.health_reason) == (pytest.approx(57), "")


@pytest.mark.parametrize("occupancy", [0.6, 1])
def test_with_never_no_worker_starts(occupancy):
    assert Booted(occupancy, max_age_s=math.inf).wait(6).runs == []


def test_a_short_age_overrides_a_long_interval():
    for simulation in (Booted(1, max_age_s=5), Booted(0, max_age_s=5)):
        assert simulation.now - simulation.wait(0.05).scores.last_run < 10


@pytest.mark.parametrize("host", [1, 0.75])
def test_a_glidein_on_a_full_host_does_not_take_its_siblings_for_idle(host):
    simulation = Simulation(SMT, floating_jobs(SMT, host, spread=True), lambda *_: 60)
    simulation.offered = 2
    assert (simulation.wait(0.1).scores.per_cpu, simulation.status) == (pytest.approx(60), "provisional")


def test_a_startd_that_offers_only_cores_is_not_measured_on_their_idle_siblings():
    simulation = Booted(0.5)
    simulation.offered = 8
    assert simulation.wait(6).scores.per_cpu == pytest.approx(100)
    assert {run.mode for run in simulation.sampled()} == {Mode.SHARED}


def test_the_first_result_comes_however_often_the_first_tries_fail_and_they_thin_out():
    simulation = Simulation(SMT, floating_jobs(SMT, 1, spread=True), lambda *_: Reason.DISTURBED).wait(24)
    assert sum(run.mode is Mode.SHARED for run, _ in simulation.runs) <= 24 + 4
    simulation.score = lambda *_: 60
    assert simulation.wait(1.1).status == "provisional"


def test_bad_samples_in_a_whole_node_run_cost_only_themselves():
    simulation = Worker(0, seed=1).wait(1)
    runs = [result for result in simulation.history.results if result.mode is Mode.NODE]
    assert [len(run.samples) + len(run.missing) for run in runs if run.missing] == [256] * 3
    assert simulation.cpu_s[Mode.NODE] == pytest.approx(3 * 256 * 0.3)
    assert simulation.scores.load_measured
    assert simulation.scores.total == pytest.approx(256 * runs[1].mean, rel=0.05)


@pytest.mark.parametrize("occupancy", [0, 0.6, 0.95, 1])
def test_with_recorded_noise_an_update_and_a_neighbour_are_no_fault_but_a_slow_clock_is(occupancy):
    worker = Worker(occupancy, seed=2, cores=16).wait(8)
    worker.release, worker.clock, worker.neighbour = "6.2", 0.8, 0.8
    assert worker.hours_until(lambda: worker.health_reason, 10) == math.inf
    worker.clock *= 0.85
    assert worker.hours_until(lambda: worker.health_reason, 2) < 2
    assert worker.oldest_s < 2 * 3600


def test_a_half_speed_core_among_128_is_named_within_two_hours_on_an_idle_node():
    worker = Worker(0, seed=3).wait(1)
    worker.slowed = {77: 0.5}
    assert worker.hours_until(lambda: worker.health_reason.startswith("CPU 154: "), 2) < 2
