"""The print formats and the file readers, with the tools of HTCondor 24 and 25."""

import os
from pathlib import Path

import pytest

from corebench.condor import snippets
from tests.commands import corebench_json
from tests.fakes import long_text, slot
from tests.system.pool import script, sh
from tests.unit.test_jobs import CASES

SLOT = slot(
    "m",
    61.5,
    Cpus=8,
    CoreBenchPeakScore=80,
    CoreBenchHealthy=True,
    CoreBenchCpuEfficiency=0.5,
    CoreBenchModel="é",
)
JOBS = [{**ad, "MyType": "Job", "ProcId": number} for number, (ad, _) in enumerate(CASES.values())]
EXPECTED = [expected and pytest.approx(expected, abs=1e-3) for _, expected in CASES.values()]


@pytest.fixture(params=["24", "25"])
def tool(request, tmp_path):
    folder = Path(__file__).parents[2] / f"build/condor{request.param}/bin"
    (tmp_path / "slots").write_text(long_text([SLOT]))
    (tmp_path / "jobs").write_text(long_text(JOBS))
    (tmp_path / "history").write_text(long_text(JOBS).replace("\n\n", "\n*** Offset = 0\n"))
    for name, text in snippets.FORMATS.items():
        (tmp_path / f"{name}.cpf").write_text(text)

    def run(command):
        return sh("sh", "-c", f"{folder}/{command}", cwd=tmp_path, env={"CONDOR_CONFIG": os.devnull}) + "\n"

    assert f"CondorVersion: {request.param}." in run("condor_version")
    run.folder = folder
    return run


JOB_TOOLS = ("condor_q -allusers -jobads jobs", "condor_history -forwards -file history")


def test_every_column_of_the_print_formats_is_filled(tool):
    row = tool("condor_status -ads slots -pr slots.cpf").splitlines()[1]
    assert row.split() == ["slot1@m", "8", "50.0", "61.5", "80.0", "ok", "true"]
    for command in JOB_TOOLS:
        rows = [line.split() for line in tool(f"{command} -pr jobs.cpf").splitlines() if "alice" in line]
        assert {len(row) for row in rows} == {7}
        rows.sort(key=lambda row: int(row[0].partition(".")[2]))
        assert [None if row[6] == "?" else float(row[6]) / 100 for row in rows] == EXPECTED


def efficiencies(*arguments, **options):
    jobs = corebench_json("jobs", *arguments, **options)["jobs"]
    return [job["efficiency"] for job in sorted(jobs, key=lambda job: int(job["id"].partition(".")[2]))]


@pytest.mark.parametrize("style", ["-long", "-json"])
def test_what_the_tools_write_is_read(tool, style):
    [host] = corebench_json("pool", "--ads", "-", input=tool(f"condor_status -ads slots {style}"))["hosts"]
    assert (host["score"], host["model"]) == (61.5, "é")
    for command in JOB_TOOLS:
        assert efficiencies("--ads", "-", input=tool(f"{command} {style}")) == EXPECTED


def test_jobs_are_read_through_the_tools(tool, tmp_path):
    script(tmp_path / "condor_q", f'exec {tool.folder}/condor_q -jobads {tmp_path}/jobs "$@"')
    assert efficiencies(env={"PATH": str(tmp_path)}) == EXPECTED
    script(
        tmp_path / "condor_history",
        f'shift 2; exec {tool.folder}/condor_history -file {tmp_path}/history "$@"',
    )
    assert efficiencies("--history", "--name", "other", env={"PATH": str(tmp_path)}) == EXPECTED
