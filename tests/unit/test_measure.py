import math
import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.machine.files import HOST
from corebench.machine.node import read_node
from corebench.measure import crew, guard, kernels
from corebench.measure.guard import Clocks
from corebench.measure.method import MEMORY, REFERENCE_NS, speed_of
from corebench.measure.runs import Mode, Reason, Rejection, Run, Sample
from corebench.measure.validation import validate
from tests.fakes import write

COMPUTE = [name for name in REFERENCE_NS if name != MEMORY]


def timings(factor=1.0, **others):
    return {name: [ns * factor] * 20 for name, ns in REFERENCE_NS.items()} | others


@pytest.mark.parametrize("name", REFERENCE_NS)
def test_each_kernel_is_right_and_its_check_can_fail(name):
    problem = kernels.build(4 << 20)[name]
    result = problem.solve()
    assert problem.check(result)
    assert not problem.check(result), "an earlier call's answer passed"
    result = problem.solve()
    result.view("u1")[-1] ^= 1
    assert not problem.check(result)


@given(st.floats(0.01, 100))
def test_the_score_is_inverse_to_time(factor):
    assert validate(0, timings(factor)).speed.score == pytest.approx(100 / factor)


@given(st.sampled_from(COMPUTE), st.floats(0.02, 50))
def test_one_rewritten_kernel_does_not_move_the_score(name, factor):
    speed = speed_of(timings(**{name: [REFERENCE_NS[name] * factor] * 20}))
    assert speed == pytest.approx((1, 1, 1, 1))


def test_beside_a_sibling_the_typical_call_counts_and_not_the_luckiest():
    mixed = {name: [ns, 1.6 * ns, 1.6 * ns] * 8 for name, ns in REFERENCE_NS.items()}
    assert validate(0, mixed).speed.compute == pytest.approx(1)
    assert validate(0, mixed, with_siblings=True).speed.score == pytest.approx(62.5)


def test_a_collapse_of_bandwidth_does():
    speed = speed_of(timings(**{MEMORY: [REFERENCE_NS[MEMORY] * 10] * 20}))
    assert speed.score == pytest.approx(100 / (0.9 + 0.1 * 10))


def test_memory_calls_that_hit_a_cache_do_not_flatter_it():
    ns = REFERENCE_NS[MEMORY]
    assert speed_of(timings(**{MEMORY: [ns / 3, ns, ns] * 8})).score == pytest.approx(100)


@pytest.mark.parametrize("garbage", [0, -1, math.nan, math.inf])
def test_impossible_times_are_rejected_with_the_value(garbage):
    verdict = validate(3, timings(histogram=[35_000] * 19 + [garbage]))
    assert (verdict.reason, verdict.cpu) == (Reason.BAD_TIMING, 3)
    assert f"histogram took {garbage} ns" in verdict.detail


def test_too_few_clean_calls_and_a_changing_speed_are_rejected():
    assert validate(0, timings(remainder=[48_000] * 3)).reason is Reason.DISTURBED
    ramp = {name: [ns * 1.3] * 10 + [ns] * 10 for name, ns in REFERENCE_NS.items()}
    assert validate(0, ramp).reason is Reason.UNSTEADY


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
    assert guard.account(0, Clocks(0, 0, 0, 0), after) == (debt_ns, clean)


def test_heavy_steal_still_leaves_a_sample():
    clean = [
        guard.account(0, Clocks(0, 0, 0, 0), Clocks(100_000 + n % 3 * 10**6, 100_000, 0, 0))[1]
        for n in range(60)
    ]
    kept = {name: [ns if ok else ns * 9 for ok in clean if ok] for name, ns in REFERENCE_NS.items()}
    assert validate(0, kept).speed.score == pytest.approx(100)


def test_surroundings_notice_a_sibling_a_job_and_a_move(tmp_path):
    def stat(ticks):
        write(tmp_path, {"proc/stat": f"cpu 0\ncpu7 {ticks} 0 0 50 0 0 0 0"})

    allowed = os.sched_getaffinity(0)
    cpu = min(allowed)
    stat(100)
    (tmp_path / "dir_1").mkdir()
    surroundings = guard.Surroundings(tmp_path, frozenset([7]), [tmp_path])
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
    right = kernels.square_root()
    monkeypatch.setattr(kernels, "square_root", lambda: right._replace(answer=right.answer + 1))
    run, node = shared
    assert crew.measure(run, node) == Rejection(
        Reason.WRONG_ANSWER, "square_root gave a wrong answer", run.cpus[0]
    )


def test_a_worker_that_raises_says_why(shared, monkeypatch):
    monkeypatch.setattr(kernels, "stream", lambda size: bytearray(-1))
    rejection = crew.measure(*shared)
    assert (rejection.reason, rejection.detail) == (Reason.CRASHED, "ValueError: negative count")


def test_a_cpu_that_is_gone_is_not_a_failure(shared):
    assert crew.measure(Run(Mode.SHARED, (4000,)), shared[1]).reason is Reason.MOVED


def test_no_run_takes_more_than_a_share_of_free_memory(shared, tmp_path):
    run, node = shared
    tight = replace(node, root=write(tmp_path, {"proc/meminfo": "MemAvailable: 150000 kB"}))
    assert crew.measure(run, tight).reason is Reason.NO_MEMORY
