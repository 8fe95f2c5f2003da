"""A real HTCondor pool and a real journald, inside tests/sandbox."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil

COMMAND = "/usr/bin/condor_corebench"
CONFIG_D = Path("/etc/condor/config.d")
STATE_DIR = Path("/var/lib/condor/corebench")
LOG_DIR = Path("/var/log/condor")

SLEEPER = "executable = /bin/sleep\narguments = 6000\ntransfer_executable = false"

# Security is left as the distribution ships it.
BASE = """
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
"""


def sh(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert not (check and done.returncode), f"{command} gave {done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def until(probe, seconds=30, pause=0.5):
    """The first true value of probe()."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(pause)
    return value


def script(path, body):
    path = Path(path)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def install():
    assert Path("/src/tests/sandbox").exists(), "run this through `make test-system`"
    sh("make", "install-command")
    sh("python3", "-m", "compileall", "-q", "/usr/share/htcondor-corebench")
    for user in ("alice", "bob"):
        sh("useradd", "--create-home", user)


@contextlib.contextmanager
def journald():
    settings = Path("/run/systemd/journald.conf.d/test.conf")
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text("[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\n")
    sh("systemd-machine-id-setup")
    with subprocess.Popen("/usr/lib/systemd/systemd-journald", stderr=subprocess.DEVNULL) as process:
        try:
            until(Path("/run/systemd/journal/socket").exists)
            yield
        finally:
            process.terminate()
    shutil.rmtree("/run/systemd/journal")
    shutil.rmtree("/run/log/journal")


def journal(*matches):
    lines = sh("journalctl", "-q", "-o", "json", "SYSLOG_IDENTIFIER=condor_corebench", *matches).splitlines()
    return [json.loads(line) for line in lines]


def stock(kflops=7_000_000, mips=55_000, seconds=0):
    """Stand-ins for the stock benchmarks, which take 21 s and cannot be told what to find."""
    config = ""
    for name, value in (("KFlops", kflops), ("Mips", mips)):
        path = script(f"/usr/local/bin/stock-{name}", f"sleep {seconds}; echo '{name} = {value}'; echo --")
        config += f"BENCHMARKS_{name}_EXECUTABLE = {path}\n"
    return config


def ads(tool, *arguments, names):
    """Each ad's values, evaluated by the tool; None for undefined."""
    rows = []
    for line in sh(tool, *arguments, "-af:tV", *names, check=False).splitlines():
        values = []
        for text in line.split("\t"):
            try:
                values.append(None if text == "undefined" else json.loads(text))
            except ValueError:
                values.append(text)
        rows.append(dict(zip(names, values)))
    return rows


class Pool:
    def __init__(self):
        self.master = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """pytest shows the ends of the logs if the test failed."""
        self.stop()
        for name in ("CoreBenchLog", "StartLog"):
            if (path := LOG_DIR / name).exists():
                print(f"--- {name}", *path.read_text(errors="replace").splitlines()[-40:], sep="\n")

    def start(self, config="", ours=True):
        for directory in (LOG_DIR, "/var/spool/condor", "/var/lib/condor", "/run/condor", "/run/lock/condor"):
            shutil.rmtree(directory, ignore_errors=True)
            sh("install", "-d", "-o", "condor", "-g", "condor", directory)
        for left in [*CONFIG_D.glob("zz*"), *Path("/etc/condor/passwords.d").glob("corebench")]:
            left.unlink()
        (CONFIG_D / "10-pool.conf").write_text(BASE)
        (CONFIG_D / "90-corebench.conf").write_text(sh(COMMAND, "config") + "\n" if ours else "")
        (CONFIG_D / "99-test.conf").write_text(config + "\n")
        self.master = psutil.Popen(["condor_master", "-f"], start_new_session=True)
        until(lambda: (LOG_DIR / ".startd_address").exists() and self.direct("Name"), pause=0.2)
        return self

    def stop(self):
        if self.master:
            for process in [*self.master.children(recursive=True), self.master] if alive(self.master) else []:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self.master.wait()
            self.master = None

    def reconfigure(self, config):
        with open(CONFIG_D / "99-test.conf", "a") as file:
            file.write(config + "\n")
        sh("condor_reconfig")

    def slots(self, *names):
        """As the collector has them."""
        return ads("condor_status", names=names)

    def slot(self, *names):
        return next(iter(self.slots(*names)), dict.fromkeys(names))

    def direct(self, *names):
        """The first slot, as the startd has it; empty if it does not answer."""
        address = (LOG_DIR / ".startd_address").read_text().partition("\n")[0]
        return next(iter(ads("condor_status", "-direct", address, names=names)), {})

    def scored(self):
        until(lambda: self.slot("CoreBenchScore")["CoreBenchScore"], pause=1)

    def measured(self, ask_every_s=20):
        """Waits until the collector has a whole-node result.

        A noisy host can spoil all three tries of a round, and the next is far off, so this asks for
        more. A test of what the daemon does unasked passes infinity.
        """
        asked = time.monotonic()

        def has_result():
            nonlocal asked
            found = self.slot("CoreBenchLoadMeasured")["CoreBenchLoadMeasured"]
            if not found and time.monotonic() - asked > ask_every_s:
                sh(COMMAND, "remeasure")
                asked = time.monotonic()
            return found

        until(has_result, 90, pause=2)

    def process(self, name):
        for process in self.master.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if (
                    alive(process)
                    and name in " ".join(process.cmdline())
                    and "corebench/" not in process.name()
                ):
                    return process
        return None

    def daemon(self):
        return self.process("condor_corebench daemon")

    def log(self):
        return path.read_text() if (path := LOG_DIR / "CoreBenchLog").exists() else ""

    def submit(self, description, count=1, user="alice"):
        """Returns the cluster."""
        text = f"should_transfer_files = IF_NEEDED\n{description}\nqueue {count}\n"
        options = {"user": user, "cwd": f"/home/{user}", "env": {**os.environ, "HOME": f"/home/{user}"}}
        return int(sh("condor_submit", "-terse", input=text, **options).partition(".")[0])

    def fill(self):
        """Runs a busy job on every CPU, and returns their processes."""
        spinner = script("/usr/local/bin/spin", "while :; do :; done")
        self.submit(f"executable = {spinner}\ntransfer_executable = false", os.cpu_count())

        def spinning():
            found = [
                each for each in psutil.process_iter(["name"]) if each.info["name"] == "spin" and alive(each)
            ]
            return len(found) == os.cpu_count() and found

        jobs = until(spinning, 90, pause=1)
        for cpu, job in zip(sorted(os.sched_getaffinity(0)), jobs):
            job.cpu_affinity([cpu])
        time.sleep(2)  # for a run that had begun
        return jobs

    def jobs(self, cluster, *names):
        return ads("condor_q", "-allusers", cluster, names=names)

    def running(self, cluster):
        return until(lambda: [job for job in self.jobs(cluster, "JobStatus") if job["JobStatus"] == 2], 60)
