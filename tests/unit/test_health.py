from dataclasses import replace

import pytest

from corebench.condor import attributes
from corebench.daemon.step import Machine
from corebench.machine.node import read_node
from corebench.machine.sysfs import CPU_DIR
from corebench.measure.results import Origin, Sample
from corebench.measure.score import Speed
from corebench.state import health
from corebench.state.format import State, decode, encode
from corebench.state.health import Health
from corebench.state.history import History
from corebench.state.scores import scores_of
from corebench.state.status import Status
from tests import fakes
from tests.fakes import cores, result, sysfs, write
from tests.simulation import NoisyNode, Simulation

FOUR = fakes.node(cores(4))


class Patient:
    def __init__(self, node=FOUR, usual=None):
        self.node, self.health = node, Health()
        self.rounds(usual or dict.fromkeys(node.usable, 100), 10)

    def rounds(self, scores, count=1, wrong=(), **conditions):
        """The reason after each round."""
        reasons = []
        for _ in range(count):
            results = [result(1, [cpu], score, **conditions) for cpu, score in scores.items()]
            self.health = health.review(self.health, results, set(wrong), self.node.topology)
            reasons.append(health.reason(self.health, self.node.topology))
        return reasons


def test_the_reason_on_a_large_node_is_not_lost_behind_its_cpus():
    node = fakes.node(tuple((cpu,) for cpu in range(0, 512, 2)))
    health_reason = Patient(node).rounds(dict.fromkeys(node.usable, 70), 3)[-1]
    published = attributes.build(node, None, Status.OK, health_reason).values["CoreBenchHealthReason"]
    assert published.endswith(",38 and 236 more: about 30% slower than before")


def test_a_stuck_node_publishes_the_truth_keeps_its_baseline_and_clears():
    node, speed = fakes.node(cores(2)), 100
    simulation = Simulation(node, lambda _: frozenset(), lambda *_: speed).rounds(8)
    baselines, speed = simulation.history.health.baselines, 30
    assert not simulation.rounds(2).health_reason
    assert simulation.rounds(1).health_reason == "CPU 0-1: about 70% slower than before"
    assert scores_of(simulation.history, node, 2).per_cpu == pytest.approx(30)
    assert simulation.rounds(50).health_reason
    assert simulation.history.health.baselines == baselines
    speed = 100
    assert not simulation.rounds(3).health_reason
    assert scores_of(simulation.history, node, 2).per_cpu == pytest.approx(100)


def test_a_core_that_was_always_slow_is_named_without_a_baseline():
    patient = Patient(usual={0: 100, 1: 100, 2: 85, 3: 100})
    assert patient.rounds({2: 85}) == ["CPU 2: about 15% slower than its kind"]
    assert patient.rounds({0: 100, 2: 92}, 5)[-1], "a borderline core flapped"
    assert patient.rounds({0: 100, 2: 100}, 2)[-1] == ""


def test_a_slow_core_measured_alone_is_not_a_slow_node():
    assert Patient().rounds({1: 80}, 3) == ["", "", "CPU 1: about 20% slower than its kind"]


def test_what_is_no_fault(tmp_path):
    everything = dict.fromkeys(range(4), 70)
    assert not any(Patient().rounds(everything, 9, software="Python 3.13, numpy 2.6.0"))
    assert not any(Patient().rounds(everything, 9, occupancy=0.9))
    assert not any(Patient().rounds(everything, 9, origin=Origin.BOOT))
    assert not any(Patient().rounds(everything, 9, origin=Origin.PROVISIONAL))
    patient = Patient()
    assert not any(
        patient.rounds(dict.fromkeys(range(4), 130), 3) + patient.rounds(dict.fromkeys(range(4), 100), 9)
    )
    scores = {0: 100, 1: 100, 2: 55, 3: 55}
    assert not any(Patient(fakes.node(cores(2), cores(2, first=2)), scores).rounds(scores, 9))
    mhz = {0: 5600, 1: 5600, 2: 5150, 3: 4750}
    favoured = read_node(sysfs(tmp_path, cores(4), khz=lambda core: 1000 * mhz[core[0]]))
    patient = Patient(favoured, scores := {cpu: rated / 56 for cpu, rated in mhz.items()})
    assert not any(patient.rounds(scores, 5) + patient.rounds({3: scores[3]}, 5))


def test_a_neighbour_that_takes_memory_and_a_sibling_thread_is_no_fault():
    patient = Patient()
    starved = [
        replace(result(1, [cpu], 100), samples={cpu: Sample(Speed(0.8, 0.2, 0.8, 0.8), 0, 1)})
        for cpu in range(4)
    ]
    for _ in range(5):
        patient.health = health.review(patient.health, starved, set(), FOUR.topology)
    assert health.reason(patient.health, FOUR.topology) == ""


def test_wrong_answers_count_if_they_repeat_on_one_cpu():
    patient = Patient()
    assert patient.rounds({0: 100}, 2, wrong=[3]) == ["", "CPU 3: repeated wrong answers"]
    assert patient.rounds({0: 100, 3: 100}, 3)[1:] == ["CPU 3: repeated wrong answers", ""]
    assert not any(Patient().rounds({}, 5, wrong=range(4))), "broken software would drain the pool"


def test_lost_cpus_are_a_fault_unless_smt_was_switched_off(tmp_path):
    patient = Patient(whole := read_node(sysfs(tmp_path, cores(2, 2))))
    patient.node = read_node(sysfs(tmp_path, cores(2, 2), online=[0, 2]))
    assert patient.rounds({}, 3) == ["", "", "CPU 1,3: offline"]
    patient.node = whole
    assert patient.rounds({}) == [""]
    patient.node = read_node(write(tmp_path / CPU_DIR, {"smt/control": "off"}).parents[3])
    assert not any(patient.rounds({}, 5))


@pytest.mark.parametrize("scores", [dict.fromkeys(range(4), 70), {0: 100, 1: 100, 2: 70, 3: 100}])
def test_an_accepted_machine_stays_healthy_until_it_slows_again(scores):
    patient = Patient()
    assert patient.rounds(scores, 3)[-1]
    stored = decode(encode(State("", "", History(health=patient.health)))).history.health
    assert stored == patient.health
    patient.health = health.accept(stored, FOUR.topology)
    assert not any(patient.rounds(scores, 10))
    assert patient.rounds({**scores, 2: 55}, 3)[-1].startswith("CPU 2: ")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"cpufreq/scaling_governor": "powersave", "cpufreq/scaling_driver": "acpi-cpufreq"},
            "the powersave governor",
        ),
        ({"cpufreq/scaling_max_freq": 1_200_000}, "a frequency cap of 1200 MHz"),
        ({"thermal_throttle/core_throttle_count": "{}"}, "thermal throttling"),
        ({"cpufreq/scaling_governor": "powersave", "cpufreq/scaling_driver": "intel_pstate"}, None),
        ({"thermal_throttle/core_throttle_count": 7}, None),
    ],
)
def test_the_likely_cause_is_given_where_the_kernel_shows_one(tmp_path, files, cause):
    node = read_node(sysfs(tmp_path, cores(2), khz=lambda _: 3_000_000))
    simulation = Simulation(node, lambda _: (), lambda cpu, *_: 40 if cpu else 100)
    simulation.why_slow = Machine(0).why_slow
    for number in range(5):
        write(tmp_path / CPU_DIR / "cpu1", {name: str(text).format(number) for name, text in files.items()})
        simulation.rounds(1)
    expected = "CPU 1: about 60% slower than its kind" + (f"; likely cause: {cause}" if cause else "")
    assert simulation.health_reason == expected


@pytest.mark.parametrize("seed", range(3))
def test_with_real_noise_and_falling_clocks(seed):
    noisy = NoisyNode(seed)
    for _ in range(400):
        noisy.round()
        assert not noisy.health_reason
    for cpus in ([3], range(8)):
        noisy.slowed = dict.fromkeys(cpus, 0.85)
        assert noisy.rounds_until(True, cpus) <= 3
        noisy.slowed = {}
        assert noisy.rounds_until(False, cpus) <= 3
