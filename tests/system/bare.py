"""The daemon as the startd would start it, but with its output in our hands."""

import contextlib
import os
import subprocess
import threading
import time

import classad2
import psutil

from tests.system.pool import COMMAND, alive, until

SPIN = "while :; do :; done"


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
            ads = self.text.replace(" update:true", "").split("- corebench\n")[:-1]
            self.ads += [
                classad2.parseOne(ad.rpartition("- corebench_stock\n")[2]) for ad in ads[len(self.ads) :]
            ]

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
def competitor(*cpus):
    """Busy loops in scheduling groups of their own, as HTCondor's jobs are."""
    spinners = [
        subprocess.Popen(["taskset", "-c", str(cpu), "sh", "-c", SPIN], start_new_session=True)
        for cpu in cpus
    ]
    try:
        time.sleep(0.05)
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
