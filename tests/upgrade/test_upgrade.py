"""From the deb of release 0.1.0 to this one, in a running pool with a job on every CPU."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from corebench import __version__
from corebench.measure.score import FIRST_METHOD, METHOD
from tests import fakes
from tests.system.advice import diagnosed
from tests.system.pool import COMMAND, CONFIG_D, STATE_DIR, Pool, alive, sh, stock, until

SNIPPET = CONFIG_D / "90-corebench.conf"
STEADY = {
    "CoreBenchScore > 0": True,
    'member(CoreBenchStatus, {"ok", "provisional"})': True,
    "CoreBenchHealthy": True,
    "KFlops > 0": True,
    "HEPSPEC": 40,
    "ApelSpecs.HEPscore23 > 0": True,
}


@pytest.fixture
def pool():
    with Pool() as pool:
        yield pool


def test_no_gap_no_alarm_and_nothing_lost(pool, tmp_path):
    sh("useradd", "--create-home", "alice")
    sh("dpkg", "--install", "/out/released.deb")
    edited = SNIPPET.read_text() + "COREBENCH_PUBLISH_HEPSCORE = true\nCOREBENCH_INTERVAL = 1234\n"
    pool.start(stock(kflops=-1), ours=False)
    SNIPPET.write_text(edited)
    topology = json.loads(sh(COMMAND, "topology", "--json"))
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    report = fakes.hepscore_report(40.0, os.cpu_count(), topology["threads"] // topology["cores"], model)
    sh(COMMAND, "hepscore", fakes.write(tmp_path, {"report": json.dumps(report)}) / "report")
    sh("chown", "-R", "condor:", STATE_DIR)
    pool.reconfigure("")
    pool.measured()
    until(lambda: pool.slot(*STEADY) == STEADY)
    jobs, results = pool.fill(), json.loads((STATE_DIR / "state.json").read_text())["results"]

    sh("dpkg", "--force-confold", "--install", f"dist/htcondor-corebench_{__version__}_all.deb")
    deadline, methods = time.monotonic() + 90, []
    while methods.count(METHOD) < 40:
        assert time.monotonic() < deadline
        assert pool.direct(*STEADY) == pool.slot(*STEADY) == STEADY
        methods.append(pool.slot("CoreBenchMethod")["CoreBenchMethod"])
        time.sleep(0.1)

    assert methods[0] == FIRST_METHOD and all(map(alive, jobs))
    assert not re.search(r"FAILED|UNHEALTHY|TROUBLE|WITHHELD", pool.log())
    diagnosed()
    assert SNIPPET.read_text() == edited and f"{__version__} started: interval 1234 s" in pool.log()
    assert json.loads((STATE_DIR / "state.json").read_text())["earlier"][FIRST_METHOD]["results"] == results
    points = json.loads(sh(COMMAND, "trend", "--json"))["points"]
    assert (points[0]["method"], points[-1]["method"]) == (FIRST_METHOD, METHOD)
