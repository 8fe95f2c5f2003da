import csv
import gzip
import json
import math
import sys
from types import SimpleNamespace

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.cli import job_options
from corebench.condor import adfile, attributes, snippets
from corebench.condor.ads import as_scalar, evaluate, scalar
from corebench.condor.adtable import LongTable
from corebench.condor.attributes import Expression
from corebench.pool import jobs
from corebench.pool.job_ads import Selection
from tests.commands import corebench, corebench_json
from tests.fakes import long_text, slot
from tests.unit.test_pool import as_json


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
DOCKER = {"WantDocker": True, "ResidentSetSize": 500}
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
    "DAGMan": (job(JobUniverse=7), None),
    "local": (job(JobUniverse=12), None),
    "parallel": (job(cpus=2, cpu_s=400.0, JobUniverse=11, MaxHosts=4), 0.5),
    "parallel, rerun": (job(wall_s=300.0, JobUniverse=11, MaxHosts=2, **RERUN), 0.5),
    "whole node, by the match": (job(cpus=0, cpu_s=800.0, MachineAttrCpus0=16), 0.5),
    "whole node, at a CE": (job(cpu_s=800.0, MATCH_EXP_JOB_GLIDEIN_Cpus="16"), 0.5),
    "whole node, not on record": (job(cpus=Expression("TARGET.TotalCpus")), None),
    "a request by reference": (job(cpus=Expression("A * MY.B"), A=Expression("B"), B=2), 0.25),
    "a request that refers to itself": (job(cpus=Expression("RequestCpus * 2")), None),
    "restarted": (
        job(JobStatus=2, StatsLifetimeStarter=900, JobCurrentStartDate=1000, ServerTime=1200),
        None,
    ),
    "restarted after a short run": (
        job(JobStatus=2, cpu_s=0.0, StatsLifetimeStarter=99, JobCurrentStartDate=1, ServerTime=200, **RERUN),
        None,
    ),
    "Docker, just started": (job(JobStatus=2, **DOCKER, JobCurrentStartDate=1000, ServerTime=1900), None),
    "Docker, after hours": (
        job(JobStatus=2, cpu_s=1e4, **DOCKER, JobCurrentStartDate=1, ServerTime=20001),
        0.5,
    ),
    "Docker, no statistics": (job(cpu_s=0.0, WantDocker=True), None),
    "Docker, a sleeper": (job(cpu_s=0.0, **DOCKER), 0.0),
    "grid, unreported": (job(cpu_s=0.0, JobUniverse=9), None),
    "grid": (job(JobUniverse=9), 1.0),
    "more CPU time than any machine has": (job(cpu_s=2147483647.0, wall_s=86400.0), None),
    "all of a large machine": (job(cpu_s=25600.0), 256.0),
    "wall time since 1970": (job(wall_s=1.8e9), None),
}
FILE = [job(0), job(1, 4), {"ClusterId": 12, "ProcId": 2, "JobStatus": 1}]
NAME = st.sampled_from(["A", "Ab", "Abcdefgh", "Abcdefghi", "Abcdefgh_ijklmnopq"])
VALUE = st.one_of(
    st.integers(-(2**62), 2**62),
    st.floats(-1e300, 1e300),
    st.booleans(),
    st.sampled_from(
        ["", "é = 1", "x" * 200, None, [1], *map(Expression, ["2 * 3", "A", "Ab + 1", r'"a\"b"'])]
    ),
)


def both_ways(path):
    """The efficiency in the report, and in the print format."""
    [reported] = jobs.figures(jobs.read(Selection([path]), None))["efficiency"]
    printed = evaluate(classad2.ExprTree(snippets.JOB_EFFICIENCY), classad2.parseOne(path.read_text()))
    return None if math.isnan(reported) else reported, printed


@pytest.mark.parametrize("case", CASES)
def test_efficiency(case, tmp_path):
    ad, expected = CASES[case]
    assert both_ways(saved(tmp_path, [ad])) == (expected and pytest.approx(expected, abs=1e-4),) * 2


ODD = st.sampled_from([None, 0, 1, 2, 7, 11, 300.5, -1, "9", Expression("undefined")])
NAMES = ["JobStatus", "NumJobStarts", "CpusProvisioned", "RemoteSysCpu", "StatsLifetimeStarter", *RERUN]
NAMES += ["JobUniverse", "MaxHosts", "JobCurrentStartDate", "ServerTime", "CommittedTime", *DOCKER]


@given(st.dictionaries(st.sampled_from([*NAMES, "RequestCpus", "RemoteUserCpu", "RemoteWallClockTime"]), ODD))
def test_the_print_format_and_the_report_agree_on_any_ad(tmp_path_factory, changes):
    path = saved(tmp_path_factory.getbasetemp(), [job(**changes)])
    reported, printed = both_ways(path)
    assert reported == (printed and pytest.approx(printed))


@pytest.mark.parametrize(
    ("ad", "expected"),
    [
        ("Cpus = 8; CpusUsage = 2", 0.25),
        ("Cpus = 1; CpusUsage = 0.0; JobStart = time()", None),
        ("Cpus = 8", None),
    ],
)
def test_a_slots_efficiency(ad, expected):
    assert (
        as_scalar(classad2.ExprTree(attributes.SLOT_EFFICIENCY).eval(classad2.ClassAd(f"[{ad}]"))) == expected
    )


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
    assert corebench_json("jobs", "--summary", "--ads", tmp_path / "jobs") == {
        "owners": found["owners"],
        "unknown": {"not-run": 1},
    }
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


def listed(*arguments, **options):
    return {each["id"]: each["efficiency"] for each in corebench_json("jobs", *arguments, **options)["jobs"]}


def test_normal_hours_do_not_halve_where_a_startd_offers_twice_its_cpus(tmp_path):
    machine = {
        "MachineAttrCoreBenchScore0": 40,
        "MachineAttrTotalCpus0": 16.0,
        "MachineAttrCoreBenchUsableCpus0": 8,
    }
    path = saved(tmp_path, [job(cpu_s=3600.0, wall_s=7200.0, **machine)])
    assert corebench_json("jobs", "--ads", path)["owners"][0]["normalised_hours"] == 0.8


def test_a_job_counts_once_by_its_latest_ad_and_another_schedds_job_counts_too(tmp_path):
    here, there = ({"GlobalJobId": f"{name}#12.0#1800000000"} for name in "ab")
    running = saved(
        tmp_path, [job(JobStatus=2, cpu_s=10.0, wall_s=0.0, StatsLifetimeStarter=50, **here)], "queue"
    )
    done = saved(tmp_path, [job(**here), job(cpu_s=50.0, **there), job(**here)], "history")
    for arguments in (("--ads", running, "--ads", done), ("--ads", done, running), ("--ads", tmp_path)):
        assert sorted(each["efficiency"] for each in corebench_json("jobs", *arguments)["jobs"]) == [0.5, 1]


def test_of_a_routed_job_the_copy_that_ran_counts(tmp_path):
    source, copy = job(RoutedToJobId="13.0"), job(ClusterId=13, CpusProvisioned=2, RoutedFromJobId="12.0")
    assert listed("--ads", saved(tmp_path, [source, copy])) == {"13.0": 0.5}
    assert listed("--ads", saved(tmp_path, [job(Managed="ScheddDone"), copy])) == {"13.0": 0.5}
    assert listed("--ads", saved(tmp_path, [source])) == {"12.0": 1}
    assert listed("--ads", saved(tmp_path, [job(), copy])) == {"12.0": 1, "13.0": 0.5}, (
        "another schedd's 12.0"
    )


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: f"WARNING: x = 1 is odd\n$ condor_q -long\n{text}\nTotal for query: 3 jobs\n".encode(),
        lambda text: ("\ufeff" + text.replace("\n", " \r\n")).encode(),
        lambda text: text.replace(" = ", "=").upper().encode(),
        lambda text: text.replace("\n", "\n\t").replace(" = ", "   =  ").encode(),
        lambda text: text.replace("Owner", "RemoteUserCpu = 1\nOwner").rstrip().encode(),
        lambda text: b"Warning: from the tool\n" + as_json(FILE).encode(),
    ],
)
def test_files_as_people_have_them(tmp_path, resave):
    (tmp_path / "jobs").write_bytes(resave(long_text(FILE)))
    assert listed("--ads", tmp_path / "jobs") == {"12.0": 1, "12.1": 0.25, "12.2": None}


def test_files_that_are_broken_are_named(tmp_path):
    whole = long_text([job(0), job(1)])
    for content, cause in (
        (gzip.compress(whole.encode())[:-20], "gzip file is cut off"),
        (whole[: whole.rindex("RemoteUserCpu") + 17].encode(), "cut off in its last ad"),
        (whole.replace("\n\n", "\n").encode(), "sets ProcId twice"),
    ):
        (tmp_path / "odd").write_bytes(content)
        error = corebench("jobs", "--ads", saved(tmp_path, [job()]), tmp_path / "odd", status=2).stderr
        assert cause in error and f"{tmp_path}/odd" in error


def test_an_ad_that_cannot_be_evaluated_costs_that_ad_alone(tmp_path):
    doubling = {f"A{n + 1}": Expression(f"A{n} + A{n}") for n in range(80)}
    ads = [
        job(0, Expression("RequestCpus * 2")),
        job(1, Expression("A80"), A0=1, **doubling),
        job(2, Expression("(((")),
        job(3, Expression("(" * 5000 + "1" + ")" * 5000)),
        job(4, Expression("A1"), A0=1, **doubling),
        job(5, ClusterId=Expression("error")),
    ]
    done = corebench("jobs", "--json", "--ads", saved(tmp_path, ads))
    assert [each["efficiency"] for each in json.loads(done.stdout)["jobs"]] == [None] * 4 + [0.5]
    assert "left out 1 job" in done.stderr


@given(
    st.lists(st.dictionaries(NAME, VALUE, min_size=1), min_size=1, max_size=4),
    st.sampled_from(["\n", "*** x\n"]),
)
def test_columns_hold_what_the_library_reads(ads, between):
    texts = [attributes.lines(ad) for ad in ads]
    table = LongTable([("", between.join(texts).encode())])
    for name in NAME.elements:
        expected = [scalar(classad2.parseOne(text), name) for text in texts]
        assert table.texts(name) == [each if isinstance(each, str) else "" for each in expected]
        numbers = [float(each) if isinstance(each, (int, float)) else math.nan for each in expected]
        assert table.numbers(name).tolist() == pytest.approx(numbers, nan_ok=True)


def test_the_local_history_is_read_newest_first_without_a_record_that_is_being_written(tmp_path, monkeypatch):
    def records(numbers):
        return long_text(map(job, numbers)).replace("\n\n", "\n*** Offset = 0\n")

    (tmp_path / "history.20270101T000000").write_text(records(range(10)))
    (tmp_path / "history.20270102T000000").write_text(records(range(10, 30)))
    (tmp_path / "history").write_text(records(range(30, 50)) + "ClusterId = 12\nProcId = 50\n")
    (tmp_path / "history.old").write_text("not ours")
    settings = {"_CONDOR_HISTORY": str(tmp_path / "history")}
    assert list(listed("--history", env=settings)) == [f"12.{n}" for n in reversed(range(50))]
    assert list(listed("--history", "--limit", 2, "--constraint", "ProcId < 11", env=settings)) == [
        "12.10",
        "12.9",
    ]
    monkeypatch.setattr(adfile.bindings, "call", lambda *_: [settings["_CONDOR_HISTORY"], None])
    for size in (100, 700, 2000):
        monkeypatch.setattr(adfile, "PIECE_BYTES", size)
        assert jobs.read(Selection(history=True), None)["proc"].tolist() == list(reversed(range(50)))


def test_jobs_are_chosen_by_user_and_by_when_they_ended(tmp_path):
    day = 1_800_057_600  # 2027-01-16 00:00 UTC
    ads = [job(0, CompletionDate=day - 1), job(1, CompletionDate=day, Owner="bob", User="bob@site")]
    ads += [job(2, JobStatus=3, CompletionDate=0, EnteredCurrentStatus=day + 86400), job(3)]
    file, zone = ("--ads", saved(tmp_path, ads)), {"TZ": "UTC"}
    assert list(listed("Bob", *file)) == list(listed("bob@site", *file)) == ["12.1"]
    assert "if that is a user, name it before --ads" in corebench("jobs", *file, "bob", status=2).stderr
    assert list(listed(*file, "--since", "2027-01-16", env=zone)) == ["12.1", "12.2"]
    assert list(listed(*file, "--since", day, "--until", "2027-01-17T00:00Z")) == ["12.1"]
    assert "1 job with no end time" in corebench("jobs", *file, "--since", "7d").stderr
    assert "is not a time" in corebench("jobs", *file, "--until", "01/02/2027", status=2).stderr


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("owner", ["alice"]),
        ("group", ["?", "a.b"]),
        ("batch", ["=1+1", "DAG: 7", "ID: 12"]),
        ("model", ["?", "Zen"]),
    ],
)
def test_groups_in_json_and_as_text_in_a_spreadsheet(tmp_path, by, names):
    ads = [job(0, AcctGroup="a.b", JobBatchName="=1+1"), job(1, AccountingGroup="a.b.alice", DAGManJobId=7)]
    command = "jobs", "--by", by, "--ads", saved(tmp_path, [*ads, job(2, MachineAttrCoreBenchModel0="Zen")])
    assert [(each["name"], each["efficiency"]) for each in corebench_json(*command)["groups"]] == [
        (name, 1) for name in names
    ]
    rows = csv.DictReader(corebench(*command, "--csv").stdout.splitlines())
    assert [row[by] for row in rows] == [name.replace("=", "'=") for name in names]


def test_a_row_for_each_job_and_the_reasons_for_the_unknown(tmp_path):
    path = saved(tmp_path, [job(0, Owner="@x"), job(1, JobUniverse=7)])
    rows = list(csv.DictReader(corebench("jobs", "--csv", "--ads", path).stdout.splitlines()))
    assert [(row["owner"], row["efficiency"], row["unknown_because"]) for row in rows] == [
        ("'@x", "1.0", ""),
        ("alice", "", "no-slot"),
    ]
    assert "Unknown: 1 job held no slot" in corebench("jobs", "--ads", path).stdout


def test_progress_is_shown_on_a_terminal_and_wiped(capsys, monkeypatch):
    monkeypatch.setattr(job_options, "QUIET_S", 0)
    for terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        job_options.read(lambda show: show(1500) or SimpleNamespace(unreadable=0, undated=0))
        assert capsys.readouterr().err == f"\rRead 1,500 ads ...\r{' ' * 18}\r" * terminal
