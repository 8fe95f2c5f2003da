"""The daemon as the startd would start it, but with its output in our hands."""

import contextlib
import os
import re
import subprocess
import threading
import time

import classad2
import psutil

from tests.system.pool import COMMAND, alive, until

SPIN = "while :; do :; done"
AGENT = """import time
while True:
    until = time.thread_time() + 0.006
    while time.thread_time() < until:
        pass
    time.sleep(0.094)"""


def patched(code):
    """The installed command, after this code has put a fault into it."""
    prelude = "import os, signal, sys; sys.path.insert(0, '/usr/share/htcondor-corebench')"
    return (
        "python3",
        "-c",
        f"{prelude}\nfrom corebench.measure import worker\n{code}\nexec(open('{COMMAND}').read())",
    )


def within(namespace, setup, command=(COMMAND,)):
    """The command in a namespace of its own, after a shell has changed that."""
    return "unshare", f"--{namespace}", "sh", "-c", f'{setup} && exec "$@"', "sh", *command


# While the file `trap` exists, the next lone worker removes it and stops just before it is timed.
TRAPPED = patched("""
def trapped(self, *given, time=worker._Worker._time):
    if len(self._board) == 1 and self._order.mode.yields and os.path.exists("trap"):
        os.unlink("trap")
        os.kill(os.getpid(), signal.SIGSTOP)
    return time(self, *given)
worker._Worker._time = trapped
""")


class Daemon:
    def __init__(self, directory, config="", command=(COMMAND,), **options):
        self.directory, self.state = directory, directory / "state"
        self.config = directory / "condor_config"
        self.config.write_text(
            f"LOG = {directory}\nEXECUTE = {directory}\nCOREBENCH_STATE_DIR = {self.state}\n{config}\n"
        )
        self.env = {**os.environ, "CONDOR_CONFIG": str(self.config), **options.pop("env", {})}
        self.text, self.ads = "", []
        self.process = psutil.Popen(
            [*command, "daemon"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=directory,
            env=self.env,
            preexec_fn=lambda: os.close(0),
            **options,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        while chunk := os.read(self.process.stdout.fileno(), 65536):
            self.text += chunk.decode()
            tagged = re.findall(r"(?ms)(.*?)^- (\w+)[^\n]*\n", self.text)
            ads = [ad for ad, tag in tagged if tag == "corebench"]
            self.ads += map(classad2.parseOne, ads[len(self.ads) :])

    def latest(self, name):
        value = self.ads[-1].eval(name) if self.ads else None
        return None if value is classad2.Value.Undefined else value

    def reaches(self, status, seconds=60):
        until(lambda: self.latest("CoreBenchStatus") == status, seconds)
        return self

    def log(self):
        path = self.directory / "CoreBenchLog"
        return path.read_text() if path.exists() else ""

    def logs(self, text, seconds=60):
        until(lambda: text in self.log(), seconds)

    def command(self, *arguments):
        return subprocess.run([COMMAND, *arguments], env=self.env, capture_output=True, text=True)

    def workers(self):
        """Each pinned worker, by the CPU in its name."""
        found = {}
        with contextlib.suppress(OSError, psutil.NoSuchProcess):
            with open(f"/proc/{self.process.pid}/task/{self.process.pid}/children") as children:
                processes = [psutil.Process(int(pid)) for pid in children.read().split()]
            for process in processes:
                cpu = process.name().removeprefix("corebench/")
                if cpu.isdigit() and alive(process) and process.cpu_affinity() == [int(cpu)]:
                    found[int(cpu)] = process
        return found

    def worker(self, seconds=60):
        return until(self.workers, seconds, pause=0.03).popitem()

    def caught(self):
        """The CPU and the worker of a lone run that is stopped, and cannot end before we let it.

        The daemon must have been started as TRAPPED. The next line of its log will be about this run.
        """

        def stopped():
            with contextlib.suppress(psutil.NoSuchProcess):
                return [each for each in self.workers().items() if each[1].status() == psutil.STATUS_STOPPED]

        (self.directory / "trap").touch()
        [found] = until(stopped, 90, pause=0.3)
        self._caught_at = len(self.log())
        return found

    def ending(self):
        """The log's line about the run that was caught."""
        return until(lambda: re.search(r".*MODE=.*\n", self.log()[self._caught_at :]), 40, pause=0.2)[0]

    def stop(self):
        """Also checks what must hold after any fault."""
        if alive(self.process):
            self.process.terminate()
        self.process.wait(10)
        self._reader.join(10)
        assert self.process.stderr.read() == b""
        assert not self.text or self.text.splitlines(keepends=True)[-1].startswith("- corebench")
        assert self.text.endswith("\n") or not self.text
        for ad in self.ads:
            score = ad.eval("CoreBenchScore")
            assert score is classad2.Value.Undefined or score > 0
            assert len(ad) == len(self.ads[0])
        assert "Traceback" not in self.log()


@contextlib.contextmanager
def competitor(*cpus, command=("sh", "-c", SPIN)):
    """Busy loops in scheduling groups of their own, as HTCondor's jobs are."""
    spinners = [
        subprocess.Popen(["taskset", "-c", str(cpu), *command], start_new_session=True) for cpu in cpus
    ]
    try:
        time.sleep(0.05)
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
