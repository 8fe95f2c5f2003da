"""The metrics, alerts, dashboard and Ganglia definitions, with the real programs that read them."""

import contextlib
import json
import re
import signal
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from corebench.machine.node import identity, read_node
from corebench.machine.sysfs import HOST
from corebench.state.comparison import ODD_MACHINE
from corebench.state.directory import save
from corebench.state.history import History
from tests import fakes
from tests.simulation import FullNode, white_noise
from tests.system.pool import COMMAND, LOG_DIR, sh, stock, until

SHIPPED = Path("/src/monitoring")
EXPORTER, PROMETHEUS = "127.0.0.1:9100", "127.0.0.1:9090"


@contextlib.contextmanager
def prometheus(work, textfiles):
    scrape = {"job_name": "node", "scrape_interval": "2s", "static_configs": [{"targets": [EXPORTER]}]}
    config = {"rule_files": [str(SHIPPED / "alerts.yml")], "scrape_configs": [scrape]}
    (work / "prometheus.yml").write_text(json.dumps({**config, "global": {"evaluation_interval": "2s"}}))
    exporter = f"prometheus-node-exporter --web.listen-address={EXPORTER} --collector.disable-defaults"
    exporter += f" --collector.textfile --collector.textfile.directory={textfiles}"
    server = (
        f"prometheus --web.listen-address={PROMETHEUS} --storage.tsdb.path=data --config.file=prometheus.yml"
    )
    with (
        subprocess.Popen(exporter.split(), user="prometheus", cwd="/") as first,
        subprocess.Popen(server.split(), cwd=work) as second,
    ):
        try:
            yield
        finally:
            first.kill()
            second.kill()


def query(expression):
    try:
        with urlopen(
            f"http://{PROMETHEUS}/api/v1/query?{urlencode({'query': expression})}", timeout=9
        ) as reply:
            return [float(each["value"][1]) for each in json.load(reply)["data"]["result"]]
    except OSError as error:
        assert getattr(error, "code", 503) == 503, expression  # it is still starting
        return []


def check(text):
    assert "# TYPE corebench_" in text
    sh("promtool", "check", "metrics", input=text + "\n")


@pytest.mark.quiet
def test_a_running_daemon_is_scraped_and_fills_the_dashboard(pool, tmp_path):
    state, textfiles = Path("/var/tmp/watched"), Path("/var/tmp/textfiles")
    sh("install", "-d", "-o", "condor", state, textfiles)
    past = FullNode(white_noise(1)).wait(99).update(0.9, microcode='0x"2b\\').wait(24)
    save(state, identity(read_node(HOST)), History(trend=past.trend))
    knobs = f"COREBENCH_STATE_DIR = {state}\nCOREBENCH_METRICS_FILE = {textfiles}/corebench.prom"
    with prometheus(tmp_path, textfiles):
        pool.start(stock() + knobs).measured()
        slot = pool.slot("CoreBenchChange", "CoreBenchChangeTime", "CoreBenchChangeReason")
        assert list(slot.values()) == [pytest.approx(-0.1, abs=0.01), 360_000, "microcode 0x'2b/, was 0x2a"]
        assert re.search(r"1 machine of .* lost 1?\d % with microcode 0x'2b/", sh(COMMAND, "pool"))
        until(lambda: query("corebench_score") == [pool.direct("CoreBenchScore")["CoreBenchScore"]], pause=2)
        assert query("node_textfile_scrape_error") == [0]
        check((textfiles / "corebench.prom").read_text().strip())
        check(sh(COMMAND, "status", "--prometheus"))
        check(sh(COMMAND, "pool", "--prometheus"))
        for panel in json.loads((SHIPPED / "grafana.json").read_text())["panels"]:
            for target in panel["targets"]:
                assert query(target["expr"].replace("$instance", EXPORTER)), panel["title"]
        assert not query("ALERTS")
        pool.daemon().terminate()
        until(lambda: query('ALERTS{alertname="CoreBenchDead"}'), 9)
        until(lambda: query("corebench_up") == [1] and not query("ALERTS"), pause=2)


@pytest.mark.quiet
def test_a_killed_daemons_heartbeat_stops_and_a_bad_file_stops_nothing(start, tmp_path):
    path = tmp_path / "later/corebench.prom"
    daemon = start(f"COREBENCH_INTERVAL = 5\nCOREBENCH_METRICS_FILE = {path}").reaches("ok")
    assert f"cannot write {path}" in " ".join(daemon.command("status").stdout.split())
    assert '"metrics"' in daemon.command("doctor", "--json").stdout
    path.parent.mkdir()
    until(path.exists)

    def heartbeat():
        return int(re.search(r"(?m)^corebench_heartbeat_timestamp_seconds (\d+)", path.read_text())[1])

    first = heartbeat()
    until(lambda: heartbeat() > first)
    daemon.process.send_signal(signal.SIGKILL)
    daemon.process.wait()
    assert heartbeat() <= time.time()
    assert "\ncorebench_up 0\n" in daemon.command("status", "--prometheus").stdout


def test_odd_names_in_a_pool_pass_promtool(tmp_path):
    names = ['a"} 1\nevil{x="', "b\\", "c\x1b[2J", "d\\n", "é"]
    slots = [
        fakes.slot(
            f"n{n}", 50, CoreBenchKinds=[{"Model": name}], CoreBenchChange=0.1, CoreBenchChangeReason=name
        )
        for n, name in enumerate(names)
    ]
    (tmp_path / "slots").write_text(json.dumps(slots))
    text = sh(COMMAND, "pool", "--ads", tmp_path / "slots", "--prometheus")
    check(text)
    assert len(re.findall(r"(?m)^corebench_pool_model_machines", text)) == len(names)


def test_each_alert_fires_and_clears(tmp_path):
    """Each node is well for 2 hours, in trouble for 10, and well again. A sample is 5 minutes."""

    def series(name, node, well, ill, labels=""):
        return {
            "series": f'corebench_{name}{{instance="{node}"{labels}}}',
            "values": f"{well}x23 {ill}x119 {well}x24",
        }

    model = ',model="M",method="cb3",threads="8",cpus="8"'
    beats = "0+300x23 6900x119 43200+300x24"
    below = 100 * (1 - ODD_MACHINE)
    given = [
        series("up", "stopped", 1, 0),
        series("status", "stopped", 0, 1, ',status="stale"'),
        series("up", "killed", 1, 1),
        {"series": 'corebench_heartbeat_timestamp_seconds{instance="killed"}', "values": beats},
        series("status", "failing", 0, 1, ',status="failed"'),
        series("healthy", "ill", 1, 0),
        series("up", "old", 1, 1),
        series("status", "old", 0, 1, ',status="stale"'),
        *(series("score", node, 100, 100, model) for node in "abc"),
        series("score", "slow", 100, below - 0.5, model),
        series("score", "nearly", 100, below + 0.5, model),
        series("score", "other-method", 100, 50, model.replace("cb3", "cb2")),
    ]
    expected = {
        "CoreBenchDead": ["stopped", "killed"],
        "CoreBenchFailed": ["failing"],
        "CoreBenchUnhealthy": ["ill"],
        "CoreBenchOldResult": ["old"],
        "CoreBenchSlowerThanModel": ["slow"],
    }
    assert re.findall(r"alert: (\w+)", (SHIPPED / "alerts.yml").read_text()) == list(expected)
    firing = [
        {"labels": f'{{alertname="{alert}",instance="{node}"}}', "value": 1}
        for alert, nodes in expected.items()
        for node in nodes
    ]
    cases = [
        {
            "expr": 'sum by (alertname, instance) (ALERTS{alertstate="firing"})',
            "eval_time": at,
            "exp_samples": samples,
        }
        for at, samples in (("2h10m", []), ("11h", firing), ("12h10m", []))
    ]
    test = {"interval": "5m", "input_series": given, "promql_expr_test": cases}
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(SHIPPED / "alerts.yml")], "tests": [test]})
    )
    assert "SUCCESS" in sh("promtool", "test", "rules", tmp_path / "test.yml")


@pytest.mark.quiet
def test_gangliad_publishes_our_definitions(pool):
    definitions = Path("/var/tmp/ganglia.d")
    sh("install", "-D", SHIPPED / "ganglia.conf", "-t", definitions)
    pool.start(f"""{stock()}
        DAEMON_LIST = MASTER COLLECTOR STARTD GANGLIAD
        GANGLIAD_METRICS_CONFIG_DIR = {definitions}
        GANGLIAD_INTERVAL = 3
        GANGLIAD_DEBUG = D_FULLDEBUG
        GANGLIA_LIB = NOOP
        GANGLIA_SEND_DATA_FOR_ALL_HOSTS = true""").measured()
    slot = pool.slot("CoreBenchScore", "CoreBenchPeakScore", "CoreBenchNodeScore")
    expected = {
        "CoreBenchScore": slot["CoreBenchScore"],
        "CoreBenchPeakScore": pytest.approx(slot["CoreBenchPeakScore"], rel=0.3),  # the round may go on
        "CoreBench Pool Capacity": pytest.approx(slot["CoreBenchNodeScore"] / 100, rel=0.001),
        "CoreBench Machines In Trouble": 0,
    }

    def published():
        found = re.findall(r"ublishing (CoreBench[\w ]+)=([\d.]+)", (LOG_DIR / "GangliadLog").read_text())
        return {name: float(value) for name, value in found}

    until(lambda: published() == expected, 20)
    assert "ublishing CoreBenchStatus=ok" in (LOG_DIR / "GangliadLog").read_text()
