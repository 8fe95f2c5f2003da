"""Each of doctor's findings, provoked in the real pool."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from corebench.condor.snippets import HEALTH_CLAUSE
from tests import fakes
from tests.system.advice import diagnosed, doctor, mounted, paste
from tests.system.pool import COMMAND, CONFIG_D, SLEEPER, STATE_DIR, sh, stock, until

QUICK_RESTART = "STARTD_CRON_COREBENCH_PERIOD = 1s\n"


def edit_state(pool, name, edit):
    """With the daemon stopped, and then restarted."""
    daemon = pool.daemon()
    daemon.suspend()
    state = json.loads((STATE_DIR / name).read_text())
    edit(state)
    (STATE_DIR / name).write_text(json.dumps(state))
    daemon.kill()


@pytest.mark.quiet
def test_a_sound_node_and_then_what_a_reconfig_can_break(pool):
    pool.start(stock(kflops=-1)).measured()
    diagnosed()
    assert re.fullmatch(r"Fine: .*KFlops replaced by ours.*\.", sh(COMMAND, "doctor", user="alice"))
    pool.reconfigure(
        "COREBENCH_STOCK = leave\nCOREBENCH_INTERVALL = 60\nSTART = Cpus >= 0 && CoreBenchScore > 5000"
    )
    found = diagnosed("invalid-stock", "bad-knob", "start")
    assert "KFlops = -1" in found["invalid-stock"]
    assert "did you mean COREBENCH_INTERVAL?" in found["bad-knob"]
    assert "`CoreBenchScore > 5000` is false" in found["start"]
    pool.reconfigure("START = CoreBenchScor > 5")
    until(lambda: "no attribute corebenchscor" in doctor().get("start", ""))
    pool.process("condor_startd").suspend()
    assert "no answer within" in doctor()["no-startd"]


def test_cores_that_htcondor_miscounts(pool, tmp_path):
    count = os.cpu_count()
    records = "".join(
        f"processor : {n}\nphysical id : 0\ncore id : {n // 2}\nflags : ht\n\n" for n in range(count)
    )
    fakes.write(tmp_path, {"cpuinfo": records})
    fakes.sysfs(tmp_path, fakes.cores(count))
    with (
        mounted(tmp_path / "cpuinfo", "/proc/cpuinfo"),
        mounted(tmp_path / "sys/devices/system/cpu", "/sys/devices/system/cpu"),
    ):
        pool.start(stock() + "COUNT_HYPERTHREAD_CPUS = false")
        assert f"`NUM_CPUS = {count}`" in diagnosed("cpu-count")["cpu-count"]
        until(lambda: "miscounted" in sh(COMMAND, "pool"))
        pool.running(cluster := pool.submit("executable = /bin/sleep\narguments = 8"))
        paste("cpu-count")
        ending = until(lambda: sh("condor_history", cluster, "-af", "JobStatus", "NumJobStarts"), 40, 1)
        assert ending == "4 1"
        until(
            lambda: (
                pool.slot("TotalCpus", "CoreBenchRightCpus")
                == dict.fromkeys(("TotalCpus", "CoreBenchRightCpus"), count)
            ),
            60,
            1,
        )
        diagnosed()


def test_a_share_that_somebody_chose_is_no_miscount_for_doctor_or_pool(pool, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as a glidein inherits it
    pool.start(stock()).scored()
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert pool.slot("TotalCpus") == {"TotalCpus": 1}
    diagnosed()
    sh(COMMAND, "pool", "--check")


def test_a_dead_daemon_and_a_silent_collector(pool):
    pool.start(
        f"{stock()}COREBENCH_INTERVAL = 5\nUPDATE_INTERVAL = 1\nSTARTD_CRON_COREBENCH_PERIOD = 1h"
    ).scored()
    pool.daemon().kill()
    until(lambda: pool.slot("CoreBenchStatus") == {"CoreBenchStatus": "stale"}, 40, 2)
    assert pool.slot("CoreBenchScore")["CoreBenchScore"] > 0
    pool.process("condor_collector").suspend()
    assert {"no-collector", "stale", "not-running"} == doctor().keys()


@pytest.mark.quiet
def test_workers_that_keep_failing(pool, tmp_path):
    fakes.write(tmp_path, {"kernels.py": "raise ImportError('broken')"})
    (tmp_path / "kernels.py").chmod(0o644)
    with mounted(tmp_path / "kernels.py", "/usr/share/htcondor-corebench/corebench/measure/kernels.py"):
        pool.start(stock())
        assert "ImportError: broken" in diagnosed("failed")["failed"]


@pytest.mark.quiet
def test_an_error_in_the_daemons_own_loop_outlasts_its_restarts(pool, tmp_path):
    pool.start(f"{stock()}{QUICK_RESTART}COREBENCH_INTERVAL = 5").scored()
    (tmp_path / "stat").write_text(re.sub(r"(?m)^(cpu\d+ \d+ \d+).*", r"\1", Path("/proc/stat").read_text()))
    with mounted(tmp_path / "stat", "/proc/stat"):
        assert "/proc/stat lacks" in diagnosed("failed")["failed"]
        pool.daemon().kill()
        deadline = time.monotonic() + 30
        while pool.log().count("/proc/stat lacks") < 2:
            assert time.monotonic() < deadline
            assert pool.direct("CoreBenchStatus", "CoreBenchScore > 0") == {
                "CoreBenchStatus": "failed",
                "CoreBenchScore > 0": True,
            }
        until(lambda: pool.slot("CoreBenchStatus") == {"CoreBenchStatus": "failed"})
        status = subprocess.run([COMMAND, "status"], capture_output=True, text=True)
        assert (status.returncode, "/proc/stat lacks" in status.stdout) == (1, True)
    diagnosed()


@pytest.mark.quiet
def test_a_node_slower_than_its_past_takes_no_jobs_until_that_is_accepted(pool):
    def was_twice_as_fast(state):
        speed = 2 * max(max(speeds) for speeds in state["health"]["baselines"]["core"].values())
        state["health"]["baselines"] = {"core": {20: [speed] * 32}}

    pool.start(f"{stock()}{QUICK_RESTART}START = {HEALTH_CLAUSE}\nCOREBENCH_INTERVAL = 5").scored()
    until(lambda: json.loads((STATE_DIR / "state.json").read_text())["health"]["baselines"])
    edit_state(pool, "state.json", was_twice_as_fast)
    until(lambda: pool.slot("CoreBenchHealthy") == {"CoreBenchHealthy": False}, 150, pause=2)
    assert "slower than" in diagnosed("unhealthy", "start")["unhealthy"]
    assert pool.slot("Start") == {"Start": False}
    paste("unhealthy")
    pool.running(pool.submit(SLEEPER))
    diagnosed()


@pytest.mark.quiet
def test_memory_that_was_faster_before_a_reboot(pool):
    def was_twice_as_fast(state):
        memory = state["health"]["memory"]
        memory.update(boot="earlier", since=[2 * each for each in memory["since"]])

    pool.start(f"{stock()}{QUICK_RESTART}COREBENCH_INTERVAL = 5").measured()
    edit_state(pool, "state.json", was_twice_as_fast)
    until(lambda: pool.log().count("STARTED") == 2)
    sh(COMMAND, "remeasure")
    time.sleep(4)  # or doctor would keep the node from being idle
    assert "MB/s" in diagnosed("memory", seconds=60)["memory"]
    assert "memory bandwidth" in sh(COMMAND, "status", check=False)
    assert pool.direct("CoreBenchHealthy") == {"CoreBenchHealthy": True}
    paste("memory")
    diagnosed()


@pytest.mark.parametrize(
    ("counting", "offered"),
    [("", 8), ("COUNT_HYPERTHREAD_CPUS = false", 4), ("NUM_CPUS = 2 * $(DETECTED_CPUS)", 16)],
)
def test_a_full_node_accounts_for_its_hepscore_however_its_cpus_are_counted(
    pool, tmp_path, counting, offered
):
    records = "".join(
        f"processor : {n}\nphysical id : 0\ncore id : {n // 2}\nflags : ht\n\n" for n in range(8)
    )
    fakes.write(tmp_path, {"cpuinfo": records, "report.json": json.dumps(fakes.hepscore_report(100.0, 8))})
    tree = fakes.sysfs(tmp_path, fakes.cores(4, 2)) / "sys/devices/system/cpu"
    with mounted(tree, "/sys/devices/system/cpu"), mounted(tmp_path / "cpuinfo", "/proc/cpuinfo"):
        pool.start(
            f"{stock()}{counting}\nCOREBENCH_PUBLISH_HEPSCORE = true\n{sh(COMMAND, 'config', '--schedd')}"
        )
        sh(COMMAND, "hepscore", tmp_path / "report.json")
        pool.reconfigure("")
        until(lambda: pool.slot("ApelSpecs.HEPscore23")["ApelSpecs.HEPscore23"])
        cluster = pool.submit(f"{SLEEPER}\nrequest_cpus = {offered}")
        pool.running(cluster)
        factor = "CpusProvisioned * MachineAttrApelSpecs0.HEPscore23"  # as a CE takes it
        assert until(lambda: pool.jobs(cluster, factor)[0][factor]) == 100
        assert f"With its {offered} CPUs in use, this node accounts for 100 HEP" in sh(COMMAND, "hepscore")
        pool.reconfigure("ApelScaling = 1.5\nSTARTD_ATTRS = ApelScaling")
        until(lambda: pool.direct("ApelSpecs", "HEPSPEC") == {"ApelSpecs": None, "HEPSPEC": 100})
        shown = json.loads(sh(COMMAND, "hepscore", "--json"))
        assert (shown["published"], shown["full_node"]) == ({"HEPSPEC": 100}, None)
        assert "ApelScaling" in shown["withheld"]["ApelSpecs"] and "site's own ApelScaling" in pool.log()


@pytest.mark.quiet
def test_an_official_score_reaches_a_job_and_its_drift_is_noticed(pool, tmp_path):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    (report := tmp_path / "report.json").write_text(json.dumps(fakes.hepscore_report(model=model)))
    tree = fakes.sysfs(tmp_path, fakes.cores(128, 2)) / "sys/devices/system/cpu"
    with mounted(tree, "/sys/devices/system/cpu"):
        site = "HEPSPEC = 1234\nSTARTD_ATTRS = HEPSPEC\nNUM_CPUS = 1\n"
        pool.start(f"{stock()}{site}{sh(COMMAND, 'config', '--schedd')}")
        until(lambda: pool.slot("CoreBenchStatus")["CoreBenchStatus"] == "ok", pause=1)
        assert "11.61 per CPU" in sh(COMMAND, "hepscore", report)
        assert pool.direct("ApelSpecs") == {"ApelSpecs": None}
        pool.reconfigure("COREBENCH_PUBLISH_HEPSCORE = True")
        until(
            lambda: (
                pool.slot("ApelSpecs.HEPscore23", "HEPSPEC")
                == {"ApelSpecs.HEPscore23": 11.61, "HEPSPEC": 1234}
            )
        )
        cluster = pool.submit("executable = /bin/true")
        until(lambda: sh("condor_history", cluster, "-af", "ClusterId"))
        for style in (["-af", "MachineAttrApelSpecs0"], ["-long"]):  # as AUDITOR's pattern would read it
            assert (
                re.search(r"HEPscore23\D+(\d+(\.\d+)?)", sh("condor_history", cluster, *style))[1] == "11.61"
            )
        (CONFIG_D / "99-test.conf").write_text(
            (CONFIG_D / "99-test.conf").read_text().replace("STARTD_ATTRS = HEPSPEC", "")
        )
        pool.reconfigure("")
        until(lambda: pool.slot("HEPSPEC") == {"HEPSPEC": 2972})
        diagnosed()
        imported = json.loads((STATE_DIR / "hepscore.json").read_text())
        (STATE_DIR / "hepscore.json").write_text(
            json.dumps({**imported, "peak_score": 2 * imported["peak_score"]})
        )
        diagnosed("hepscore-drift")
        (STATE_DIR / "hepscore.json").unlink()
        pool.reconfigure("")
        until(lambda: pool.slot("ApelSpecs", "HEPSPEC") == {"ApelSpecs": None, "HEPSPEC": None})
        diagnosed("no-hepscore")
