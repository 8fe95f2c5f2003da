"""Each test breaks a node, pastes doctor's commands once, and sees it cured with a running job unharmed."""

import json
import re
import shutil
import time
from pathlib import Path

import pytest

from corebench.condor import snippets
from tests.system.advice import diagnosed, doctor, findings, paste
from tests.system.bare import patched
from tests.system.pool import COMMAND, CONFIG_D, LOG_DIR, SLEEPER, STATE_DIR, alive, script, sh, stock, until

QUICK = "STARTD_CRON_COREBENCH_PERIOD = 1s\n"


@pytest.fixture
def busy(pool):
    """Starts the pool with a job, which must be running still, in its first run, when the test ends."""
    jobs = []

    def start(config="", **options):
        pool.start(stock(**options) + QUICK + config)
        pool.running(cluster := pool.submit(SLEEPER))
        jobs.append((cluster, until(lambda: pool.process("sleep 6000"))))
        return pool

    yield start
    for cluster, process in jobs:
        assert alive(process)
        assert pool.jobs(cluster, "JobStatus", "NumShadowStarts") == [{"JobStatus": 2, "NumShadowStarts": 1}]


def cure(name, text, others=()):
    assert text in diagnosed(name, *others)[name]
    paste(name)
    diagnosed()


def test_a_job_list_that_a_later_file_resets(busy):
    pool = busy("STARTD_CRON_JOBLIST = SITE")
    cure("not-registered", f"is SITE, as set in {CONFIG_D}/99-test.conf, line")
    assert sh("condor_config_val", "STARTD_CRON_JOBLIST").split() == ["SITE", "COREBENCH"]
    pool.scored()


def test_a_job_list_in_the_startds_environment(busy, monkeypatch):
    monkeypatch.setenv("_CONDOR_STARTD_CRON_JOBLIST", "SITE")
    busy()
    monkeypatch.undo()
    cure("not-registered", "the variable _CONDOR_STARTD_CRON_JOBLIST")


@pytest.mark.parametrize("packaged", [True, False])
def test_a_file_that_configuration_management_has_purged(busy, packaged):
    pool, file = busy(), CONFIG_D / "90-corebench.conf"
    shutil.move(file, snippets.PACKAGED if packaged else "/tmp/purged")
    try:
        pool.reconfigure("")
        cure("not-registered", "No configuration file")
        assert sh("condor_config_val", "STARTD_CRON_JOBLIST").split() == ["COREBENCH"]
    finally:
        Path(snippets.PACKAGED).unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("config", "name", "text"),
    [
        (
            "STARTD_CRON_COREBENCH_MODE = OnDemand\nSTARTD_CRON_COREBENCH_PREFIX = X",
            "misregistered",
            "WaitForExit",
        ),
        ("STARTD_CRON_COREBENCH_JOB_LOAD = 0.5", "starved", "STARTD_CRON_MAX_JOB_LOAD = 0.6"),
        ("COREBENCH_STATE_DIR = /usr/state", "state", "/usr/state"),
    ],
)
def test_a_daemon_that_cannot_do_its_work(busy, config, name, text):
    pool = busy(config)
    cure(name, text)
    pool.scored()


def test_no_command_hands_over_a_directory_that_holds_other_files(pool):
    pool.start(f"{stock()}COREBENCH_STATE_DIR = /usr/share")
    diagnosed("state")
    assert "\n" not in findings()["state"]["remedy"]


def test_a_launch_that_failed(busy):
    link = Path("/usr/local/bin/condor_corebench")
    pool = busy(f"STARTD_CRON_COREBENCH_EXECUTABLE = {link}")
    assert "No such file" in diagnosed("not-running")["not-running"]
    link.symlink_to(COMMAND)
    cure("not-running", "No process runs")
    pool.scored()


def test_what_can_go_wrong_with_a_running_daemon(busy):
    pool = busy("COREBENCH_STOCK = leave", kflops=-1)
    cure("invalid-stock", "KFlops = -1")

    pool.reconfigure("COREBENCH_INTERVALL = 60")
    file, line = re.search(r"remove it in (\S+), line (\d+)", diagnosed("bad-knob")["bad-knob"]).groups()
    sh("sed", "-i", f"{line}d", file)
    sh("condor_reconfig")
    diagnosed()

    pool.reconfigure("COREBENCH_METRICS_FILE = /var/tmp/metrics/new/a.prom")
    cure("metrics", "No such file")

    pool.daemon().suspend()
    history = json.loads((STATE_DIR / "state.json").read_text())["trend"]["tiers"][0]
    shutil.chown(STATE_DIR / "state.json", "root")
    (STATE_DIR / "state.json").chmod(0o600)
    pool.daemon().kill()
    until(lambda: "Permission denied" in pool.log())
    cure("state", "Keep the file")
    assert (
        history
        == json.loads((STATE_DIR / "state.json").read_text())["trend"]["tiers"][0][: len(history)]
        != []
    )

    time.sleep(5)  # for the new daemon's first update
    pool.daemon().suspend()
    query = 'MyType = "Query"\nTargetType = "Machine"\nRequirements = true\n'
    sh("condor_advertise", "INVALIDATE_STARTD_ADS", input=query)
    cure("collector-behind", "it has no slot1")


def test_a_stopped_daemon(busy):
    busy("COREBENCH_INTERVAL = 5\nUPDATE_INTERVAL = 1").scored()
    until(lambda: findings() == {})
    sh("kill", "-STOP", json.loads((STATE_DIR / "daemon.json").read_text())["pid"])
    cure("stale", "stopped by a signal")


def test_a_benchmark_of_htcondors_that_never_ends(busy):
    impatient = patched("from corebench.condor import startd; startd.STUCK_S = 4")
    Path("/usr/local/bin/impatient.py").write_text(impatient[-1])
    ours = script("/usr/local/bin/impatient", 'exec python3 /usr/local/bin/impatient.py "$@"')
    endless = script("/usr/local/bin/endless", "while :; do sleep 1; done")
    pool = busy(f"BENCHMARKS_MIPS_EXECUTABLE = {endless}\nSTARTD_CRON_COREBENCH_EXECUTABLE = {ours}")
    until(lambda: pool.slot("Mips == CoreBenchMips") == {"Mips == CoreBenchMips": True})
    assert "condor_mips can loop" in findings(command=impatient)["stock-stuck"]["evidence"]
    paste("stock-stuck", impatient)
    until(lambda: not findings(command=impatient))


NO_SESSIONS = "SEC_USE_FAMILY_SESSION = false\nSEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION = false\n"


def test_a_policy_that_refuses_a_submit_host_is_named_and_outlasts_a_reconfig(pool):
    pool.start(f"{stock()}{NO_SESSIONS}STARTD.ALLOW_DAEMON = nobody@nowhere")
    cluster = pool.submit(SLEEPER)
    found = diagnosed("refused")["refused"]
    assert "refused" in doctor("--submit-host", "Worker") and not doctor("--submit-host", "elsewhere")
    sh("condor_hold", cluster)
    pool.reconfigure("")
    until(lambda: "Got SIGHUP" in (LOG_DIR / "StartLog").read_text())
    assert "refused" in doctor()
    file, line = re.search(
        r"STARTD.ALLOW_DAEMON is nobody@nowhere, as set in (\S+), line (\d+)", found
    ).groups()
    sh("sed", "-i", f"{line}d", file)
    sh("condor_reconfig")
    sh("condor_release", cluster)
    diagnosed()
    pool.running(cluster)


def test_a_submit_host_that_does_not_authenticate_is_not_let_in_for_that(pool):
    lax = "".join(
        f"{name}_{part} = OPTIONAL\n"
        for name in ("STARTD.SEC_DAEMON", "SCHEDD.SEC_CLIENT")
        for part in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")
    )
    cluster, allowed = (
        pool.start(stock() + NO_SESSIONS + lax).submit(SLEEPER),
        sh("condor_config_val", "ALLOW_DAEMON"),
    )
    assert "did not authenticate" in diagnosed("refused")["refused"]
    paste("refused")
    pool.running(cluster)
    diagnosed()
    assert sh("condor_config_val", "-startd", "ALLOW_DAEMON") == allowed


TOKENS = "SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS\n"


def give_alice_a_token():
    sh("install", "-d", "-o", "alice", "/home/alice/.condor", "/home/alice/.condor/tokens.d")
    token = until(lambda: sh("condor_token_create", "-identity", "alice@worker", check=False))
    sh(
        "install",
        "-o",
        "alice",
        "-m",
        "600",
        "/dev/stdin",
        "/home/alice/.condor/tokens.d/own",
        input=token + "\n",
    )


def test_a_worker_in_a_pool_with_only_tokens(pool):
    pool.start(stock(kflops=-1) + TOKENS)
    until(lambda: pool.direct("KFlops > 0") == {"KFlops > 0": True})  # with no token
    assert "corebench@worker -authz WRITE" in diagnosed("no-token")["no-token"]
    assert "run doctor as root" in " ".join(sh(COMMAND, "doctor", user="bob", check=False).split())
    paste("no-token")
    diagnosed()
    pool.reconfigure("COREBENCH_STOCK = replace")
    until(lambda: pool.slot("CoreBenchReplaced") == {"CoreBenchReplaced": "KFlops,Mips"}, 15)


@pytest.mark.parametrize("reading", ["", "SEC_READ_AUTHENTICATION = REQUIRED"])
def test_an_access_point_in_a_pool_with_only_tokens(pool, reading):
    pool.start(f"{stock()}{TOKENS}{reading}\nUPDATE_INTERVAL = 3\n{sh(COMMAND, 'config', '--schedd')}")
    give_alice_a_token()
    pool.running(pool.submit(SLEEPER))
    job, cluster = until(lambda: pool.process("sleep 6000")), pool.submit(f"{SLEEPER}\n+BenchmarkJob = True")
    needed = ["no-token", *["no-collector-token"] * bool(reading)]
    assert "stay idle" in diagnosed(*needed)["no-token"]
    for name in reversed(needed):
        paste(name)
    diagnosed()
    pool.running(cluster)
    assert alive(job)
