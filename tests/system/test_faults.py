"""Faults on real processes. The `start` fixture checks every ad that each daemon wrote."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from corebench.log import FILE_BYTES, Event, Journal
from tests.system.bare import AGENT, TRAPPED, Daemon, competitor, patched, within
from tests.system.pool import COMMAND, alive, sh, until

pytestmark = pytest.mark.quiet

CPUS = sorted(os.sched_getaffinity(0))
ONCE = "COREBENCH_INTERVAL = 900"


def stored(daemon):
    return json.loads((daemon.state / "state.json").read_text())["results"]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A state directory as a daemon left it."""
    daemon = Daemon(tmp_path_factory.mktemp("first"), ONCE).reaches("ok")
    daemon.stop()
    (daemon.state / "requests").unlink()
    return daemon.state


def test_workers_are_pinned_idle_class_and_single_threaded(start):
    daemon = start(env={"OPENBLAS_NUM_THREADS": "8", "OMP_NUM_THREADS": "8"})

    def loaded_worker():
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            cpu, worker = daemon.worker()
            if "_multiarray_umath" in Path(f"/proc/{worker.pid}/maps").read_text():
                oom = Path(f"/proc/{worker.pid}/oom_score_adj").read_text()
                return worker.cpu_num() == cpu, worker.num_threads(), os.sched_getscheduler(worker.pid), oom
        return None

    assert until(loaded_worker, pause=0.05) == (True, 1, os.SCHED_IDLE, "1000\n")
    assert "numpy" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (signal.SIGKILL, "killed by signal 9"),
        (signal.SIGSEGV, "killed by signal 11"),
        (signal.SIGSTOP, "REASON=hung"),
    ],
)
def test_a_worker_that_dies_or_hangs_leaves_the_old_value(start, number, text):
    daemon = start(command=TRAPPED).reaches("ok")
    first = len(daemon.ads)
    _, worker = daemon.caught()
    worker.send_signal(number)
    if number == signal.SIGSEGV:
        worker.resume()  # a stopped process takes no other signal than SIGKILL
    assert text in daemon.ending()
    results = daemon.log().count("RESULT")
    until(lambda: daemon.log().count("RESULT") > results)
    assert all(ad["CoreBenchScore"] > 0 for ad in daemon.ads[first:])


def test_workers_that_always_crash_are_not_hidden(start, tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('half upgraded')")
    daemon = start(ONCE, command=patched(f"sys.path.insert(0, '{tmp_path}')")).reaches("failed")
    assert daemon.latest("CoreBenchScore") is None
    assert "ImportError: half upgraded" in daemon.log()
    assert daemon.command("status").returncode == 1


@pytest.mark.parametrize(
    ("condition", "runs"),
    [
        (f"order.cpus == ({CPUS[-1]},)", f"runs on CPU {CPUS[-1]} failed"),
        ("len(board) > 1", "whole-node runs failed"),
    ],
)
def test_workers_that_crash_in_only_some_runs_are_not_hidden(start, condition, runs):
    fault = f"""
from corebench.measure import runner
def work(order, board, *others):
    if {condition} and os.path.exists("fault"):
        os.abort()
    worker.work(order, board, *others)
runner.work = work"""
    daemon = start(command=patched(fault)).reaches("ok")
    if "CPU" in runs:
        (daemon.directory / "dir_1").mkdir()  # a job, so that there are no whole-node runs to crash too
    (daemon.directory / "fault").touch()
    until(
        lambda: daemon.command("remeasure") and runs in daemon.command("status", "--json").stdout, 90, pause=5
    )
    results = daemon.log().count("RESULT")
    until(lambda: daemon.log().count("RESULT") > results)
    assert daemon.latest("CoreBenchStatus") == "failed"
    assert daemon.latest("CoreBenchScore") > 0
    (daemon.directory / "fault").unlink()
    assert daemon.command("accept").returncode == 0
    daemon.reaches("ok", 2)


def test_runs_that_never_find_memory_are_not_hidden(start, history, tmp_path):
    shutil.copytree(history, tmp_path / "state")
    (tmp_path / "meminfo").write_text("MemAvailable: 9000 kB\n")
    daemon = start(command=within("mount", "mount --bind meminfo /proc/meminfo")).reaches("failed", 90)
    assert daemon.latest("CoreBenchScore") > 0
    assert "were all dropped (no-memory" in daemon.log()


def test_a_daemon_that_cannot_even_read_the_machine_keeps_the_last_scores(start, history, tmp_path):
    shutil.copytree(history, tmp_path / "state")
    (tmp_path / "online").write_text("garbage")
    daemon = start(command=within("mount", "mount --bind online /sys/devices/system/cpu/online"))
    daemon.logs("'garbage' is not a CPU number")
    assert daemon.reaches("failed").ads[0].eval("CoreBenchStatus") == "failed"
    assert daemon.latest("CoreBenchScore") > 0
    (tmp_path / "online").write_text(",".join(map(str, CPUS)))
    daemon.reaches("ok")


def test_a_competitor_drives_the_worker_off_every_time(start):
    daemon = start(command=TRAPPED)
    for _ in range(5):
        cpu, worker = daemon.caught()
        with competitor(cpu):
            worker.resume()
            assert "REASON=contended" in daemon.ending()


def test_a_job_starting_or_a_changed_affinity_voids_the_sample_every_time(start, tmp_path):
    daemon = start(command=TRAPPED)
    for _ in range(3):
        _, worker = daemon.caught()
        (tmp_path / f"dir_{worker.pid}").mkdir()
        worker.resume()
        assert "REASON=job-started" in daemon.ending()
        _, worker = daemon.caught()
        worker.cpu_affinity(CPUS)
        worker.resume()
        assert "REASON=moved" in daemon.ending()


def test_a_request_to_a_stopped_daemon_fails_and_is_not_carried_out_later(start):
    daemon = start(ONCE).reaches("ok")
    daemon.process.suspend()
    done = daemon.command("accept")
    daemon.process.resume()
    assert (done.returncode, done.stdout, "did not take the request" in done.stderr) == (1, "", True)
    assert daemon.command("remeasure").returncode == 0
    assert "accepted as the new baseline" not in daemon.log()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_is_left_a_second_after_a_signal_mid_round(start, number):
    daemon = start(command=TRAPPED).reaches("ok")
    _, worker = daemon.caught()  # it cannot leave by itself
    results = stored(daemon)
    daemon.process.send_signal(number)
    until(lambda: not alive(worker) and not alive(daemon.process), 1, pause=0.02)
    assert stored(daemon) == results


def test_a_closed_output_ends_the_daemon(tmp_path):
    settings = {"CONDOR_CONFIG": os.devnull, "_CONDOR_LOG": str(tmp_path), "_CONDOR_LOCAL_DIR": str(tmp_path)}
    with subprocess.Popen(
        [COMMAND, "daemon"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=settings
    ) as daemon:
        assert select.select([daemon.stdout], [], [], 10)[0]
        daemon.stdout.close()
        assert (daemon.wait(10), daemon.stderr.read()) == (0, b"")


def test_a_configuration_broken_on_reconfig_keeps_the_last_settings(start):
    daemon = start().reaches("ok")
    good = daemon.config.read_text()
    daemon.config.write_text(good + "not a setting\n")
    for _ in range(3):
        daemon.process.send_signal(signal.SIGHUP)
        time.sleep(1.2)
    assert daemon.log().count("keeping the last settings") == 1
    daemon.config.write_text(good + "COREBENCH_INTERVAL = 7\n")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.logs("Reconfigured: interval 7 s")


def test_a_configuration_broken_from_the_start_publishes_nothing(start):
    daemon = start("not a setting")
    daemon.logs("cannot read condor_config")
    assert not daemon.text
    daemon.config.write_text(daemon.config.read_text().replace("not a setting", ""))
    daemon.process.send_signal(signal.SIGHUP)
    daemon.reaches("ok")


@pytest.mark.parametrize("damage", [None, lambda data: data[: len(data) // 2], lambda data: os.urandom(300)])
def test_stored_scores_are_in_the_first_ad_even_from_a_damaged_file(start, history, tmp_path, damage):
    state = shutil.copytree(history, tmp_path / "state") / "state.json"
    good = state.read_bytes()
    if damage:
        state.write_bytes(damage(good))
    daemon = start(ONCE).reaches("ok")
    assert daemon.ads[0]["CoreBenchLastRun"] == json.loads(good)["results"][-1]["time"]
    assert state.read_bytes() == good
    assert daemon.log().count("is damaged") == bool(damage)


def test_a_newer_format_is_left_intact(start, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/state.json").write_text(newer := '{"format": 99, "precious": true}')
    daemon = start().reaches("ok")
    assert (tmp_path / "state/state.json").read_text() == newer
    assert daemon.log().count("format 99") == 1


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_bad_disk_costs_neither_scores_nor_history(start, history, tmp_path, fault):
    state = tmp_path / "state"
    state.mkdir()
    sh("mount", "-t", "tmpfs", "-o", "size=64k", "none", state)
    shutil.copytree(history, state, dirs_exist_ok=True)
    before = (state / "state.json").read_bytes()
    if fault == "full":
        sh("dd", "if=/dev/zero", f"of={state}/filler", check=False)
    else:
        sh("mount", "-o", "remount,ro", state)
    daemon = start()
    until(lambda: daemon.log().count("RESULT") >= 2)
    assert daemon.ads[0]["CoreBenchLastRun"] < daemon.latest("CoreBenchLastRun")
    assert (state / "state.json").read_bytes() == before
    assert daemon.log().count("Cannot write") == 1


def test_the_clock_steps_either_way(start, tmp_path):
    offset = tmp_path / "offset"
    offset.write_text("+0")
    [library] = Path("/usr/lib").glob("*/faketime/libfaketime.so.1")
    clock = {
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_CACHE_DURATION": "1",
        "DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",  # a real step leaves the times of files alone
    }
    daemon = start(env={"LD_PRELOAD": str(library), **clock})
    until(lambda: daemon.latest("CoreBenchLastRun"))
    for days in (400, -400):
        offset.write_text(f"{days:+}d")
        until(lambda days=days: abs(daemon.latest("CoreBenchLastRun") - time.time() - days * 86400) < 100)
        deadline = int(str(daemon.ads[-1].lookup("CoreBenchStatus")).split(">")[1].split(",")[0])
        assert 0 < deadline - daemon.latest("CoreBenchLastRun") < 1000
    rounds = [result["round"] for result in stored(daemon)]
    assert rounds == sorted(rounds)
    assert rounds[0] == 1


def test_a_full_node_is_shared_once_and_then_left_alone(start):
    with competitor(*CPUS):
        first = start().reaches("provisional")
        until(lambda: "waiting for an idle core" in first.command("status").stdout)
        first.process.terminate()
        first.process.wait()
        second = start().reaches("provisional")
        time.sleep(6)
        assert second.log().count("RESULT") + second.log().count("REJECTED") == 1
    second.reaches("ok")


def test_an_agent_on_every_cpu_spoils_few_runs(start):
    with competitor(*CPUS, command=("python3", "-c", AGENT)):
        daemon = start()
        until(lambda: daemon.log().count("MODE=") >= 15, 90, pause=2)
    assert daemon.latest("CoreBenchLoadMeasured")
    assert daemon.latest("CoreBenchMemoryMBps") > 0
    assert daemon.log().count("REJECTED") < daemon.log().count("RESULT")


def test_an_old_result_is_stale_unless_the_age_is_never(start, history, tmp_path):
    state = shutil.copytree(history, tmp_path / "state") / "state.json"
    old = json.loads(state.read_text())
    for result in old["results"]:
        result["time"] -= 86400
    state.write_text(json.dumps(old))
    fault = """from corebench.measure import results, runner
runner.measure = lambda *_: results.Rejection(results.Reason.CONTENDED, "always")"""
    daemon = start(ONCE, command=patched(fault))
    daemon.logs("Stale: the newest result is more than 3 h old")
    assert (daemon.latest("CoreBenchStatus"), daemon.latest("CoreBenchScore") > 0) == ("stale", True)
    status = daemon.command("status", "--json")
    assert (status.returncode, "more than 3 h old" in json.loads(status.stdout)["cause"]) == (1, True)
    daemon.config.write_text(daemon.config.read_text() + "COREBENCH_MAX_AGE = never\n")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.reaches("ok")


def test_a_mitigation_starts_a_new_baseline(start, tmp_path):
    first = start().reaches("ok")
    until(lambda: json.loads((first.state / "state.json").read_text())["health"]["baselines"])
    first.stop()
    status = Path("/proc/self/status").read_text()
    if "Speculation_Store_Bypass:\tthread vulnerable" in status:
        command = patched("import ctypes; assert ctypes.CDLL(None).prctl(53, 0, 4, 0, 0) == 0")
    else:  # this CPU has no such switch for one process, so stand in for the boot option
        (tmp_path / "cmdline").write_text("spec_store_bypass_disable=on")
        command = within("mount", "mount --bind cmdline /proc/cmdline")
    second = start(command=command)
    second.logs("Health starts a new baseline for kernel")
    assert second.latest("CoreBenchHealthy") is True


def test_one_measurer_for_a_state_directory(start, tmp_path):
    first = start().reaches("ok")
    (tmp_path / "other").mkdir()
    second = start(
        f"COREBENCH_INTERVAL = 5\nCOREBENCH_STATE_DIR = {first.state}", tmp_path / "other"
    ).reaches("ok")
    seen = second.latest("CoreBenchLastRun")
    until(lambda: second.latest("CoreBenchLastRun") > seen)
    assert "RESULT" not in second.log()
    first.process.kill()
    second.logs("RESULT")


def test_a_deleted_state_directory_comes_back_and_keeps_a_second_daemon_out(start, tmp_path):
    first = start().reaches("ok")
    first.process.suspend()
    earliest = stored(first)[0]
    shutil.rmtree(first.state)
    first.process.resume()
    until((first.state / "state.json").exists)
    assert stored(first)[0] == earliest
    assert first.command("remeasure").returncode == 0
    (tmp_path / "other").mkdir()
    start(f"COREBENCH_STATE_DIR = {first.state}", tmp_path / "other").logs("Another process measures")


def test_a_second_host_in_one_state_directory_measures_and_says_so(start, tmp_path):
    first = start(ONCE).reaches("ok")
    (tmp_path / "other").mkdir()
    renamed = within("uts", "echo localhost >/proc/sys/kernel/hostname")
    second = start(f"COREBENCH_STATE_DIR = {first.state}", tmp_path / "other", command=renamed).reaches("ok")
    assert "belongs to the daemon on the host worker" in second.log()
    for command in ("status", "accept"):
        done = subprocess.run([*renamed, command], env=second.env, capture_output=True, text=True)
        assert (done.returncode, "$(HOSTNAME)" in done.stdout + done.stderr) == (1, True)
    assert json.loads((first.state / "state.json").read_text())["hardware"].startswith("worker|")


def test_a_glidein_unprivileged_installed_anywhere_and_confined(start):
    home = Path("/home/alice/glide in")
    shutil.copytree("/usr/share/htcondor-corebench", home)
    (home / "bench").write_text(Path(COMMAND).read_text().replace("/usr/share/htcondor-corebench", str(home)))
    (home / "bench").chmod(0o755)
    sh("chown", "-R", "alice", home)
    assert f"EXECUTABLE = {home}/bench\n" in sh(home / "bench", "config", user="alice")
    confined = ("taskset", "-c", str(CPUS[-1]), home / "bench")
    daemon = start(f"NUM_CPUS = 1\n{ONCE}", home, command=confined, user="alice")
    until(lambda: daemon.latest("CoreBenchLoadMeasured"))
    assert (daemon.latest("CoreBenchUsableCpus"), daemon.latest("CoreBenchThreads")) == (1, os.cpu_count())
    assert {cpu for result in stored(daemon) for cpu in result["samples"]} == {str(CPUS[-1])}


def test_the_log_file_is_bounded(tmp_path):
    for _ in range(1500):
        Journal(tmp_path).log(Event.RESULT, "x" * 3000)
    assert FILE_BYTES < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 2 * FILE_BYTES
