import json

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.condor import efficiency
from corebench.condor.ads import as_scalar
from corebench.condor.attributes import Expression
from corebench.pool import jobs
from corebench.pool.jobs import COLUMNS, usage_of
from tests.commands import corebench, corebench_json
from tests.fakes import long_text, slot


def job(number=0, cpus=1, cpu_s=100.0, wall_s=100.0, **others):
    ad = {
        "ClusterId": 12,
        "ProcId": number,
        "Owner": "alice",
        "JobStatus": 4,
        "NumJobStarts": 1,
        "RequestCpus": cpus,
    }
    ad |= {"RemoteUserCpu": cpu_s, "RemoteSysCpu": 0.0, "RemoteWallClockTime": wall_s, **others}
    return {name: value for name, value in ad.items() if value is not None}


def saved(tmp_path, ads, name="jobs"):
    (tmp_path / name).write_text(long_text(ads))
    return tmp_path / name


RERUN = {"NumJobStarts": 2, "CumulativeRemoteUserCpu": 150.0, "LastRemoteWallClockTime": 100.0}
CASES = {
    "the admin's": (job(cpus=4, cpu_s=7900.0, RemoteSysCpu=71.0, wall_s=2083.0), 0.9567),
    "2 of 8": (job(cpus=8, cpu_s=200.0), 0.25),
    "4 of 1": (job(cpu_s=400.0), 4.0),
    "given more than it asked for": (job(CpusProvisioned=2), 0.5),
    "rerun": (job(wall_s=300.0, **RERUN), 0.5),
    "rerun, with no totals": (job(wall_s=300.0, NumJobStarts=2, CommittedTime=125), 0.8),
    "evicted": (job(JobStatus=1, wall_s=300.0, CommittedTime=0, **RERUN), 0.5),
    "running, as last reported": (job(JobStatus=2, wall_s=300.0, StatsLifetimeStarter=125, **RERUN), 0.8),
    "running, undated": (job(JobStatus=2, wall_s=0.0, JobCurrentStartDate=1000, ServerTime=1200), 0.5),
    "running, unreported": (job(JobStatus=2, cpu_s=0.0, wall_s=0.0, JobCurrentStartDate=1000), None),
    "just started": (job(JobStatus=2, cpu_s=0.0, wall_s=0.0, StatsLifetimeStarter=0), None),
    "a sleeper": (job(cpu_s=0.0), 0.0),
    "never started": (job(JobStatus=5, cpu_s=0.0, wall_s=3.0, NumJobStarts=0), None),
    "no CPU count": (job(cpus=None), None),
    "a negative time": (job(cpu_s=-5.0), None),
    "a string": (job(wall_s="100"), None),
}


@pytest.mark.parametrize("case", CASES)
def test_efficiency(case, tmp_path):
    ad, expected = CASES[case]
    [row] = jobs.from_file(saved(tmp_path, [ad]), COLUMNS, None)
    assert usage_of(row).efficiency == (expected and pytest.approx(expected, abs=1e-4))


ODD = st.sampled_from([None, 0, 1, 2, 7, 300.5, -1, "9", Expression("undefined")])
NAMES = ["JobStatus", "NumJobStarts", "CpusProvisioned", "RemoteSysCpu", "StatsLifetimeStarter", *RERUN]


@given(st.dictionaries(st.sampled_from([*NAMES, "RequestCpus", "RemoteUserCpu", "RemoteWallClockTime"]), ODD))
def test_the_print_format_and_the_report_agree_on_any_ad(tmp_path_factory, changes):
    path = saved(tmp_path_factory.getbasetemp(), [job(**changes)])
    [row] = jobs.from_file(path, COLUMNS, None)
    printed = as_scalar(classad2.ExprTree(efficiency.OF_JOB).eval(classad2.parseOne(path.read_text())))
    assert usage_of(row).efficiency == (printed and pytest.approx(printed))


@pytest.mark.parametrize(
    ("ad", "expected"),
    [
        ("Cpus = 8; CpusUsage = 2", 0.25),
        ("Cpus = 1; CpusUsage = 0.0; JobStart = time()", None),
        ("Cpus = 8", None),
    ],
)
def test_a_slots_efficiency(ad, expected):
    assert as_scalar(classad2.ExprTree(efficiency.OF_SLOT).eval(classad2.ClassAd(f"[{ad}]"))) == expected


def test_owners_add_up_hours_and_excess_does_not_cancel_waste(tmp_path):
    ads = [
        job(0, 8, 7200.0, 3600.0, MachineAttrCoreBenchScore0=50),
        job(1, 1, 14400.0, 3600.0),
        job(2, NumJobStarts=0),
        job(
            3,
            Owner="bob",
            cpu_s=3600.0,
            wall_s=7200.0,
            CumulativeRemoteUserCpu=7200.0,
            MachineAttrCoreBenchScore0=80,
        ),
    ]
    found = corebench_json("jobs", "--ads", saved(tmp_path, ads))
    assert [(each["id"], each["efficiency"]) for each in found["jobs"]] == [
        ("12.0", 0.25),
        ("12.1", 4),
        ("12.2", None),
        ("12.3", 1),
    ]
    names = ("jobs", "unknown", "efficiency", "wasted_hours", "normalised_hours", "unnormalised_hours")
    assert [[owner[name] for name in names] for owner in found["owners"]] == [
        [3, 1, 6 / 9, 6, 1, 4],
        [1, 0, 1, 0, 0.8, 1],
    ]
    assert corebench_json("jobs", "--summary", "--ads", tmp_path / "jobs") == {"owners": found["owners"]}
    lines = corebench("jobs", "--ads", tmp_path / "jobs").stdout.splitlines()
    assert [line.split()[4] for line in lines[1:4]] == ["25.0", "400.0", "?"]
    assert max(map(len, lines)) <= 80


def test_many_jobs_are_one_json_object_and_none_is_an_empty_list(tmp_path):
    path = saved(tmp_path, [job(number) for number in range(1200)])
    assert len(corebench_json("jobs", "--ads", path)["jobs"]) == 1200
    assert (
        len(corebench_json("jobs", "--ads", path, "--constraint", "ProcId >= 1000", "--limit", 150)["jobs"])
        == 150
    )
    assert corebench_json("jobs", "--ads", "-", input="") == {"owners": [], "jobs": []}


def test_a_history_file_with_its_banners(tmp_path):
    text = long_text([job(0), job(1)]).replace("\n\n", "\n*** Offset = 0 ClusterId = 12\n")
    assert [each["id"] for each in corebench_json("jobs", "--ads", "-", input=text)["jobs"]] == [
        "12.0",
        "12.1",
    ]


def test_json_as_other_programs_rewrite_it():
    ads = json.dumps([job(0.0, Owner="Zoë 李", ClusterId=12.0, JobStatus=4.0)], ensure_ascii=True)
    [found] = corebench_json("jobs", "--ads", "-", input=ads)["jobs"]
    assert (found["id"], found["owner"], found["state"]) == ("12.0", "Zoë 李", "done")


def test_backslashes_in_long_output_are_literal():
    text = long_text([job()]).replace('"alice"', r'"DOM\new \"a\"\"')
    assert corebench_json("jobs", "--ads", "-", input=text)["jobs"][0]["owner"] == 'DOM\\new "a"\\'


def test_an_owner_stays_text_and_machines_are_not_jobs(tmp_path):
    assert "\x1b" not in corebench("jobs", "--ads", "-", input=json.dumps([job(Owner="a\x1b[2J")])).stdout
    done = corebench("jobs", "--json", "--ads", saved(tmp_path, [job(), slot("m", 1)]), status=2)
    assert ("of type Machine" in done.stderr, done.stdout) == (True, "")


def test_an_estimate_scales_only_cpu_time_and_the_limit_assumes_the_worst(tmp_path):
    trial = job(
        cpu_s=600.0, wall_s=1000.0, MachineAttrCoreBenchScore0=100, MachineAttrCoreBenchPeakScore0=150
    )
    hybrid = slot("hybrid", 75, CoreBenchKinds=[{"Score": 110}, {"Score": 30}])
    pool = saved(tmp_path, [slot("old", 50), hybrid, slot("new", 200)], "slots")
    arguments = ("estimate", "12", "--ads", saved(tmp_path, [job(1), trial]), "--machines", pool)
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
