"""Run times on other machines, and limits that are safe or withheld."""

import pytest

from tests.commands import corebench, corebench_json
from tests.fakes import slot
from tests.unit.test_jobs import job, saved

SCORED = {"MachineAttrCoreBenchScore0": 100, "MachineAttrCoreBenchPeakScore0": 100}


def estimated(tmp_path, *trials, ids=("12",), pool=(100,)):
    slots = saved(tmp_path, [slot(f"m{n}", score) for n, score in enumerate(pool)], "slots")
    return (
        "estimate",
        *ids,
        "--ads",
        saved(tmp_path, [{**SCORED, **each} for each in trials]),
        "--machines",
        slots,
    )


@pytest.mark.parametrize(
    "rerun",
    [
        {"NumJobStarts": 2, "CumulativeRemoteUserCpu": 100.0, "LastRemoteWallClockTime": 15.0},
        {"NumJobStarts": 2, "CommittedTime": 15},
        {"NumShadowStarts": 2, "LastRemoteWallClockTime": 15.0},
        {"SuccessCheckpointExitCode": 85, "LastRemoteWallClockTime": 100.0},
    ],
)
def test_a_job_that_resumed_is_given_time_for_all_its_work(tmp_path, rerun):
    found = corebench_json(*estimated(tmp_path, job(cpu_s=15.0, wall_s=100.0, **rerun), pool=(50, 100)))
    assert (found["run_times_s"]["slowest"], found["max_runtime_s"]) == (200, 240)
    assert found["cautions"]


def test_an_earlier_run_may_have_had_the_fastest_machine(tmp_path):
    rerun = {"NumJobStarts": 2, "CumulativeRemoteUserCpu": 1000.0, "LastRemoteWallClockTime": 100.0}
    found = corebench_json(*estimated(tmp_path, job(cpu_s=100.0, wall_s=1000.0, **rerun), pool=(100, 200)))
    assert found["max_runtime_s"] == 1.2 * (100 + 900 * 2)


def test_a_docker_job_without_statistics_is_not_taken_for_a_sleeper(tmp_path):
    trial = job(cpu_s=0.0, wall_s=1000.0, WantDocker=True)
    assert corebench_json(*estimated(tmp_path, trial, pool=(50,)))["max_runtime_s"] == 2400


def test_several_jobs_give_their_spread_and_a_limit_for_the_longest(tmp_path):
    trials = [job(n, cpu_s=seconds, wall_s=seconds) for n, seconds in enumerate((2.0, 80.0, 5.0))]
    trials.append(job(3, cpu_s=0.0, wall_s=0.0, JobStatus=1, NumJobStarts=0))
    found = corebench_json(*estimated(tmp_path, *trials))
    assert (found["id"], found["trials"], found["spread_s"]) == (
        "12.1",
        3,
        {"shortest": 2, "median": 5, "longest": 80},
    )
    assert found["max_runtime_s"] == found["allowed_execute_duration"] == 120
    text = corebench(*estimated(tmp_path, *trials, ids=("12.0", "12.2"))).stdout
    assert "allowed_execute_duration = 60\n+MaxRuntime = 60" in text and "very short" in text


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"ExitCode": 1}, "ended in an error"),
        ({"ExitBySignal": True}, "ended in an error"),
        ({"JobStatus": 2}, "is running"),
        ({"JobStatus": 3}, "is removed"),
        ({"MachineAttrCoreBenchScore0": "none"}, "has no MachineAttrCoreBenchScore0"),
    ],
)
def test_no_limit_beside_a_job_that_may_need_longer(tmp_path, other, cause):
    arguments = estimated(tmp_path, job(0), job(1, **other))
    assert corebench_json(*arguments)["max_runtime_s"] is None
    text = " ".join(corebench(*arguments).stdout.split())
    assert f"Job 12.1 {cause}" in text and "+MaxRuntime" not in text


def test_the_job_may_follow_the_files_on_the_command_line(tmp_path):
    command, job_id, *files = estimated(tmp_path, job())
    assert corebench_json(command, *files, job_id)["id"] == "12.0"


def test_an_estimate_scales_only_cpu_time_and_the_limit_assumes_the_worst(tmp_path):
    trial = job(
        cpu_s=600.0, wall_s=1000.0, MachineAttrCoreBenchScore0=100, MachineAttrCoreBenchPeakScore0=150
    )
    hybrid = slot("hybrid", 75, CoreBenchKinds=[{"Score": 110}, {"Score": 30}])
    pool = saved(tmp_path, [slot("old", 50), hybrid, slot("new", 200)], "slots")
    arguments = ("estimate", "12.0", "--ads", saved(tmp_path, [job(1), trial]), "--machines", pool)
    found = corebench_json(*arguments)
    assert found["run_times_s"] == {"slowest": 1600, "tenth_percentile": 1600, "median": 1200, "fastest": 700}
    assert found["max_runtime_s"] == 1.2 * (400 + 600 * 150 / 30)
    assert "+MaxRuntime = 4080" in corebench(*arguments).stdout


def estimate_in(tmp_path, method, machines):
    trial = job(MachineAttrCoreBenchScore0=100, MachineAttrCoreBenchMethod0=method)
    slots = [slot(name, score, CoreBenchMethod=name) for name, score in machines.items()]
    return "estimate", "12", "--ads", saved(tmp_path, [trial]), "--machines", saved(tmp_path, slots, "slots")


@pytest.mark.parametrize(("method", "seconds"), [("cb2", 400), ("cb3", 200)])
def test_in_a_roll_out_an_estimate_keeps_to_the_trials_method_and_gives_no_unsafe_limit(
    tmp_path, method, seconds
):
    arguments = estimate_in(tmp_path, method, {"cb2": 25, "cb3": 50})
    found = corebench_json(*arguments)
    assert (set(found["run_times_s"].values()), found["max_runtime_s"]) == ({seconds}, None)
    out = corebench(*arguments).stdout
    assert "+MaxRuntime" not in out
    narrowed = corebench_json(*arguments, "--constraint", out.splitlines()[-1])
    assert narrowed["max_runtime_s"] == 1.2 * seconds


def test_a_job_recorded_by_release_0_1_is_estimated_while_the_pool_has_its_method_alone(tmp_path):
    assert corebench_json(*estimate_in(tmp_path, None, {"cb2": 50}))["max_runtime_s"] == 240


@pytest.mark.parametrize(
    ("method", "machines", "cause"),
    [
        ("cb2", {"cb3": 50}, "scored by method cb2, and no machine is now"),
        (None, {"cb3": 50}, "has no MachineAttrCoreBenchMethod0"),
        (None, {"cb2": 25, "cb3": 50}, "has no MachineAttrCoreBenchMethod0"),
    ],
)
def test_no_estimate_from_one_method_to_another(tmp_path, method, machines, cause):
    assert cause in corebench(*estimate_in(tmp_path, method, machines), status=1).stderr


@pytest.mark.parametrize(
    ("ad", "cause"),
    [
        (job(5), "job 12.0 is not in"),
        (
            job(JobStatus=1, MinDecileReason="no collector"),
            "is idle, and only a finished job tells its time (MinDecileReason: no",
        ),
        (job(), "has no MachineAttrCoreBenchScore0"),
        (job(MachineAttrCoreBenchScore0=100), "no machine has a valid score"),
    ],
)
def test_no_estimate_without_grounds(tmp_path, ad, cause):
    done = corebench(
        "estimate",
        "12.0",
        "--ads",
        saved(tmp_path, [ad]),
        "--machines",
        saved(tmp_path, [], "none"),
        status=1,
    )
    assert cause in done.stderr
