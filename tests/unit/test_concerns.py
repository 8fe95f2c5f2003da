"""The machines that need a look, hosts with several startds, and the pool's HEPScore23."""

import csv
import json

import pytest

from corebench.pool import machines, report
from tests.commands import corebench, corebench_json
from tests.fakes import hepscore_report, slot
from tests.unit.test_jobs import saved

NOW = 1_800_000_000
USUAL = {
    "CoreBenchPackages": 2,
    "CoreBenchMemoryMBps": 5000,
    "CoreBenchLastRun": NOW - 900,
    "LastHeardFrom": NOW,
}
PEERS = [slot(f"n{n}", 50, **USUAL) for n in range(5)]


def counts(threads, cores):
    return {
        "CoreBenchThreads": threads,
        "CoreBenchCores": cores,
        "TotalCpus": threads,
        "DetectedCpus": threads,
    }


def summary(tmp_path, slots):
    return report.report(machines.from_files([saved(tmp_path, slots)], None))


@pytest.mark.parametrize(
    ("score", "odd", "kinds"),
    [
        (46, {}, []),
        (42, {}, ["slow"]),
        (60, {}, ["fast"]),
        (500, {}, ["impossible score"]),
        (42, {"CoreBenchStatus": "provisional"}, []),
        (30, {"CoreBenchStatus": "provisional"}, ["slow"]),
        (30, {**counts(4, 2), "CoreBenchPackages": 1}, ["fewer cores", "slow"]),
        (50, counts(16, 8), ["more cores"]),
        (85, counts(4, 4), ["other SMT state"]),
        (85, {"TotalCpus": 4.0}, []),
        (25, {"TotalCpus": 16.0}, []),
        (10, {"TotalCpus": 4.0}, ["slow"]),
        (50, {"CoreBenchMemoryMBps": 4300}, ["low memory bandwidth"]),
        (50, {"CoreBenchLastRun": NOW - 3 * 86400}, ["old result"]),
        (50, {"Mips": -1}, ["invalid Mips"]),
        (50, {"CoreBenchUsableCpus": 2}, ["miscounted"]),
        (50, {"CoreBenchRightCpus": 4}, ["miscounted"]),
        (85, {"TotalCpus": 2.0, "CoreBenchRightCpus": 2}, []),
    ],
)
def test_a_machine_unlike_its_peers(tmp_path, score, odd, kinds):
    found = summary(tmp_path, [*PEERS, slot("odd", score, **{**USUAL, **odd})])
    assert [(each.machine, each.kind) for each in found.attention] == [("odd", kind) for kind in kinds]
    assert found.provisional == ("CoreBenchStatus" in odd)


def test_a_score_that_cannot_be_true_stays_out_of_every_figure(tmp_path):
    found = summary(tmp_path, [*PEERS, slot("odd", 200), slot("alone", 1e6, CoreBenchKinds=None)])
    assert (found.machines, found.capacity, found.fastest) == (5, 20, 50)


def test_two_common_sizes_of_one_model_are_both_in_order(tmp_path):
    assert not summary(tmp_path, [*PEERS, *(slot(f"s{n}", 50, **counts(4, 2)) for n in range(3))]).attention


def pilot(number, score=50, **others):
    return slot("host", score, **{"Name": f"slot1@pilot{number}@host", "TotalCpus": 2.0, **others})


def test_a_share_is_not_miscounted_and_hides_no_other_startds_fault(tmp_path):
    assert not summary(tmp_path, [pilot(1)]).attention
    ill = pilot(2, CoreBenchHealthy=False, CoreBenchHealthReason="CPU 3 is slow")
    found = summary(tmp_path, [pilot(1, 48), ill, pilot(3, CoreBenchStatus="failed")])
    assert [(each.kind, each.detail) for each in found.attention] == [
        ("failed", "pilot3@host"),
        ("unhealthy", "pilot2@host: CPU 3 is slow"),
    ]
    assert (found.machines, found.cpus) == (1, 4)


@pytest.mark.parametrize(
    ("other", "hosts"),
    [
        ({"MyAddress": "<10.0.0.1:2?sock=b>"}, 1),
        ({"MyAddress": "<10.0.0.2:1>"}, 2),
        ({"MyAddress": "<10.0.0.2:1>", "Name": "slot1@pilot1@host"}, 2),
        ({"MyAddress": "<10.0.0.1:2>", "CoreBenchModel": "Other"}, 2),
        ({"MyAddress": "<10.0.0.1:2>", "CoreBenchThreads": 64}, 2),
    ],
)
def test_hosts_that_share_a_name_stay_apart(tmp_path, other, hosts):
    assert summary(tmp_path, [pilot(1, MyAddress="<10.0.0.1:1?sock=a>"), pilot(2, **other)]).machines == hosts


def test_check_and_a_row_for_each_machine(tmp_path):
    assert corebench("pool", "--check", "--ads", saved(tmp_path, PEERS)).stdout == ""
    assert "0 of 0 machines" in corebench("pool", "--check", "--ads", saved(tmp_path, []), status=1).stdout
    command = "pool", "--ads", saved(tmp_path, [*PEERS, slot("=odd", 30)])
    assert corebench(*command, "--check", status=1).stdout.startswith(
        "\nSlower than their model: 1 machine\n  =odd"
    )
    rows, hosts = (
        list(csv.DictReader(corebench(*command, "--csv").stdout.splitlines())),
        corebench_json(*command)["hosts"],
    )
    assert (len(rows), rows[0]["name"], rows[0]["concerns"]) == (6, "'=odd", "slow")
    assert hosts[0].items() >= {"name": "=odd", "score": 30, "concerns": ["slow"]}.items()


def test_before_anything_is_installed(tmp_path):
    bare = {"TotalCpus": 8.0, "CpuFamily": 23, "CpuModelNumber": 49, "Mips": 28_000}
    slots = [
        {"Machine": f"n{n}", **bare, **more}
        for n, more in enumerate([{"KFlops": 4_700_000}, {"KFlops": -1}, {}])
    ]
    text = corebench("pool", "--ads", saved(tmp_path, slots)).stdout
    assert "Zen 2 (23/49) 3 24 4,700,000 28,000 1 1" in " ".join(text.split())


def test_a_sites_hepscore_comes_from_the_reports_alone(tmp_path):
    def written(name, **changes):
        (tmp_path / name).write_text(json.dumps(hepscore_report(**{"score": 100.0, "cpus": 8, **changes})))
        return tmp_path / name

    slots = [slot("a", 50), slot("cores", 85, TotalCpus=4.0), slot("stale", 1, CoreBenchStatus="stale")]
    slots += [slot("half", 50, **counts(4, 2)), pilot(1), pilot(2), slot("no-smt", 85, **counts(4, 4))]
    command = (
        "pool",
        "--ads",
        saved(tmp_path, slots),
        "--hepscore",
        written("ours"),
        written("other", model="X"),
    )
    found = corebench_json(*command)["hepscore"]
    assert (found["total"], found["covered_cpus"], found["uncovered_share"]) == (400, 28, 4 / 32)
    assert (found["per_cpu"], found["unused_reports"]) == (400 / 28, [str(tmp_path / "other")])
    assert "400 in all, and 14.29 for each" in corebench(*command).stdout
    assert "different scores" in corebench(*command, written("again", score=90.0), status=2).stderr
