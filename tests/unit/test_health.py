from dataclasses import replace

import pytest

from corebench.condor import attributes
from corebench.daemon.step import Machine
from corebench.machine.node import read_node
from corebench.machine.setup import read_setup
from corebench.machine.sysfs import CPU_DIR
from corebench.measure.results import Mode, Reason
from corebench.state import health
from corebench.state.comparison import level
from corebench.state.format import State, decode, encode
from corebench.state.health import Health, Probe, Seen
from corebench.state.history import History
from corebench.state.status import Status
from tests import fakes
from tests.fakes import cores, sysfs, write
from tests.simulation import Simulation

FOUR = fakes.node(cores(4))
TO_FLAG, TO_CLEAR = health.TO_FLAG[0], health.TO_CLEAR[0]
ALL_70 = dict.fromkeys(range(4), 70)


class Patient:
    def __init__(self, node=FOUR, usual=None, **conditions):
        self.node, self.health = node, Health()
        self.rounds(usual or dict.fromkeys(node.usable, 100), 10, **conditions)

    def rounds(self, scores, count=TO_FLAG, occupancy=0, jobs=False, release="Linux 6.1", **faults):
        """The reason after each round."""
        probes = {cpu: Probe(score / 100, level(occupancy), jobs) for cpu, score in scores.items()}
        seen = Seen(probes, frozenset(scores), **{name: frozenset(cpus) for name, cpus in faults.items()})
        reasons = []
        for _ in range(count):
            self.health = health.review(self.health, seen, self.node.topology, release)
            reasons.append(health.reason(self.health, self.node.topology))
        return reasons


def test_the_reason_on_a_large_node_is_not_lost_behind_its_cpus():
    node = fakes.node(tuple((cpu,) for cpu in range(0, 512, 2)))
    reason = Patient(node).rounds(dict.fromkeys(node.usable, 70))[-1]
    published = attributes.build(node, None, Status.OK, reason).values["CoreBenchHealthReason"]
    assert published.endswith(",38 and 236 more: about 30% slower than before")


def test_a_stuck_node_publishes_the_truth_keeps_its_baseline_and_clears():
    node, speed = fakes.node(cores(2)), 100
    simulation = Simulation(node, lambda _: frozenset(), lambda *_: speed).rounds(8)
    baselines, speed = simulation.history.health.baselines, 30
    assert not simulation.wait(0.5).health_reason
    assert simulation.wait(0.5).health_reason == "CPU 0-1: about 70% slower than before"
    assert simulation.scores.per_cpu == pytest.approx(30)
    assert simulation.wait(12).health_reason
    assert simulation.history.health.baselines == baselines
    speed = 100
    assert not simulation.wait(1.5).health_reason
    assert simulation.scores.per_cpu == pytest.approx(100)


def test_a_core_that_was_always_slow_is_named_without_a_baseline():
    patient = Patient(usual={0: 100, 1: 100, 2: 85, 3: 100})
    assert patient.rounds({2: 85}, 1) == ["CPU 2: about 15% slower than its kind"]
    assert patient.rounds({0: 100, 2: 94})[-1], "a borderline core flapped"
    assert list(map(bool, patient.rounds({0: 100, 2: 100}, TO_CLEAR)[-2:])) == [True, False]


def test_dips_that_pass_are_no_fault_and_a_lucky_probe_hides_none():
    patient, usual = Patient(), dict.fromkeys(range(4), 100)
    for _ in range(5):
        assert not any(patient.rounds(ALL_70, 6) + patient.rounds(usual, 3))
    assert (
        patient.rounds(usual, 9)
        + patient.rounds(ALL_70, 4)
        + patient.rounds(usual, 1)
        + patient.rounds(ALL_70, 3)
    )[-1]


def test_what_is_no_fault(tmp_path):
    assert not any(Patient().rounds(ALL_70, 30, release="Linux 6.2"))
    assert not any(Patient().rounds(ALL_70, 30, occupancy=0.9))
    assert not any(Patient().rounds(dict.fromkeys(range(4), 93), 30))
    patient = Patient()
    assert not any(
        patient.rounds(dict.fromkeys(range(4), 130), 3) + patient.rounds(dict.fromkeys(range(4), 100))
    )
    scores = {0: 100, 1: 100, 2: 55, 3: 55}
    assert not any(Patient(fakes.node(cores(2), cores(2, first=2)), scores).rounds(scores))
    mhz = {0: 5600, 1: 5600, 2: 5150, 3: 4750}
    favoured = read_node(sysfs(tmp_path, cores(4), khz=lambda core: 1000 * mhz[core[0]]))
    patient = Patient(favoured, scores := {cpu: rated / 56 for cpu, rated in mhz.items()})
    assert not any(patient.rounds(scores) + patient.rounds({3: scores[3]}))


def test_a_job_may_slow_its_own_core_but_not_to_half():
    patient = Patient(occupancy=1, jobs=True)
    assert not any(patient.rounds({0: 100, 1: 75, 2: 100}, 30, occupancy=1, jobs=True))
    assert (
        patient.rounds({0: 100, 1: 50, 2: 100}, occupancy=1, jobs=True)[-1]
        == "CPU 1: about 50% slower than its kind"
    )


def test_a_slow_node_is_not_cleared_by_filling_up():
    patient = Patient()
    assert patient.rounds(dict.fromkeys(range(4), 85))[-1]
    assert all(patient.rounds(dict.fromkeys(range(4), 80), 30, occupancy=0.9))


@pytest.mark.parametrize(
    "update",
    [
        {"proc/sys/kernel/osrelease": "6.2"},
        {f"{CPU_DIR}/cpu0/microcode/version": "0xb"},
        {"sys/class/dmi/id/bios_version": "2.1"},
        {f"{CPU_DIR}/vulnerabilities/retbleed": "Mitigation: IBRS"},
        {"proc/self/status": "Pid: 1\nSpeculation_Store_Bypass:\tthread mitigated"},
        {"proc/cmdline": "nosmt"},
    ],
)
def test_what_counts_as_an_update(tmp_path, update):
    def software(root):
        return read_setup(replace(fakes.node(fakes.cores(1)), root=root)).software

    before = software(
        write(tmp_path, {"proc/self/status": "Pid: 1\nSpeculation_Store_Bypass:\tthread vulnerable"})
    )
    assert (
        software(
            write(tmp_path, {"proc/self/status": "Pid: 2\nSpeculation_Store_Bypass:\tthread vulnerable"})
        )
        == before
    )
    assert software(write(tmp_path, update)) != before


def test_wrong_answers_count_if_they_repeat_on_one_cpu():
    patient = Patient()
    assert patient.rounds({0: 100}, 2, wrong=[3]) == ["", "CPU 3: repeated wrong answers"]
    assert patient.rounds({0: 100, 3: 100}, 3)[1:] == ["CPU 3: repeated wrong answers", ""]
    assert not any(Patient().rounds({}, wrong=range(4))), "broken software would drain the pool"


@pytest.mark.parametrize("reason", [Reason.CRASHED, Reason.HUNG])
@pytest.mark.parametrize(("busy", "hours"), [((), 3), (range(8), 12)])
def test_a_cpu_whose_workers_always_fail_is_unhealthy_unless_all_do(reason, busy, hours):
    def node_where(broken):
        def score(cpu, run, _):
            return reason if cpu in broken and not run.mode.is_probe else 100

        return Simulation(fakes.node(cores(8)), lambda _: busy, score).wait(hours)

    assert node_where([5]).health_reason == "CPU 5: workers crash or hang"
    assert not node_where(range(8)).health_reason


def test_lost_cpus_are_a_fault_unless_smt_was_switched_off(tmp_path):
    patient = Patient(whole := read_node(sysfs(tmp_path, cores(2, 2))))
    patient.node = read_node(sysfs(tmp_path, cores(2, 2), online=[0, 2]))
    assert patient.rounds({}, 3) == ["", "", "CPU 1,3: offline"]
    patient.node = whole
    assert patient.rounds({}, 1) == [""]
    patient.node = read_node(write(tmp_path / CPU_DIR, {"smt/control": "off"}).parents[3])
    assert not any(patient.rounds({}))


@pytest.mark.parametrize("scores", [ALL_70, {0: 100, 1: 100, 2: 70, 3: 100}])
def test_an_accepted_machine_stays_healthy_until_it_slows_again(scores):
    patient = Patient()
    assert patient.rounds(scores)[-1]
    stored = decode(encode(State("", "", History(health=patient.health)))).history.health
    assert stored == patient.health
    patient.health = health.accept(stored, FOUR.topology)
    assert not any(patient.rounds(scores, 10))
    assert patient.rounds({**scores, 2: 55})[-1].startswith("CPU 2: ")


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
    simulation.why_slow = Machine().why_slow
    for number in range(TO_FLAG):
        write(tmp_path / CPU_DIR / "cpu1", {name: str(text).format(number) for name, text in files.items()})
        simulation.rounds(1)
    expected = "CPU 1: about 60% slower than its kind" + (f"; likely cause: {cause}" if cause else "")
    assert simulation.health_reason == expected


def test_a_loss_of_memory_bandwidth_across_a_reboot_lasts_until_it_is_mended_or_accepted():
    simulation = Simulation(FOUR, lambda _: (), lambda _, run, __: 90 if run.mode is Mode.NODE else 100).wait(
        1
    )

    def loss(boot, mbps):
        simulation.boot_id, simulation.memory_mbps = boot, mbps
        found = simulation.wait(20).history
        assert (simulation.scores.memory_mbps, simulation.health_reason) == (mbps, "")
        assert decode(encode(State("", "", found))).history == found
        return health.memory_loss(found.health)

    assert not loss("second", 4900)
    assert "is 4,200 MB/s, and was at least 4,900 MB/s" in loss("third", 4200)
    assert loss("fourth", 4200)
    assert not health.memory_loss(health.accept(simulation.history.health, FOUR.topology))
    assert not loss("fifth", 5000)
    assert not loss("fifth", 3000), "without a reboot it may be a neighbour's doing"
