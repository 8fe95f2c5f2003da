"""The deb's life on a booted worker. Each test takes the machine as the last one left it."""

import json
import math
import os
from pathlib import Path

import psutil
import pytest

from corebench import __version__
from corebench.log import Event
from tests.system.pool import CONFIG_D, SLEEPER, STATE_DIR, Pool, alive, journal, sh, until

UNIT = "htcondor-corebench-boot.service"
SNIPPET = CONFIG_D / "90-corebench.conf"


def unit(name, field):
    return sh("systemctl", "show", "--value", "-p", field, name)


def stored():
    return json.loads((STATE_DIR / "state.json").read_text())["results"]


@pytest.fixture
def pool():
    pool = Pool()
    pool.master = psutil.Process(int(unit("condor.service", "MainPID")))
    yield pool
    print(sh("journalctl", "-o", "short-monotonic", "-t", "condor_corebench"))


def test_the_first_boot_gives_a_measured_loaded_score(pool):
    pool.measured(ask_every_s=math.inf)
    slot = pool.slot("CoreBenchScore", "CoreBenchThreads", "CoreBenchCores", "CoreBenchPackages", "SiteRan")
    assert slot.pop("CoreBenchScore") > 0
    assert list(slot.values()) == [8, 4, 2, True]
    assert {(result["mode"], result["origin"]) for result in stored()} == {
        (mode, "boot") for mode in ("lone", "core", "node")
    }
    assert {entry["_UID"] for entry in journal()} == {sh("id", "-u", "condor")}
    finished = int(unit(UNIT, "ExecMainExitTimestampMonotonic"))
    assert 0 < finished <= int(unit("condor.service", "ExecMainStartTimestampMonotonic"))
    assert "One accepted run" in sh("journalctl", "-x", f"MESSAGE_ID={Event.RESULT.message_id}")


def test_an_upgrade_under_a_running_job(pool):
    pool.running(pool.submit(SLEEPER))
    job, history, old = until(lambda: pool.process("sleep 6000")), stored(), pool.daemon()
    sh("systemctl", "start", UNIT)
    assert "jobs are running" in journal(f"MESSAGE_ID={Event.BOOT_SKIPPED.message_id}")[-1]["MESSAGE"]
    with open(SNIPPET, "a") as file:
        file.write("COREBENCH_INTERVAL = 1234\n")
    sh("dpkg", "--install", "/root/next.deb")
    started = f"MESSAGE_ID={Event.STARTED.message_id}"
    until(lambda: f"{__version__}.1 started: interval 1234 s" in journal(started)[-1]["MESSAGE"], 60, pause=2)
    assert not alive(old)
    assert alive(job)
    assert stored()[: len(history)] == history
    assert pool.direct("CoreBenchLoadMeasured") == {"CoreBenchLoadMeasured": True}


def test_removal_leaves_a_working_startd_and_a_failed_boot_run_stops_nothing(pool):
    job, daemon, startd = pool.process("sleep 6000"), pool.daemon(), pool.process("condor_startd")
    saved = Path("/usr/lib/systemd/system", UNIT).read_text()
    sh("dpkg", "--remove", "htcondor-corebench")
    until(lambda: not alive(daemon))
    sh("condor_reconfig")
    until(lambda: pool.direct("Name", "CoreBenchScore").get("CoreBenchScore", 1) is None)
    assert alive(job) and alive(startd)
    # The unit without its program is a boot run that fails.
    Path("/run/systemd/system", UNIT).write_text(saved)
    sh("systemctl", "add-wants", "--runtime", "condor.service", UNIT)
    sh("systemctl", "restart", "condor.service")
    assert unit(UNIT, "Result") == "exit-code"
    until(
        lambda: pool.slot("KFlops", "CoreBenchMethod") == {"KFlops": 7_000_000, "CoreBenchMethod": None},
        60,
        2,
    )


def test_purge_leaves_nothing():
    sh("systemctl", "stop", "condor.service")
    sh("dpkg", "--purge", "htcondor-corebench")
    assert os.path.exists("/etc/condor")
    assert sh("find", "/etc", "/usr", "/var", "-xdev", "-iname", "*corebench*") == ""
