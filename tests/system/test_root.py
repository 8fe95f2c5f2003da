"""Root's commands in a directory that condor owns."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests import fakes
from tests.system.pool import COMMAND, sh

pytestmark = pytest.mark.quiet


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        sh("install", "-d", "-o", "condor", "-g", "condor", "-m", "755", name)
        yield Path(name)


def import_report(tmp_path, state, **options):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    threads = os.cpu_count() // json.loads(sh(COMMAND, "topology", "--json"))["cores"]
    (report := tmp_path / "report").write_text(
        json.dumps(fakes.hepscore_report(40, os.cpu_count(), threads, model))
    )
    return subprocess.run(
        [COMMAND, "hepscore", report, "--state-dir", state], capture_output=True, text=True, **options
    )


@pytest.mark.parametrize("through_roots_link", [False, True])
def test_a_link_leads_root_nowhere_that_condor_could_not_go(home, tmp_path, through_roots_link):
    (roots := Path(f"/var/tmp/roots-{through_roots_link}")).mkdir()
    sh("ln", "-s", roots, state := home / "state", user="condor")
    if through_roots_link:
        (state := tmp_path / "link").symlink_to(home / "state")
    done = import_report(tmp_path, state)
    assert (done.returncode, "Permission denied" in done.stderr, list(roots.iterdir())) == (1, True, [])


def test_an_import_under_a_strict_umask_is_condors_and_readable(home, tmp_path):
    assert import_report(tmp_path, home / "state", umask=0o077).returncode == 0
    assert {path.owner() for path in home.rglob("*")} == {"condor"}
    assert "HEPScore23 40" in sh(COMMAND, "hepscore", "--state-dir", home / "state", user="alice")


def test_a_daemon_run_by_root_leaves_nothing_in_the_real_ones_way(home, start):
    roots = start(directory=home, umask=0o077).reaches("ok")
    roots.stop()
    assert {path.owner() for path in [home / "CoreBenchLog", roots.state, *roots.state.iterdir()]} == {
        "condor"
    }
    os.chown(roots.state / "lock", 0, 0)  # as release 0.1.0 left it
    roots.config.chmod(0o644)
    real = start(directory=home, user="condor").reaches("ok")
    assert real.command("remeasure").returncode == 0
    assert "STATE_TROUBLE" not in real.log()
