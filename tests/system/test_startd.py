"""The daemon under a real startd."""

import json
import math
import re
import signal
import time
from pathlib import Path

import pytest

from corebench.log import Event
from corebench.machine.node import identity, read_node
from corebench.machine.sysfs import HOST
from corebench.measure.score import METHOD
from tests.system.pool import COMMAND, LOG_DIR, SLEEPER, ads, alive, journal, script, sh, stock, until

FIGURES = ("KFlops", "Mips", "CoreBenchKFlops", "CoreBenchMips", "CoreBenchReplaced")


def is_ours(slot, *names):
    """To be waited for: the two come in separate ads, and the collector hears only of moves of 1 %."""
    return all(slot[name] and slot[name] == pytest.approx(slot[f"CoreBench{name}"], 0.02) for name in names)


@pytest.mark.quiet
def test_defaults_with_the_real_stock_benchmarks(pool, journald):
    pool.start().measured(ask_every_s=math.inf)
    kflops, score, cores = sh("condor_status", "-af", "KFlops", "CoreBenchScore", "CoreBenchCores").split()
    assert 0 < int(kflops) < 2**31
    assert f"Cores     {cores}" in sh(COMMAND, "topology")
    [entry, *_] = journal(f"MESSAGE_ID={Event.RESULT.message_id}", "COREBENCH_MODE=node")
    assert float(score) == pytest.approx(float(entry["COREBENCH_SCORE"]), abs=0.1)
    assert journal(f"COREBENCH_CPU={entry['COREBENCH_CPU']}", f"COREBENCH_SCORE={entry['COREBENCH_SCORE']}")
    assert not journal("-p", "warning")
    assert not (LOG_DIR / "CoreBenchLog").exists()
    assert pool.daemon().username() == "condor"
    assert "waiting for" in sh(COMMAND, "status", user="alice")
    assert "ask as root" in sh("sh", "-c", f"{COMMAND} remeasure 2>&1", user="alice", check=False)


@pytest.mark.quiet
def test_the_state_of_release_0_1_stays_and_alarms_nobody(pool):
    node, state = read_node(HOST), Path("/var/tmp/released")
    old = json.loads((Path(__file__).parents[1] / "unit/state-format-1.json").read_text())
    # Far above any real speed, and as learnt with this very Python and numpy.
    software = sh("python3", "-c", "from corebench.measure.kernels import *; print(software())", cwd="plugin")
    old["health"].update(software=software, baselines={kind.name: {"0": [9.0] * 9} for kind in node.kinds})
    old["health"].update(cpus=node.topology.cpus, smt_disabled=node.topology.smt_disabled)
    imported = {"format": 1, "score": 40.0, "cpus": len(node.topology.cpus), "peak_score": 900.0}
    sh("install", "-d", "-o", "condor", state)
    for name, document in (("state.json", old), ("hepscore.json", imported)):
        (state / name).write_text(json.dumps({**document, "hardware": identity(node)}))
    knobs = f"COREBENCH_STATE_DIR = {state}\nCOREBENCH_INTERVAL = 5\nCOREBENCH_PUBLISH_HEPSCORE = true"
    pool.start(stock() + knobs).measured()
    until(lambda: json.loads((state / "state.json").read_text())["results"][-1]["round"] > 3, 90, pause=2)
    expected = {"CoreBenchMethod": METHOD, "CoreBenchHealthy": True, "HEPSPEC": 40}
    assert pool.slot(*expected) == expected
    assert json.loads(sh(COMMAND, "status", "--json"))["earlier_results"] == {"cb2": len(old["results"])}
    assert "hepscore-drift" not in sh(COMMAND, "doctor", "--json", check=False)
    assert "STATE_TROUBLE" not in pool.log()


def test_every_kind_of_slot_has_the_attributes_and_a_job_can_use_them(pool):
    other = script("/tmp/site-cron", "echo 'SiteRan = true'")
    pool.start(f"""{stock(kflops=-(2**31))}
        NUM_CPUS = 4
        SLOT_TYPE_1 = cpus=1, 25%
        NUM_SLOTS_TYPE_1 = 1
        SLOT_TYPE_1_PARTITIONABLE = false
        SLOT_TYPE_1_START = false
        SLOT_TYPE_2 = cpus=3, 75%
        NUM_SLOTS_TYPE_2 = 1
        SLOT_TYPE_2_PARTITIONABLE = true
        STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) SITE
        STARTD_CRON_SITE_EXECUTABLE = {other}
        STARTD_CRON_SITE_PERIOD = 5s
        STARTD_CRON_SITE_JOB_LOAD = 0.1""")
    pool.running(pool.submit(f"{SLEEPER}\nrequirements = KFlops > 0\nrank = CoreBenchScore"))
    names = (
        "SlotType",
        "SiteRan",
        "CoreBenchScore",
        "CoreBenchNodeScore",
        "CoreBenchKinds[0].Cores",
        *FIGURES,
    )
    slots = until(
        lambda: sum(is_ours(each, "KFlops") for each in pool.slots(*names)) == 3 and pool.slots(*names)
    )
    assert {slot["SlotType"] for slot in slots} == {"Static", "Partitionable", "Dynamic"}
    for slot in slots:
        assert slot["SiteRan"] is True
        assert slot["CoreBenchKinds[0].Cores"] > 0
        assert slot["CoreBenchScore"] == pytest.approx(slot["CoreBenchNodeScore"] / 4, rel=0.01)


@pytest.mark.parametrize("broken", [-(2**31), -1])
@pytest.mark.quiet
def test_an_invalid_figure_is_repaired_and_stays_so_across_our_restart(pool, broken):
    pool.start(stock(kflops=broken, seconds=2) + "STARTD_CRON_COREBENCH_PERIOD = 1s")
    finished = until(lambda: pool.direct("LastBenchmark")["LastBenchmark"], pause=1)
    slot = until(lambda: (found := pool.slot(*FIGURES))["CoreBenchReplaced"] and found, pause=1)
    assert time.time() - finished <= 10
    assert (slot["KFlops"], slot["Mips"], slot["CoreBenchReplaced"]) == (
        slot["CoreBenchKFlops"],
        55_000,
        "KFlops",
    )
    old = pool.daemon()
    old.kill()
    seen = []
    while pool.log().count("STARTED") < 2 or len(seen) < 15:
        seen.append(pool.direct(*FIGURES))
        assert seen[-1]["KFlops"] > 0 and seen[-1]["Mips"] == 55_000
        if pool.log().count("STARTED") < 2:
            seen.clear()
        time.sleep(0.1)
    assert pool.daemon() != old


def test_replace_and_leave_follow_a_reconfig_as_startd_overrides(pool):
    def shows(replaced):
        return until(
            lambda: (found := pool.slot(*FIGURES))["CoreBenchReplaced"] == replaced and found, pause=1
        )

    pool.start(stock(kflops=-1) + "STARTD.COREBENCH_STOCK = Replace")
    until(lambda: is_ours(shows("KFlops,Mips"), "KFlops", "Mips"))
    daemon = pool.daemon()
    pool.reconfigure("STARTD.COREBENCH_STOCK = repair")
    until(lambda: is_ours(shows("KFlops"), "KFlops"))
    assert shows("KFlops")["Mips"] == 55_000
    pool.reconfigure("STARTD.COREBENCH_STOCK = leave")
    slot = shows("")
    assert (slot["KFlops"], slot["Mips"]) == (-1, 55_000)
    assert pool.daemon() == daemon


@pytest.mark.parametrize(
    "config", ["RunBenchmarks = false", stock_silent := "BENCHMARKS_KFLOPS_EXECUTABLE = /bin/true"]
)
def test_missing_figures_are_supplied(pool, config):
    pool.start(stock() + config)
    missing = ["KFlops"] if config == stock_silent else ["KFlops", "Mips"]
    slot = until(lambda: is_ours(found := pool.slot(*FIGURES), *missing) and found, pause=1)
    assert "Mips" in missing or slot["Mips"] == 55_000


@pytest.mark.parametrize("executable", ["/nonexistent", "/bin/false"])
def test_stock_figures_are_there_if_we_cannot_start(pool, executable):
    pool.start(f"{stock()}STARTD_CRON_COREBENCH_EXECUTABLE = {executable}\nUPDATE_INTERVAL = 5")
    slot = until(lambda: (found := pool.slot(*FIGURES))["KFlops"] and found["Mips"] and found)
    assert (slot["KFlops"], slot["Mips"], slot["CoreBenchKFlops"]) == (7_000_000, 55_000, None)


@pytest.mark.quiet
def test_a_new_result_reaches_the_collector_long_before_the_next_update(pool):
    pool.start(stock()).measured()
    assert sh("condor_config_val", "UPDATE_INTERVAL") == "300"
    until(lambda: "the next round" in sh(COMMAND, "status"), pause=2)
    time.sleep(5)
    asked = int(time.time())
    sh(COMMAND, "remeasure")
    measured = until(
        lambda: (at := pool.slot("CoreBenchLastRun")["CoreBenchLastRun"]) >= asked and at, pause=1.5
    )
    assert time.time() - measured <= 10


@pytest.mark.quiet
def test_rounds_do_not_look_like_an_owner_to_the_desktop_policy(pool):
    """Stands after the lightest tests, since it must wait for the load average to fall."""
    # The policy acts at 0.3, and two workers may add 0.16.
    until(lambda: float(Path("/proc/loadavg").read_text().split()[0]) < 0.12, 300, pause=2)
    pool.start(f"""{stock()}
        use POLICY : Desktop
        StartIdleTime = -2
        KeyboardBusy = false
        POLLING_INTERVAL = 1
        UPDATE_INTERVAL = 2
        COREBENCH_INTERVAL = 12""")
    cluster = pool.submit(SLEEPER)
    pool.running(cluster)
    since, results = len((LOG_DIR / "StartLog").read_text()), pool.log().count("RESULT")
    until(lambda: pool.log().count("RESULT") >= results + 4, 90, pause=2)
    assert ads("condor_q", "-allusers", cluster, names=["JobStatus", "TotalSuspensions"]) == [
        {"JobStatus": 2, "TotalSuspensions": 0}
    ]
    assert "-> Owner" not in (LOG_DIR / "StartLog").read_text()[since:]


@pytest.mark.quiet
def test_results_keep_coming_with_a_job_on_every_cpu_unless_the_age_is_never(pool):
    names = "CoreBenchStatus", "CoreBenchPeakScore", "CoreBenchKFlops", "CoreBenchModel"
    pool.start(f"{stock()}COREBENCH_MAX_AGE = 5\nSTART = TotalLoadAvg < 100 * TotalCpus").measured()
    pool.fill()
    full = pool.direct(*names)
    assert full["CoreBenchModel"] in Path("/proc/cpuinfo").read_text()
    for _ in range(3):
        now = time.time()
        until(lambda now=now: pool.direct("CoreBenchLastRun")["CoreBenchLastRun"] > now, 20, pause=2)
    assert pool.direct(*names) == {**full, "CoreBenchStatus": "ok"}
    assert len(set(re.findall(r"CPU=(\d+) COREBENCH_MODE=shared", pool.log()))) > 1
    pool.reconfigure("COREBENCH_MAX_AGE = never\nCOREBENCH_INTERVAL = 5")
    until(lambda: "max age never" in pool.log())
    runs = pool.log().count("MODE=")
    time.sleep(12)
    assert (pool.log().count("MODE="), pool.direct("CoreBenchStatus")) == (runs, {"CoreBenchStatus": "ok"})


def test_a_hundred_reconfigs_and_a_bad_knob(pool):
    pool.start(stock() + "COREBENCH_INTERVAL = often").scored()
    daemon, files = pool.daemon(), pool.daemon().num_fds()
    for _ in range(100):
        sh("condor_reconfig", "-startd")
    pool.reconfigure("COREBENCH_STOCK = replace")
    until(lambda: pool.direct("CoreBenchReplaced").get("CoreBenchReplaced"))
    assert pool.daemon() == daemon
    until(lambda: daemon.num_fds() <= files)
    assert pool.log().count("COREBENCH_INTERVAL = 'often' is not 5 to 604800 seconds; using 900") == 1
    assert len([line for line in pool.log().splitlines() if "MODE=" not in line]) < 15


@pytest.mark.quiet
def test_a_stopped_startd_holds_nothing_up_and_a_dead_one_ends_us(pool):
    pool.start(stock() + "COREBENCH_INTERVAL = 5").scored()
    daemon, startd = pool.daemon(), pool.process("condor_startd")
    startd.suspend()
    daemon.send_signal(signal.SIGHUP)
    until(lambda: "no answer within" in pool.log())
    results = pool.log().count("RESULT")
    until(lambda: pool.log().count("RESULT") > results)
    startd.resume()
    assert pool.direct("CoreBenchStatus") == {"CoreBenchStatus": "ok"}
    others = [process for process in pool.master.children(recursive=True) if process != daemon]
    for process in [pool.master, *(process for process in others if "condor_" in process.name())]:
        process.kill()
    until(lambda: not alive(daemon), 10)
    assert "HTCondor closed our output" in pool.log()
