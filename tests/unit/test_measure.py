import math
import os
import re
import time
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.machine import activity
from corebench.machine.node import read_node
from corebench.machine.sysfs import HOST
from corebench.measure import kernels, probe, runner, worker
from corebench.measure.results import MIN_CALLS, Measurement, Mode, Reason, Rejection, Run, Sample, validate
from corebench.measure.score import BUFFER_BYTES, COMPUTE_US, MEMORY_US, REFERENCE_NS, speed_of
from corebench.measure.worker import Clocks
from tests import fakes
from tests.fakes import write

pytestmark = pytest.mark.quiet

COMPUTE = [name for name in REFERENCE_NS if name not in MEMORY_US]


def timings(factor=1.0, **others):
    return {name: [ns * factor] * 20 for name, ns in REFERENCE_NS.items()} | others


def slowed(names, factor):
    return timings(**{name: [REFERENCE_NS[name] * factor] * 20 for name in names})


def flipped(answer, place, bit):
    """With one bit wrong in the byte that lies at this share of its length."""
    if isinstance(answer, list):
        return flipped(np.array(answer), place, bit).tolist()
    if isinstance(answer, bytes):
        return flipped(np.frombuffer(answer, "u1"), place, bit).tobytes()
    wrong = answer.copy()
    wrong.view("u1")[int(place * answer.nbytes)] ^= 1 << bit
    return wrong


@pytest.fixture(scope="module")
def proved():
    """Kernels that have been through all their inputs."""
    built = kernels.build()
    assert built.keys() == REFERENCE_NS.keys()
    for name, kernel in built.items():
        for _ in range(2 * kernels.INPUTS):
            assert kernel.is_right(kernel.function(kernel.next_input())), name
    return built


@pytest.mark.parametrize("name", REFERENCE_NS)
@given(place=st.floats(0, 0.999), bit=st.integers(0, 7))
def test_any_wrong_bit_is_noticed(proved, name, place, bit):
    kernel = proved[name]
    answer = kernel.function(kernel.next_input())
    assert kernel.is_right(answer)
    assert not kernel.is_right(flipped(answer, place, bit))


@pytest.mark.parametrize("name", REFERENCE_NS)
def test_a_cpu_that_is_wrong_from_the_first_call_is_noticed(name):
    kernel = kernels.build()[name]
    answer = kernel.function(kernel.next_input())
    # The middle of a compressed stream, or a high bit of a number.
    wrong = flipped(answer, 0.5 if isinstance(answer, bytes) else 6.5 / np.array(answer).nbytes, 3)
    assert not kernel.is_right(wrong)
    assert not kernel.is_right(wrong), "a wrong answer became the one to compare with"
    assert kernel.is_right(answer)


def test_the_buffer_is_16_mib_and_takes_no_huge_pages():
    window = kernels.build()["stream"].next_input()
    assert window.strides[0] * len(window) * kernels.INPUTS == BUFFER_BYTES == 16 << 20
    maps = re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text())
    [flags] = [flags for low, high, flags in maps if int(low, 16) <= window.ctypes.data < int(high, 16)]
    assert "nh" in flags.split() or not Path("/sys/kernel/mm/transparent_hugepage").exists()


@given(st.floats(0.01, 100))
def test_the_score_is_inverse_to_time(factor):
    assert validate(0, timings(factor)).speed.score == pytest.approx(100 / factor)


@given(st.sampled_from(COMPUTE), st.floats(0.02, 50))
def test_one_rewritten_kernel_moves_the_score_by_under_3_percent(name, factor):
    assert speed_of(slowed([name], factor)).score == pytest.approx(100, rel=0.03)


@pytest.mark.parametrize("kind", COMPUTE_US)
def test_each_kind_of_work_counts_for_a_fifth(kind):
    assert speed_of(slowed(COMPUTE_US[kind], 1.4)).compute == pytest.approx(1.4**-0.2)


def test_the_score_takes_the_mean_call():
    sample = validate(0, {name: [ns, ns, 1.75 * ns] * 8 for name, ns in REFERENCE_NS.items()})
    assert sample.speed.score == pytest.approx(80)


def test_a_collapse_of_memory_counts_in_full():
    assert speed_of(slowed(MEMORY_US, 10)).score == pytest.approx(100 / (0.9 + 0.1 * 10))


@pytest.mark.parametrize("name", MEMORY_US)
def test_latency_and_bandwidth_each_count(name):
    assert speed_of(slowed([name], 4)).score < 95


@pytest.mark.parametrize("garbage", [0, -1, math.nan, math.inf])
def test_impossible_times_are_rejected_with_the_value(garbage):
    verdict = validate(3, timings(np_mask=[35_000] * 19 + [garbage]))
    assert (verdict.reason, verdict.cpu) == (Reason.BAD_TIMING, 3)
    assert f"np_mask took {garbage} ns" in verdict.detail


def test_too_few_clean_calls_and_a_changing_speed_are_rejected():
    assert validate(0, timings(np_interp=[48_000] * 3)).reason is Reason.DISTURBED
    ramp = {name: [ns * 2.1] * 10 + [ns] * 10 for name, ns in REFERENCE_NS.items()}
    assert validate(0, ramp).reason is Reason.UNSTEADY


def test_a_sibling_that_wakes_halfway_lowers_the_score_and_shows_in_the_spread():
    sample = validate(0, {name: [ns] * 10 + [ns * 1.5] * 10 for name, ns in REFERENCE_NS.items()})
    assert (sample.speed.score, sample.spread) == pytest.approx((80, 0.2))


@pytest.mark.parametrize(
    ("calls", "spent_s", "allowed_s", "done"),
    [
        (2 * MIN_CALLS, 0.1, 2, True),
        (99, 0.07, 2, False),
        (MIN_CALLS, 0.1, 2, False),
        (MIN_CALLS, 0.05, 0.05, True),
        (MIN_CALLS - 1, 0.05, -0.2, False),  # beside a job, after a slow import of numpy
        (0, worker.MAX_TIMED_S, 0.05, True),
    ],
)
def test_when_timing_ends(calls, spent_s, allowed_s, done):
    assert worker.is_timed({"one": [1] * calls, "other": [1] * 99}, spent_s, allowed_s) is done


@given(
    st.dictionaries(
        st.sampled_from(list(REFERENCE_NS)), st.lists(st.floats() | st.floats(1e3, 1e6), max_size=12)
    )
)
def test_any_timings_give_a_sane_sample_or_a_reason(changes):
    verdict = validate(0, timings(**changes))
    if isinstance(verdict, Sample):
        assert all(0 < part < math.inf for part in verdict.speed)
    else:
        assert verdict.detail


@pytest.mark.parametrize(
    ("after", "debt_ns", "clean"),
    [
        (Clocks(100_500, 100_000, 0, 0), 0, True),
        (Clocks(9_100_000, 100_000, 0, 0), 0, False),  # steal
        (Clocks(9_100_000, 100_000, 1, 0), 9_000_000, False),  # a competitor
        (Clocks(9_100_000, 100_000, 1, 1), 0, False),  # the disk
    ],
)
def test_only_a_competitor_makes_a_worker_leave(after, debt_ns, clean):
    assert worker.account(0, Clocks(0, 0, 0, 0), after) == (debt_ns, clean)


def test_calls_that_the_hypervisor_interrupted_do_not_count(shared, monkeypatch):
    """A real worker on made-up clocks. Every fourth call loses time, and its CPU clock reads ninefold."""
    now = {"wall": 0, "cpu": 0, "calls": 0}

    def call(ns, _):
        stolen = (now["calls"] % (2 * len(REFERENCE_NS) + 1)) % 4 == 0
        spent = ns * (9 if stolen else 1)
        now.update(cpu=now["cpu"] + spent, wall=now["wall"] + spent + stolen * 10**6, calls=now["calls"] + 1)
        return b""

    made = {
        name: kernels.Kernel(partial(call, ns), repeat(0), lambda *_: True)
        for name, ns in REFERENCE_NS.items()
    }
    monkeypatch.setattr(kernels, "build", lambda: made)
    monkeypatch.setattr(time, "thread_time_ns", lambda: now["cpu"])
    monkeypatch.setattr(worker, "read_clocks", lambda: Clocks(now["wall"], now["cpu"], 0, 0))
    run, node = shared
    assert runner.measure(run, node).samples[run.cpus[0]].speed.score == pytest.approx(100)


def test_surroundings_notice_a_sibling_a_job_and_a_move(tmp_path):
    def stat(ticks):
        write(tmp_path, {"proc/stat": f"cpu 0\ncpu7 {ticks} 0 0 50 0 0 0 0"})

    allowed = os.sched_getaffinity(0)
    cpu = min(allowed)
    stat(100)
    (tmp_path / "dir_1").mkdir()
    surroundings = worker.Surroundings(tmp_path, frozenset([7]), [tmp_path])
    os.sched_setaffinity(0, {cpu})
    try:
        stat(101)
        (tmp_path / "dir_1").rmdir()
        assert surroundings.objection(cpu) is None
        assert surroundings.objection(cpu + 1).reason is Reason.MOVED
        (tmp_path / "dir_2").mkdir()
        assert surroundings.objection(cpu).reason is Reason.JOB_STARTED
        stat(110)
        assert surroundings.objection(cpu).reason is Reason.SIBLING_BUSY
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.fixture
def shared():
    """A run that a busy machine does not spoil."""
    node = read_node(HOST)
    return Run(Mode.SHARED, (min(node.usable),)), node


def test_a_wrong_answer_in_a_real_worker_is_rejected(shared, monkeypatch):
    monkeypatch.setattr(np, "logaddexp", np.maximum)
    run, node = shared
    assert runner.measure(run, node) == Rejection(
        Reason.WRONG_ANSWER, "np_logaddexp gave a wrong answer", run.cpus[0]
    )


def test_a_worker_that_raises_says_why(shared, monkeypatch):
    monkeypatch.setattr(kernels, "build", lambda: bytearray(-1))
    rejection = runner.measure(*shared)
    assert (rejection.reason, rejection.detail) == (Reason.CRASHED, "ValueError: negative count")


def test_a_slow_start_beside_a_job_still_gives_a_result(shared, monkeypatch):
    def slowly(build=kernels.build):
        while time.process_time() < worker.SHARED_CPU_S + 0.1:
            pass
        return build()

    monkeypatch.setattr(kernels, "build", slowly)
    run, node = shared
    assert runner.measure(run, node).samples.keys() == set(run.cpus)


@pytest.mark.parametrize(("after_s", "outcome"), [(0, Rejection), (2, Measurement)])
def test_a_competitor_spoils_a_node_run_only_until_all_are_timed(shared, monkeypatch, after_s, outcome):
    node = shared[1]
    cpus = node.loaded_cpus(2)

    def account(*_):
        competing = os.sched_getaffinity(0) == {cpus[0]} and time.process_time() > after_s
        return (2 * worker.MAX_DEBT_NS if competing else 0), not competing

    monkeypatch.setattr(worker, "account", account)
    monkeypatch.setattr(activity, "times_throttled", lambda _: 0)
    monkeypatch.setattr(worker.Surroundings, "objection", lambda *_: None)
    monkeypatch.setattr(runner, "NODE_TIMED_S", 10 * runner.DEADLINE_S)  # so only the competitor can end it
    found = runner.measure(Run(Mode.NODE, cpus), node)
    assert isinstance(found, outcome), found
    assert found.reason is Reason.CONTENDED if outcome is Rejection else tuple(found.samples) == cpus


@pytest.fixture
def group(shared, monkeypatch):
    """Eight real workers, each of which believes that it has a CPU to itself."""
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)
    monkeypatch.setattr(worker, "account", lambda *_: (0, True))
    monkeypatch.setattr(worker.Surroundings, "objection", lambda *_: None)
    monkeypatch.setattr(activity, "times_throttled", lambda _: 0)
    monkeypatch.setattr(worker, "validate", lambda *_: fakes.sample(100))
    monkeypatch.setattr(worker, "is_timed", lambda *_: True)
    return Run(Mode.NODE, tuple(range(8))), replace(fakes.node(fakes.cores(8)), root=HOST)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(lambda: os.kill(os.getpid(), 9), Reason.CRASHED), (lambda: time.sleep(999), Reason.HUNG)],
)
def test_a_worker_that_dies_or_hangs_in_a_group_costs_only_its_sample(group, monkeypatch, fault, reason):
    measure = worker._Worker.measure
    monkeypatch.setattr(worker._Worker, "measure", lambda self: fault() if self._cpu == 5 else measure(self))
    found = runner.measure(*group, deadline_s=120)
    assert [(each.reason, each.cpu) for each in found.dropped] == [(reason, 5)]
    assert len(found.samples) == 7


@pytest.mark.parametrize(
    ("reason", "count", "counts"),
    [
        (Reason.CONTENDED, 2, True),
        (Reason.CONTENDED, 3, False),
        (Reason.UNSTEADY, 4, True),
        (Reason.UNSTEADY, 5, False),
    ],
)
def test_a_group_run_counts_while_it_kept_its_load_and_half_its_samples(reason, count, counts):
    good = [Measurement({cpu: fakes.sample(100)}) for cpu in range(count, 8)]
    found = runner.combine(good, [Rejection(reason, "", cpu) for cpu in range(count)], 8)
    assert isinstance(found, Measurement if counts else Rejection)


@pytest.mark.parametrize(("every_ms", "for_ms", "survives"), [(30, 6, True), (4, 4, False), (30, 50, False)])
def test_a_worker_steps_aside_for_an_agent_and_leaves_for_a_job(
    shared, monkeypatch, every_ms, for_ms, survives
):
    """On clocks by which something else takes the CPU for so long, after so much of the worker's own time."""

    def read_clocks():
        turns, cpu_ns = divmod(time.thread_time_ns(), every_ms * 10**6)[0], time.thread_time_ns()
        return Clocks(cpu_ns + turns * for_ms * 10**6, cpu_ns, turns, 0)

    monkeypatch.setattr(worker, "read_clocks", read_clocks)
    monkeypatch.setattr(activity, "times_throttled", lambda _: 0)
    found = runner.measure(Run(Mode.THREAD, shared[0].cpus), shared[1])
    assert isinstance(found, Measurement) if survives else found.reason is Reason.CONTENDED, found


def test_the_probe_checks_its_answer(shared, monkeypatch):
    run, node = Run(Mode.SHARED_PROBE, shared[0].cpus), shared[1]
    assert runner.measure(run, node).probes[run.cpus[0]] > 0
    monkeypatch.setattr(probe, "NUMBER", probe.NUMBER ^ 1 << 999)
    assert runner.measure(run, node).reason is Reason.WRONG_ANSWER


def test_a_cpu_that_is_gone_is_not_a_failure(shared):
    assert runner.measure(Run(Mode.SHARED, (4000,)), shared[1]).reason is Reason.MOVED


def test_no_run_takes_more_than_a_share_of_free_memory(shared, tmp_path):
    run, node = shared
    tight = replace(node, root=write(tmp_path, {"proc/meminfo": "MemAvailable: 90000 kB"}))
    assert runner.measure(run, tight).reason is Reason.NO_MEMORY
